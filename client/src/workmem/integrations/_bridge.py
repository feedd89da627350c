"""Lets an adapter be written once, as coroutines, for either client and for either kind of caller.

Over a blocking `Client` such a coroutine never suspends, so it needs no event loop to run.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from workmem import (
    AsyncClient,
    AsyncConversation,
    AsyncTransaction,
    Client,
    Conversation,
    InvalidArgumentError,
    Transaction,
)

T = TypeVar("T")
Work = Coroutine[Any, Any, T]
AnyConversation = Conversation | AsyncConversation
AnyTransaction = Transaction | AsyncTransaction


async def settled(result: T | Work[T]) -> T:
    """The result of a call on either client."""
    return cast(T, await result) if isinstance(result, Coroutine) else result


@asynccontextmanager
async def transaction(conversation: AnyConversation) -> AsyncIterator[AnyTransaction]:
    if isinstance(conversation, AsyncConversation):
        async with conversation.transaction() as awaited:
            yield awaited
    else:
        with conversation.transaction() as blocking:
            yield blocking


class Bridge:
    """Runs coroutines that await nothing but `settled`, `transaction` and each other."""

    def __init__(self, client: Client | AsyncClient) -> None:
        if not isinstance(client, Client | AsyncClient):
            raise InvalidArgumentError(
                f"client must be a workmem.Client or AsyncClient, not {type(client).__name__}", field="client"
            )
        self._blocking = isinstance(client, Client)

    def run(self, work: Work[T]) -> T:
        if self._blocking:
            return _finish(work)
        # Never the caller's own loop: the caller may be blocking it.
        with _starting:
            loop = _background_loop(os.getpid())
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    async def arun(self, work: Work[T]) -> T:
        return await (asyncio.to_thread(_finish, work) if self._blocking else work)


def _finish(work: Work[T]) -> T:
    try:
        work.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    raise AssertionError("a coroutine over a blocking client was suspended")


_starting = threading.Lock()


@functools.cache
def _background_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork does not copy the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="workmem-integrations", daemon=True).start()
    return loop
