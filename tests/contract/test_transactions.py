"""Revisions, conditions, and all-or-nothing under concurrent writers."""

import pytest

from tests.contract.observe import LANES, assert_in_order, at_once, contents, history, over_limit, state
from tests.support.transcripts import user
from workmem import ConflictError, NotFoundError, Policy


def test_each_change_raises_the_revision_and_its_target_carries_it(chat, clock):
    item = chat.add("x", ttl=5)
    assert chat.stats().revision == item.revision > 0
    context = chat.update_context({})
    assert chat.stats().revision == context.revision > item.revision
    assert chat.get(item.id).revision == item.revision
    seen = [context.revision]
    for change in (lambda: chat.configure(max_items=3), lambda: clock.advance(5), chat.keep_alive):
        change()
        seen.append(chat.stats().revision)
    assert seen == sorted(set(seen))
    assert chat.get_context().revision == context.revision


def test_an_access_raises_no_revision_and_a_mark_only_the_conversations(chat, clock):
    item = chat.add("x")
    clock.advance(1)
    assert chat.get(item.id).revision == chat.stats().revision == item.revision
    assert chat.mark_for_consolidation(item.id).revision == item.revision < chat.stats().revision


def test_numbers_are_never_reused_after_a_clear_or_an_expiry(chat, clock):
    items = []
    for end in (chat.clear, lambda: chat.clear(purge=True), lambda: clock.advance(1800), lambda: None):
        items += chat.add_messages([user("x")] * 50)[::49]
        end()
    chat.clear()
    for _ in range(3):
        clock.advance(70)
    items.append(chat.add("after its last trace has gone"))
    sequences, revisions = [item.sequence for item in items], [item.revision for item in items[::2]]
    assert (sequences, revisions) == (sorted(set(sequences)), sorted(set(revisions)))
    assert len({item.id for item in items}) == len(items)


def test_numbers_are_never_reused_by_the_next_server(start, clock):
    first = start().conversation("c").add("x")
    clock.advance(1)
    second = start().conversation("c").add("x")
    assert second.sequence > first.sequence
    assert second.revision > first.revision


def write_in_transaction(chat, if_revision):
    with chat.transaction(if_revision=if_revision) as tx:
        tx.add("x")


def item_revision(chat):
    return chat.get_by_key("k").revision


def context_revision(chat):
    return chat.get_context().revision


def conversation_revision(chat):
    return chat.stats().revision


CONDITIONAL = {
    "add": (item_revision, lambda chat, n: chat.add("x", key="k", if_revision=n)),
    "set": (item_revision, lambda chat, n: chat.set("k", 2, if_revision=n)),
    "update": (item_revision, lambda chat, n: chat.update("k", 2, if_revision=n)),
    "delete_key": (item_revision, lambda chat, n: chat.delete_key("k", if_revision=n)),
    "update_context": (context_revision, lambda chat, n: chat.update_context({}, if_revision=n)),
    "clear_context": (context_revision, lambda chat, n: chat.clear_context(if_revision=n)),
    "clear": (conversation_revision, lambda chat, n: chat.clear(if_revision=n)),
    "transaction": (conversation_revision, write_in_transaction),
}


def fill(chat):
    chat.set("k", 1)
    chat.update_context({})
    chat.add("a later change to something else")


def test_a_condition_holds_only_for_its_targets_present_revision(client):
    for name, (revision_of, write) in CONDITIONAL.items():
        chat = client.conversation(name)
        fill(chat)
        stale = revision_of(chat)
        chat.clear()
        fill(chat)
        present, before = revision_of(chat), state(chat)
        for wrong in (stale, 0, present + 1):
            with pytest.raises(ConflictError) as caught:
                write(chat, wrong)
            assert (caught.value.field, caught.value.actual) == ("if_revision", present), name
        assert state(chat) == before, name
        write(chat, present)
        assert state(chat) != before, name


def test_zero_means_only_if_absent(client):
    for name in CONDITIONAL.keys() - {"update"}:
        chat, write = client.conversation(name), CONDITIONAL[name][1]
        with pytest.raises(ConflictError) as caught:
            write(chat, 1)
        assert caught.value.actual == 0
        write(chat, 0)
    assert client.conversations() == ["add", "set", "transaction", "update_context"]


def test_steps_see_each_other_and_share_one_revision(chat):
    with chat.transaction() as tx:
        tx.get_by_key("k")
        tx.set("k", 1)
        tx.update("k", 2)
        tx.get_by_key("k")
        tx.add_messages([user("hi")])
        tx.update_context({"user_id": "u"})
    absent, first, second, read, [message], context = tx.results
    assert (absent, first.value, second.value, read) == (None, 1, 2, second)
    assert {first.revision, second.revision, message.revision, context.revision} == {tx.revision}
    assert [(event.revision, event.index) for event in history(chat)] == [(tx.revision, n) for n in range(4)]


def test_bounds_are_enforced_after_the_last_step(chat):
    chat.configure(max_items=1, max_pinned=1)
    chat.set("note", 1)
    chat.set("pin", 1, pinned=True)
    with chat.transaction() as tx:
        tx.add("new note")
        tx.add("new pin", pinned=True)
        tx.delete_key("note")
        tx.delete_key("pin")
    assert (tx.results[2:], chat.stats().evicted) == ([True, True], 0)


@pytest.mark.parametrize("failure", ["step", "bound"])
def test_a_failed_transaction_leaves_no_trace(client, chat, clock, failure):
    chat.configure("focus", max_pinned=2, sliding_ttl=True, max_items=3)
    marked = chat.set("a", 1, importance=0.9, embedding=[1, 2], consolidate=True)
    chat.set("b", 1, importance=0.8, category="c")
    chat.set("pin", 1, pinned=True)
    chat.add_messages([user("1"), user("2")], keys=["m", None])
    chat.update_context({"slots_filled": {"a": 1}})
    chat.delete(chat.add("in the log").id)
    logged = history(chat)
    clock.advance(5)
    before, totals = state(chat), client.stats()
    with pytest.raises(NotFoundError) if failure == "step" else over_limit("max_pinned", 2):  # noqa: SIM117
        with chat.transaction() as tx:
            tx.get_by_key("b")
            tx.delete_key("a")
            tx.set("a", 2, embedding=[1, 2, 3], consolidate=True)
            tx.update("b", 2, pinned=True)
            tx.pop_message()
            tx.add_messages([user("3")], keys=["m"])
            tx.update_context({"slots_filled": {"a": None, "b": 2}})
            tx.configure(max_items=1, half_life=1)
            tx.clear(purge=True)
            for n in range(3):
                tx.set(f"pin {n}", 1, pinned=True)
            if failure == "step":
                tx.update("absent", 1)
    assert (state(chat), client.stats()) == (before, totals)
    assert [claim.item.id for claim in client.consolidation_candidates()] == [marked.id]
    assert history(chat)[:-2] == logged
    chat.add("the indexes still agree", embedding=[3, 4], importance=1)
    chat.add("and evict the weakest", importance=1)
    assert chat.keys() == ["a", "pin", "m"]


def test_a_failed_first_write_creates_nothing_and_says_which_step_failed(client):
    chat = client.conversation("c", policy=Policy(max_items=1))
    with pytest.raises(NotFoundError) as caught, chat.transaction() as tx:
        tx.add("x")
        tx.update("absent", 1)
    assert caught.value.operation == 1
    assert (client.conversations(), chat.get_policy().max_items, client.stats().stored) == ([], 100, 0)


def test_concurrent_appends_keep_every_message_and_each_writers_order(workers, chat):
    def append(n, client):
        for turn in range(25):
            client.conversation("c-1").add_messages([user(f"{n} {turn}")])

    at_once(append, workers)
    texts = contents(chat.items(lane=LANES))
    assert len(texts) == 200
    for n in range(8):
        assert [text for text in texts if text[0] == str(n)] == [f"{n} {turn}" for turn in range(25)]
    events = history(chat)
    assert_in_order(events)
    assert [event.item_id for event in events] == [item.id for item in chat.items(lane=LANES)]


def test_concurrent_patches_keep_every_slot(workers, chat):
    at_once(
        lambda n, client: client.conversation("c-1").update_context({"slots_filled": {str(n): n}}), workers
    )
    assert chat.get_context().slots_filled == {str(n): n for n in range(8)}


def test_concurrent_read_modify_writes_lose_no_update(workers, chat):
    def count(_, client):
        for _ in range(3):
            client.conversation("c-1").modify_context(lambda doc: {**doc, "n": doc.get("n", 0) + 1})

    at_once(count, workers)
    assert chat.get_context().to_dict()["n"] == 24


def test_a_webhook_delivered_to_several_workers_is_one_message(workers, chat):
    def deliver(_, client):
        return (
            client.conversation("c-1").add_messages([user("paid")], keys=["hook-17"], if_exists="skip")[0].id
        )

    assert len(set(at_once(deliver, workers))) == 1
    assert (chat.messages(), len(history(chat))) == ([user("paid")], 1)


def test_a_reader_never_sees_half_a_transaction(workers):
    def work(n, client):
        pairs = []
        for turn in range(10):
            with client.conversation("c").transaction() as tx:
                if n % 2:
                    tx.set("k", f"{n} {turn}")
                    tx.update_context({"user_id": f"{n} {turn}"})
                else:
                    tx.get_by_key("k")
                    tx.get_context()
            item, context = tx.results
            pairs.append((item and item.value, context and context.user_id))
        return pairs

    assert all(value == user_id for pairs in at_once(work, workers) for value, user_id in pairs)


def test_stats_in_a_writing_transaction_give_the_new_idle_deadline(chat, clock):
    for _ in range(2):
        with chat.transaction() as tx:
            tx.add("x")
            stats = tx.stats()
        assert (stats.result().idle_at - clock.now()).total_seconds() == 1800
        clock.advance(100)
