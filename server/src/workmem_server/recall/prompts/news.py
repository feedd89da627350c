"""What `next_prompt` adds to a user's message: the context, notes and older passages that the prompt lacks.

A rebuild and an ordinary step use the same rules. They differ only in what counts as shown already.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from zlib import crc32

from workmem_server.core.context import shown_text
from workmem_server.core.edit import Edit
from workmem_server.core.item import Item
from workmem_server.core.record import Source
from workmem_server.recall.prompts.borrowed import Borrowed, Match
from workmem_server.recall.prompts.framing import note_line
from workmem_server.recall.prompts.memory import MemoryBlock, Omissions, allowed_items
from workmem_server.recall.prompts.notes import NoteOrder
from workmem_server.recall.prompts.writer import JOINT, Writer, source_of
from workmem_server.recall.search.ranking import Ranking

# The most of the room that the context, and the notes, may take at once.
CONTEXT_SHARE, NOTES_SHARE = 0.4, 0.2
# A passage is recalled only if it scores this share of the best.
GOOD_MATCH = 0.25


def digest(text: str) -> int:
    """Never 0. With its length, so that two texts are most unlikely to share one."""
    return (len(text) + 1) << 32 | crc32(text.encode())


def is_news(text: str, shown: int) -> bool:
    """`text` is a context's `shown_text`, and `shown` the digest of the one that the prompt holds, or 0."""
    return digest(text) != shown and (text != "{}" or shown != 0)


class News:
    """Fills one block of memory."""

    def __init__(
        self,
        edit: Edit,
        borrowed: Borrowed,
        categories: frozenset[str] | None,
        shown: Mapping[str, Source],
        dropped: Omissions,
    ) -> None:
        self.memory = MemoryBlock(edit.rules.count_tokens, edit.now)
        self._borrowed = borrowed
        self._edit, self._categories, self._shown, self._dropped = edit, categories, shown, dropped

    @property
    def tokens(self) -> int:
        """What it adds to its message."""
        return self.memory.tokens + JOINT if self.memory.tokens else 0

    @property
    def cost_of_opening(self) -> int:
        """What the next thing added costs beyond itself."""
        return 0 if self.memory.tokens else self.memory.wrapping + JOINT

    def sources(self) -> list[Source]:
        partial = self.memory.excerpted
        return [
            source_of(item, whole=item.id not in partial, digest=0 if item.message else self._digest(item))
            for item in self.memory.items.values()
        ]

    def _digest(self, item: Item) -> int:
        return digest(note_line(item, self._edit.rules.count_tokens)[0])

    def _unseen(self, items: Iterable[Item]) -> list[Item]:
        return [
            item
            for item in items
            if (shown := self._shown.get(item.id)) is None
            or (shown.revision <= item.revision and shown.digest != self._digest(item))
        ]

    def add_volatile(self) -> None:
        volatile = [
            item for item in (*self._borrowed.pinned, *self._edit.conversation.pinned) if item.volatile
        ]
        for item in self._unseen(allowed_items(volatile, self._categories, self._dropped)):
            self.memory.add_pinned(item)

    def add_context(self, shown: int, tokens: int) -> int:
        """Takes and returns the digest of the context that the prompt holds."""
        context = self._edit.conversation.context
        if context is None or not is_news(text := shown_text(context), shown):
            return shown
        if self.memory.add_context(text, self.memory.tokens + tokens):
            return digest(text)
        self._dropped["budget"].append("context")
        return shown

    def add_summary(self, summary: list[Item], writer: Writer, tokens: int) -> None:
        for message in summary:
            text = writer.cut_text(
                message.content, (tokens - self.cost_of_opening) * 9 // 10 // len(summary), message
            )
            if not self.memory.add_summary(message, text, self.memory.tokens + tokens // len(summary)):
                self._dropped["budget"].append(message.id)

    def add_notes(self, is_new: Callable[[Item], bool], matches: Iterable[Match], tokens: int) -> None:
        """Of the notes that are not in the prompt, the new ones and those that match."""
        edit, borrowed = self._edit, self._borrowed
        notes = allowed_items(borrowed.notes + edit.conversation.notes, self._categories, self._dropped)
        if not (unseen := self._unseen(notes)):
            return
        ids = {note.id for note in unseen}
        matches = [(note, score) for note, score in matches if note.id in ids]
        fresh = list(filter(is_new, unseen))
        order = NoteOrder(fresh, matches, (), edit.now, edit.policy.half_life)
        self.memory.add_notes(order, self.memory.tokens + tokens)
        self._dropped["budget"] += [note.id for note in fresh if note.id not in self.memory.items]
        for note in self.memory.matching_notes:
            if note.id not in borrowed.items:
                self.memory.items[note.id] = edit.access(note)

    def add_passages(
        self, ranking: Ranking, user: Item, query: str, tokens: int, is_shown: Callable[[str], bool]
    ) -> None:
        """`is_shown` says whether an excerpt's text is in the prompt already."""

        def good_and_unseen() -> Iterator[Item]:
            ranked = ranking.passages(user.sequence)
            best = next((score for _, score in ranked), 0.0)
            for message, _ in takewhile(lambda each: each[1] >= GOOD_MATCH * best, ranked):
                if (shown := self._shown.get(message.id)) is None or not shown.whole:
                    yield message

        def is_repeat(message: Item, excerpt: str) -> bool:
            return bool(excerpt or message.id in self._shown) and is_shown(excerpt or message.content)

        limit = self.memory.tokens + tokens
        self.memory.add_messages(good_and_unseen(), limit, query, longest=tokens // 2, is_shown=is_repeat)
