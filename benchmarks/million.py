"""A lone caller's tail latency, and the event loop's pauses, with 1,000,000 notes held."""

import random

from benchmarks.harness import MIB, NOTE, Options, latencies, p99, repeat, server, target

_CONVERSATIONS, _ITEMS = 10_000, 1_000_000


async def run(options: Options) -> None:
    with server("--max-memory", "4GiB", module="benchmarks.probed_server") as workmem_server:
        async with workmem_server.client() as client:
            chats = [client.conversation(f"c-{number}") for number in range(_CONVERSATIONS)]
            await client.health()
            workmem_server.report()
            await repeat(lambda n: chats[n % _CONVERSATIONS].add(NOTE, key=f"k{n // _CONVERSATIONS}"), _ITEMS)
            if (held := (await client.stats()).count) != _ITEMS:
                raise SystemExit(f"Only {held:,} notes are held: filling took longer than their TTL")
            print(f"       {held:,} notes held in {workmem_server.resident() / MIB:,.0f} MiB")
            pick = random.Random(1)
            works = {
                "read": lambda _: pick.choice(chats).get_by_key(f"k{pick.randrange(50, 100)}"),
                "write": lambda _: pick.choice(chats).add(NOTE),
            }
            samples = await latencies(works, 2000 * options.rounds)
            pauses = workmem_server.report()
    target("read p99", p99(samples["read"]) * 1e3, " ms", at_most=2)
    target("write p99", p99(samples["write"]) * 1e3, " ms", at_most=5)
    target("longest pause, filling included", pauses["wall"] * 1e3, " ms", at_most=50)
    print(f"       in CPU time: {pauses['cpu'] * 1e3:.1f} ms; longest collection {pauses['gc'] * 1e3:.1f} ms")
