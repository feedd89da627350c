"""How late expiries reach their watchers: the time of arrival less the item's deadline."""

import asyncio
import multiprocessing
import time
from contextlib import AsyncExitStack
from statistics import median

import uvloop

import workmem
from benchmarks.harness import NOTE, Options, rate, repeat, server, target

_WATCHERS, _ITEMS, _OVER = 100, 100_000, 10
_KINDS = ["item_expired"]


async def _lags(events, count: int) -> list[float]:
    lags = []
    async for event in events:
        lags.append(time.time() - event.item.expires_at.timestamp())
        if len(lags) == count:
            break
    return lags


async def _fill(chat: workmem.AsyncConversation, ttls: list[float]) -> None:
    async with chat.transaction() as tx:
        for ttl in ttls:
            tx.add(NOTE, ttl=ttl)


async def _one_among_many(client: workmem.AsyncClient) -> None:
    await repeat(lambda number: _fill(client.conversation(f"long-{number}"), [3600] * 100), 2000)
    async with client.watch(kinds=_KINDS) as events:
        await client.conversation("short").add(NOTE, ttl=2)
        [lag] = await asyncio.wait_for(_lags(events, 1), 60)
    target("one 2 s TTL among 200,000 of an hour", lag, " s", at_most=1)


async def _write_load(address: str, start: float) -> float:
    async with workmem.AsyncClient(address, timeout=60) as client:
        chats = [client.conversation(f"load-{task}") for task in range(64)]
        await asyncio.sleep(start - time.time())
        return await rate(lambda task: chats[task].add(NOTE), _OVER)


def write_load(address: str, start: float) -> float:
    return uvloop.run(_write_load(address, start))


async def _storm(client: workmem.AsyncClient, address: str) -> None:
    each = _ITEMS // _WATCHERS
    chats = [client.conversation(f"due-{n}", policy=workmem.Policy(max_items=each)) for n in range(_WATCHERS)]
    async with AsyncExitStack() as stack:
        watches = [await stack.enter_async_context(client.watch(chat.id, kinds=_KINDS)) for chat in chats]
        pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(1))
        start = time.time() + 15
        load = pool.apply_async(write_load, (address, start))
        for chat in chats:
            await _fill(chat, [start - time.time() + _OVER * number / each for number in range(each)])
        arrivals = asyncio.gather(*(_lags(events, each) for events in watches))
        lags = [lag for lags in await asyncio.wait_for(arrivals, 120) for lag in lags]
        print(f"       median lag {median(lags):.2f} s, beside {load.get(60):,.0f} writes a second")
    target(f"the latest of {_ITEMS:,} due over {_OVER} s, {_WATCHERS} watchers", max(lags), " s", at_most=1)


async def run(options: Options) -> None:
    with server() as workmem_server:
        async with workmem_server.client() as client:
            await _one_among_many(client)
    with server() as workmem_server:
        async with workmem_server.client() as client:
            await _storm(client, workmem_server.target)
