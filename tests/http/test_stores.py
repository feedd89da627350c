"""REST and the inspector's routes, on every store."""

import json
from contextlib import closing

from tests.http.caller import BASE, path


def test_the_five_routes_share_the_sdks_memory(http, client, clock):
    stored = http.store("prefs", {"theme": "dark"}, ttl_seconds=60, importance=0.9).json
    item = client.conversation("s").get_by_key("prefs")
    assert (item.value, item.importance, item.ttl) == ({"theme": "dark"}, 0.9, 60)
    assert (stored["id"], stored["revision"], stored["sequence"]) == (item.id, item.revision, item.sequence)
    client.memory.short_term.add("s", "name", "Ada")
    assert http.get(path("s", "name")).json["value"] == "Ada"
    assert http.get(path("s", "keys")).json == {"keys": ["prefs", "name"]}

    clock.advance(50)
    updated = http.send("PUT", path("s"), {"key": "prefs", "value": [1]}).json
    assert (updated["id"], updated["value"], updated["importance"]) == (item.id, [1], 0.9)
    clock.advance(59)
    assert http.get(path("s", "prefs")).json["value"] == [1]
    clock.advance(1)
    assert http.get(path("s", "prefs")).refusal == (404, "ITEM_NOT_FOUND", "key")
    assert http.send("PUT", path("s"), {"key": "prefs", "value": 2}).refusal == (404, "ITEM_NOT_FOUND", "key")

    http.store(session_id="neighbour")
    client.conversation("s").update_context({"n": 1})
    assert [http.send("DELETE", path("s")).json for _ in range(2)] == [{"cleared": 1}, {"cleared": 0}]
    assert http.get(path("s", "keys")).json == {"keys": []}
    assert client.conversations() == ["neighbour"]


def test_a_value_comes_back_as_it_was_written(http, client):
    value = '{"z":1,"a":1.0,"order":9007199254740993,"huge":%s,"price":1.10,"e":[],"o":{},"t":"a\\u0000 b😀"}'
    value %= "9" * 4000
    spaced = value.replace(",", " ,\r\n\t")
    stored = http.send("POST", BASE, f'{{"session_id": "s", "key": "k", "value": {spaced} }}'.encode())
    for answer in stored, http.get(path("s", "k")):
        assert f'"value":{value},'.encode() in answer.data
    assert repr(client.conversation("s").get_by_key("k").value) == repr(json.loads(value))


def test_the_namespaces_losses_come_in_order_of_time(http, clock):
    names = [f"c-{n}" for n in range(12)]
    for name in names:
        http.store(session_id=name, ttl_seconds=1)
        clock.advance(1)
    with closing(http.connection()) as connection:
        connection.request("GET", "/inspector/data/events")
        pages, seen = (json.loads(line)["events"] for line in connection.getresponse()), []
        while len(seen) < len(names):
            page = [event["conversation"] for event in next(pages)]
            assert page == sorted(page, key=names.index)
            seen += page
    assert sorted(seen) == sorted(names)


def test_the_inspector_reads_state_and_kept_events(http, chat):
    chat.configure(max_items=1)
    gone, kept = chat.add("gone"), chat.add("kept")
    assert http.get("/inspector/data/namespace").json["conversation_ids"] == ["c-1"]
    [note] = http.get("/inspector/data/conversation?conversation=c-1").json["notes"]["items"]
    assert (note["text"], note["revision"]) == ("kept", str(kept.revision))
    with closing(http.connection()) as connection:
        connection.request("GET", "/inspector/data/events")
        [event] = next(filter(None, (json.loads(line)["events"] for line in connection.getresponse())))
    assert (event["kind"], event["cause"], event["item"]["id"]) == ("item_evicted", "capacity", gone.id)
