"""Each workload as each peer does it. A peer that cannot do a workload leaves it out.

Every peer keeps a conversation for 30 minutes. workmem and redis-py keep its last 1,000 messages.
"""

import json

import grpc
import redis.asyncio
from agents.extensions.memory import RedisSession

import workmem
from benchmarks.empty_server import METHOD
from benchmarks.harness import MESSAGE, NOTE, TASKS, Work

APPENDS, NOTES, READS = "append a message", "add a note", "read the last 10"
HOT, TURNS, LONE = "append, one conversation", "agent turn", "append, one task"
WHOLE_TURNS = "agent turn, one request"
WORKLOADS = (APPENDS, NOTES, READS, HOT, TURNS, WHOLE_TURNS, LONE)
# The messages in a conversation that is read, and in the prompt of a peer that has only a sliding window.
WINDOW = 50
_TTL = 1800


def empty_call(channel: grpc.aio.Channel) -> dict[str, Work]:
    call = channel.unary_unary(METHOD)
    return dict.fromkeys((APPENDS, NOTES, READS, HOT, LONE), lambda _: call(b""))


async def on_workmem(client: workmem.AsyncClient) -> dict[str, Work]:
    appends, notes, reads, turns = (
        [client.conversation(f"{kind}-{task}") for task in range(TASKS)]
        for kind in ("append", "note", "read", "turn")
    )
    hot = client.conversation("hot")
    for chat in reads + turns:
        await chat.add_messages([MESSAGE] * WINDOW)

    async def turn(task: int) -> object:
        await turns[task].add_messages([MESSAGE])
        await turns[task].update_context({"slots_filled": {"seat": "12A"}})
        return (await turns[task].assemble(max_tokens=3000)).messages

    async def whole_turn(task: int) -> object:
        async with turns[task].transaction() as tx:
            tx.add_messages([MESSAGE])
            tx.update_context({"slots_filled": {"seat": "12A"}})
            prompt = tx.assemble(max_tokens=3000)
        return prompt.result().messages

    return {
        WHOLE_TURNS: whole_turn,
        APPENDS: lambda task: appends[task].add_messages([MESSAGE]),
        NOTES: lambda task: notes[task].add(NOTE),
        READS: lambda task: reads[task].messages(limit=10),
        HOT: lambda _: hot.add_messages([MESSAGE]),
        TURNS: turn,
        LONE: lambda task: appends[task].add_messages([MESSAGE]),
    }


async def by_hand(connection: redis.asyncio.Redis) -> dict[str, Work]:
    async def append(key: str, text: str, keep: int = 1000) -> object:
        async with connection.pipeline(transaction=True) as multi:
            return await multi.rpush(key, text).ltrim(key, -keep, -1).expire(key, _TTL).execute()

    async def read(key: str, count: int) -> object:
        return [json.loads(each) for each in await connection.lrange(key, -count, -1)]

    async def turn(task: int) -> object:
        await append(f"turn-{task}", json.dumps(MESSAGE))
        async with connection.pipeline(transaction=True) as multi:
            key = f"slots-{task}"
            await multi.hset(key, "seat", "12A").expire(key, _TTL).hgetall(key).execute()
        return await read(f"turn-{task}", WINDOW)

    async def whole_turn(task: int) -> object:
        key, slots = f"turn-{task}", f"slots-{task}"
        async with connection.pipeline(transaction=True) as multi:
            multi.rpush(key, json.dumps(MESSAGE)).ltrim(key, -1000, -1).expire(key, _TTL)
            multi.hset(slots, "seat", "12A").expire(slots, _TTL).hgetall(slots).lrange(key, -WINDOW, -1)
            return [json.loads(each) for each in (await multi.execute())[-1]]

    for task in range(TASKS):
        for kind in ("read", "turn"):
            await connection.rpush(f"{kind}-{task}", *[json.dumps(MESSAGE)] * WINDOW)
    return {
        WHOLE_TURNS: whole_turn,
        APPENDS: lambda task: append(f"append-{task}", json.dumps(MESSAGE)),
        NOTES: lambda task: append(f"note-{task}", NOTE, keep=100),
        READS: lambda task: read(f"read-{task}", 10),
        HOT: lambda _: append("hot", json.dumps(MESSAGE)),
        TURNS: turn,
        LONE: lambda task: append(f"append-{task}", json.dumps(MESSAGE)),
    }


async def redis_session(connection: redis.asyncio.Redis) -> dict[str, Work]:
    appends, reads, turns = (
        [RedisSession(f"{kind}-{task}", redis_client=connection, ttl=_TTL) for task in range(TASKS)]
        for kind in ("append", "read", "turn")
    )
    hot = RedisSession("hot", redis_client=connection, ttl=_TTL)
    for session in reads + turns:
        await session.add_items([MESSAGE] * WINDOW)

    async def turn(task: int) -> object:
        """It has no context to patch."""
        await turns[task].add_items([MESSAGE])
        return await turns[task].get_items(WINDOW)

    return {
        APPENDS: lambda task: appends[task].add_items([MESSAGE]),
        READS: lambda task: reads[task].get_items(10),
        HOT: lambda _: hot.add_items([MESSAGE]),
        TURNS: turn,
        LONE: lambda task: appends[task].add_items([MESSAGE]),
    }
