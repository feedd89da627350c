"""Prepares a search before its transaction runs: it builds the index in slices, and embeds on threads.

For a prompt it also reads the other conversations that it draws on. Other calls go on meanwhile. A call that
times out leaves its progress to the next, and embedding goes on without it. A transaction's own writes, and
whatever else is still missing when it runs, are indexed on the spot. But a call that has waited too long for
the index searches what there is of it, the newest items, and says so.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from itertools import zip_longest
from math import inf
from typing import Any
from weakref import WeakKeyDictionary, ref

from msgspec.structs import replace

from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.transaction import Outcome, Transaction
from workmem_server.engine.embedder import Embedder
from workmem_server.engine.turns import Turns
from workmem_server.recall.prompts.borrowed import Lend
from workmem_server.recall.query import Recall, Searcher
from workmem_server.recall.search.index import Index, Indexes

log = logging.getLogger("workmem.engine")

# Writers could keep an index behind for ever, so a call waits for it only this many times.
_MOST_WAITS = 3
# How many seconds a call waits for the index and for the model, which overlap: half of the SDK's default
# timeout.
INDEX_PATIENCE = MODEL_PATIENCE = 5.0
# Conversations take turns at the model, each with this many items.
_BATCH = 8


class Preparation:
    """What one transaction's searches have waited for so far."""

    def __init__(self, recaller: "Recaller", transaction: Transaction) -> None:
        self._recaller, self._transaction = recaller, transaction
        self._recalls = [each for each in transaction.operations if isinstance(each, Recall)]
        self._searcher = Searcher(recaller.indexes, {})
        self._waits = 0
        # When it first waited for the index.
        self._began = inf

    def may_wait(self, conversation: Conversation) -> bool:
        """Whether it searches, or draws on another conversation. An agent's usual step does neither."""
        owner = self._owner(conversation)
        return any(
            each.draws_on(conversation, owner)[0] or each.text_to_rank(conversation) is not None
            for each in self._recalls
        )

    def _owner(self, conversation: Conversation) -> str:
        """The call's comes first: another owner's conversation may be about to expire and free its id."""
        return self._transaction.owner or conversation.header.owner

    def work_left(self, conversation: Conversation) -> Coroutine[Any, Any, None] | None:
        """What to await before the transaction runs on this state, or None if it can run now."""
        recaller, recalls = self._recaller, self._recalls
        for recall in recalls:
            addresses, query = recall.draws_on(conversation, self._owner(conversation))
            if unread := [address for address in addresses if address not in self._searcher.lent]:
                return self._borrow(unread, query)
        queries = [text for each in recalls if (text := each.text_to_rank(conversation)) is not None]
        if not queries:
            return None
        # An operation that brings its own embedding does not use the server's model.
        uses_model = any(queries) and not all(each.embedding for each in recalls)
        embedder = recaller.embedder if uses_model else None
        if embedder and (new := next((q for q in queries if q and q not in self._searcher.meanings), None)):
            return self._embed_query(embedder, new)
        index = recaller.indexes.of(conversation)
        recaller.indexes.used(index)
        now = time.monotonic()
        began = min(self._began, now)
        if now >= began + INDEX_PATIENCE and index.far_behind():
            self._searcher = replace(self._searcher, hurried=True)
            return None
        if self._waits == _MOST_WAITS:
            return None
        # One wait is not enough: on a shared store it may have been for a copy that then proved stale.
        embeds = embedder and now <= began + MODEL_PATIENCE and (index.behind or index.unembedded(1))
        if not (embeds or index.far_behind()):
            return None
        self._waits, self._began = self._waits + 1, began
        model_until = began + MODEL_PATIENCE if embeds else None
        return recaller.build(conversation.address.namespace, index, began + INDEX_PATIENCE, model_until)

    def transaction(self) -> Transaction:
        operations = [
            replace(each, searcher=self._searcher) if isinstance(each, Recall) else each
            for each in self._transaction.operations
        ]
        return replace(self._transaction, operations=operations)

    async def _borrow(self, addresses: list[Address], query: str) -> None:
        lending = Transaction([Lend(query=query, peek=True)])
        outcomes = await asyncio.gather(*(self._recaller.transact(address, lending) for address in addresses))
        self._searcher.lent.update(zip(addresses, (outcome.results[0] for outcome in outcomes), strict=True))

    async def _embed_query(self, embedder: Embedder, query: str) -> None:
        self._searcher.meanings[query] = await embedder.embed_query(query)


class Recaller:
    def __init__(
        self, max_bytes: int, turns: Turns, transact: Callable[[Address, Transaction], Awaitable[Outcome]]
    ) -> None:
        self.transact, self._turns = transact, turns
        self.indexes = Indexes(max_bytes)
        self.embedder: Embedder | None = None
        self._embedding: WeakKeyDictionary[Index, asyncio.Task[None]] = WeakKeyDictionary()

    def preparation(self, transaction: Transaction) -> Preparation | None:
        """None if the transaction searches nothing."""
        for operation in transaction.operations:
            if isinstance(operation, Recall):
                return Preparation(self, transaction)
        return None

    async def build(self, namespace: str, index: Index, until: float, model_until: float | None) -> None:
        """Indexes the words, and then may wait for the model. Both times are by `time.monotonic`."""
        with self.indexes.building(index):
            # Bounded by what is there now, however fast more is written.
            for _ in range(index.behind):
                await self._turns.take(namespace)
                if time.monotonic() >= until or not index.catch_up():
                    break
                self.indexes.used(index)
        if model_until is not None:
            task = self._embedding.get(index)
            if task is None or task.done():
                task = self._embedding[index] = asyncio.create_task(self._embed(ref(index)))
            with self.indexes.building(index):
                await asyncio.wait([task], timeout=max(0, model_until - time.monotonic()))

    async def _embed(self, wanted: ref[Index]) -> None:
        """Until all is embedded, or the index has gone with its conversation or been released."""
        embedder = self.embedder
        while (
            embedder and not embedder.closed and (index := wanted()) and (items := index.unembedded(_BATCH))
        ):
            del index
            try:
                vectors = await embedder.embed([item.content for item in items])
            except Exception:
                log.exception("The embedding model failed; these items are found by their words alone")
                vectors = []
            if index := wanted():
                for item, vector in zip_longest(items, vectors):
                    index.embedded(item, vector)
                self.indexes.used(index)
