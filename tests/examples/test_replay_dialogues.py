"""examples/replay_dialogues.py, run as its users run it."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import workmem
from workmem_server import embedded

SCRIPT = Path(__file__).parents[2] / "examples" / "replay_dialogues.py"
SAMPLE = SCRIPT.with_name("replay_sample.jsonl")
TOTALS = [
    "dialogues: 2; the context equalled the labels at 12 of 12 turns",
    "transcripts: 1 of 1 identical, with 8 messages",
]


def run(*arguments):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=100)


def test_it_runs_on_its_sample_with_no_argument():
    done = run()
    assert (done.returncode, done.stderr) == (0, "")
    *events, dialogues, transcripts, _ = done.stdout.splitlines()
    assert [dialogues, transcripts] == TOTALS
    assert {tuple(line.split()[:2]) for line in events} == {
        ("item_evicted", "capacity"),
        ("item_expired", "ttl"),
        ("item_expired", "idle"),
        ("context_expired", "idle"),
        ("conversation_expired", "idle"),
    }
    # Twenty messages and seven results: each leaves once.
    assert sum(line.startswith("item_") for line in events) == 27


def test_it_replays_a_file_saved_on_windows_and_leaves_a_running_server_as_it_was(tmp_path):
    path = tmp_path / "saved.jsonl"
    path.write_text(SAMPLE.read_text("utf-8") + "\n", "utf-16", newline="\r\n")
    with embedded() as server, workmem.Client(server.target) as client:
        client.conversation("bike-repair").add("someone else's")
        done = run(path, "--target", server.target, "--quiet")
        assert (done.returncode, done.stdout.splitlines()[:2]) == (0, TOTALS)
        assert (client.conversations(), client.stats().stored) == (["bike-repair"], 28)


def test_its_checks_fail_when_the_memory_is_wrong():
    example = runpy.run_path(str(SCRIPT))
    dialogue, _, transcript = example["read"](SAMPLE)
    with embedded() as server, workmem.Client(server.target) as client:
        polluted = client.conversation("polluted")
        polluted.update_context({"slots_filled": {"Ferries": {"cabin": ["yes"]}}})
        assert example["replay_dialogue"](polluted, dialogue.turns) == len(dialogue.turns)
        forgetful = client.conversation("forgetful", policy=workmem.Policy(max_messages=7))
        assert not example["replay_transcript"](forgetful, transcript.messages)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('\n{"id": "a", "turns": [', "line 2: expected one JSON object a line"),
        ('{"turns": [{"speaker": "USER"}]}', 'line 1: expected an object whose "text" is a str'),
        ("", "it holds no conversation"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_the_cause(tmp_path, monkeypatch, capsys, text, cause):
    (path := tmp_path / "bad.jsonl").write_text(text)
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, str(path)])
    assert runpy.run_path(str(SCRIPT))["main"]() == 2
    assert cause in capsys.readouterr().err
