"""The turn lock."""

from datetime import timedelta

import grpc
import pytest

from tests.contract.observe import PATIENCE, at_once, contents, refusal, state
from tests.support.transcripts import user
from workmem import LockLostError, LockTimeoutError
from workmem.v1 import lock_pb2


def attempt(holder, ttl=30, wait=0.0):
    return lock_pb2.AcquireLockRequest(
        conversation_id="c-1", holder=holder, ttl=timedelta(seconds=ttl), wait=timedelta(seconds=wait)
    )


def release(stub, holder):
    return stub.ReleaseLock(lock_pb2.ReleaseLockRequest(conversation_id="c-1", holder=holder)).released


def is_free(chat):
    try:
        with chat.lock(wait=0):
            return True
    except LockTimeoutError:
        return False


def test_there_is_one_holder_and_nobody_else_is_blocked(workers, server, connect):
    chat, rival = (client.conversation("c-1") for client in workers[:2])
    with chat.lock() as held:
        with pytest.raises(LockTimeoutError), rival.lock(wait=0.01):
            pytest.fail("two holders")
        held.add("fenced")
        rival.add("not blocked")
        assert is_free(workers[1].conversation("c-2"))
        assert is_free(connect(server, namespace="other").conversation("c-1"))
    assert (is_free(rival), contents(chat.items())) == (True, ["fenced", "not blocked"])


def test_workers_that_read_and_write_under_the_lock_lose_no_update(workers, chat):
    chat.set("turns", [])

    def take_turns(_, client):
        for _ in range(2):
            with client.conversation("c-1").lock(wait=PATIENCE) as held:
                held.set("turns", [*held.get_by_key("turns").value, held.fencing_token])

    at_once(take_turns, workers)
    tokens = chat.get_by_key("turns").value
    assert (len(tokens), tokens) == (16, sorted(set(tokens)))


def test_a_holder_that_stalls_past_its_lease_has_every_write_refused(workers, clock):
    chat, rival = (client.conversation("c-1") for client in workers[:2])
    # So long that the SDK's renewal, which runs on real time, never comes.
    with chat.lock(ttl=500) as stalled:
        item = stalled.set("k", 1, pinned=True)
        clock.advance(499.999)
        assert not is_free(rival)
        clock.advance(0.001)
        with pytest.raises(LockLostError):
            stalled.keep_alive()
        with rival.lock(wait=0) as held:
            held.add_messages([user("the rival's turn")])
            before = state(chat)
            for name, arguments in [
                ("add", ["x"]),
                ("update", ["k", 2]),
                ("delete", [item.id]),
                ("mark_for_consolidation", [item.id]),
                ("add_messages", [[user("x")]]),
                ("pop_message", []),
                ("update_context", [{}]),
                ("configure", ["focus"]),
                ("clear", []),
            ]:
                with pytest.raises(LockLostError):
                    getattr(stalled, name)(*arguments)
            with pytest.raises(LockLostError), stalled.transaction() as tx:
                tx.add("x")
            assert state(stalled) == before


def test_a_released_handle_is_fenced_out(chat):
    with chat.lock() as held:
        pass
    with pytest.raises(LockLostError):
        held.add("late")


def test_the_lock_survives_a_clear_and_idle_expiry(client, chat, clock):
    chat.add("x")
    with chat.lock(ttl=10_000) as held:
        chat.clear()
        clock.advance(100)
        assert not is_free(chat)
        held.add("after the clear")
        for _ in range(3):
            clock.advance(1800)
        assert (client.conversations(), is_free(chat)) == ([], False)
        held.add("after the expiry")


def test_locking_creates_nothing_and_raises_no_revision(client, chat, stub, clock):
    assert (is_free(chat), client.conversations()) == (True, [])
    chat.add("x")
    clock.advance(1)
    before = state(chat)
    token = stub.AcquireLock(attempt("a")).fencing_token
    stub.RenewLock(
        lock_pb2.RenewLockRequest(conversation_id="c-1", fencing_token=token, ttl=timedelta(hours=1))
    )
    assert (release(stub, "a"), state(chat)) == (True, before)


def test_tokens_keep_rising_after_the_last_trace_has_gone(stub, clock):
    first = stub.AcquireLock(attempt("a")).fencing_token
    for _ in range(3):
        clock.advance(100)
    assert stub.AcquireLock(attempt("a")).fencing_token > first


def test_acquiring_renewing_and_releasing_are_safe_to_repeat(chat, stub, clock):
    lease = stub.AcquireLock(attempt("a", ttl=10))
    assert stub.AcquireLock(attempt("a", ttl=10)) == lease
    assert release(stub, "someone else") is False
    renewal = lock_pb2.RenewLockRequest(conversation_id="c-1", fencing_token=lease.fencing_token)
    clock.advance(9)
    assert stub.RenewLock(renewal).expires_at.ToMicroseconds() == clock.microseconds() + 30 * 10**6
    clock.advance(29)
    assert not is_free(chat)
    assert [release(stub, "a"), release(stub, "a")] == [True, False]
    code, info, _ = refusal(stub.RenewLock, renewal)
    assert (code, info.reason) == (grpc.StatusCode.FAILED_PRECONDITION, "LOCK_LOST")


def test_a_lease_that_ran_out_cannot_be_renewed_and_its_release_spares_the_next(chat, stub, clock):
    token = stub.AcquireLock(attempt("a")).fencing_token
    clock.advance(30)
    renewal = lock_pb2.RenewLockRequest(conversation_id="c-1", fencing_token=token)
    assert refusal(stub.RenewLock, renewal)[1].reason == "LOCK_LOST"
    assert stub.AcquireLock(attempt("b")).acquired
    assert (release(stub, "a"), is_free(chat)) == (False, False)


def test_waiters_are_served_in_arrival_order(stub):
    stub.AcquireLock(attempt("first"))
    line = ["z", "gives up", "a", "m"]
    for holder in line:
        assert not stub.AcquireLock(attempt(holder, wait=0.001)).acquired
    release(stub, "gives up")
    holder, served = "first", []
    for _ in range(3):
        release(stub, holder)
        asking = ["newcomer", *(name for name in "maz" if name not in served)]
        [holder] = [name for name in asking if stub.AcquireLock(attempt(name)).acquired]
        served.append(holder)
    assert served == ["z", "a", "m"]


def test_a_waiter_that_died_holds_the_line_for_two_seconds_at_most(chat, stub, clock):
    stub.AcquireLock(attempt("first"))
    stub.AcquireLock(attempt("dead", wait=0.001))
    release(stub, "first")
    assert not is_free(chat)
    clock.advance(2)
    assert is_free(chat)


def test_a_waiter_gets_the_lock_when_its_holder_has_died(stub, clock):
    dead = stub.AcquireLock(attempt("dead"))
    waiting = stub.AcquireLock.future(attempt("waiter", wait=PATIENCE))
    clock.advance(30)
    assert waiting.result().fencing_token > dead.fencing_token
