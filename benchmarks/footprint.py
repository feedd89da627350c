"""The server's resident memory, for notes with their events and receipts, and for watches."""

import time

import psutil

from benchmarks.harness import MESSAGE, MIB, NOTE, Options, repeat, server, target
from tests.support.valkey import Standalone

_NOTES = 200_000
_WATCHES = 5000


async def _growth(write, count: int) -> float:
    """Bytes for each call of `write`, on a server that has just started."""
    with server() as workmem_server:
        async with workmem_server.client() as client:
            await client.health()
            before, start = workmem_server.resident(), time.monotonic()
            await repeat(lambda number: write(client, number), count)
            grown = workmem_server.resident() - before
            if time.monotonic() - start > 60:
                raise SystemExit("Too slow: the first receipts had ended before the measurement")
            return grown / count


def _note(client, number: int):
    return client.conversation(f"c-{number // 100}").add(NOTE)


def _message(client, number: int):
    return client.conversation(f"c-{number // 100}").add_messages([MESSAGE])


async def _growth_of_valkey(count: int) -> float:
    with Standalone() as valkey, server("--store", valkey.url) as workmem_server:
        memory = psutil.Process(valkey.node.process.pid).memory_info
        async with workmem_server.client() as client:
            before = memory().rss
            await repeat(lambda number: _message(client, number), count)
            return (memory().rss - before) / count


async def run(options: Options) -> None:
    target("growth for 1,000 notes", await _growth(_note, 1000) * 1000 / MIB, " MiB", at_most=50)
    target(f"each of {_NOTES:,} notes", await _growth(_note, _NOTES), " bytes", at_most=1500)
    print(f"       each of {_NOTES:,} messages: {await _growth(_message, _NOTES):,.0f} bytes")
    print(f"       each of 50,000 messages in Valkey: {await _growth_of_valkey(50_000):,.0f} bytes")
    conversation = await _growth(lambda client, n: client.conversation(f"c-{n}").add(NOTE), 50_000)
    print(f"       each of 50,000 conversations of one note: {conversation:,.0f} bytes")

    with server() as workmem_server:
        async with workmem_server.client() as client:

            async def open_and_cancel(_: int) -> None:
                async with client.watch():
                    pass

            sizes = []
            for _ in range(3):
                await repeat(open_and_cancel, _WATCHES)
                sizes.append(f"{workmem_server.resident() / MIB:.1f}")
            print(f"       after each {_WATCHES:,} watches opened and cancelled: {', '.join(sizes)} MiB")
