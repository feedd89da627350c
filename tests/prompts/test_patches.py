"""A handle is sent only what it lacks, and what it makes of that is always the whole prompt."""

import itertools
import json
import random
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.loops import log, step
from tests.support.stacks import WRITERS, history, style_of
from tests.support.transcripts import WORDS, user
from tests.support.valkey import used_as_store
from workmem import BudgetError, ConflictError, NotFoundError
from workmem._json import dump_messages
from workmem._kept_prompt import KeptPrompt
from workmem._message_bytes import load_message
from workmem._operations import prompts
from workmem.v1.prompt_pb2 import LoopPrompt
from workmem_server.core.formats import FORMATS


@pytest.fixture(params=["memory", "valkey"])
def store(request):
    """A cluster would add nothing, since a patch is made from one conversation."""
    if request.param == "memory":
        yield {}
    else:
        yield from used_as_store(request.getfixturevalue("shared_valkey"))


@pytest.fixture
def answers(monkeypatch):
    """What the server has sent in answer to a cursor."""
    seen, patched = [], KeptPrompt.patched

    def noted(self, wire):
        seen.append(LoopPrompt.FromString(wire.SerializeToString()))
        return patched(self, wire)

    monkeypatch.setattr(KeptPrompt, "patched", noted)
    return seen


def wreck(value):
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict | list):
            wreck(child)
    value.clear()


def with_markers(batch, style, choices):
    """As a caller would store them who sets cache markers of its own."""
    messages = [load_message(text) for text in dump_messages("messages", batch)]
    for message in messages:
        is_own = FORMATS[style].claims(message) and choices.random() < 0.6
        if is_own and (marker := FORMATS[style].mark(message)) and choices.random() < 0.3:
            marker.settings["ttl"] = "1h"
    return messages


@pytest.mark.parametrize(("seed", "name"), list(enumerate(WRITERS)))
def test_a_patched_prompt_is_the_whole_prompt(store, serve, connect, clock, answers, seed, name):
    choices, style, numbers = random.Random(seed), style_of(name), itertools.count()
    clients = [connect(serve()) for _ in range(2 if store else 1)]
    chat, near, far = (
        each.conversation("c", "agent", owner="ann") for each in (clients[0], clients[0], clients[-1])
    )
    other = near
    memory = clients[-1].owner("ann").memory
    options = {"max_tokens": choices.choice([3000, 6000]), "style": style, "max_result_tokens": 80}
    other.configure(max_items=3, max_messages=choices.choice([40, 1000]))

    def words():
        return " ".join(choices.choices(WORDS, k=choices.choice([3, 3, 400])))

    def some(lane):
        return choices.choice([each.id for each in other.items(lane=lane)[-6:]] or ["absent"])

    def lose_an_answer():
        kept = dict(chat._remembered)
        chat.next_prompt(**options)
        chat._remembered.update(kept)

    def fail():
        with chat.transaction() as tx:
            tx.next_prompt([user("Never stored")], **options)
            tx.update("absent", 1)

    def ask_twice():
        with chat.transaction() as tx:
            both = [tx.next_prompt(**options) for _ in range(2)]
        assert both[0].result() == both[1].result()

    harmless = [
        lambda: other.set(choices.choice("abcde"), words()),
        lambda: other.set("time", f"{next(numbers)} o'clock", pinned=True, volatile=True),
        lambda: other.add(words(), hidden=True),
        lambda: other.get(some("notes")),
        lambda: other.mark_for_consolidation(some("messages")),
        lambda: other.update_context({"current_topic": words()}),
        lambda: memory.set(choices.choice("ab"), words()),
        lambda: memory.search(words()),
        lambda: clock.advance(20),
    ]
    disruptive = [
        lambda: other.next_prompt(**options),
        lambda: other.rewind(some("messages"), partial=True),
        lambda: other.delete(some("notes")),
        lambda: other.summarize(lambda *_: words()),
        lambda: clients[-1].owner("ann").purge(),
        lose_an_answer,
        fail,
        ask_twice,
    ]
    unread = []
    for batch in history(name, seed, turns=16, mishaps=seed % 2 == 0):
        other = far if choices.random() < 0.2 else near
        for write in choices.sample(harmless, 2) + choices.sample(disruptive, choices.random() < 0.2):
            with suppress(NotFoundError, ConflictError, BudgetError):
                write()
        request = {"messages": with_markers(batch, style, choices), "request_id": f"r{next(numbers)}"}
        try:
            prompt = chat.next_prompt(**request, **options)
        except BudgetError:
            continue
        whole = chat.last_prompt()
        assert (prompt.messages, prompt.request) == (whole.messages, whole.request)
        if choices.random() < 0.05:
            assert chat.next_prompt(**request, **options) == whole
        for each in (prompt, whole):
            wreck([each.request, each.messages])
        unread.append((prompt, whole))
    # The lists are made only now, long after the handle has moved on.
    for prompt, whole in unread:
        assert prompt == whole
    kinds = Counter(answer.patch.continues for answer in answers)
    assert kinds[True] > 8 and kinds[False] > 2


@pytest.mark.parametrize("style", ["openai", "anthropic"])
def test_a_step_is_sent_no_more_as_the_prompt_grows(chat, answers, style):
    def turn(number):
        block = {"type": "text", "text": f"Question {number:03}", "cache_control": {"type": "ephemeral"}}
        asked = user([block]) if style == "anthropic" else user(block["text"])
        return [{"role": "assistant", "content": f"Reply {number:03}"}, asked]

    chat.add(log(200), pinned=True)
    chat.next_prompt([user("Task")], max_tokens=50_000, style=style)
    for number in range(40):
        prompt = chat.next_prompt(turn(number), max_tokens=50_000)
    sizes = [answer.ByteSize() for answer in answers]
    assert max(sizes[10:]) < 1.1 * sizes[10] < sizes[0] / 4
    assert json.loads(answers[-1].messages_json) == prompt.messages[-2:]
    assert prompt == chat.last_prompt()


def test_a_note_that_was_left_out_and_then_shown_is_left_out_again_once_evicted(chat):
    chat.configure(max_items=1)
    note = chat.set("n", "Seat 12A", hidden=True)
    assert [each.id for each in chat.next_prompt([user("One")], max_tokens=900).dropped] == [note.id]
    chat.set("n", "Seat 12A", hidden=False)
    assert chat.next_prompt([*step(1), user("Two")], max_tokens=900).dropped == []
    chat.add("Window")
    prompt = chat.next_prompt(step(2), max_tokens=900)
    assert [each.id for each in prompt.dropped] == [note.id] and prompt == chat.last_prompt()


def test_a_handle_keeps_no_more_than_its_bound(chat, answers, monkeypatch):
    monkeypatch.setattr(prompts, "MOST_BYTES", 20_000)
    chat.next_prompt([user("Task")], max_tokens=50_000)
    for number in range(12):
        assert chat.next_prompt(step(number, log(20)), max_tokens=50_000) == chat.last_prompt()
        assert chat._remembered["prompt"].size <= 20_000
    assert answers[1].patch.continues and not answers[-1].patch.continues


def test_the_context_is_listed_as_dropped_only_while_it_is_left_out(chat):
    def dropped_after_a_turn():
        turn = [{"role": "assistant", "content": "Go on."}, user("And then?")]
        prompt = chat.next_prompt(turn, max_tokens=3000)
        assert prompt.rebuilt is None and prompt == chat.last_prompt()
        return [(each.id, each.reason) for each in prompt.dropped]

    chat.next_prompt([user("Task")], max_tokens=3000)
    for _ in range(2):
        chat.update_context({"current_topic": log(2000)})
        assert dropped_after_a_turn() == dropped_after_a_turn() == [("context", "budget")]
        chat.update_context({"current_topic": "Lisbon"})
        assert dropped_after_a_turn() == dropped_after_a_turn() == []


def test_a_context_that_only_waits_for_a_users_message_is_not_listed_as_dropped(chat):
    chat.next_prompt([user("Task")], max_tokens=3000)
    for topic in log(2000), "Lisbon":
        chat.update_context({"current_topic": topic})
        chat.next_prompt([{"role": "assistant", "content": "Go on."}, user("And then?")], max_tokens=3000)
    chat.update_context({"current_topic": "Porto"})
    prompt = chat.next_prompt(step(1, "Done."), max_tokens=3000)
    assert prompt.rebuilt is None and "Lisbon" in prompt.text and "Porto" not in prompt.text
    assert not prompt.dropped and prompt == chat.last_prompt()
