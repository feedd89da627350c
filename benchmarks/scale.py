"""The cost of a call on a random conversation among 100,000, against one among 10,000."""

import random
from contextlib import AsyncExitStack
from statistics import median

from benchmarks.harness import NOTE, Options, rate, repeat, server, spread, target


async def _cost_meter(stack: AsyncExitStack, count: int, seconds: float):
    workmem_server = stack.enter_context(server())
    client = await stack.enter_async_context(workmem_server.client())
    await repeat(lambda number: client.conversation(f"c-{number}").add(NOTE), count)
    pick = random.Random(1).randrange

    async def cost() -> float:
        before = workmem_server.cpu()
        calls = await rate(lambda _: client.conversation(f"c-{pick(count)}").add(NOTE), seconds)
        return (workmem_server.cpu() - before) / (calls * seconds) * 1e6

    return cost


async def run(options: Options) -> None:
    async with AsyncExitStack() as stack:
        few, many = [await _cost_meter(stack, count, options.seconds) for count in (10_000, 100_000)]
        rounds = [(await few(), await many()) for _ in range(options.rounds)]
    for name, costs in zip(("10,000", "100,000"), zip(*rounds, strict=True), strict=True):
        print(f"       {name} conversations: {spread(costs)} microseconds of server CPU for each write")
    ratios = [large / small for small, large in rounds]
    target(f"100,000 against 10,000, {spread(ratios, '.2f')}", median(ratios), "x", at_most=1.3)
