"""The framework's Session protocol over a conversation's messages."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any, cast

from agents import TResponseInputItem
from agents.memory import (
    SessionABC,
    SessionSettings,
    await_session_mutation,
    coerce_session_settings,
    resolve_session_limit,
)
from agents.run import CallModelData, ModelInputData

from workmem import AsyncClient, Client, Duration, InvalidArgumentError, Never, Policy
from workmem.integrations._bridge import AnyTransaction, Bridge, transaction
from workmem.integrations.openai_agents._prompt import Message, model_input, words


class WorkmemSession(SessionABC):
    """Keeps a session's items as the messages of the conversation `session_id`. Takes either client.

    They last for `idle_ttl` after the last write. Past `max_messages`, the oldest exchanges are evicted.
    `conversation` is a handle on the client, for the notes, pinned items and context that prompts draw on.
    """

    def __init__(
        self,
        session_id: str,
        client: Client | AsyncClient,
        *,
        idle_ttl: Duration | Never = timedelta(days=30),
        max_messages: int = 100_000,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        if idle_ttl is None:
            raise InvalidArgumentError("idle_ttl must be a duration or workmem.NEVER", field="idle_ttl")
        self._bridge = Bridge(client)
        self._policy = Policy(idle_ttl=idle_ttl, max_messages=max_messages)
        self.conversation = client.conversation(session_id, self._policy)
        self.session_id = self.conversation.id
        self.session_settings = coerce_session_settings(session_settings or SessionSettings())
        # The text of the memory in the latest prompts.
        self._recalled: deque[str] = deque(maxlen=16)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Exactly the last `limit` items, oldest first. As in SQLiteSession, a negative limit is none."""
        count = resolve_session_limit(limit, self.session_settings)
        count = None if count is None or count < 0 else count
        items = await self._send(lambda tx: tx.messages(count, whole_exchanges=False))
        return cast("list[TResponseInputItem]", items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append the items, all or none."""
        if self._recalled:
            # Compacting a response by its id hands back that prompt's messages, the memory among them.
            items = [item for item in items if words(item) not in self._recalled]

        def add(tx: AnyTransaction) -> None:
            # Not left to the handle: a conversation that something else began has the server's lifetimes.
            tx.configure(self._policy)
            tx.add_messages(items)

        if items:
            await await_session_mutation(self._send(add))

    async def pop_item(self) -> TResponseInputItem | None:
        """Remove the last item and return it."""
        item = await await_session_mutation(self._send(lambda tx: tx.pop_message()))
        return None if item is None else cast("TResponseInputItem", item.message)

    async def clear_session(self) -> None:
        """Remove the messages. Notes, pinned items and the context stay, since compaction calls this too."""
        await await_session_mutation(self._send(lambda tx: tx.clear("messages")))

    def input_filter(
        self,
        max_tokens: int,
        *,
        recall_share: float = 0.25,
        categories: Iterable[str] | None = None,
        encrypted: bool = False,
    ) -> Callable[[CallModelData[Any]], Awaitable[ModelInputData]]:
        """For `RunConfig(call_model_input_filter=...)`: feeds the model from `assemble`.

        Each call's input then fits in `max_tokens`, and holds the pinned items, the recent history, and
        the notes and older messages that match the user's latest. The stored items do not change.
        Under an EncryptedSession pass `encrypted=True`, and no plain text is sent to the server.
        """
        names = categories if categories is None or isinstance(categories, str) else list(categories)
        options = {"max_tokens": max_tokens, "recall_share": recall_share, "categories": names}

        async def assemble(call: CallModelData[Any]) -> ModelInputData:
            given = cast("list[Message]", call.model_data.input)
            items, memory = await self._bridge.arun(model_input(self.conversation, given, options, encrypted))
            self._recalled.extend(memory)
            return ModelInputData(cast("list[TResponseInputItem]", items), call.model_data.instructions)

        return assemble

    async def _send(self, build: Callable[[AnyTransaction], object]) -> Any:
        """The result of the last operation."""

        async def send() -> Any:
            async with transaction(self.conversation) as tx:
                build(tx)
            return tx.results[-1]

        return await self._bridge.arun(send())
