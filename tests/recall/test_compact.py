import pytest

from tests.support.transcripts import assistant, chat_exchange, system, user
from workmem import ConflictError


def turns(first, last):
    return [(user if n % 2 else assistant)(f"turn {n} of the talk") for n in range(first, last + 1)]


def test_a_turn_added_while_summarising_survives(chat):
    chat.add_messages([system("Be brief."), *turns(1, 30)])
    through = chat.assemble().last_sequence
    chat.add_messages(turns(31, 31))

    compaction = chat.compact(through, "They talked of zebras.")
    assert compaction.count == 30
    assert chat.assemble().messages == [system("Be brief."), compaction.items[0].message, *turns(31, 31)]
    assert [hit.item.id for hit in chat.search("zebra")] == [compaction.items[0].id]
    assert [hit.item.content for hit in chat.search("turn")] == ["turn 31 of the talk"]


def test_a_clear_while_summarising_wins(chat):
    through = chat.add_messages(turns(1, 30))[-1].sequence
    chat.clear()
    chat.add_messages(turns(1, 40))
    with pytest.raises(ConflictError):
        chat.compact(through, "Stale")
    assert chat.messages() == turns(1, 40)


def test_it_stops_at_the_edge_of_an_exchange(chat):
    exchange = chat_exchange(["a", "b"], ["1", "2"])
    stored = chat.add_messages([*turns(1, 3), *exchange, assistant("Done")])
    assert chat.compact(stored[4].sequence, [user("Summary")]).count == 3
    assert chat.messages() == [user("Summary"), *exchange, assistant("Done")]


def test_a_summary_replaces_the_one_before(chat):
    stored = chat.add_messages(turns(1, 9))
    chat.compact(stored[2].sequence, "First")
    chat.compact(stored[5].sequence, [user("Second"), assistant("Noted")])
    assert chat.messages() == [user("Second"), assistant("Noted"), *turns(7, 9)]


def test_a_summary_outlasts_newer_history_in_a_prompt(chat):
    stored = chat.add_messages(turns(1, 101))
    [summary] = chat.compact(stored[9].sequence, "They agreed on Lisbon. " * 5).items
    for style in ("openai", "anthropic"):
        prompt = chat.assemble(None, 200, style=style)
        assert (prompt.messages[0], prompt.messages[-1]) == (summary.message, stored[-1].message)
        assert stored[10].message not in prompt.messages
    assert summary.id in [dropped.id for dropped in chat.assemble(None, 30).dropped]


def test_a_summary_that_cannot_open_an_anthropic_prompt_is_quoted(chat):
    stored = chat.add_messages(turns(1, 3))
    chat.compact(stored[1].sequence, [assistant("We agreed on Lisbon.")])
    prompt = chat.assemble(style="anthropic")
    assert (prompt.messages[0], prompt.dropped) == (stored[2].message, [])
    assert "assistant: We agreed on Lisbon." in prompt.text
