"""A lone caller's latency on the memory store, beside a health check on the same connection."""

import asyncio
from statistics import median

import workmem
from benchmarks.harness import NOTE, Options, latencies, p99, server, target


async def _measure(name: str, client, finish, count: int) -> None:
    chat = client.conversation(name)
    await finish(chat.set("read", NOTE))
    works = {
        "health check": lambda _: finish(client.health()),
        "read": lambda _: finish(client.conversation(name).get_by_key("read")),
        "write": lambda number: finish(client.conversation(f"{name}-{number % 10}").add(NOTE)),
    }
    await latencies(works, 200)
    samples = await latencies(works, count)
    for kind, times in samples.items():
        print(f"       {name} {kind}: median {median(times) * 1e3:.3f} ms, p99 {p99(times) * 1e3:.3f} ms")
    for kind, limit in (("read", 2), ("write", 5)):
        ratio = median(samples[kind]) / median(samples["health check"])
        target(f"{name}, median {kind} against a health check", ratio, "x", at_most=1.5)
        target(f"{name}, {kind} p99", p99(samples[kind]) * 1e3, " ms", at_most=limit)


async def _done(result: object) -> object:
    return result


async def run(options: Options) -> None:
    count = 600 * options.rounds
    with server() as workmem_server:
        async with workmem_server.client() as client:
            await _measure("AsyncClient", client, lambda call: call, count)
        with workmem.Client(workmem_server.target) as blocking:
            await asyncio.to_thread(asyncio.run, _measure("Client", blocking, _done, count))
