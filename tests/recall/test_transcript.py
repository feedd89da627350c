"""What a prompt remembers of the transcript from the prompt before has no effect on it."""

from random import Random

import pytest

from tests.support.transcripts import EXCHANGES, chat_exchange, history, user


@pytest.fixture
def store():
    return {}


def outline(chat, pending):
    prompt, numbers = (
        chat.assemble(pending=pending),
        {i.id: i.message["n"] for i in chat.items(lane="messages")},
    )
    return prompt.messages, prompt.tokens, {numbers[each.id]: each.reason for each in prompt.dropped}


@pytest.mark.parametrize("shape", EXCHANGES)
def test_a_transcript_that_lived_through_changes_gives_the_prompt_of_a_new_one(client, shape):
    random, chat, copy = Random(5), client.conversation("lived"), client.conversation("copy")
    chat.configure(max_messages=45)
    coming = history(random, shape, 130)
    while coming:
        count = random.randrange(1, 6)
        added, coming = chat.add_messages(coming[:count]), coming[count:]
        change = random.randrange(12)
        if change == 0:
            chat.delete(random.choice(chat.items(lane="messages")).id)
        elif change == 1:
            chat.truncate(after=added[0].sequence - 1)
        pending = coming[: random.choice([0, 0, 2])]
        copy.clear()
        copy.add_messages(chat.messages(whole_exchanges=False))
        assert outline(chat, pending) == outline(copy, pending)


def test_a_result_that_comes_many_prompts_late_rejoins_its_call(chat):
    call, result = chat_exchange(["slow"], ["done"])
    waiting = [user(f"Still there? {number}") for number in range(50)]
    chat.add_messages([call, *waiting])
    assert chat.assemble().messages == waiting
    assert chat.assemble(pending=[result]).messages == [call, result, *waiting]
    assert chat.assemble().messages == waiting
    chat.add_messages([result])
    assert chat.assemble().messages == [call, result, *waiting]
