"""A repeated request_id changes nothing and returns the first outcome."""

import pytest

from tests.contract.observe import at_once, contents, history, state
from tests.support.transcripts import user
from workmem import ConversationContext, InvalidArgumentError, Item, NotFoundError

ID = {"request_id": "r-1"}


def transaction(chat):
    with chat.transaction(**ID) as tx:
        tx.add("x")
        tx.delete_key("k")
        tx.add_messages([user("x")])
    return [*tx.results, tx.revision]


WRITES = {
    "add": lambda chat, note: chat.add("x", **ID),
    "set": lambda chat, note: chat.set("k", 2, if_revision=note.revision, **ID),
    "skip": lambda chat, note: chat.set("k", 2, if_exists="skip", **ID),
    "update": lambda chat, note: chat.update("k", 2, **ID),
    "delete": lambda chat, note: chat.delete(note.id, if_revision=note.revision, **ID),
    "delete_key": lambda chat, note: chat.delete_key("k", **ID),
    "delete_category": lambda chat, note: chat.delete_category("c", **ID),
    "delete_prefix": lambda chat, note: chat.delete_prefix("k", **ID),
    "mark": lambda chat, note: chat.mark_for_consolidation(note.id, **ID),
    "add_messages": lambda chat, note: chat.add_messages([user("x"), user("y")], **ID),
    "pop_message": lambda chat, note: chat.pop_message(**ID),
    "truncate": lambda chat, note: chat.truncate(0, **ID),
    "update_context": lambda chat, note: chat.update_context(append_turns=[{"text": "x"}], **ID),
    "clear_context": lambda chat, note: chat.clear_context(**ID),
    "clear": lambda chat, note: chat.clear(**ID),
    "purge": lambda chat, note: chat.clear(purge=True, **ID),
    "keep_alive": lambda chat, note: chat.keep_alive(**ID),
    "transaction": lambda chat, note: transaction(chat),
}


def fill(chat):
    with chat.transaction() as tx:
        tx.set("k", 1, category="c")
        tx.add_messages([user("1"), user("2")])
        tx.update_context({"user_id": "u"})
    return tx.results[0]


def numbers(outcome):
    """What a receipt promises: ids, revisions and counts."""
    if isinstance(outcome, list):
        return [numbers(each) for each in outcome]
    if isinstance(outcome, Item):
        return outcome.id, outcome.sequence, outcome.revision
    return outcome.revision if isinstance(outcome, ConversationContext) else outcome


def test_every_kind_of_write_has_a_receipt_that_outlives_a_clear(client, clock):
    for name, write in WRITES.items():
        chat = client.conversation(name)
        note = fill(chat)
        first = write(chat, note)
        assert first, name
        assert write(chat, note) == first, name
        for disturb in (lambda chat: None, lambda chat: chat.clear(purge=True), fill):
            disturb(chat)
            clock.advance(1)
            before = state(chat)
            assert numbers(write(chat, note)) == numbers(first), name
            assert state(chat) == before, name


def test_a_repeated_configure_does_not_undo_a_later_one(chat):
    assert chat.configure(max_items=3, **ID) == chat.configure(max_items=3, **ID)
    chat.configure(max_items=9)
    chat.configure(max_items=3, **ID)
    assert chat.get_policy().max_items == 9


def test_a_write_that_found_nothing_still_finds_nothing_when_repeated(chat):
    assert chat.delete_key("k", **ID) is False
    chat.set("k", 1)
    assert (chat.delete_key("k", **ID), chat.keys()) == (False, ["k"])


def test_equal_text_sent_twice_on_purpose_gives_two(chat):
    chat.add_messages([user("yes")])
    chat.add_messages([user("yes")])
    assert chat.messages() == [user("yes")] * 2


def test_a_receipt_lasts_sixty_seconds_from_the_first_write(chat, clock):
    first = chat.add("x", **ID)
    clock.advance(59.999999)
    assert chat.add("x", **ID).id == first.id
    clock.advance(0.000001)
    second = chat.add("x", **ID)
    clock.advance(59)
    assert chat.add("x", **ID).id == second.id != first.id
    assert len(history(chat)) == 2


def test_a_receipt_outlives_its_conversations_expiry(chat, clock):
    chat.configure(idle_ttl=1)
    [first] = chat.add_messages([user("x")], **ID)
    clock.advance(59)
    assert numbers(chat.add_messages([user("x")], **ID)) == [numbers(first)]
    assert chat.messages() == []


def test_a_request_id_is_scoped_to_its_conversation(server, connect, client):
    chats = [
        client.conversation("a"),
        client.conversation("b"),
        connect(server, namespace="n").conversation("a"),
    ]
    for n, chat in enumerate(chats):
        chat.add(str(n), **ID)
    assert [contents(chat.items()) for chat in chats] == [["0"], ["1"], ["2"]]


def test_a_receipt_is_checked_before_any_condition(chat):
    def write(handle):
        with handle.transaction(if_revision=0, **ID) as tx:
            tx.add_messages([user("x")], if_last_sequence=0)
            tx.update_context({}, if_revision=0)
        return tx.revision

    with chat.lock() as held:
        revision = write(held)
    assert (write(held), chat.messages()) == (revision, [user("x")])


def test_a_failed_request_leaves_no_receipt(chat):
    with pytest.raises(NotFoundError):
        chat.update("k", 2, **ID)
    chat.set("k", 1)
    assert chat.update("k", 2, **ID).value == chat.get_by_key("k").value == 2


def test_a_receipt_holds_no_payload(chat):
    chat.add_messages([user("secret")])
    assert chat.pop_message(**ID).message == chat.pop_message(**ID).message == user("secret")
    chat.clear(purge=True)
    repeat = chat.pop_message(**ID)
    assert (repeat.payload_omitted, repeat.message, repeat.content) == (True, None, "")


def test_an_id_reused_for_another_kind_of_request_is_refused(chat):
    chat.add("x", **ID)
    with pytest.raises(InvalidArgumentError) as caught:
        chat.clear(**ID)
    assert (caught.value.field, contents(chat.items())) == ("request_id", ["x"])


def test_concurrent_repeats_apply_once(workers, chat):
    assert len(set(at_once(lambda _, client: client.conversation("c-1").add("x", **ID).id, workers))) == 1
    assert contents(chat.items()) == ["x"]
