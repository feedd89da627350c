"""The context: merging, replacing, turns and times."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.contract.observe import contents, history, outline
from workmem import ContextNotFoundError

STAMP = "last_active_timestamp"


def own_keys(context):
    return {key: value for key, value in context.to_dict().items() if key != STAMP}


def turn(text):
    return {"speaker": "User", "text": text}


def test_known_keys_read_as_fields_and_others_are_kept(chat, clock):
    known = {
        "user_id": "u-7",
        "active_goal": {"type": "book"},
        "slots_filled": {"origin": "London"},
        "pending_questions": ["When?"],
        "recent_turns": [turn("Hi") | {"timestamp": "2024-05-01T10:00:00Z"}],
        "current_topic": "flights",
        "system_flags": {"beta": True},
    }
    context = chat.update_context(known | {"mine": [1]})
    assert {name: getattr(context, name) for name in known} == known
    assert (own_keys(context), chat.get_context()) == (known | {"mine": [1]}, context)
    assert context.expires_at == clock.now() + timedelta(seconds=1800)


def test_a_patch_merges_as_rfc_7396_says(chat):
    for target, patch, expected in [
        ({"a": 1}, {"b": 2}, {"a": 1, "b": 2}),
        ({"a": 1, "b": 2}, {"a": None, "absent": None}, {"b": 2}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"a": [1, 2]}, {"a": [None, {"b": None}]}, {"a": [None, {"b": None}]}),
        ({"a": "text"}, {"a": {"b": {"c": None}}}, {"a": {"b": {}}}),
        ({"a": {"b": 1}}, {"a": {}}, {"a": {"b": 1}}),
        ({"a": {"b": 1}}, {"a": []}, {"a": []}),
        ({"a": None}, {"b": 0}, {"a": None, "b": 0}),
    ]:
        chat.update_context(target, replace=True)
        assert own_keys(chat.update_context(patch)) == expected


def test_a_later_patch_keeps_earlier_slots_and_the_lifetime(chat, clock):
    chat.update_context({"slots_filled": {"seat": "12A"}})
    clock.advance(1000)
    context = chat.update_context({"slots_filled": {"meal": "vegan"}})
    assert context.slots_filled == {"seat": "12A", "meal": "vegan"}
    assert context.expires_at == clock.now() + timedelta(seconds=1800)
    clock.advance(1800)
    assert chat.get_context() is None


def test_replace_takes_some_keys_or_the_whole_context(chat):
    chat.update_context({"slots_filled": {"a": 1}, "system_flags": {"a": 1}})
    patch = {"slots_filled": {"b": None}, "system_flags": {"b": 2}}
    replaced = chat.update_context(patch, replace=["slots_filled"])
    assert own_keys(replaced) == {"slots_filled": {"b": None}, "system_flags": {"a": 1, "b": 2}}
    assert own_keys(chat.update_context({"n": 1}, replace=True)) == {"n": 1}


def test_only_the_last_turns_are_kept(chat, clock):
    def texts(context):
        return "".join(each["text"] for each in context.recent_turns)

    assert texts(chat.update_context({"recent_turns": [turn(text) for text in "abcdef"]})) == "bcdef"
    context = chat.update_context(append_turns=[turn("g") | {"timestamp": 5}, turn("h")])
    assert texts(context) == "defgh"
    assert context.recent_turns[-2]["timestamp"] == 5
    assert datetime.fromisoformat(context.recent_turns[-1]["timestamp"]) == clock.now()
    chat.configure(max_turns=2)
    assert texts(chat.get_context()) == "gh"
    chat.configure(max_turns=0)
    assert texts(chat.update_context(append_turns=[turn("i")])) == ""


def test_the_last_active_time_is_the_servers_unless_the_caller_gives_a_new_one(chat, clock):
    assert chat.update_context({}).last_active_timestamp == clock.now()
    given = datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
    for form in (given, "2020-01-02T04:04:05+01:00", "2020-01-02T03:04:05", given.timestamp()):
        assert chat.update_context({STAMP: form}).last_active_timestamp == given
        clock.advance(1)
        assert chat.modify_context(lambda document: document).last_active_timestamp == clock.now()


def test_clearing_the_context_leaves_the_items(chat):
    chat.add("note")
    stored = chat.update_context({"user_id": "u"})
    assert [chat.clear_context(), chat.clear_context()] == [True, False]
    assert (chat.get_context(), contents(chat.items())) == (None, ["note"])
    with pytest.raises(ContextNotFoundError):
        chat.get_context(required=True)
    _, *events = history(chat)
    assert outline(events) == [("context_updated", "request"), ("context_cleared", "request")]
    assert events[1].context.to_dict() == stored.to_dict()


def test_the_flat_shortcuts_replace_unless_told_to_merge(client):
    assert client.get_conversation_context("c") is None
    client.update_conversation_context("c", {"a": 1})
    client.update_conversation_context("c", {"b": 2})
    client.update_conversation_context("c", {"c": 3}, merge=True)
    assert client.get_conversation_context("c").keys() == {"b", "c", STAMP}
    assert [client.clear_conversation_context("c"), client.clear_conversation_context("c")] == [True, False]
