"""Seeded histories in all three shapes. What is tested does not depend on the store."""

from random import Random

import pytest

from benchmarks.prompt_rules import anthropic_fault, chat_fault, responses_fault
from tests.support.transcripts import EXCHANGES, history, sentence, user
from workmem import BudgetError
from workmem_server.core.tokens import estimate_tokens

FAULTS = {"chat": chat_fault, "responses": responses_fault, "anthropic": anthropic_fault}


@pytest.fixture
def store():
    return {}


@pytest.mark.parametrize("shape", FAULTS)
def test_the_checker_refuses_a_broken_exchange(shape):
    exchange = EXCHANGES[shape](["a"], ["1"])
    assert FAULTS[shape]([user("Go"), *exchange]) is None
    assert FAULTS[shape]([user("Go"), *exchange[:-1]])
    assert FAULTS[shape]([user("Go"), exchange[-1]])
    assert FAULTS[shape]([user("Go"), exchange[0], user("Hurry"), *exchange[1:]])


def fill(chat, random, shape):
    chat.configure(max_messages=random.choice([1000, 1000, 20]))
    with chat.transaction() as tx:
        for message in history(random, shape, random.randrange(1, 30)):
            tx.add_messages([message], hidden=random.random() < 0.02)
        for _ in range(random.choice([0, 0, 2, 12])):
            pinned, volatile = random.random() < 0.15, random.random() < 0.5
            tx.add(sentence(random), pinned=pinned, volatile=volatile, category=random.choice("ab"))
        if random.random() < 0.3:
            tx.update_context({"current_topic": sentence(random)})
    messages = chat.items(lane="messages")
    if random.random() < 0.25:
        role = random.choice(["user", "user", "assistant", "system"])
        chat.compact(random.choice(messages).sequence, [{"role": role, "content": sentence(random), "n": -1}])
    return chat.items(lane="messages") + chat.items()


def check(prompt, budget, shape, stored):
    assert FAULTS[shape](prompt.messages) is None
    accounted = [item.id for item in prompt.items] + [
        each.id for each in prompt.dropped if each.id != "context"
    ]
    assert sorted(accounted) == sorted(item.id for item in stored)
    assert not any(item.hidden for item in prompt.items)

    by_number = {item.message["n"]: item for item in stored if item.message}
    recount = estimate_tokens(prompt.system)
    for message in prompt.messages:
        if "n" in message:
            assert message == by_number[message["n"]].message
        recount += 4 + (
            by_number[message["n"]].tokens if "n" in message else estimate_tokens(message["content"])
        )
    assert recount <= prompt.tokens <= budget

    users = [
        item.message
        for item in stored
        if item.message and item.message.get("role") == "user" and isinstance(item.message["content"], str)
        if not item.hidden
    ]
    assert not users or users[-1] in prompt.messages


@pytest.mark.parametrize("shape", FAULTS)
def test_every_prompt_is_valid_and_within_budget_or_justly_refused(client, shape):
    style = "anthropic" if shape == "anthropic" else "openai"
    refused = trimmed = 0
    for seed in range(60):
        random, chat = Random(seed), client.conversation(f"seed-{seed}")
        stored = fill(chat, random, shape)
        for budget in (random.randrange(1, 150), random.randrange(150, 600), random.randrange(600, 2000)):
            options = {"style": style, "recall_share": random.choice([0, 0.25, 0.25, 0.7, 1])}
            query = random.choice([None, sentence(random)])
            try:
                prompt = chat.assemble(query, budget, **options)
            except BudgetError as refusal:
                assert refusal.needed > budget
                refused, budget = refused + 1, refusal.needed
                prompt = chat.assemble(query, budget, **options)
                assert prompt.tokens == budget
            check(prompt, budget, shape, stored)
            trimmed += any(dropped.reason == "budget" for dropped in prompt.dropped)
    assert refused > 20 and trimmed > 60
