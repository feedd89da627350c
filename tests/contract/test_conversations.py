"""A conversation as a whole: its address, its policy, clearing it, and its stats."""

from datetime import timedelta
from uuid import uuid4

from tests.contract.observe import LANES, contents, history, outline, over_limit, state
from tests.support.transcripts import user
from workmem import NEVER, Policy

DEFAULTS = {
    "max_items": 100,
    "max_messages": 1000,
    "max_pinned": 1000,
    "max_turns": 5,
    "ttl": 600,
    "sliding_ttl": False,
    "idle_ttl": 1800,
    "eviction": "fifo",
    "half_life": 300,
    "auto_importance": False,
}


def fill(chat):
    chat.add("note")
    chat.add("pin", pinned=True)
    chat.add_messages([user("hi"), user("there")])
    chat.update_context({"user_id": "u"})


def test_only_a_write_that_stores_something_creates_a_conversation(client, chat):
    assert state(chat)[:3] == [[], [], None]
    assert (chat.messages(), chat.get("x"), chat.get_by_key("x"), chat.add_messages([])) == (
        [],
        None,
        None,
        [],
    )
    assert (chat.keep_alive(), chat.delete_key("x"), chat.clear_context()) == (False, False, False)
    assert (chat.clear(), chat.pop_message(), chat.truncate(0)) == (0, None, 0)
    assert (client.conversations(), chat.stats().revision, client.stats().conversations) == ([], 0, 0)
    chat.add("first")
    assert (client.conversations(), chat.keep_alive()) == (["c-1"], True)
    assert outline(history(chat)) == [("item_stored", "request")]


def test_ids_are_compared_exactly_and_listed_in_byte_order(client):
    ids = [
        "a",
        "A",
        "a ",
        " a",
        "a:b",
        "a/b",
        "{a}",
        "a}{",
        "*",
        "a\0",
        "a\n",
        "é",
        "e\u0301",
        "\uffff",
        "😀",
    ]
    ids += ["x" * 256, "é" * 128]
    for id in ids:
        client.conversation(id).add(repr(id))
    for id in ids:
        [item] = client.conversation(id).items()
        assert (item.conversation_id, item.content) == (id, repr(id))
    assert client.conversations() == sorted(ids, key=str.encode)
    assert client.conversations("a") == ["a", "a\0", "a\n", "a ", "a/b", "a:b", "a}{"]
    assert (client.conversations("*"), client.conversations("é")) == (["*"], ["é", "é" * 128])


def test_a_uuid_means_its_usual_string(client):
    id = uuid4()
    client.conversation(id).add("x")
    assert contents(client.conversation(str(id)).items()) == ["x"]


def test_no_two_addresses_share_storage(server, connect):
    addresses = [("eu:shop", "9"), ("eu", "shop:9"), ("eu/shop", "9"), ("eu", "shop/9"), ("{eu}", "9")]
    addresses += [("eu", "{9}"), ("eu%3Ashop", "9"), ("欧", "9"), ("default", "9")]
    clients = {name: connect(server, namespace=name) for name, _ in addresses}
    items = [clients[name].conversation(id).add(f"{name} {id}", key="k") for name, id in addresses]
    assert len({item.id for item in items}) == len(addresses)
    for name, id in addresses:
        assert contents(clients[name].conversation(id).items()) == [f"{name} {id}"]
    assert clients["eu"].conversations() == ["shop/9", "shop:9", "{9}"]
    assert (clients["eu"].stats().count, clients["eu:shop"].stats().count) == (3, 1)
    assert contents(connect(server).conversation("9").items()) == ["default 9"]


def test_the_default_policy(chat):
    assert chat.get_policy() == chat.configure() == Policy(**DEFAULTS)


def test_a_policy_lies_over_the_servers_defaults(start):
    client = start(max_items=3, ttl="never", promote_threshold=0.2, max_tokens=50)
    chat, defaults = client.conversation("c"), DEFAULTS | {"max_items": 3, "ttl": NEVER}
    assert chat.configure(max_turns=2) == Policy(
        **defaults | {"max_turns": 2, "promote_threshold": 0.2, "max_tokens": 50}
    )
    assert chat.configure(promote_threshold=None, max_tokens=None) == Policy(**defaults | {"max_turns": 2})
    assert chat.configure(reset=True) == client.conversation("other").get_policy()


def test_the_focus_preset_comes_before_the_fields(chat):
    focus = DEFAULTS | {"max_items": 7, "eviction": "attention", "promote_threshold": 0.7}
    assert chat.configure("focus") == Policy(**focus)
    assert chat.configure("focus", max_items=9) == chat.get_policy() == Policy(**focus | {"max_items": 9})


def test_a_handles_policy_applies_whenever_a_write_creates_the_conversation(client, clock):
    plain = client.conversation("c")
    chat = client.conversation("c", policy=Policy(max_items=1, ttl=5, idle_ttl=10))
    chat.items()
    assert client.conversations() == []
    assert chat.add("a").expires_at == clock.now() + timedelta(seconds=5)
    plain.configure(max_items=2)
    chat.add("b")
    assert contents(chat.items()) == ["a", "b"]
    clock.advance(10)
    assert plain.get_policy().max_items == 100
    chat.update_context({})
    assert plain.get_policy().max_items == 1


def test_max_pinned_refuses_a_write_and_a_value_below_the_count(chat):
    chat.configure(max_pinned=2)
    chat.set("a", 1, pinned=True)
    chat.set("b", 1, pinned=True)
    chat.set("note", 1)
    before = state(chat)
    with over_limit("max_pinned", 2):
        chat.add("c", pinned=True)
    with over_limit("max_pinned", 2):
        chat.update("note", 2, pinned=True)
    with over_limit("max_pinned", 1):
        chat.configure(max_pinned=1, max_items=5)
    assert state(chat) == before
    assert chat.set("a", 2, pinned=True).value == 2


def test_auto_importance_guesses_only_for_a_note_given_none(chat):
    fact = "My flight to Lisbon leaves on Friday at 9:40"
    assert chat.add(fact).importance == 0.5
    chat.clear()
    chat.configure(auto_importance=True)
    assert 1 >= chat.add(fact).importance > chat.add("ok").importance >= 0
    assert [chat.add("ok", importance=0.5).importance, chat.add("ok", pinned=True).importance] == [0.5, 0.5]


def test_a_clear_takes_items_and_context_with_one_event_and_keeps_the_policy(client, chat):
    chat.configure(max_items=3)
    fill(chat)
    assert chat.clear() == 4
    assert state(chat)[:3] == [[], [], None]
    assert (chat.get_policy().max_items, client.conversations()) == (3, ["c-1"])
    assert outline(history(chat))[5:] == [("conversation_cleared", "request")]


def test_a_cleared_id_starts_afresh_and_its_neighbours_are_untouched(client):
    chat, *neighbours = map(client.conversation, ["c-1", "c-10", "c-", "c-1:x"])
    for each in (chat, *neighbours):
        fill(each)
    before = [state(each) for each in neighbours]
    chat.clear()
    assert "c-1" not in client.conversations()
    chat.add("fresh")
    assert (contents(chat.items(lane=LANES)), chat.get_context(), chat.stats().stored) == (["fresh"], None, 1)
    assert [state(each) for each in neighbours] == before


def test_clearing_a_lane_keeps_the_rest(chat):
    fill(chat)
    assert chat.clear("messages") == 2
    assert (contents(chat.items(lane=LANES)), chat.get_context().user_id) == (["note", "pin"], "u")
    assert [event.lane for event in history(chat, "conversation_cleared")] == ["messages"]


def test_stats_follow_what_is_held_and_what_has_left(client, chat, clock):
    chat.configure(max_items=2)
    chat.add("evicted", tokens=1)
    chat.add("expires", tokens=1, ttl=5)
    clock.advance(1)
    chat.add("ten bytes!", tokens=7)
    clock.advance(9)
    chat.add("é", tokens=3, pinned=True)
    clock.advance(2)

    def figures(stats):
        held = stats.count, stats.tokens, stats.bytes, stats.oldest_age, stats.newest_age
        return *held, stats.stored, stats.expired, stats.evicted, stats.conversations

    assert figures(chat.stats()) == figures(client.stats()) == (2, 10, 12, 11, 2, 4, 1, 1, 1)
    assert (chat.stats().notes, chat.stats().messages, chat.stats().pinned) == (1, 0, 1)
    client.conversation("other").add("x", tokens=1)
    assert figures(client.stats()) == (3, 11, 13, 11, 0, 5, 1, 1, 2)
    clock.advance(1800)
    assert figures(client.stats()) == (0, 0, 0, None, None, 5, 4, 1, 0)
    assert figures(chat.stats()) == (0, 0, 0, None, None, 0, 0, 0, 0)
