"""Batch: independent transactions in one call."""

import asyncio

import grpc
import pytest

from tests.contract.observe import PATIENCE, contents, error_info, refusal
from workmem.v1.transaction_pb2 import BatchRequest


def entry(conversation_id, *operations, timeout_ms=0, **more):
    transaction = {"conversation_id": conversation_id, "operations": operations, **more}
    return {"transaction": transaction, "timeout_ms": timeout_ms}


def add(text):
    return {"add_item": {"content": text}}


def send(stub, *entries, **more):
    return stub.Batch(BatchRequest(entries=entries, **more), timeout=PATIENCE).results


def reasons(results):
    return [error_info(each.error).reason if each.HasField("error") else "OK" for each in results]


@pytest.fixture
def resume(server, monkeypatch):
    """Until this is called, the store does not answer for the conversation "slow"."""
    store, gate = server.server.engine.store, asyncio.Event()
    commit = store.commit

    async def stalling(conversation, changes):
        committed = await commit(conversation, changes)
        if conversation.address.id == "slow":
            await gate.wait()
        return committed

    async def open_gate():
        gate.set()

    # A store that is not shared is never waited for.
    monkeypatch.setattr(store, "shared", True)
    monkeypatch.setattr(store, "commit", stalling)
    yield lambda: server.run(open_gate())
    server.run(open_gate())


def test_each_entry_has_its_own_result_or_error(stub, client):
    results = send(
        stub,
        entry("a", add("1")),
        entry("a", add("rolled back"), {"update_item": {"key": "absent", "content": "x"}}),
        entry("b", add("")),
        entry("", add("x")),
        entry("b", add("x"), if_revision=7),
        entry("b", add("x"), timeout_ms=-1),
        entry("c", add("2")),
        entry("a", {"list_items": {}}),
        entry("d"),
    )
    invalid = "INVALID_ARGUMENT"
    assert reasons(results) == [
        "OK",
        "ITEM_NOT_FOUND",
        invalid,
        invalid,
        "REVISION_MISMATCH",
        invalid,
        *["OK"] * 3,
    ]
    assert results[1].error.code == grpc.StatusCode.NOT_FOUND.value[0]
    assert dict(error_info(results[1].error).metadata) == {"field": "key", "operation": "1"}
    assert contents(results[7].response.results[0].list_items.items) == ["1"]
    assert (results[8].HasField("response"), client.conversations(), len(send(stub))) == (True, ["a", "c"], 0)


def test_one_conversations_entries_run_in_order_each_under_its_own_revision(stub, client):
    results = send(stub, *(entry(f"c-{n % 3}", add(str(n))) for n in range(240)))
    for lane in range(3):
        items = client.conversation(f"c-{lane}").items()
        assert contents(items) == [str(n) for n in range(lane, 240, 3)]
        revisions = [each.response.revision for each in results[lane::3]]
        assert [item.revision for item in items] == revisions == sorted(set(revisions))


def test_a_repeat_within_one_batch_applies_once(stub, chat):
    first, second = send(stub, *[entry("c-1", add("x"), request_id="r")] * 2)
    assert (first.response.replayed, second.response.replayed, contents(chat.items())) == (False, True, ["x"])


def test_entries_of_one_batch_cannot_overshoot_a_quota_together(serve, stub_of):
    stub = stub_of(serve(max_marked_bytes=15_000))
    marked = {"add_item": {"content": "x" * 10_000, "options": {"consolidate": True}}}
    assert reasons(send(stub, *[entry("c", marked)] * 3)) == ["OK", "LIMIT_EXCEEDED", "LIMIT_EXCEEDED"]


def test_an_entry_that_times_out_does_not_fail_the_others(stub, client, resume):
    slow = entry("slow", add("may still apply"), request_id="r")
    results = send(stub, slow | {"timeout_ms": 20}, entry("fast", add("x")))
    assert reasons(results) == ["DEADLINE_EXCEEDED", "OK"]
    assert results[0].error.code == grpc.StatusCode.DEADLINE_EXCEEDED.value[0]
    resume()
    assert reasons(send(stub, slow)) == ["OK"]
    assert contents(client.conversation("slow").items()) == ["may still apply"]


def test_past_the_callers_patience_a_slow_entry_is_to_be_sent_alone(stub, resume):
    results = send(stub, entry("slow", add("x")), entry("fast", add("x")), patience_ms=10)
    assert reasons(results) == ["SEND_ALONE", "OK"]


def test_a_batch_may_have_1000_entries(stub, client):
    _, info, _ = refusal(stub.Batch, BatchRequest(entries=[entry("c", add("x"))] * 1001))
    assert (info.metadata["limit"], info.metadata["maximum"], client.conversations()) == (
        "max_operations",
        "1000",
        [],
    )
