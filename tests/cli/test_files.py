"""What `import` reads, what it refuses, and what `export -o` leaves on the disk."""

import codecs
import gzip
import io
import json
import stat
from pathlib import Path

import pytest

from workmem_server.cli import jsonstream

EXPORT = (Path(__file__).parent / "data/export-v1.jsonl").read_text(encoding="utf-8")
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": 'Café 日本語 😀 \u2028 "q"', "n": [9007199254740993, 1.0, True, None]},
    {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
]
SAVED = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE with no mark": lambda text: text.encode("utf-16-be"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\t\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


SHAPES = {
    "list": lines(MESSAGES),
    "indented list": json.dumps(MESSAGES, indent=2, ensure_ascii=False),
    "lines": lines(*MESSAGES),
    "object": lines({"reward": 1, "messages": MESSAGES}),
    "list of objects": json.dumps([{"messages": MESSAGES}], indent=1),
    "Anthropic request": lines({"system": "Be brief.", "messages": MESSAGES[1:]}),
}


@pytest.fixture
def store():
    return {}


def test_every_shape_of_transcript_saved_in_every_way_gives_the_same(cli, client, tmp_path):
    for shape, text in SHAPES.items():
        for way, save in SAVED.items():
            (path := tmp_path / f"{shape}, {way}.json").write_bytes(save(text))
    cli("import", *tmp_path.iterdir())
    cli("import", "-c", "piped", input=SAVED["UTF-16 with CRLF"](SHAPES["lines"]))
    ids = client.conversations()
    assert len(ids) == 37 and path.stem in ids
    for each in ids:
        assert repr(client.conversation(each).messages()) == repr(MESSAGES), each


def test_an_export_saved_in_every_way_gives_the_same(cli, client):
    indented = "\n".join(json.dumps(json.loads(line), indent=2) for line in EXPORT.split("\n")[:-1])
    files = {"plain": EXPORT, "indented": indented} | {way: save(EXPORT) for way, save in SAVED.items()}
    for way, data in files.items():
        cli("import", "--shift-times", "--namespace", "other", "--prefix", way, input=data)
    exported = cli("export", "--namespace", "other").stdout.split("\n")[:-1]
    items = [r | {"id": 0, "sequence": 0} for r in map(json.loads, exported) if r.get("record") == "item"]
    assert items == items[:13] * len(files)
    assert client.conversations() == []


def test_values_and_their_lines_do_not_depend_on_where_a_chunk_ends(monkeypatch):
    data = (json.dumps(MESSAGES, indent=2) + "\r\n\r\n" + lines({"a": -1.5e-9}, MESSAGES[1])).encode("utf-16")
    whole = list(jsonstream.read_values(io.BytesIO(data).read))
    assert [value.line for value in whole] == [1, 2, 6, 16, 22, 24, 25]
    for size in range(1, 200):
        monkeypatch.setattr(jsonstream, "_CHUNK", size)
        assert list(jsonstream.read_values(io.BytesIO(data).read)) == whole


def test_a_long_list_is_read_as_it_is_needed():
    file = io.BytesIO(json.dumps([{"messages": MESSAGES * 100}] * 50).encode())
    values = jsonstream.read_values(file.read)
    assert next(values).data is jsonstream.EDGE and next(values).data["messages"]
    assert file.tell() < len(file.getvalue()) / 10


def test_conversations_are_named_by_their_id_or_their_file(cli, client, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text(
        lines({"id": 7, "messages": MESSAGES}, MESSAGES, {"messages": MESSAGES}), encoding="utf-8"
    )
    cli("import", path, "--prefix", "x/")
    assert client.conversations() == ["x/7", "x/log", "x/log-2"]
    assert "line 2: a second conversation" in cli("import", path, "-c", "one", code=1).stderr
    assert "has no id; give --conversation" in cli("import", input=lines(MESSAGES), code=1).stderr
    assert "No such file" in cli("import", path, tmp_path / "typo", code=1).stderr
    assert len(client.conversations()) == 3


def test_a_long_transcript_is_not_evicted(cli, chat):
    chat.configure(idle_ttl=60)
    messages = [MESSAGES[0], *({"role": "user", "content": str(n)} for n in range(1200))]
    assert "raised max_messages" in cli("import", "-c", chat.id, input=lines(*messages)).stderr
    assert (chat.messages(), chat.get_policy().idle_ttl) == (messages, 60)
    chat.add_messages([MESSAGES[1]])
    assert chat.messages()[:2] == [MESSAGES[0], messages[2]]


def test_a_bad_line_is_named_and_nothing_is_half_written(serve, command, connect):
    server, good = serve(max_item_bytes=1000), lines(*MESSAGES).encode()
    for data, cause in [
        (good + b'\n{"role": "user",}\n' + good, "line 5: is not valid JSON"),
        (good + b'{"role": "user"\n' + good, "line 4: is not valid JSON"),
        (good + b"// a comment\n", "line 4: is not valid JSON: Expecting value at '// a comment'"),
        (good + b'{"role": "us', "line 4: the JSON that starts here never ends"),
        (good + b'{"role": "caf\xe9"}\n', "line 4: is not valid UTF-8"),
        (good + b'{"role": "user", "n": NaN}', "line 4: is not valid JSON: NaN"),
        (good + b'{"role": "user", "n": 1e999}', "line 4: 'c' was not imported: message.n is inf"),
        (good + b'{"role": "user", "n": ' + b"[" * 100_000, "line 4: is nested too deep"),
        (good + b'{"text": "Hi"}', 'line 4: expected another message, as on line 3; a message has a "role"'),
        (good + lines({"role": "user", "content": "x" * 1000}).encode(), "line 4: 'c' was not imported"),
        (lines(*({"role": "user", "session_id": n} for n in "aab")), 'line 3: has another "session_id"'),
        (
            lines(MESSAGES[0], *({"role": "user", "session_id": n} for n in "ab")),
            'line 3: has another "session_id" than line 2',
        ),
        (lines({"messages": [*MESSAGES, "Hi"]}), "line 1: message 4 is not one"),
        (lines({"turns": []}), "line 1: expected a message"),
        ("\n" + lines(MESSAGES)[:-2], "line 2: the list that starts here never ends"),
        (gzip.compress(good), "the file is compressed"),
        (codecs.BOM_UTF8 + b"\n", "no export and no message"),
    ]:
        assert cause in command(server)("import", "-c", "c", input=data, code=1).stderr
    assert connect(server).conversations() == []


def test_a_refused_conversation_does_not_stop_the_others(cli, client):
    data = lines(
        *({"id": name, "messages": MESSAGES[:count]} for count, name in enumerate(["", "a", "a", "b"]))
    )
    result = cli("import", "--replace", "--json", input=data, code=1)
    assert (json.loads(result.stdout)["failed"], client.conversations()) == (2, ["a", "b"])
    assert "line 3: 'a' was not imported: an earlier conversation" in result.stderr
    assert client.conversation("a").messages() == MESSAGES[:1]


def test_an_export_cut_anywhere_is_noticed(cli, client):
    ends = [index + 1 for index, character in enumerate(EXPORT) if character == "\n"]
    for end in [*ends[:-1], *(end - 9 for end in ends)]:
        result = cli("import", "--shift-times", "--prefix", end, input=EXPORT[:end], code=1)
        assert "cut short" in result.stderr
        assert client.conversation(f"{end}trip").stats().count == (13 if end >= ends[-2] else 0)


def test_a_damaged_or_newer_export_is_refused(cli, client):
    rows = EXPORT.split("\n")
    for data, cause in [
        (EXPORT.replace('"version":1', '"version":2'), "format version 2, and workmem"),
        ("\n".join(rows[2:]), "the export's first line is missing"),
        ("\n".join(rows[:5] + rows[6:]), "line 16: expected an item, after 12 of the 13"),
        ("\n".join(rows[:2] + rows[-2:]), "lines are missing"),
        (EXPORT.replace('"hidden"', '"hiden"'), "line 14: 'hiden' is not a key"),
        (EXPORT.replace('"half_life"', '"halflife"'), "line 3: 'trip' was not imported: halflife"),
        (EXPORT.replace('"tokens":77', '"tokens":"77"'), "line 14: Expected `int`"),
        (
            EXPORT.replace('"importance":0.9', '"importance":9'),
            "line 11: 'trip' was not imported: importance",
        ),
    ]:
        assert cause in cli("import", "--shift-times", "--replace", input=data, code=1).stderr
    assert "trip" not in client.conversations()


def test_the_example_in_the_docs_imports(cli):
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
    example = page.partition("```json")[2].partition("```")[0]
    assert cli.json("import", "--shift-times", input=example)["items"] == 1


def test_a_failed_export_leaves_the_old_file(cli, chat, tmp_path):
    chat.add("Kept")
    path, link = tmp_path / "backup.jsonl", tmp_path / "latest"
    assert cli.json("export", "-o", path) == {"conversations": 1, "items": 1}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    good = path.read_bytes()
    assert "no conversation 'typo'" in cli("export", chat.id, "typo", "-o", path, code=1).stderr
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], good)

    path.chmod(0o640)
    link.symlink_to(path)
    cli("export", "--prefix", "none", "-o", link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert cli.json("import", path)["conversations"] == 0
    assert "missing/x: No such file" in cli("export", "-o", tmp_path / "missing/x", code=1).stderr
