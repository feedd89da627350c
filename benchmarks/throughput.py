"""Calls a second from 64 tasks: the median of the rounds, with the lowest and the highest."""

from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import grpc
import psutil
import redis.asyncio

from benchmarks import peers
from benchmarks.harness import TASKS, Options, Server, Work, rate, server, spread, target
from tests.support.valkey import Standalone

MEMORY, VALKEY, UNBATCHED = "workmem, memory", "workmem, Valkey", "workmem, memory, batching off"
EMPTY, BY_HAND, SESSION = "empty grpc.aio call", "redis-py by hand", "RedisSession"

# By workload and peer, one figure a round.
Samples = dict[tuple[str, str], list[float]]


async def _set_up(stack: AsyncExitStack) -> tuple[dict[str, dict[str, Work]], dict[str, Server], Standalone]:
    valkey = stack.enter_context(Standalone())
    servers = {
        MEMORY: stack.enter_context(server()),
        VALKEY: stack.enter_context(server("--store", valkey.url)),
    }
    empty = stack.enter_context(server(module="benchmarks.empty_server"))
    works = {
        name: await peers.on_workmem(await stack.enter_async_context(each.client()))
        for name, each in servers.items()
    }
    unbatched = await stack.enter_async_context(servers[MEMORY].client(batching=False, namespace="unbatched"))
    works[UNBATCHED] = {peers.APPENDS: (await peers.on_workmem(unbatched))[peers.APPENDS]}
    works[EMPTY] = peers.empty_call(await stack.enter_async_context(grpc.aio.insecure_channel(empty.target)))
    connection = await stack.enter_async_context(
        redis.asyncio.Redis.from_url(f"redis://{valkey.node.address}")
    )
    works[BY_HAND] = await peers.by_hand(connection)
    works[SESSION] = await peers.redis_session(connection)
    return works, servers, valkey


async def run(options: Options) -> None:
    rates: Samples = defaultdict(list)
    costs: Samples = defaultdict(list)
    async with AsyncExitStack() as stack:
        works, servers, valkey = await _set_up(stack)
        valkey_process = psutil.Process(valkey.node.process.pid)
        meters = {name: {name: each.cpu} for name, each in servers.items()}
        meters[VALKEY]["Valkey itself"] = lambda: sum(valkey_process.cpu_times()[:2])
        # Round 0 warms up. The peers take turns within each round, so that noise falls on all of them.
        for number in range(options.rounds + 1):
            for workload in peers.WORKLOADS:
                names = [name for name in works if workload in works[name]]
                for name in names if number % 2 else reversed(names):
                    before = {part: meter() for part, meter in meters.get(name, {}).items()}
                    tasks = 1 if workload == peers.LONE else TASKS
                    calls = await rate(works[name][workload], options.seconds if number else 0.3, tasks)
                    if number:
                        rates[workload, name].append(calls)
                        for part, start in before.items():
                            used = meters[name][part]() - start
                            costs[workload, part].append(used / (calls * options.seconds) * 1e6)
    _table(rates)
    print("\nCPU for each call, in microseconds:\n")
    _table(costs)
    print()
    for workload, ours, theirs, goal in (
        (peers.APPENDS, MEMORY, EMPTY, 5),
        (peers.APPENDS, MEMORY, BY_HAND, 2.5),
        (peers.NOTES, MEMORY, EMPTY, 5),
        (peers.NOTES, MEMORY, BY_HAND, 2.5),
        (peers.APPENDS, VALKEY, SESSION, 3),
    ):
        ratios = [a / b for a, b in zip(rates[workload, ours], rates[workload, theirs], strict=True)]
        target(
            f"{workload}: {ours} against {theirs}, {spread(ratios, '.2f')}",
            median(ratios),
            "x",
            at_least=goal,
        )
    _plot(rates, options.plot)


def _table(samples: Samples) -> None:
    print("| | " + " | ".join(peers.WORKLOADS) + " |\n|---" + "|---" * len(peers.WORKLOADS) + "|")
    for name in dict.fromkeys(name for _, name in samples):
        cells = (spread(samples[each, name]) if (each, name) in samples else "" for each in peers.WORKLOADS)
        print(f"| {name} | " + " | ".join(cells) + " |")


def _plot(rates: Samples, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for place, workload in enumerate(peers.WORKLOADS, 1):
        axes = figure.add_subplot(3, 3, place)
        names = [name for each, name in rates if each == workload]
        samples = [rates[workload, name] for name in names]
        middles = [median(each) for each in samples]
        whiskers = [
            [median(each) - min(each) for each in samples],
            [max(each) - median(each) for each in samples],
        ]
        colours = ["#2b6cb0" if name.startswith("workmem") else "#a0aec0" for name in names]
        axes.barh(
            [name.replace(", batching", ",\nbatching") for name in names],
            middles,
            xerr=whiskers,
            color=colours,
        )
        axes.invert_yaxis()
        axes.set_title(workload, loc="left", fontweight="bold", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
    figure.supxlabel("Calls, or turns, a second. Bars are medians; lines span the rounds.", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    print(f"\nThe plot is in {path}")
