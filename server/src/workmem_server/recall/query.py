"""What search and assemble have in common: a query, and the ranking of a conversation by it."""

from collections.abc import Iterable

from msgspec import Struct

from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.errors import invalid
from workmem_server.core.item import Item
from workmem_server.core.slices import checkpoint, not_briefly
from workmem_server.core.transaction import Operation
from workmem_server.recall.search.index import Indexes
from workmem_server.recall.search.ranking import Query, Ranking
from workmem_server.recall.search.vectors import Vector, unit


class Lent(Struct, frozen=True):
    """What another conversation held, for a prompt that draws on it."""

    owner: str
    revision: int
    pinned: list[Item]
    notes: list[Item]
    # Its notes that match the query, best first.
    matches: list[tuple[Item, float]]


class Searcher(Struct, frozen=True):
    """What the engine gives to an operation that searches."""

    indexes: Indexes
    # The server's model's embedding of each query, if there is a model.
    meanings: dict[str, Vector]
    lent: dict[Address, Lent] = {}
    # It has waited long enough for the index, and takes what is there.
    hurried: bool = False


class Recall(Operation, frozen=True, kw_only=True):
    query: str = ""
    # Packed as an item's is.
    embedding: bytes = b""
    peek: bool = False
    searcher: Searcher | None = None

    def text_to_rank(self, conversation: Conversation) -> str | None:
        """The query that the engine should prepare for, or None if this is unlikely to need the index."""
        return self.query if conversation.items and (self.query or self.embedding) else None

    def draws_on(self, conversation: Conversation, owner: str) -> tuple[list[Address], str]:
        """The other conversations that the engine must read first, and the query to rank their notes by."""
        return [], ""

    def check_dimension(self, conversation: Conversation) -> None:
        if conversation.embedded and len(self.embedding) not in (0, conversation.embedding_bytes):
            sizes = f"{len(self.embedding) // 8:,} dimensions, and the items' have"
            raise invalid("embedding", f"has {sizes} {conversation.embedding_bytes // 8:,}")

    def rank(
        self, conversation: Conversation, *, generous: bool, without: Iterable[str] = ()
    ) -> Ranking | None:
        """None if nothing can match. Then no index is built."""
        given = unit(self.embedding) if self.embedding and conversation.embedded else None
        if not conversation.items or (given is None and not self.query):
            return None
        not_briefly()
        assert self.searcher is not None, "the engine prepares every recall"
        index = self.searcher.indexes.of(conversation)
        if index.catch_up() and not self.searcher.hurried:
            with self.searcher.indexes.building(index):
                while index.catch_up():
                    checkpoint()
        self.searcher.indexes.used(index)
        made = None if self.embedding else self.searcher.meanings.get(self.query)
        return Ranking(index, Query(self.query, given, made), generous=generous, without=without)
