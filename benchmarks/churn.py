"""Resident memory while conversations come and go, faster than a full server can take them."""

import asyncio
import itertools
import time
from collections import Counter

import workmem
from benchmarks.harness import MESSAGE, MIB, NOTE, Options, rate, server, target

_CAP = 256 * MIB


async def run(options: Options) -> None:
    outcomes: Counter[str] = Counter()
    numbers = itertools.count()
    with server("--max-memory", _CAP, "--ttl", "40s", "--idle-ttl", "60s") as workmem_server:
        async with workmem_server.client() as client:
            await client.health()
            idle = workmem_server.resident()

            async def write(_: int) -> None:
                number = next(numbers)
                chat = client.conversation(f"c-{number // 40}")
                try:
                    if number % 40 == 0:
                        await chat.update_context({"slots_filled": {"n": number}})
                    elif number % 2:
                        await chat.add(NOTE * (1 + number % 7))
                    else:
                        await chat.add_messages([MESSAGE])
                    outcomes["written"] += 1
                except workmem.LimitError:
                    outcomes["refused"] += 1
                    await asyncio.sleep(0.02)

            start, sizes = time.monotonic(), []
            load = asyncio.create_task(rate(write, options.churn_minutes * 60))
            while not load.done():
                await asyncio.wait([load], timeout=1)
                sizes.append((time.monotonic() - start, workmem_server.resident()))
            load.result()
    if not outcomes["refused"]:
        raise SystemExit("The load was too slow to fill the server, so this run shows nothing")
    peaks = [
        max(size for _, size in minute) for _, minute in itertools.groupby(sizes, lambda each: each[0] // 60)
    ]
    print(
        f"       {outcomes['written']:,} writes, {outcomes['refused']:,} refused; idle {idle / MIB:.0f} MiB"
    )
    print("       the peak of each minute: " + ", ".join(f"{peak / MIB:.0f}" for peak in peaks) + " MiB")
    target(
        f"peak above idle, against the cap of {_CAP // MIB} MiB", (max(peaks) - idle) / _CAP, "x", at_most=1.5
    )
    if len(peaks) >= 6:
        half = len(peaks) // 2
        target(
            "peak of the second half against the first",
            max(peaks[half:]) / max(peaks[:half]),
            "x",
            at_most=1.05,
        )
