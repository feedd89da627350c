"""Calls that, between them, put a value in every field that the store keeps."""

from datetime import UTC, datetime, timedelta

import grpc

import workmem
from workmem.v1 import lock_pb2, snapshot_pb2
from workmem.v1.service_pb2_grpc import WorkmemServiceStub

START = datetime(2026, 1, 1, tzinfo=UTC)
# The clock must stand here at first, and the server have these settings. It ends 11 s after START.
BEFORE_START = START - timedelta(seconds=1000)
SETTINGS = {"max_promoted_bytes": 2000}

ID, NAMESPACE = "shop:{9}\0é", "eu:shop"
VALUE = {"z": 9007199254740993, "a": [1.0, {}, []]}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "found"},
]
POLICY = {
    "max_items": 3,
    "max_tokens": 5000,
    "max_messages": 6,
    "max_pinned": 4,
    "max_turns": 2,
    "ttl": 500,
    "sliding_ttl": True,
    "idle_ttl": 700,
    "eviction": "attention",
    "half_life": 50,
    "promote_threshold": 0.75,
    "auto_importance": True,
}
RESPONSES = [
    {"role": "user", "content": [{"type": "input_image", "image_url": "photo.png"}]},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c2", "name": "look", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c2", "output": "a cat"},
]


def write_everything(server, clock, after_each=lambda: None):
    """Returns what a caller was given then, and may come back with."""
    with (
        workmem.Client(server.target, namespace=NAMESPACE, timeout=30) as client,
        workmem.Client(server.target, namespace="more", timeout=30) as more,
        workmem.Client(server.target, timeout=30) as default,
    ):
        # Its event is trimmed, and it goes idle.
        default.conversation("endless", workmem.Policy(idle_ttl=5)).add("for ever", ttl=workmem.NEVER)
        after_each()
        clock.advance(1000)
        with client.watch() as watch:
            chat = client.conversation(ID)
            chat.configure("focus", max_items=9)
            chat.add("expired", ttl=1, importance=0.9)
            chat.update_context({"current_topic": "cleared"})
            chat.clear_context()
            watch.poll(timeout=30)
        after_each()
        clock.advance(1)
        note = _write_items(chat)
        client.claim(1, lease=30)
        after_each()
        _write_past_the_bounds(more.conversation("bounded"))
        through = more.conversation("receipts").add_messages([{"n": 1}, {"n": 2}])[0].sequence
        results = write_in_every_way(more.conversation("receipts"), through)
        with more.conversation("receipts").transaction(request_id="mark") as tx:
            tx.mark_for_consolidation(more.conversation("receipts").add("marked").id)
        imported = import_messages(server)
        after_each()
        clock.advance(10)
        chat.get(note.id)
        _lock(server)
        after_each()
        return {
            "cursor": watch.cursor,
            "note_id": note.id,
            "revision": chat.stats().revision,
            "through": through,
            "results": results,
            "imported": imported,
        }


def _write_items(chat):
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
    return note


def _write_past_the_bounds(chat):
    chat.configure(**POLICY)
    said = chat.add_messages([{"role": "user", "content": f"Turn {number}"} for number in range(8)])
    chat.compact(through=said[6].sequence, summary="They counted.")
    chat.add_messages(RESPONSES)
    with chat.transaction() as tx:
        # Of those that are evicted, the queue has no room for the second.
        for number in range(5):
            tx.add(f"{number:.>1000}", importance=0.9)
    # More commits than its history keeps.
    for _ in range(40):
        chat.keep_alive()


def write_in_every_way(chat, through):
    """One request with each kind of write. Returns the numbers in its results."""
    with chat.transaction(request_id="every way") as tx:
        tx.configure(max_items=9)
        tx.set("a/1", 1)
        tx.update("a/1", 2)
        tx.add("note", category="gone")
        tx.delete_key("a/1")
        tx.delete_category("gone")
        tx.add_messages([{"n": 3}, {"n": 4}])
        tx.pop_message()
        tx.compact(through=through, summary="One")
        tx.truncate(after=through)
        tx.update_context({"a": 1})
        tx.clear_context()
        tx.keep_alive()
        tx.clear(lane="messages")
    return [_numbers(result) for result in tx.results]


def _numbers(result):
    if isinstance(result, list):
        return [_numbers(each) for each in result]
    if isinstance(result, workmem.Item):
        return [result.id, result.revision]
    return result if isinstance(result, int) else None


def import_messages(server):
    start = snapshot_pb2.ImportStart(conversation_id="imported", request_id="import", count=3)
    start.write_options.initial_policy.max_messages = 2
    request = snapshot_pb2.ImportConversationRequest(start=start, messages_json=["{}"] * 3)
    with grpc.insecure_channel(server.target) as channel:
        send = WorkmemServiceStub(channel).ImportConversation
        response = send(iter([request]), metadata=[("workmem-namespace", "more")], timeout=30)
    return [response.count, list(response.raised)]


def _lock(server):
    with grpc.insecure_channel(server.target) as channel:
        for holder in ("worker", "waiter"):
            request = lock_pb2.AcquireLockRequest(conversation_id="locked", holder=holder)
            request.ttl.FromSeconds(30)
            request.wait.FromMilliseconds(1)
            WorkmemServiceStub(channel).AcquireLock(request, timeout=30)
