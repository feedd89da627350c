"""The hand-over queue to long-term memory, and purging."""

from datetime import timedelta

import pytest

from tests.contract.observe import assert_in_order, at_once, contents, history, outline, over_limit, state
from tests.support.transcripts import user
from workmem import LockLostError, NotFoundError
from workmem.v1 import consolidation_pb2


def queued(client):
    return sorted((claim.item.content, claim.cause) for claim in client.consolidation_candidates())


def test_a_mark_copies_the_item_with_an_event_in_the_same_commit(client, chat, clock):
    item = chat.set("k", {"a": 1}, metadata={"m": 1}, consolidate=True)
    assert item.consolidation_candidate
    chat.delete(item.id)
    [claim] = client.consolidation_candidates()
    assert (claim.item, claim.cause, claim.attempts, claim.queued_at) == (item, "request", 0, clock.now())
    [promoted] = history(chat, "item_promoted")
    assert (promoted.item_id, promoted.revision, promoted.index) == (item.id, item.revision, 1)


def test_an_item_of_any_lane_can_be_marked_but_not_an_absent_one(client, chat):
    items = [chat.add("note"), chat.add("pin", pinned=True), *chat.add_messages([user("message")])]
    for item in items:
        assert not item.consolidation_candidate
        assert chat.mark_for_consolidation(item.id).consolidation_candidate
    with pytest.raises(NotFoundError):
        chat.mark_for_consolidation("absent")
    assert queued(client) == [("message", "request"), ("note", "request"), ("pin", "request")]
    assert client.stats().queue_depth == client.stats().promoted == chat.stats().promoted == 3


def test_an_item_is_handed_over_once_for_each_revision(client, chat, clock):
    chat.configure(promote_threshold=0)
    item = chat.set("k", 1, consolidate=True)
    chat.mark_for_consolidation(item.id)
    assert client.ack(client.claim()) == 1
    chat.mark_for_consolidation(item.id)
    assert queued(client) == []
    assert not chat.update("k", 2).consolidation_candidate
    chat.mark_for_consolidation(item.id)
    chat.update("k", 3, consolidate=True)
    clock.advance(600)
    assert queued(client) == [("2", "request"), ("3", "request")]


@pytest.mark.parametrize("again", [True, False])
def test_two_writes_to_a_key_in_one_transaction_hand_over_the_later_once(start, clock, again):
    client = start(max_marked_bytes=1500)
    chat = client.conversation("c")
    chat.configure(promote_threshold=0)
    with chat.transaction() as tx:
        tx.add("draft " * 150, key="k", consolidate=True)
        tx.add("final " * 150, key="k", consolidate=again)
    chat.mark_for_consolidation(tx.results[1].id)
    clock.advance(600)
    assert (queued(client), client.stats().promoted) == ([("final " * 150, "request")], 1)
    assert (client.ack(client.claim()), queued(client)) == (1, [])


def test_what_expires_or_is_evicted_is_promoted_from_the_threshold_up(client, chat, clock):
    chat.configure(promote_threshold=0.7, max_items=2)
    chat.add("evicted", importance=0.7)
    chat.add("evicted, too slight", importance=0.69)
    chat.add("expired", importance=0.9)
    chat.add("expired, too slight")
    chat.add("idle", importance=1, pinned=True)
    chat.delete(chat.add("deleted", importance=1, pinned=True).id)
    chat.add_messages([user("cleared")], importance=1)
    chat.clear("messages")
    clock.advance(1800)
    assert queued(client) == [("evicted", "capacity"), ("expired", "ttl"), ("idle", "idle")]
    events = history(chat)
    left = {event.item_id: event for event in events if event.item}
    promoted = [event for event in events if event.kind == "item_promoted"]
    assert [event.revision for event in promoted] == [left[event.item_id].revision for event in promoted]
    assert [event.cause for event in promoted] == ["capacity", "ttl", "idle"]


def test_no_threshold_promotes_nothing_and_zero_everything(client, clock):
    client.conversation("none").add("stays behind", importance=1)
    client.conversation("zero").configure(promote_threshold=0)
    client.conversation("zero").add("handed over", importance=0)
    clock.advance(600)
    assert queued(client) == [("handed over", "ttl")]


def test_a_claim_is_offered_again_when_its_lease_ends(client, chat, clock):
    chat.add_messages([user("a"), user("b"), user("c")], consolidate=True)
    assert (len(client.consolidation_candidates(2)), len(client.consolidation_candidates())) == (2, 3)
    done, unfinished = client.claim(2, lease=10)
    [slow] = client.claim()
    assert (done.attempts, client.ack([done]), client.ack([done])) == (1, 1, 0)
    clock.advance(9.999)
    assert (client.claim(), client.consolidation_candidates(), client.stats().queue_depth) == ([], [], 2)
    clock.advance(0.001)
    [second] = client.claim(lease=100)
    assert (second.item.id, second.attempts) == (unfinished.item.id, 2)
    clock.advance(20)
    assert [claim.item.id for claim in client.consolidation_candidates()] == [slow.item.id]
    assert (client.ack([slow, unfinished]), client.stats().queue_depth) == (2, 0)


def test_renewing_keeps_only_the_claims_that_are_still_the_callers(client, chat, stub, clock):
    chat.add_messages([user("a"), user("b")], consolidate=True)
    [lost], [kept] = client.claim(1, lease=5), client.claim(1, lease=10)
    clock.advance(5)
    client.claim(lease=1000)
    request = consolidation_pb2.RenewClaimsRequest(
        ids=[lost.id, kept.id, "junk"], lease=timedelta(seconds=50)
    )
    assert stub.RenewClaims(request).ids == [kept.id]
    clock.advance(49)
    assert client.claim() == []
    clock.advance(1)
    assert [claim.item.id for claim in client.claim()] == [kept.item.id]


def test_two_consumers_never_hold_the_same_claim(workers):
    for n in range(8):
        workers[0].conversation(f"c-{n}").add_messages([user("x")] * 5, consolidate=True)

    def drain(_, client):
        ids = []
        while claims := client.claim(3):
            ids += [claim.item.id for claim in claims]
        return ids

    ids = [id for each in at_once(drain, workers) for id in each]
    assert len(ids) == len(set(ids)) == 40


def test_each_namespace_has_its_own_queue(server, connect, client, chat):
    chat.add("mine", consolidate=True)
    other, [claim] = connect(server, namespace="other"), client.consolidation_candidates()
    assert (other.claim(), other.ack([claim]), queued(client)) == ([], 0, [("mine", "request")])


def test_entries_outlast_their_conversation_and_are_kept_for_a_day(client, chat, clock):
    chat.add("x", consolidate=True)
    chat.clear()
    clock.advance(86_399)
    assert queued(client) == [("x", "request")]
    clock.advance(1)
    assert (client.claim(), client.stats().queue_depth) == ([], 0)


def test_over_quota_a_mark_is_refused_until_there_is_room(start, clock):
    client = start(max_marked_bytes=15_000)
    chat = client.conversation("c")
    chat.configure(promote_threshold=0)
    chat.add("a" * 10_000, consolidate=True)
    item = chat.add("b" * 10_000)
    before = state(chat)
    with over_limit("max_marked_bytes", 15_000):
        chat.mark_for_consolidation(item.id)
    with over_limit("max_marked_bytes", 15_000):
        chat.add("c" * 10_000, consolidate=True)
    assert state(chat) == before
    client.ack(client.claim())
    chat.add("d" * 10_000, consolidate=True)
    clock.advance(600)
    assert [(text[0], cause) for text, cause in queued(client)] == [("b", "ttl"), ("d", "request")]


def test_over_quota_a_promotion_is_dropped_counted_and_logged(start, caplog):
    client = start(max_promoted_bytes=15_000)
    chat = client.conversation("c")
    chat.configure(promote_threshold=0, max_items=1)
    for letter in "abc":
        last = chat.add(letter * 10_000)
    chat.mark_for_consolidation(last.id)
    assert [(text[0], cause) for text, cause in queued(client)] == [("a", "capacity"), ("c", "request")]
    for stats in (chat.stats(), client.stats()):
        assert (stats.evicted, stats.promoted, stats.promotions_dropped) == (2, 2, 1)
    assert "max_promoted_bytes" in caplog.text


def test_a_purge_erases_queue_entries_and_event_payloads_and_leaves_no_gap(client, chat):
    neighbour = client.conversation("c-10")
    for each in (chat, neighbour):
        each.delete(each.add(f"claimed in {each.id}", consolidate=True).id)
    claims = client.claim()
    for each in (chat, neighbour):
        each.add(f"waiting in {each.id}", consolidate=True)
        each.update_context({"user_id": "secret"})
        each.clear_context()
    before = history(chat)
    assert chat.clear(purge=True) == 1
    chat.delete(chat.add("afterwards").id)
    assert (queued(client), client.ack(claims)) == ([("waiting in c-10", "request")], 1)
    *purged, _, later = history(chat)
    assert_in_order(purged)
    assert outline(purged[: len(before)]) == outline(before)
    assert [event.payload_omitted for event in purged[: len(before)]] == [
        bool(event.item or event.context) for event in before
    ]
    assert not any(event.item or event.context for event in purged)
    assert later.item.content == "afterwards"
    assert contents(event.item for event in history(neighbour, "item_deleted")) == ["claimed in c-10"]


def test_a_purge_reaches_a_conversation_that_expired_long_ago(client, chat, clock):
    chat.add("secret", consolidate=True)
    for _ in range(3):
        clock.advance(1800)
    assert (chat.clear(purge=True), queued(client), client.conversations()) == (0, [], [])
    [expired] = history(chat, "item_expired")
    assert (expired.item, expired.payload_omitted) == (None, True)


def test_a_purge_covers_the_earlier_steps_of_its_transaction_only(client, chat):
    with chat.transaction() as tx:
        tx.add("before", key="k", consolidate=True)
        tx.delete_key("k")
        tx.clear(purge=True)
        tx.add("after", key="k", consolidate=True)
        tx.delete_key("k")
    assert queued(client) == [("after", "request")]
    assert [event.item and event.item.content for event in history(chat, "item_deleted")] == [None, "after"]


def test_marks_that_their_own_transaction_purged_take_no_quota(start):
    chat = start(max_marked_bytes=15_000).conversation("c")
    with chat.transaction() as tx:
        tx.add("a" * 10_000, consolidate=True)
        tx.clear(purge=True)
        tx.add("b" * 10_000, consolidate=True)
    assert [text[0] for text, _ in queued(chat.client)] == ["b"]


def test_a_purge_revokes_the_lock(chat):
    with chat.lock() as held:
        chat.clear(purge=True)
        with pytest.raises(LockLostError):
            held.add("late")
        with chat.lock(wait=0) as successor:
            assert successor.fencing_token > held.fencing_token
