"""One place where the parts of a program put their share of the system prompt."""

from __future__ import annotations

import html
import logging
from collections.abc import Mapping
from typing import Any, Generic, Protocol, TypeVar

from workmem import _arguments as check
from workmem._either import Chat, call_and_finish, check_handle, either
from workmem._methods import Flow
from workmem.conversation import AsyncConversation, Conversation
from workmem.errors import LimitError, invalid
from workmem.results import Item
from workmem.types import Duration, Never

_log = logging.getLogger("workmem")


class Manager(Protocol):
    """A part of the program that owns some content, and can bring it up to date."""

    def update_working_memory(self) -> object: ...


M = TypeVar("M", bound=Manager)


class WorkingMemory(Generic[Chat]):
    """A conversation's pinned items, by category: `assemble` includes them, and every replica sees them.

    With a handle from `AsyncClient`, await every method but those that register managers.
    """

    def __init__(self, chat: Chat) -> None:
        check_handle(chat)
        self._chat = chat
        self._managers: dict[int, Manager] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.chat!r})"

    @property
    def chat(self) -> Chat:
        """The handle that it reads and writes through."""
        return self._chat

    @either
    def add(
        self,
        content: str,
        category: str,
        *,
        key: str | None = None,
        volatile: bool = False,
        ttl: Duration | Never | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Flow[str]:
        """Pin text, and return its id. With a `key`, it replaces what that key holds.

        Give `volatile=True` to text that changes often. Without a `ttl` it lasts as long as the conversation.
        """
        adding = self.chat.add(
            content,
            category=check.required_name("category", category),
            source="system",
            pinned=True,
            key=key,
            volatile=volatile,
            ttl=ttl,
            metadata=metadata,
        )
        return _id_of(adding)

    @either
    def remove(self, id: str) -> Flow[bool]:
        """Remove a pinned item. Returns whether it was there."""
        item: Item | None = yield self.chat.get(id, touch=False)
        return item is not None and item.pinned and bool((yield self.chat.delete(id)))

    @either
    def remove_by_category(self, category: str) -> Flow[int]:
        """Remove a category's pinned items, and leave its notes and messages. Returns how many went."""
        ids = [item.id for item in (yield from self._pinned(category))]
        removed, at_once = 0, len(ids)
        while ids:
            try:
                removed += sum((yield _delete_together(self.chat, ids[:at_once])))
                del ids[:at_once]
            except LimitError as error:
                if error.limit != "max_operations" or not error.maximum or error.maximum >= at_once:
                    raise
                at_once = error.maximum
        return removed

    @either
    def get_items_by_category(self, category: str) -> Flow[list[Item]]:
        """A category's pinned items, oldest first."""
        return self._pinned(category)

    def _pinned(self, category: str) -> Flow[list[Item]]:
        category = check.required_name("category", category)
        items: list[Item] = yield self.chat.items(lane="pinned", category=category)
        return items

    @either
    def get_prompt_content(self) -> Flow[str]:
        """All of it as text, a section for each category; "" if there is nothing.

        Categories come by name, those with volatile items last, and their items oldest first.
        """
        return _render((yield self.chat.items(lane="pinned")))

    def register_manager(self, manager: M) -> M:
        """Have `update_all_managers` call this object, once however often it is registered. Returns it."""
        if isinstance(manager, type) or not callable(getattr(manager, "update_working_memory", None)):
            raise invalid("manager", "must be an object with an update_working_memory() method")
        self._managers[id(manager)] = manager
        return manager

    def unregister_manager(self, manager: Manager) -> bool:
        """Stop calling it, and leave its content. Returns whether it was registered."""
        return self._managers.pop(id(manager), None) is not None

    @either
    def update_all_managers(self) -> Flow[list[Manager]]:
        """Call each manager, in the order of registration. Returns those that raised, which are logged."""
        failed = []
        for manager in list(self._managers.values()):
            try:
                yield from call_and_finish(manager.update_working_memory)
            except Exception:
                _log.exception("%s could not update the memory of %r", type(manager).__name__, self.chat.id)
                failed.append(manager)
        return failed


def _id_of(adding: object) -> Flow[str]:
    item: Item = yield adding
    return item.id


def _delete_together(chat: Conversation | AsyncConversation, ids: list[str]) -> object:
    def delete(transaction: Any) -> None:
        for id in ids:
            transaction.delete(id)

    async def awaited(chat: AsyncConversation) -> list[bool]:
        async with chat.transaction() as transaction:
            delete(transaction)
        return transaction.results

    if isinstance(chat, AsyncConversation):
        return awaited(chat)
    with chat.transaction() as transaction:
        delete(transaction)
    return transaction.results


def _render(items: list[Item]) -> str:
    groups: dict[str, list[Item]] = {}
    for item in items:
        if item.content and not item.hidden:
            groups.setdefault(item.category or "", []).append(item)
    sections = []
    for category in sorted(groups, key=lambda name: (any(item.volatile for item in groups[name]), name)):
        label = html.escape(" ".join(category.splitlines()))
        # Without a "<", stored text can neither close its section nor open another.
        body = "\n".join(item.content.replace("<", "&lt;") for item in groups[category])
        opening = f'<pinned category="{label}">' if label else "<pinned>"
        sections.append(f"{opening}\n{body}\n</pinned>")
    return "\n".join(sections)
