"""`client.memory.short_term`: keyed values by session, with no handle to keep."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from workmem._methods import Awaiting, Blocking, shortcut
from workmem.results import Item
from workmem.types import ConversationId, Duration, Never

if TYPE_CHECKING:
    from workmem.client import _Client

S = TypeVar("S")


class _ShortTerm:
    def __init__(self, client: _Client) -> None:
        self._conversation = client.conversation

    @shortcut
    def add(
        self, session_id: ConversationId, key: str, value: object, ttl_seconds: Duration | Never | None = None
    ) -> Item:
        """Store a value under a key: `conversation(session_id).set(...)`."""
        item: Item = self._conversation(session_id).set(key, value, ttl=ttl_seconds)
        return item

    @shortcut
    def get(self, session_id: ConversationId, key: str) -> Item | None:
        """The item under a key, whose `.value` is what was stored, or None."""
        item: Item | None = self._conversation(session_id).get_by_key(key)
        return item

    @shortcut
    def list_keys(self, session_id: ConversationId) -> list[str]:
        """The session's keys, oldest first."""
        keys: list[str] = self._conversation(session_id).keys()
        return keys

    @shortcut
    def update(
        self, session_id: ConversationId, key: str, value: object, ttl_seconds: Duration | Never | None = None
    ) -> Item:
        """Give an existing key a new value. Raises NotFoundError if it is absent."""
        item: Item = self._conversation(session_id).update(key, value, ttl=ttl_seconds)
        return item

    @shortcut
    def clear(self, session_id: ConversationId) -> int:
        """Remove the session's items and context. Returns the number of items."""
        count: int = self._conversation(session_id).clear()
        return count


class ShortTerm(_ShortTerm, Blocking):
    """Keyed values. A session is a conversation."""


class AsyncShortTerm(_ShortTerm, Awaiting):
    """Keyed values. A session is a conversation."""


@dataclass(frozen=True)
class Memory(Generic[S]):
    """The type of `client.memory`."""

    short_term: S
