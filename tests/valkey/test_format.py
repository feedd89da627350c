"""Data that format version 1 wrote must open for as long as that format is supported.

So format_1.json is never made again. A later format gets a dump of its own, from
`python -m tests.valkey.test_format FILE`.
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
import pytest

import workmem
from tests.support.valkey import Standalone
from tests.support.valkey_data import conversation_key, dump, load
from workmem.v1 import lock_pb2
from workmem.v1.service_pb2_grpc import WorkmemServiceStub
from workmem_server import ManualClock, embedded

START = datetime(2026, 1, 1, tzinfo=UTC)
ID, NAMESPACE = "shop:{9}\0é", "eu:shop"
VALUE = {"z": 9007199254740993, "a": [1.0, {}, []]}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "found"},
]


def write_everything(url):
    """Returns what a caller was given then, and may come back with."""
    clock = ManualClock(START)
    with (
        embedded(clock, store=url) as server,
        workmem.Client(server.target, namespace=NAMESPACE) as client,
        workmem.Client(server.target) as default,
        grpc.insecure_channel(server.target) as channel,
    ):
        with client.watch() as watch:
            chat = client.conversation(ID)
            chat.configure("focus", max_items=9)
            chat.add("expired", ttl=1, importance=0.9)
            chat.update_context({"current_topic": "cleared"})
            chat.clear_context()
            watch.poll(timeout=30)
        clock.advance(1)
        note = chat.add(
            "Allergic to nuts",
            importance=0.8,
            category="facts",
            source="tool_call",
            tool_name="look",
            metadata={"k": 1},
            embedding=[0.5, -1.0],
            consolidate=True,
        )
        chat.set("json", VALUE, pinned=True, volatile=True)
        chat.set("bytes", b"\0\xff", hidden=True, ttl=300)
        chat.add_messages(MESSAGES)
        chat.update_context({"slots_filled": VALUE})
        with chat.transaction(request_id="pop") as tx:
            tx.add_messages([{"role": "user", "content": "popped"}])
            tx.pop_message()
        client.claim(1, lease=30)
        clock.advance(10)
        chat.get(note.id)
        default.conversation("endless").add("for ever", ttl=workmem.NEVER)
        request = lock_pb2.AcquireLockRequest(conversation_id="locked", holder="worker")
        request.ttl.FromSeconds(30)
        WorkmemServiceStub(channel).AcquireLock(request)
        return {"cursor": watch.cursor, "note_id": note.id, "revision": chat.stats().revision}


def convert(value, leaf):
    return [convert(each, leaf) for each in value] if isinstance(value, list | tuple) else leaf(value)


@pytest.fixture
def clock():
    return ManualClock(START + timedelta(seconds=11))


@pytest.fixture
def kept(store, shared_valkey):
    saved = json.loads(Path(__file__).with_name("format_1.json").read_text())
    rows = convert(saved.pop("keys"), lambda text: text.encode("latin-1"))
    load(shared_valkey.node, {key: (kind, values) for key, kind, values in rows})
    shared_valkey.node.client.persist(conversation_key("endless"))
    return saved


def test_format_1_opens_whole(kept, serve, connect, clock):
    server = serve()
    client, default = connect(server, namespace=NAMESPACE), connect(server)
    chat = client.conversation(ID)
    assert (client.conversations(), default.conversations()) == ([ID], ["endless"])
    stats = client.stats()
    assert (stats.count, stats.stored, stats.expired, stats.queue_depth, stats.oldest_age) == (6, 8, 1, 2, 10)
    assert (chat.stats().revision, chat.stats().bytes) == (kept["revision"], stats.bytes)

    note, value, raw = chat.items()
    assert (note.id, note.content, note.importance) == (kept["note_id"], "Allergic to nuts", 0.8)
    assert (note.category, note.source, note.tool_name) == ("facts", "tool_call", "look")
    assert (note.metadata, note.consolidation_candidate) == ({"k": 1}, True)
    assert chat.get(note.id, touch=False).embedding == [0.5, -1.0]
    times = [(time - START).total_seconds() for time in (note.created_at, note.accessed_at, note.expires_at)]
    assert times == [1, 11, 601]
    assert (repr(value.value), value.key, value.pinned, value.volatile) == (repr(VALUE), "json", True, True)
    assert (raw.value, raw.hidden, raw.ttl) == (b"\0\xff", True, 300)
    assert chat.messages() == MESSAGES
    assert chat.messages(limit=1) == []
    assert chat.get_context().slots_filled == VALUE
    assert default.conversation("endless").items()[0].expires_at is None

    with chat.transaction(request_id="pop") as tx:
        tx.add_messages([{"role": "user", "content": "popped"}])
        tx.pop_message()
    assert chat.stats().revision == kept["revision"]
    assert "popped" in repr(tx.results[1])
    with pytest.raises(workmem.LockTimeoutError), default.conversation("locked").lock(wait=0):
        pass

    with client.watch(cursor=kept["cursor"]) as watch:
        updated, cleared, expired = [watch.poll(timeout=30) for _ in range(3)]
        assert (updated.kind, cleared.context.current_topic) == ("context_updated", "cleared")
        assert (expired.item.content, expired.cause) == ("expired", "ttl")

    assert [(claim.item.id, claim.cause) for claim in client.claim(lease=100)] == [(note.id, "request")]
    clock.advance(20)
    assert [(claim.item.content, claim.attempts) for claim in client.claim()] == [("expired", 2)]
    policy = chat.configure()
    assert (policy.max_items, policy.eviction) == (9, "attention")
    clock.advance(1800)
    assert (client.stats().count, client.stats().expired, default.stats().count) == (0, 7, 1)


if __name__ == "__main__":
    with Standalone() as valkey:
        given = write_everything(valkey.url)
        rows = [[key, *value] for key, value in dump(valkey.node).items()]
    lines = ",\n".join(map(json.dumps, convert(rows, lambda data: data.decode("latin-1"))))
    Path(sys.argv[1]).write_text(f'{json.dumps(given)[:-1]}, "keys": [\n{lines}\n]}}\n')
