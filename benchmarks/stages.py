"""Where the server's CPU goes in an append and in an agent's step, on the memory store, in microseconds."""

from collections.abc import Awaitable
from statistics import median

from benchmarks import steps
from benchmarks.harness import MESSAGE, TASKS, Options, Server, repeat, server

_FULL = 1000
# The names are those of timed_server.
_TIMED = {
    "read": "Read the request, check it, parse the JSON and count tokens",
    "submit": "Store, evict, extend the prompt, leave a receipt and check the quotas",
    "long": "Rebuild the prompt",
    "publish": "Event log, deadlines and counters",
    "write": "Write the reply",
}
_STAGES = (*_TIMED.values(), "gRPC, the event loop, admission and the stream", "All")


async def _costs(workmem_server: Server, calls: Awaitable[object], count: int) -> list[float]:
    workmem_server.report()
    before = workmem_server.cpu()
    await calls
    total, seconds = workmem_server.cpu() - before, workmem_server.report()
    stages = [seconds.get(stage, 0) for stage in _TIMED]
    return [each / count * 1e6 for each in (*stages, total - sum(stages), total)]


async def run(options: Options) -> None:
    with server(module="benchmarks.timed_server") as running:
        async with running.client() as client:
            chats = [client.conversation(f"c-{task}") for task in range(TASKS)]

            def appends(count: int, tasks: int) -> Awaitable[list[float]]:
                calls = repeat(lambda number: chats[number % TASKS].add_messages([MESSAGE]), count, tasks)
                return _costs(running, calls, count)

            async def agents() -> list[float]:
                step = await steps.on_workmem(client, steps.USUAL)
                return await _costs(running, steps.all_steps(step), steps.AGENTS * steps.STEPS)

            rounds, share = range(options.rounds), TASKS * _FULL // options.rounds
            columns = {
                "Append, with room": [await appends(share, TASKS) for _ in rounds],
                "Full transcript": [await appends(share, TASKS) for _ in rounds],
                "Full, one task": [await appends(1000, 1) for _ in rounds],
                f"Step at {steps.USUAL:,} tokens": [await agents() for _ in rounds],
            }
    print("| Stage | " + " | ".join(columns) + " |\n|---" + "|---" * len(columns) + "|")
    for index, stage in enumerate(_STAGES):
        cells = (f"{median(costs[index] for costs in each):.0f}" for each in columns.values())
        print(f"| {stage} | " + " | ".join(cells) + " |")
