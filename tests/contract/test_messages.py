"""The transcript, and its exchanges."""

import pytest

from tests.contract.observe import contents, departures, over_limit, state
from tests.contract.transcripts import call, result
from tests.support.transcripts import EXCHANGES, assistant, system, user
from workmem import ConflictError

each_shape = pytest.mark.parametrize(
    "exchange", [make(["a", "b"], ["found", ""]) for make in EXCHANGES.values()], ids=EXCHANGES
)


def test_any_object_is_a_message_and_comes_back_as_given(chat):
    odd = [{}, {"role": 5, "content": {"x": []}}, {"role": "assistant", "tool_calls": [None, 3, {}]}]
    odd += [{"type": ["reasoning"]}, {"content": None, "role": "tool"}, {"z": 1, "role": "user", "a": 1.0}]
    items = chat.add_messages(odd)
    assert repr(chat.messages()) == repr([item.message for item in items]) == repr(odd)
    assert chat.items(lane="messages") == items
    assert [item.sequence for item in items] == sorted({item.sequence for item in items})
    assert {(item.lane, item.expires_at) for item in items} == {("messages", None)}


def test_an_empty_list_does_nothing(chat, clock):
    chat.add("x")
    clock.advance(5)
    before = state(chat)
    assert chat.add_messages([]) == []
    assert state(chat) == before


@each_shape
def test_a_limit_gives_an_exchange_whole_or_not_at_all(chat, exchange):
    transcript = [user("q"), *exchange, assistant("a")]
    chat.add_messages(transcript)
    for limit in range(len(transcript) + 2):
        last = transcript[max(0, len(transcript) - limit) :]
        assert chat.messages(limit, whole_exchanges=False) == last
        assert chat.messages(limit) == (last if limit > len(exchange) else last[-1:])


@each_shape
def test_eviction_takes_an_exchange_whole(chat, exchange):
    chat.configure(max_messages=len(exchange) + 1)
    for message in [*exchange, assistant("a")]:
        chat.add_messages([message])
    assert chat.messages() == [*exchange, assistant("a")]
    chat.add_messages([user("next")])
    assert chat.messages() == [assistant("a"), user("next")]
    assert [cause for _, cause in departures(chat, "item_evicted")] == ["capacity"] * len(exchange)


def test_a_message_inside_an_exchange_is_not_part_of_it(chat):
    chat.add_messages([call("a"), user("hurry"), result("a"), assistant("done")])
    assert chat.messages(3) == [user("hurry"), assistant("done")]
    chat.configure(max_messages=3)
    assert chat.messages() == [user("hurry"), assistant("done")]


def test_reused_call_ids_pair_by_position(chat):
    transcript = [call("same"), result("same", ""), call("same"), result("same", "second"), assistant(None)]
    chat.add_messages(transcript)
    assert (chat.messages(), chat.messages(4), chat.messages(3)) == (
        transcript,
        transcript[2:],
        transcript[2:],
    )
    chat.configure(max_messages=4)
    assert chat.messages() == transcript[2:]


def test_only_system_messages_that_led_when_written_are_never_evicted(chat):
    chat.configure(max_messages=4)
    leading = [system("rules"), {"role": "developer", "content": "more rules"}]
    chat.add_messages([*leading, user("1"), system("reminder")])
    for text in "234":
        chat.add_messages([user(text)])
    assert chat.messages() == [*leading, user("3"), user("4")]
    chat.configure(max_messages=1)
    assert chat.messages() == leading


def test_a_write_whose_own_exchange_cannot_fit_is_refused(chat):
    chat.configure(max_messages=3)
    chat.add_messages([system("rules"), call("a", "b"), result("a")])
    before = state(chat)
    with over_limit("max_messages", 3):
        chat.add_messages([result("b")])
    assert state(chat) == before


def test_a_key_replaces_or_skips_a_message_in_place(chat):
    first, _ = chat.add_messages([user("draft"), user("later")], keys=["k", None])
    [second] = chat.add_messages([user("final")], keys=["k"])
    assert (second.id, second.sequence) == (first.id, first.sequence)
    skipped, _ = chat.add_messages([user("again"), user("new")], keys=["k", "l"], if_exists="skip")
    assert (skipped, contents(chat.items(lane="messages"))) == (second, ["final", "later", "new"])


def test_if_last_sequence_guards_each_change_of_the_end(chat):
    [first] = chat.add_messages([user("1")], if_last_sequence=0)
    chat.add("a note is not a message")
    [second] = chat.add_messages([user("2")], if_last_sequence=first.sequence)
    before = state(chat)
    for stale in (0, first.sequence):
        for write, arguments in [
            (chat.add_messages, [[user("x")]]),
            (chat.pop_message, []),
            (chat.truncate, [0]),
        ]:
            with pytest.raises(ConflictError) as caught:
                write(*arguments, if_last_sequence=stale)
            assert (caught.value.reason, caught.value.actual) == ("SEQUENCE_MISMATCH", second.sequence)
    assert state(chat) == before


def test_pop_and_truncate_cut_the_end_and_no_sequence_returns(chat):
    first, _, _, last = chat.add_messages([user(text) for text in "1234"])
    chat.add("note")
    assert chat.pop_message() == last
    assert (chat.truncate(after=first.sequence), chat.truncate(after=first.sequence)) == (2, 0)
    assert chat.add_messages([user("5")])[0].sequence > last.sequence
    assert (chat.truncate(after=0), chat.pop_message(), contents(chat.items())) == (2, None, ["note"])
    assert sorted(departures(chat, "item_deleted")) == [(text, "request") for text in "12345"]
