"""Replays conversations through workmem, while a subscriber prints what expires and what is evicted.

    python examples/replay_dialogues.py [FILE ...] [--target HOST:PORT] [--quiet]

A file has one JSON object a line, of either kind:

- A dialogue, {"id", "turns": [{"speaker", "text", "frames"}]}, labelled as in the Schema-Guided Dialogue
  data set. Each turn sends only the slots that changed, and the context must then equal the labelled state.
- A transcript, {"id", "messages": [...]}, as in tau-bench. It must come back identical.

With no file it replays replay_sample.jsonl, and with no target it runs a server of its own. It exits with 1
if a check fails, and 2 if a file or the server cannot be used.
"""

import argparse
import json
import os
import sys
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import workmem
from workmem.textfile import decode_text

SAMPLE = Path(__file__).with_name("replay_sample.jsonl")
# Short, so that there is something to watch. The idle deadline is brought forward only after the checks.
LIFETIME = 1
POLICY = workmem.Policy(max_items=3, ttl=LIFETIME, idle_ttl=600, max_messages=1_000_000)
KINDS = ["item_expired", "item_evicted", "context_expired", "conversation_expired"]


@dataclass
class Turn:
    speaker: str
    text: str
    # For each service that the turn is about: its intent, requested slots and slot values.
    states: dict[str, tuple[str, list[str], dict[str, list[str]]]]
    results: list[tuple[str, object]]


@dataclass
class Recording:
    id: str
    turns: list[Turn]
    messages: list[dict[str, object]]


def field(holder, name, kind, default=None):
    value = holder.get(name, default) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f'expected an object whose "{name}" is a {kind.__name__}')
    return value


def parse_turn(turn) -> Turn:
    states, results = {}, []
    for frame in field(turn, "frames", list, []):
        service = field(frame, "service", str)
        if (state := frame.get("state")) is not None:
            states[service] = (
                field(state, "active_intent", str),
                field(state, "requested_slots", list),
                field(state, "slot_values", dict),
            )
        results += [(service, result) for result in field(frame, "service_results", list, [])]
    return Turn(field(turn, "speaker", str), field(turn, "text", str), states, results)


def read(path: Path) -> list[Recording]:
    recordings, where = [], str(path)
    try:
        # Not splitlines(), which also splits at characters that JSON text may hold.
        for number, line in enumerate(decode_text(path.read_bytes()).split("\n"), 1):
            where = f"{path}, line {number}"
            if not line.strip():
                continue
            record = json.loads(line)
            if isinstance(record, dict) and "messages" in record:
                turns, messages = [], field(record, "messages", list)
            else:
                turns, messages = [parse_turn(turn) for turn in field(record, "turns", list)], []
            if not (turns or messages):
                raise ValueError("it has no turns and no messages")
            recordings.append(Recording(str(record.get("id", number)), turns, messages))
    except json.JSONDecodeError as error:
        raise ValueError(f"{where}: expected one JSON object a line ({error.msg})") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"{where}: {getattr(error, 'strerror', error)}") from None
    if not recordings:
        raise ValueError(f"{path}: it holds no conversation")
    return recordings


def replay_dialogue(chat: workmem.Conversation, turns: list[Turn]) -> int:
    """Returns the number of turns after which the context was not the labelled state."""
    goals, slots, questions, wrong = {}, {}, [], 0
    for turn in turns:
        patch = {"active_goal": {}, "slots_filled": {}}
        for service, (intent, _, values) in turn.states.items():
            before = slots.get(service, {})
            changed = {name: value for name, value in values.items() if before.get(name) != value}
            # In a merge, None deletes a key.
            patch["slots_filled"][service] = changed | dict.fromkeys(before.keys() - values.keys())
            patch["active_goal"][service] = goals[service] = intent
            slots[service] = values
        if turn.states:
            questions = [slot for _, requested, _ in turn.states.values() for slot in requested]
            patch["pending_questions"] = questions

        role = "user" if turn.speaker.upper() == "USER" else "assistant"
        with chat.transaction() as tx:
            tx.add_messages([{"role": role, "content": turn.text}])
            tx.update_context(patch, append_turns=[{"speaker": turn.speaker, "text": turn.text}])
            for service, result in turn.results:
                tx.add(json.dumps(result, ensure_ascii=False), source="tool_call", tool_name=service)

        context = chat.get_context(required=True)
        wrong += (context.active_goal, context.slots_filled, context.pending_questions) != (
            goals,
            slots,
            questions,
        )
    return wrong


def replay_transcript(chat: workmem.Conversation, messages: list[dict[str, object]]) -> bool:
    """Returns whether it came back identical, number types and key order included."""
    for message in messages:
        chat.add_messages([message])
    return json.dumps(chat.messages()) == json.dumps(messages)


def listen(events: workmem.Watch, prefix: str, conversations: int, quiet: bool) -> Counter[str]:
    """Prints this run's events, until its last conversation has expired."""
    counts: Counter[str] = Counter()
    for event in events:
        if not event.conversation_id.startswith(prefix):
            continue
        counts[event.kind] += 1
        if not quiet:
            name = event.conversation_id.removeprefix(prefix)
            text = f" {event.item.content[:50]!r}" if event.item else ""
            print(f"{event.kind:<21}{event.cause:<9}{name!r}{text}", flush=True)
        if counts["conversation_expired"] == conversations:
            break
    return counts


def replay(client: workmem.Client, recordings: list[Recording], quiet: bool) -> bool:
    # A prefix of its own keeps the run apart from whatever else the server holds.
    prefix, totals = f"replay-{uuid.uuid4().hex[:8]}/", Counter()
    with ThreadPoolExecutor(1) as subscriber, client.watch(kinds=KINDS) as events:
        heard = subscriber.submit(listen, events, prefix, len(recordings), quiet)
        for number, recording in enumerate(recordings, 1):
            chat = client.conversation(f"{prefix}{number}/{recording.id[:40]}", policy=POLICY)
            if recording.turns:
                wrong = replay_dialogue(chat, recording.turns)
                totals.update(dialogues=1, turns=len(recording.turns), right=len(recording.turns) - wrong)
            else:
                wrong = not replay_transcript(chat, recording.messages)
                totals.update(transcripts=1, messages=len(recording.messages), identical=int(not wrong))
            if wrong:
                print(f"{recording.id!r} did not come back as it went in", file=sys.stderr)
            chat.configure(idle_ttl=LIFETIME)
        counts = heard.result(timeout=LIFETIME + 60)

    if totals["dialogues"]:
        print(
            "dialogues: {dialogues}; the context equalled the labels at {right} of {turns} turns".format_map(
                totals
            )
        )
    if totals["transcripts"]:
        print(
            "transcripts: {identical} of {transcripts} identical, with {messages} messages".format_map(totals)
        )
    print("events: " + ", ".join(f"{counts[kind]} {kind}" for kind in KINDS))
    return (totals["right"], totals["identical"]) == (totals["turns"], totals["transcripts"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=[SAMPLE], metavar="FILE")
    parser.add_argument("--target", metavar="HOST:PORT", help="a server; its key is read from WORKMEM_KEY")
    parser.add_argument("--quiet", action="store_true", help="print only the totals")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    try:
        recordings = [recording for path in arguments.files for recording in read(path)]
        with ExitStack() as stack:
            if (target := arguments.target) is None:
                # Imported here, so that the SDK alone is enough with a running server.
                from workmem_server import embedded

                target = stack.enter_context(embedded()).target
            client = stack.enter_context(workmem.Client(target, os.environ.get("WORKMEM_KEY") or None))
            return 0 if replay(client, recordings, arguments.quiet) else 1
    except (ValueError, workmem.WorkmemError) as error:
        print(f"error: {error}", file=sys.stderr)
    except TimeoutError:
        print("error: the server did not report that every conversation had expired", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
