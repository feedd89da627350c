"""The session under the framework's real Runner, with a scripted model."""

import itertools
import json
import random
from datetime import timedelta
from types import SimpleNamespace

import pytest
from agents import Agent, RunConfig, Runner, RunState, SQLiteSession, function_tool
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession, Session
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

import workmem
from workmem.integrations.openai_agents import WorkmemSession

_ids = itertools.count()


@pytest.fixture
def store():
    return {}


@function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}. " + "Light wind. " * 10


@function_tool(needs_approval=True)
def refund() -> str:
    """Refund the order."""
    return "Refunded"


def say(text):
    return [assistant_message(text, item_id=f"msg_{next(_ids)}")]


def call(name, **arguments):
    return function_call(name, arguments, call_id=f"call_{next(_ids)}")


def agent_of(*steps, name="Concierge", **options):
    return Agent(name=name, model=ScriptedModel(steps), tools=[weather, refund], **options)


async def run(agent, given, session, streamed=False, **config):
    options = {"session": session, "run_config": RunConfig(tracing_disabled=True, **config)}
    if not streamed:
        return await Runner.run(agent, given, max_turns=30, **options)
    result = Runner.run_streamed(agent, given, max_turns=30, **options)
    async for _ in result.stream_events():
        pass
    return result


def small_talk(turns):
    yield {"role": "user", "content": "My cat is called Miso."}
    for n in range(turns):
        yield {"role": "assistant", "content": f"Here is thought number {n} about the garden."}
        yield {"role": "user", "content": f"Tell me more, part {n}."}
    yield {"role": "assistant", "content": "That is all."}


def tokens(client, items):
    return client.conversation("scale").assemble(pending=items).tokens


def unpaired(items):
    calls, results = ({i["call_id"] for i in items if i.get("type") == kind} for kind in KINDS)
    return calls ^ results


KINDS = ("function_call", "function_call_output")


@pytest.mark.parametrize("settings", [None, {"limit": 3}])
async def test_random_calls_give_what_sqlite_session_gives(either_client, settings):
    ours = WorkmemSession("s", either_client, session_settings=settings)
    theirs = SQLiteSession("s", session_settings=settings)
    assert isinstance(ours, Session)
    choices = random.Random(7)
    items = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "NUL \0 and 🐈"},
        {"role": "assistant", "content": None, "z": 1.0, "a": 2**70},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": ""},
        {},
    ]
    for _ in range(120):
        method, *arguments = choices.choices(
            [
                ("add_items", choices.choices(items, k=choices.randrange(5))),
                ("get_items", choices.choice([None, -1, 0, 1, 2, 5, 2**31 - 1])),
                ("pop_item",),
                ("clear_session",),
            ],
            weights=[8, 10, 5, 1],
        )[0]
        results = [await getattr(session, method)(*arguments) for session in (ours, theirs)]
        assert json.dumps(results[0]) == json.dumps(results[1]), (method, arguments)
    theirs.close()


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_model_sees_what_it_would_with_sqlite_session(either_client, streamed):
    steps = [[call("weather", city="Oslo"), call("weather", city="Rome")], say("Sunny."), say("Bye.")]
    seen = []
    for session in (WorkmemSession("s", either_client), sqlite := SQLiteSession("s")):
        agent = agent_of(*steps)
        for text in ("How is the weather?", "Thanks."):
            await run(agent, text, session, streamed)
        seen.append(([each.input for each in agent.model.calls], await session.get_items()))
    sqlite.close()
    assert seen[0] == seen[1]
    assert len(seen[0][1]) == 8


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_approval_can_take_weeks(client, clock, streamed):
    client.conversation("s").add("Begun by another writer, with the server's lifetimes", pinned=True)
    agent = agent_of([call("refund")], say("Done."))
    paused = (await run(agent, "Refund me.", WorkmemSession("s", client), streamed)).to_state().to_string()
    clock.advance(timedelta(days=29))

    state, session = await RunState.from_string(agent, paused), WorkmemSession("s", client)
    state.approve(state.get_interruptions()[0])
    await run(agent, state, session, streamed, call_model_input_filter=session.input_filter(500))
    assert [item.get("role") or item["type"] for item in agent.model.calls[-1].input] == [
        "system",
        "user",
        *KINDS,
    ]
    assert [item.get("role") or item["type"] for item in await session.get_items()] == [
        "user",
        *KINDS,
        "assistant",
    ]
    clock.advance(timedelta(days=30))
    assert await session.get_items() == []


async def test_bounds(client, clock, caplog):
    items = list(small_talk(600))
    roomy, tight = (
        WorkmemSession("a", client),
        WorkmemSession("b", client, max_messages=2, idle_ttl=workmem.NEVER),
    )
    for session in (roomy, tight):
        await session.add_items(items)
    with pytest.raises(workmem.LimitError, match="max_item_bytes"):
        await roomy.add_items([items[0], {"role": "user", "content": "x" * 2**22}])
    assert await roomy.get_items() == items
    clock.advance(timedelta(days=400))
    assert await tight.get_items() == items[-2:]
    [warning] = caplog.messages
    assert "'b'" in warning and f"{len(items) - 2} oldest items were evicted" in warning


async def test_eviction_for_size_is_logged(serve, connect, caplog):
    session = WorkmemSession("s", connect(serve(max_conversation_bytes=4 * 2**20)))
    for _ in range(4):
        await session.add_items([{"role": "user", "content": "x" * 2**20}])
    assert len(await session.get_items()) == 3
    assert "1 oldest items were evicted" in caplog.text


async def test_stored_format_1_is_written_and_read(client):
    item, stamp = {"role": "user", "content": "Hi"}, {"openai_agents_format": 1}
    session = WorkmemSession("s", client)
    client.conversation("s").add_messages([item], metadata=stamp)
    await session.add_items([item])
    stored = client.conversation("s").items(lane="messages")
    assert [(each.message, each.metadata) for each in stored] == [(item, stamp)] * 2
    assert await session.get_items() == [item, item]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_long_chat_stays_in_budget_and_recalls(client, either_client, streamed):
    session, earlier = WorkmemSession("s", either_client), list(small_talk(100))
    await session.add_items(earlier)
    client.conversation("s").add("Allergic to nuts", pinned=True)
    agent = agent_of(*([call("weather", city=f"Town {n}")] for n in range(8)), say("Miso."))
    question = {"role": "user", "content": "What is my cat called?"}
    await run(agent, [question], session, streamed, call_model_input_filter=session.input_filter(500))

    for n, each in enumerate(agent.model.calls):
        assert tokens(client, each.input) <= 500
        assert "Allergic to nuts" in each.input[0]["content"]
        assert "Miso" in each.input[-1]["content"]
        assert each.input.count(question) == 1
        assert not unpaired(each.input)
        assert not n or f"Town {n - 1}" in each.input[-2]["output"]
    stored = await session.get_items()
    assert stored[: len(earlier) + 1] == [*earlier, question]
    assert [item["type"] for item in stored[len(earlier) + 1 :]] == [*KINDS * 8, "message"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_short_chat_is_left_alone_however_it_repeats_itself(client, streamed):
    steps, inputs = [say("Sure?") for _ in range(4)], []
    for name in ("plain", "filtered"):
        session, agent = WorkmemSession(name, client), agent_of(*steps)
        await session.add_items([{"role": "system", "content": "Be brief."}])
        config = {"call_model_input_filter": session.input_filter(2000)} if name == "filtered" else {}
        for _ in steps:
            await run(agent, "Yes.", session, streamed, **config)
        inputs.append([each.input for each in agent.model.calls])
    assert inputs[0] == inputs[1]


async def test_a_handoffs_summary_reaches_the_next_agent(client):
    steps, inputs = [[call("transfer_to_expert")], [call("weather", city="Oslo")], say("Sunny.")], []
    for name in ("plain", "filtered"):
        session, expert = WorkmemSession(name, client), agent_of(*steps[1:], name="expert")
        config = {"call_model_input_filter": session.input_filter(2000)} if name == "filtered" else {}
        await run(
            agent_of(steps[0], handoffs=[expert]), "Weather?", session, nest_handoff_history=True, **config
        )
        inputs.append([each.input for each in expert.model.calls])
    assert inputs[0] == inputs[1]
    assert "Weather?" in inputs[1][-1][0]["content"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_newest_result_reaches_the_model_behind_a_summary_that_fills_the_budget(client, streamed):
    session = WorkmemSession("s", client)
    await session.add_items(list(small_talk(10)))
    expert = agent_of(*([call("weather", city=f"Town {n}")] for n in range(4)), say("Sunny."), name="expert")
    agent, budget = agent_of([call("transfer_to_expert")], handoffs=[expert]), 600
    config = {"call_model_input_filter": session.input_filter(budget), "nest_handoff_history": True}
    await run(agent, "Weather?", session, streamed, **config)
    for n, each in enumerate(expert.model.calls[1:]):
        assert "Weather?" in each.input[0]["content"]
        assert f"Town {n}" in [item for item in each.input if "output" in item][-1]["output"]
        assert tokens(client, each.input) <= budget and not unpaired(each.input)
    assert "Town 0" not in str(expert.model.calls[-1].input)


@pytest.mark.parametrize("streamed", [False, True])
async def test_instructions_that_a_callback_puts_first_survive_trimming(client, streamed):
    session, today = WorkmemSession("s", client), {"role": "system", "content": "Today is Friday."}
    await session.add_items(list(small_talk(40)))
    agent = agent_of(*([call("weather", city=f"Town {n}")] for n in range(8)), say("Sunny."))
    config = {
        "call_model_input_filter": session.input_filter(400),
        "session_input_callback": lambda history, new: [today, *history, *new],
    }
    await run(agent, "Weather?", session, streamed, **config)
    for each in agent.model.calls:
        assert each.input[0] == today and {"role": "user", "content": "Weather?"} in each.input
        assert tokens(client, each.input) <= 400 and not unpaired(each.input)


async def test_an_answer_that_repeats_the_memory_is_stored(client):
    session = WorkmemSession("s", client)
    session.conversation.add("Allergic to nuts", pinned=True)
    agent = agent_of(ModelStep.respond(lambda asked: say(asked.input[0]["content"])))
    await run(agent, "What do you know?", session, call_model_input_filter=session.input_filter(500))
    assert "Allergic to nuts" in str((await session.get_items())[-1])


@pytest.mark.parametrize("streamed", [False, True])
async def test_encrypted_session(client, streamed, monkeypatch):
    sent, transact = [], client._transport.transact
    monkeypatch.setattr(
        client._transport,
        "transact",
        lambda request, *more: sent.append(request.payload) or transact(request, *more),
    )
    stored = WorkmemSession("s", client)
    session = EncryptedSession("s", stored, "a-long-random-secret")
    config = {"call_model_input_filter": stored.input_filter(2000, encrypted=streamed)}
    agent = agent_of(say("Hello."), [call("weather", city="Oslo")], say("Sunny."))
    await run(agent, "I am in Oslo.", session, streamed, **config)
    await session.add_items(list(small_talk(50)))
    await run(agent, "Weather in Oslo?", session, streamed, **config)

    last = agent.model.calls[-1].input
    assert 3 < len(last) < 50 and last[0]["role"] == "user"
    assert last == (await session.get_items())[-len(last) - 1 : -1]
    assert sent and not [payload for payload in sent if b"Oslo" in payload]
    assert (await session.pop_item())["role"] == "assistant"


async def test_compaction_keeps_pinned_items_and_stores_no_memory(client):
    stored = WorkmemSession("s", client)
    stored.conversation.add("Allergic to nuts", pinned=True)
    stored.conversation.add("The table is booked")
    agent = agent_of(ModelStep(output=say("Fish."), response_id="resp_1"))
    summary = {"type": "compaction", "encrypted_content": "..."}

    async def compact(model, previous_response_id):
        """Like the real endpoint, it hands back the user's messages of that response."""
        texts = [item["content"] for item in agent.model.calls[-1].input if item.get("role") == "user"]
        assert "The table is booked" in texts[-1]
        parts = ([{"type": "input_text", "text": text}] for text in texts)
        return SimpleNamespace(
            output=[*({"type": "message", "role": "user", "content": p} for p in parts), summary]
        )

    openai = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    session = OpenAIResponsesCompactionSession(
        "s", stored, client=openai, should_trigger_compaction=lambda _: True
    )
    await run(agent, "What should I order?", session, call_model_input_filter=stored.input_filter(500))

    question, compacted = await stored.get_items()
    assert (question["content"][0]["text"], compacted) == ("What should I order?", summary)
    assert len(stored.conversation.items()) == 2
