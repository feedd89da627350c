"""An agent's step, from 8 agents: append a call and its result, and get the prompt's messages, decoded.

Every agent is in the middle of a long run, so its prompts are rebuilt as often as they will ever be. redis-py
does the same steps in one round trip each. It reads as many messages as workmem's prompt had at that step,
which is less text, since one of workmem's holds the ledger. So it also runs with a full window.
"""

import asyncio
import json
import random
import sysconfig
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean, median

import psutil
import redis.asyncio

import workmem
from benchmarks.harness import Options, server, spread, target
from tests.support.valkey import Standalone
from workmem_server.core.formats import MESSAGE_FRAMING, describe
from workmem_server.core.tokens import estimate_tokens

AGENTS = 8
BUDGETS = SMALL, USUAL, LARGE = 8_000, 32_000, 128_000
# An agent's steps before a round, and in it. At the largest budget a round has about two rebuilds an agent.
EARLIER, STEPS = 400, 200
MEMORY, VALKEY, BY_HAND = "workmem, memory", "workmem, Valkey", "redis-py by hand"
WINDOW = "redis-py by hand, a full window"
_MOST_ROUNDS = 3
_TTL = 30 * 86_400

Messages = list[dict]
Meters = dict[str, Callable[[], float]]
# By agent and step, how many messages a prompt has.
Lengths = dict[tuple[int, int], int]
# By budget and peer, and then by measure, one figure a round.
Samples = dict[tuple[int, str], dict[str, list[float]]]
# Takes the agent's number and the step's, and returns the prompt's messages.
Step = Callable[[int, int], Awaitable[Messages]]


def _texts(seed: int) -> Iterator[str]:
    """Python's own source, in pieces as long as a coding agent's messages: median 400 bytes, mean 800."""
    choices = random.Random(seed)
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    while True:
        source, size = choices.choice(files).read_text("utf-8"), int(choices.lognormvariate(6, 1.2)) + 20
        start = choices.randrange(max(1, len(source) - size))
        yield source[start : start + min(size, 20_000)]


@cache
def run_of(agent: int) -> tuple[Messages, list[Messages]]:
    """What the agent has stored before a round, and the steps of the round."""
    texts, steps = _texts(agent), []
    for number in range(EARLIER + STEPS):
        written = next(texts)
        thought, command = written[: len(written) // 2], written[len(written) // 2 :]
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": call["id"], "content": next(texts)}
        steps.append([{"role": "assistant", "content": thought, "tool_calls": [call]}, result])
    opening = [
        {"role": "system", "content": "You are a careful engineer who works in a shell. " * 12},
        {"role": "user", "content": "Fix this:\n" + "".join(next(texts) for _ in range(20))[:6000]},
    ]
    return opening + [message for step in steps[:EARLIER] for message in step], steps[EARLIER:]


async def on_workmem(client: workmem.AsyncClient, budget: int) -> Step:
    chats = [client.conversation(f"agent-{agent}", "agent") for agent in range(AGENTS)]
    for agent, chat in enumerate(chats):
        await chat.clear(purge=True)
        # The agents are at different places between two rebuilds.
        earlier, split = run_of(agent)[0], -2 * (1 + 12 * agent)
        await chat.next_prompt(earlier[:split], max_tokens=budget)
        await chat.next_prompt(earlier[split:], max_tokens=budget)

    async def step(agent: int, number: int) -> Messages:
        return (await chats[agent].next_prompt(run_of(agent)[1][number], max_tokens=budget)).messages

    return step


async def by_hand(connection: redis.asyncio.Redis, lengths: Lengths) -> Step:
    for agent in range(AGENTS):
        await connection.delete(f"agent-{agent}")
        await connection.rpush(f"agent-{agent}", *map(json.dumps, run_of(agent)[0]))

    async def step(agent: int, number: int) -> Messages:
        key = f"agent-{agent}"
        async with connection.pipeline(transaction=True) as multi:
            multi.rpush(key, *map(json.dumps, run_of(agent)[1][number])).expire(key, _TTL)
            multi.lrange(key, -lengths[agent, number], -1)
            return [json.loads(each) for each in (await multi.execute())[-1]]

    return step


def _full_window(budget: int) -> Lengths:
    messages = run_of(0)[0]
    tokens = mean(describe(message, estimate_tokens)[2] + MESSAGE_FRAMING for message in messages)
    return defaultdict(lambda: int(budget / tokens))


async def all_steps(step: Step) -> Lengths:
    lengths: Lengths = {}

    async def loop(agent: int) -> None:
        for number in range(STEPS):
            lengths[agent, number] = len(await step(agent, number))

    await asyncio.gather(*map(loop, range(AGENTS)))
    return lengths


async def _round(step: Step, meters: Meters, figures: dict[str, list[float]]) -> Lengths:
    before, start = {name: meter() for name, meter in meters.items()}, time.perf_counter()
    lengths = await all_steps(step)
    figures["Steps a second"].append(len(lengths) / (time.perf_counter() - start))
    for name, meter in meters.items():
        figures[name].append((meter() - before[name]) / len(lengths) * 1e6)
    figures["Messages"].append(mean(lengths.values()))
    return lengths


async def run(options: Options) -> None:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    async with AsyncExitStack() as stack:
        valkey = stack.enter_context(Standalone())
        usage, url = psutil.Process(valkey.node.process.pid), f"redis://{valkey.node.address}"
        connection = await stack.enter_async_context(redis.asyncio.Redis.from_url(url))
        client_cpu: Meters = {"Client CPU": time.process_time}
        meters = client_cpu | {"Valkey CPU": lambda: sum(usage.cpu_times()[:2])}
        peers = {}
        for name, flags, others in ((MEMORY, (), client_cpu), (VALKEY, ("--store", valkey.url), meters)):
            process = stack.enter_context(server(*flags))
            peers[name] = (
                await stack.enter_async_context(process.client()),
                others | {"Server CPU": process.cpu},
            )
        for _, budget in product(range(min(options.rounds, _MOST_ROUNDS)), BUDGETS):
            for name, (client, own) in peers.items():
                lengths = await _round(await on_workmem(client, budget), own, samples[budget, name])
            await _round(await by_hand(connection, lengths), meters, samples[budget, BY_HAND])
            if budget == USUAL:
                await _round(await by_hand(connection, _full_window(budget)), meters, samples[budget, WINDOW])
    _report(samples)


def _report(samples: Samples) -> None:
    measures = ("Messages", "Steps a second", "Client CPU", "Server CPU", "Valkey CPU")
    print(f"CPU is in microseconds a step. redis-py uses hiredis: {redis.utils.HIREDIS_AVAILABLE}.\n")
    print("| Tokens | | " + " | ".join(measures) + " |\n|---|---" + "|---" * len(measures) + "|")
    for (budget, name), figures in samples.items():
        cells = (spread(figures[each]) if each in figures else "" for each in measures)
        print(f"| {budget:,} | {name} | " + " | ".join(cells) + " |")
    print()

    def ratios(measure: str, ours: tuple[int, str], theirs: tuple[int, str]) -> list[float]:
        return [a / b for a, b in zip(samples[ours][measure], samples[theirs][measure], strict=True)]

    for name, goal in ((MEMORY, 1.5), (VALKEY, 1)):
        found = ratios("Steps a second", (USUAL, name), (USUAL, BY_HAND))
        what = f"steps at {USUAL:,} tokens: {name} against {BY_HAND}, {spread(found, '.2f')}"
        target(what, median(found), "x", at_least=goal)
    for name in (MEMORY, VALKEY):
        found = ratios("Server CPU", (LARGE, name), (SMALL, name))
        what = f"server CPU for a step, {name}: {LARGE:,} tokens against {SMALL:,}, {spread(found, '.2f')}"
        target(what, median(found), "x", at_most=1.5)
