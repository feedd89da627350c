"""Readies what a search needs outside the conversation's mutex: its index in slices, embeddings on threads.

So writes and other calls go on meanwhile, and a call that times out leaves its progress to the next.
"""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from workmem_server.core.transaction import Operation, Outcome, Transaction
from workmem_server.engine.embedder import Embedder
from workmem_server.recall.index import Index, Indexes
from workmem_server.recall.operation import Means, Recall, Unready
from workmem_server.recall.vectors import Vector

# Writers could keep an index behind for ever, so a call waits for it only this many times.
_MOST_WAITS = 3
# A query waits for the model behind one such batch for each conversation that is catching up.
_BATCH = 8


def recalls(transaction: Transaction) -> bool:
    for operation in transaction.operations:  # noqa: SIM110 (a generator would cost more than the loop)
        if isinstance(operation, Recall):
            return True
    return False


class Recaller:
    def __init__(self, max_bytes: int) -> None:
        self.indexes = Indexes(max_bytes)
        self.embedder: Embedder | None = None
        self._building: WeakKeyDictionary[Index, asyncio.Lock] = WeakKeyDictionary()

    async def transact(
        self, transaction: Transaction, run: Callable[[Transaction], Awaitable[Outcome]]
    ) -> Outcome:
        meanings = [await self._meaning(operation) for operation in transaction.operations]
        for _ in range(_MOST_WAITS):
            try:
                return await run(self._with_means(transaction, meanings, may_wait=True))
            except Unready as unready:
                # If there is nothing to do, what was missing is the transaction's own writes.
                if not await self._build(unready.index, unready.embed):
                    break
        return await run(self._with_means(transaction, meanings, may_wait=False))

    async def _meaning(self, operation: Operation) -> Vector | None:
        if self.embedder and isinstance(operation, Recall) and operation.query and not operation.embedding:
            [meaning] = await self.embedder.embed([operation.query])
            return meaning
        return None

    def _with_means(
        self, transaction: Transaction, meanings: list[Vector | None], *, may_wait: bool
    ) -> Transaction:
        operations = [
            replace(each, means=Means(self.indexes, meaning, may_wait)) if isinstance(each, Recall) else each
            for each, meaning in zip(transaction.operations, meanings, strict=True)
        ]
        return replace(transaction, operations=operations)

    async def _build(self, index: Index, embed: bool) -> bool:
        """Returns whether there was anything to do."""
        lock = self._building.setdefault(index, asyncio.Lock())
        needed = lock.locked() or index.behind or (embed and bool(index.unembedded(1)))
        async with lock:
            with self.indexes.building(index):
                # Bounded by what is there now, however fast more is written.
                for _ in range(index.behind):
                    if not index.catch_up():
                        break
                    self.indexes.used(index)
                    await asyncio.sleep(0)
                for _ in range(len(index.slots) // _BATCH + 1):
                    if not (embed and self.embedder and (items := index.unembedded(_BATCH))):
                        break
                    vectors = await self.embedder.embed([item.content for item in items])
                    for item, vector in zip(items, vectors, strict=True):
                        index.embedded(item, vector)
                    self.indexes.used(index)
        return bool(needed)
