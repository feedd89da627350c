"""Attention, and which notes go when their lane is over a bound."""

import pytest

from tests.contract.observe import contents, departures, over_limit, state
from tests.support.transcripts import user

both_evictions = pytest.mark.parametrize("eviction", ["fifo", "attention"])


def test_attention_halves_each_half_life_and_a_get_restores_it(chat, clock):
    item = chat.add("x", importance=0.8, ttl=3600)
    clock.advance(300)
    assert chat.get(item.id, touch=False).attention == pytest.approx(0.4)
    chat.items(), chat.recent()
    clock.advance(150)
    assert chat.items()[0].attention == pytest.approx(0.8 * 0.5**1.5)
    touched = chat.get(item.id)
    assert (touched.attention, touched.accessed_at) == (0.8, clock.now())
    chat.configure(half_life=10)
    clock.advance(20)
    assert chat.items()[0].attention == pytest.approx(0.2)


def test_attention_does_not_depend_on_how_often_the_sweeper_comes(client, clock):
    often = client.conversation("often").add("x", importance=0.8)
    for _ in range(60):
        clock.advance(1)
    swept_often = client.conversation("often").get(often.id, touch=False).attention
    once = client.conversation("once").add("x", importance=0.8)
    clock.advance(60)
    swept_once = client.conversation("once").get(once.id, touch=False).attention
    assert swept_often == swept_once == pytest.approx(0.8 * 0.5**0.2)


@both_evictions
def test_eight_notes_in_one_tick_leave_the_last_five_in_order(chat, eviction):
    chat.configure(max_items=5, eviction=eviction)
    with chat.transaction() as tx:
        for n in range(8):
            tx.add(str(n))
    assert contents(chat.items()) == list("34567")
    assert departures(chat, "item_evicted") == [(n, "capacity") for n in "012"]


def test_fifo_ignores_importance_access_and_replacement(chat, clock):
    chat.configure(max_items=2)
    chat.add("a", key="a", importance=1)
    chat.add("b", importance=0)
    clock.advance(1)
    chat.get_by_key("a")
    chat.add("a again", key="a", importance=1)
    chat.add("c")
    assert contents(chat.items()) == ["b", "c"]


def test_attention_drops_the_lowest_note_as_of_now(chat, clock):
    chat.configure(max_items=3, eviction="attention", half_life=10)
    chat.add("faded", importance=0.9)
    read = chat.add("read again", importance=0.6)
    clock.advance(20)
    chat.get(read.id)
    chat.add("weak", importance=0.3)
    for text in ("d", "e", "f"):
        chat.add(text, importance=0.7)
    assert [text for text, _ in departures(chat, "item_evicted")] == ["faded", "weak", "read again"]


def test_a_tie_drops_the_oldest(chat, clock):
    chat.configure(max_items=2, eviction="attention", half_life=10)
    chat.add("older", importance=0.8)
    clock.advance(10)
    chat.add("newer", importance=0.4)
    chat.add("third")
    assert contents(chat.items()) == ["newer", "third"]


@both_evictions
def test_older_notes_go_before_the_writes_own(chat, eviction):
    chat.configure(max_tokens=10, eviction=eviction)
    chat.add("first", key="k", tokens=2, importance=0)
    chat.add("vital", tokens=5, importance=1)
    chat.add("first, grown", key="k", tokens=9, importance=0)
    assert contents(chat.items()) == ["first, grown"]
    assert departures(chat, "item_evicted") == [("vital", "tokens")]


def test_under_max_tokens_attention_counts_per_token(chat):
    chat.configure(max_tokens=100, eviction="attention")
    chat.add("small", tokens=5, importance=0.2)
    chat.add("large", tokens=90, importance=0.9)
    chat.add("fits", tokens=5)
    assert len(chat.items()) == 3
    chat.add("one more", tokens=1)
    assert departures(chat, "item_evicted") == [("large", "tokens")]


@both_evictions
def test_a_lone_note_over_max_tokens_is_refused(chat, eviction):
    chat.configure(max_tokens=10, eviction=eviction)
    chat.add("fits", tokens=10)
    before = state(chat)
    with over_limit("max_tokens", 10):
        chat.add("too large", tokens=11)
    assert state(chat) == before


def test_a_tighter_bound_takes_effect_at_once(chat):
    for n in range(5):
        chat.add(str(n), tokens=10)
    chat.add_messages([user("m1"), user("m2")])
    chat.configure(max_items=4, max_tokens=25, max_messages=1)
    assert (contents(chat.items()), chat.messages()) == (["3", "4"], [user("m2")])
    expected = [("0", "capacity"), ("1", "tokens"), ("2", "tokens"), ("m1", "capacity")]
    assert departures(chat, "item_evicted") == expected


def test_one_lane_never_evicts_another(chat):
    chat.configure(max_items=1, max_tokens=5, max_messages=2)
    chat.add("instruction", pinned=True, tokens=1000)
    chat.add("fact", tokens=5)
    chat.add_messages([user(f"chatter {n}") for n in range(20)], tokens=1000)
    assert contents(chat.items()) == ["instruction", "fact"]
    chat.add("newer fact", tokens=5)
    assert (contents(chat.items()), len(chat.messages())) == (["instruction", "newer fact"], 2)


def test_the_default_bounds_hold(chat):
    with chat.transaction() as tx:
        for n in range(101):
            tx.add(str(n))
        tx.add_messages([user(str(n)) for n in range(1001)])
    stats = chat.stats()
    assert (stats.notes, stats.messages, stats.evicted) == (100, 1000, 2)
