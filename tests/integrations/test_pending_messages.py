"""`assemble(pending=...)`, which the OpenAI Agents adapter needs for what the framework has not saved yet."""

import pytest

import workmem

CALL = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "1", "output": "Sunny"}
TRANSCRIPT = [
    {"role": "system", "content": "Be brief."},
    *({"role": ("user", "assistant")[n % 2], "content": f"This is message number {n}."} for n in range(61)),
    CALL,
    RESULT,
]


@pytest.fixture
def store():
    return {}


@pytest.mark.parametrize("style", ["openai", "anthropic"])
def test_the_prompt_is_as_if_they_were_stored_and_nothing_is(client, style):
    whole = client.conversation("whole")
    whole.add_messages(TRANSCRIPT)
    expected = whole.assemble(max_tokens=200, style=style)
    assert expected.dropped
    for cut in (0, 1, 30, len(TRANSCRIPT) - 1):
        chat = client.conversation(f"cut-{cut}")
        ids = {item.id for item in chat.add_messages(TRANSCRIPT[:cut])}
        revision = chat.stats().revision
        prompt = chat.assemble(max_tokens=200, style=style, pending=TRANSCRIPT[cut:])
        assert (prompt.messages, prompt.system) == (expected.messages, expected.system)
        assert prompt.tokens == expected.tokens
        assert {entry.id for entry in prompt.items + prompt.dropped} == ids
        assert chat.stats().revision == revision


def test_a_pending_question_recalls_and_releases_the_last_one(chat):
    chat.add_messages([{"role": "user", "content": "My cat is called Miso."}, *TRANSCRIPT[2:-2]])
    chat.add_messages([{"role": "user", "content": "long " * 1000}])
    question = {"role": "user", "content": "What is my cat called?"}
    prompt = chat.assemble(question["content"], 400, pending=[question])
    assert prompt.messages[-2] == question
    assert "Miso" in prompt.text


def test_refusals(chat):
    with pytest.raises(workmem.BudgetError):
        chat.assemble(max_tokens=100, pending=[{"role": "user", "content": "long " * 1000}])
    with pytest.raises(workmem.InvalidArgumentError, match=r"pending\[0\]"):
        chat.assemble(pending=["text"])
    with pytest.raises(workmem.LimitError, match="max_messages_per_call"):
        chat.assemble(pending=[{}] * 10_001)
