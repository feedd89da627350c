"""Notes, pinned items and keys."""

from datetime import timedelta

import pytest

from tests.contract.observe import LANES, contents, departures, history, state
from tests.support.transcripts import user
from workmem import NEVER, ConflictError, InvalidArgumentError, NotFoundError

OPTIONS = {
    "importance": 0.9,
    "category": "facts",
    "source": "a colleague",
    "tool_name": "lookup",
    "metadata": {"b": [1, 2.0], "a": None},
    "embedding": [0.1, -2.5, 1e-300],
    "pinned": True,
    "volatile": True,
    "hidden": True,
    "ttl": 90,
}


def options_of(item):
    return {name: getattr(item, name) for name in OPTIONS}


def test_a_note_has_the_documented_defaults(chat, clock):
    item = chat.add("Allergic to nuts")
    assert options_of(item) == dict.fromkeys(OPTIONS) | {
        "importance": 0.5,
        "source": "unknown",
        "metadata": {},
        "pinned": False,
        "volatile": False,
        "hidden": False,
    }
    assert (item.conversation_id, item.lane, item.content) == ("c-1", "notes", "Allergic to nuts")
    assert (item.key, item.value, item.message, item.consolidation_candidate) == (None, None, None, False)
    assert item.attention == 0.5
    assert 3 <= item.tokens <= 8
    assert item.created_at == item.accessed_at == clock.now()
    assert item.expires_at == clock.now() + timedelta(seconds=600)
    assert chat.get(item.id) == item


def test_every_option_comes_back(chat):
    item = chat.add("text", tokens=77, **OPTIONS)
    assert (options_of(item), item.tokens, item.lane) == (OPTIONS, 77, "pinned")
    assert chat.items() == [item]


def test_an_item_is_found_only_in_its_own_conversation(client, chat):
    item, other = chat.add("mine"), client.conversation("other")
    assert other.add("theirs").id != item.id
    assert (other.get(item.id), other.delete(item.id)) == (None, False)
    assert chat.get(item.id) == item


def test_writing_to_a_key_replaces_its_item_in_place(chat, clock):
    first = chat.set("k", 1, **OPTIONS)
    chat.add("later")
    clock.advance(5)
    second = chat.set("k", 2)
    assert (second.id, second.sequence, second.created_at) == (first.id, first.sequence, first.created_at)
    assert second.revision > first.revision
    assert options_of(second) == options_of(chat.add("plain"))
    assert contents(chat.items()) == ["2", "later", "plain"]


def test_skip_leaves_the_item_alone_and_returns_it(chat):
    first = chat.set("k", 1, if_exists="skip")
    assert chat.set("k", 2, if_exists="skip") == chat.add("3", key="k", if_exists="skip") == first
    assert len(history(chat)) == 1


def test_update_keeps_the_options_left_out_and_restarts_the_ttl(chat, clock):
    first = chat.set("k", "a", tokens=500, **OPTIONS)
    clock.advance(50)
    second = chat.update("k", {"b": 1})
    assert (second.id, second.value, options_of(second)) == (first.id, {"b": 1}, OPTIONS)
    assert second.expires_at == clock.now() + timedelta(seconds=90)
    assert second.tokens < 500
    changes = {"ttl": NEVER, "pinned": False, "hidden": False, "importance": 0.0, "metadata": {}}
    assert options_of(chat.update("k", 3, **changes)) == OPTIONS | changes


def test_update_needs_a_live_key(chat, clock):
    chat.set("k", 1, ttl=1)
    clock.advance(1)
    for key in ("k", "never written"):
        with pytest.raises(NotFoundError):
            chat.update(key, 2)
    assert chat.keys() == []


def test_a_key_moves_between_notes_and_pinned(chat):
    first = chat.set("k", 1)
    assert chat.set("k", 2, pinned=True).id == first.id
    assert (contents(chat.items(lane="pinned")), chat.recent()) == (["2"], [])
    chat.set("k", 3)
    assert (chat.items(lane="pinned"), contents(chat.recent())) == ([], ["3"])


def test_the_lanes_share_one_set_of_keys(chat):
    chat.set("note", 1)
    [message] = chat.add_messages([user("hi")], keys=["message"])
    before = state(chat)
    for write in (
        lambda: chat.add_messages([user("x")], keys=["note"]),
        lambda: chat.set("message", 1),
        lambda: chat.update("message", 1),
    ):
        with pytest.raises(ConflictError) as caught:
            write()
        assert (caught.value.reason, caught.value.field) == ("KEY_IN_OTHER_LANE", "key")
    assert state(chat) == before
    assert (chat.keys(), chat.get_by_key("message")) == (["note", "message"], message)


def test_lists_select_and_order(chat):
    a = chat.add("a", key="draft/1", category="facts")
    chat.add("b", key="draft/2", pinned=True, category="facts")
    chat.add_messages([user("m")], keys=["draft/3"], category="facts")
    chat.add("c", key="final")
    chat.add("d", hidden=True)
    for arguments, expected in [
        ({}, "abcd"),
        ({"category": "facts"}, "ab"),
        ({"category": "fact"}, ""),
        ({"lane": "notes"}, "acd"),
        ({"lane": "messages"}, "m"),
        ({"lane": LANES}, "abmcd"),
        ({"prefix": "draft/"}, "ab"),
        ({"after": a.sequence}, "bcd"),
        ({"after": a.sequence, "reverse": True}, "dcb"),
        ({"limit": 2}, "ab"),
        ({"limit": 0}, ""),
        ({"reverse": True, "limit": 1, "category": "facts"}, "b"),
    ]:
        assert "".join(contents(chat.items(**arguments))) == expected, arguments
    assert (contents(chat.recent()), contents(chat.recent(2))) == (["d", "c", "a"], ["d", "c"])
    assert chat.keys("draft/") == ["draft/1", "draft/2", "draft/3"]


def test_deletes_say_what_went_and_reach_every_lane(chat):
    lone = chat.add("lone")
    chat.set("k", "keyed")
    for name in ("category", "prefix"):
        chat.add(f"{name} note", key=f"{name}/1", category=name)
        chat.add(f"{name} pin", key=f"{name}/2", category=name, pinned=True)
        chat.add_messages([user(f"{name} message")], keys=[f"{name}/3"], category=name)
    chat.add("stays", key="prefix")
    assert [chat.delete(lone.id), chat.delete(lone.id)] == [True, False]
    assert [chat.delete_key("k"), chat.delete_key("k")] == [True, False]
    assert [chat.delete_category("category"), chat.delete_category("category")] == [3, 0]
    assert [chat.delete_prefix("*"), chat.delete_prefix("prefix/")] == [0, 3]
    assert contents(chat.items(lane=LANES)) == ["stays"]
    assert [cause for _, cause in departures(chat, "item_deleted")] == ["request"] * 8


def test_embeddings_keep_one_dimension_while_any_is_there(chat):
    chat.set("a", 1, embedding=[1, 2])
    with pytest.raises(InvalidArgumentError, match="3 dimensions"):
        chat.set("b", 1, embedding=[1, 2, 3])
    assert chat.set("a", 1, embedding=[1, 2, 3]).embedding == [1, 2, 3]


def test_the_flat_shortcuts_reach_the_same_data(client, chat, clock):
    memory = client.memory.short_term
    memory.add(session_id="c-1", key="prefs", value={"theme": "dark"}, ttl_seconds=5)
    memory.update(session_id="c-1", key="prefs", value={"theme": "light"}, ttl_seconds=7200)
    assert chat.get_by_key("prefs").expires_at == clock.now() + timedelta(hours=2)
    assert (memory.get("c-1", "prefs").value, memory.list_keys("c-1")) == ({"theme": "light"}, ["prefs"])
    assert (memory.clear("c-1"), memory.get("c-1", "prefs")) == (1, None)


def test_skip_does_not_take_a_message_for_a_note_nor_the_reverse(chat):
    chat.add_messages([{"content": "x"}], keys=["message"])
    chat.set("note", 1)
    with pytest.raises(ConflictError):
        chat.add_messages([{"content": "y"}], keys=["note"], if_exists="skip")
    with pytest.raises(ConflictError):
        chat.set("message", 1, if_exists="skip")
