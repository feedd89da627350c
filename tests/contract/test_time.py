"""Lifetimes: an item's own, and the conversation's idle deadline."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.contract.observe import LANES, contents, departures, history, outline, state, take
from tests.support.transcripts import user
from workmem import NEVER, NotFoundError

TICK = 1e-6


def test_an_item_lives_until_its_deadline_and_no_longer(chat, clock):
    chat.add("note", ttl=2)
    chat.add("pin", ttl=timedelta(seconds=2), pinned=True)
    chat.add_messages([user("message")], ttl=2)
    clock.advance(2 - TICK)
    assert len(chat.items(lane=LANES)) == 3
    clock.advance(TICK)
    assert chat.items(lane=LANES) == []
    assert departures(chat, "item_expired") == [("note", "ttl"), ("pin", "ttl"), ("message", "ttl")]


def test_a_notes_ttl_runs_from_its_last_write_and_not_from_a_read(chat, clock):
    chat.set("rewritten", 1)
    chat.set("read", 1)
    clock.advance(599)
    chat.set("rewritten", 2)
    chat.get_by_key("read")
    clock.advance(599)
    assert chat.keys() == ["rewritten"]
    clock.advance(1)
    assert chat.keys() == []


def test_a_new_ttl_in_the_policy_applies_to_later_writes(chat, clock):
    chat.add("before")
    chat.configure(ttl=5)
    chat.add("after")
    chat.configure(ttl=NEVER)
    assert chat.add("for ever").expires_at is None
    clock.advance(5)
    assert contents(chat.items()) == ["before", "for ever"]


def test_a_sliding_ttl_restarts_the_items_own_and_never_shortens_it(chat, clock):
    chat.configure(sliding_ttl=True, ttl=100)
    for key, ttl in {"default": None, "long": 3600, "never": NEVER, "peeked": None}.items():
        chat.set(key, 1, ttl=ttl)
    chat.set("pin", 1, ttl=100, pinned=True)
    clock.advance(60)
    revision = chat.stats().revision
    assert chat.get_by_key("default").expires_at == clock.now() + timedelta(seconds=100)
    assert chat.get_by_key("long").expires_at == clock.now() + timedelta(seconds=3600)
    assert chat.get_by_key("never").expires_at is None
    chat.get_by_key("peeked", touch=False), chat.get_by_key("pin")
    assert chat.stats().revision == revision
    chat.configure(ttl=1)
    assert chat.get_by_key("default").expires_at == clock.now() + timedelta(seconds=100)
    clock.advance(99)
    assert chat.keys() == ["default", "long", "never"]
    clock.advance(1)
    assert chat.keys() == ["long", "never"]


def test_the_idle_deadline_takes_the_context_and_what_was_given_no_ttl(client, chat, clock):
    chat.configure(idle_ttl=100)
    chat.update_context({"user_id": "u"})
    chat.add_messages([user("message")])
    chat.add("pin", pinned=True)
    chat.add_messages([user("timed message")], ttl=200)
    chat.add("timed pin", pinned=True, ttl=300)
    chat.add("note")
    with client.watch() as watch:
        clock.advance(100 - TICK)
        assert (chat.stats().count, chat.stats().has_context) == (5, True)
        clock.advance(TICK)
        assert contents(chat.items(lane=LANES)) == ["timed message", "timed pin", "note"]
        assert (chat.get_context(), chat.get_policy().idle_ttl, chat.stats().idle_at) == (None, 100, None)
        clock.advance(499)
        assert client.conversations() == ["c-1"]
        clock.advance(1)
        assert (client.conversations(), chat.get_policy().idle_ttl) == ([], 1800)
        events = take(watch, 7)
    assert outline(events) == [
        *[("item_expired", "idle")] * 2,
        ("context_expired", "idle"),
        *[("item_expired", "ttl")] * 3,
        ("conversation_expired", "idle"),
    ]
    assert events[2].context.user_id == "u"


def test_every_write_restarts_the_idle_deadline(chat, clock):
    item = chat.set("k", 1, pinned=True)
    for name, arguments in [
        ("add", ["x"]),
        ("set", ["l", 1]),
        ("update", ["l", 2]),
        ("mark_for_consolidation", [item.id]),
        ("delete_key", ["l"]),
        ("delete", ["absent"]),
        ("delete_category", ["absent"]),
        ("delete_prefix", ["absent"]),
        ("add_messages", [[user("x")]]),
        ("pop_message", []),
        ("truncate", [0]),
        ("update_context", [{}]),
        ("clear_context", []),
        ("configure", []),
        ("clear", ["notes"]),
        ("keep_alive", []),
    ]:
        clock.advance(1)
        getattr(chat, name)(*arguments)
        assert chat.stats().idle_at == clock.now() + timedelta(seconds=1800), name


def test_reads_expiries_locks_and_refusals_do_not_restart_it(chat, clock):
    chat.configure(sliding_ttl=True)
    chat.add("expires", ttl=1)
    note = chat.add("read")
    deadline = chat.stats().idle_at
    clock.advance(5)
    state(chat), chat.get(note.id), chat.messages()
    with chat.lock(), pytest.raises(NotFoundError):
        chat.update("absent", 1)
    assert chat.stats().idle_at == deadline


def test_a_write_wakes_an_idle_conversation_under_its_policy(chat, clock):
    chat.configure(idle_ttl=10)
    chat.add("outlasts", ttl=NEVER)
    clock.advance(1000)
    chat.add_messages([user("again")])
    clock.advance(9)
    assert chat.messages() == [user("again")]
    clock.advance(1)
    assert contents(chat.items(lane=LANES)) == ["outlasts"]


def test_never_means_never(chat, clock):
    chat.configure(ttl=NEVER, idle_ttl=NEVER)
    chat.add("note")
    chat.add_messages([user("message")])
    assert chat.update_context({"user_id": "u"}).expires_at is None
    clock.advance(timedelta(days=50 * 365))
    assert (contents(chat.items(lane=LANES)), chat.get_context().user_id) == (["note", "message"], "u")


def test_nothing_expired_is_returned_though_no_sweeper_comes(unswept, clock):
    reads = {
        "get_by_key": (lambda chat: chat.get_by_key("k"), None),
        "items": (lambda chat: chat.items(lane=LANES), []),
        "keys": (lambda chat: chat.keys(), []),
        "messages": (lambda chat: chat.messages(), []),
        "context": (lambda chat: chat.get_context(), None),
        "stats": (lambda chat: chat.stats().count, 0),
        "pop": (lambda chat: chat.pop_message(), None),
        "keep_alive": (lambda chat: chat.keep_alive(), False),
        "clear": (lambda chat: chat.clear(), 0),
        "skip": (lambda chat: chat.set("k", 2, if_exists="skip", if_revision=0).value, 2),
        "merge": (lambda chat: chat.update_context({}).user_id, ""),
    }
    for name in [*reads, "untouched"]:
        with unswept.conversation(name).transaction() as tx:
            tx.set("k", 1)
            tx.add_messages([user("x")])
            tx.update_context({"user_id": "u"})
    clock.advance(1800)
    for name, (read, expected) in reads.items():
        assert read(unswept.conversation(name)) == expected, name
    assert (unswept.conversations(), unswept.stats().count) == (["merge", "skip"], 1)
    assert len(history(unswept.conversation("skip"), "item_expired", "context_expired")) == 3


def test_a_late_sweep_reports_what_an_early_one_would_have(unswept, clock):
    chat = unswept.conversation("c")
    chat.configure(idle_ttl=20)
    chat.add("last", ttl=30)
    chat.add_messages([user("second")])
    chat.add("first", ttl=10)
    chat.update_context({})
    clock.advance(1000)
    assert [unswept.clear_expired(), unswept.clear_expired()] == [4, 0]
    assert departures(chat, "item_expired") == [("first", "ttl"), ("second", "idle"), ("last", "ttl")]


def test_a_large_expiry_reports_every_item_once(unswept, clock):
    chat = unswept.conversation("c")
    chat.configure(max_messages=2000)
    chat.add_messages([user(str(n)) for n in range(600)], ttl=5)
    chat.add_messages([user(str(n)) for n in range(600, 1200)])
    clock.advance(1800)
    assert chat.messages() == []
    assert [text for text, _ in departures(chat, "item_expired")] == [str(n) for n in range(1200)]


def test_a_running_server_reports_an_expiry_with_nobody_reading(start):
    client = start(clock=None, max_messages=2000)
    chat = client.conversation("c")
    chat.add_messages([user("stays")] * 1000, ttl=3600)
    with client.watch(kinds="item_expired") as watch:
        item = chat.add("brief", ttl=0.05)
        [event] = take(watch, 1)
    assert (event.item_id, event.item.content, event.cause) == (item.id, "brief", "ttl")
    assert event.time >= item.expires_at


def test_time_never_runs_backwards_in_a_conversation(start, clock):
    source = SimpleNamespace(offset=0)
    source.microseconds = lambda: clock.microseconds() + source.offset
    chat = start(clock=source).conversation("c")
    first = chat.add("first")
    source.offset = -3600 * 10**6
    second = chat.add("second")
    assert (second.created_at, second.expires_at) == (first.created_at, first.expires_at)
    assert second.sequence > first.sequence
    assert second.revision > first.revision
    assert [item.attention for item in chat.items()] == [0.5, 0.5]
