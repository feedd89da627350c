"""The block of a prompt that holds what is remembered: a summary, the context, volatile pinned items, notes,
the ledger and older messages."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from workmem_server.core.formats import MESSAGE_FRAMING
from workmem_server.core.item import Item, Payload
from workmem_server.core.tokens import TokenCounter
from workmem_server.recall.prompts import framing
from workmem_server.recall.prompts.framing import Line, Section
from workmem_server.recall.prompts.notes import Candidate
from workmem_server.recall.search.excerpts import EXCERPT_CHARACTERS, excerpt
from workmem_server.recall.search.ranking import EXCERPT_TOKENS

# The ids of what was left out, by reason.
Omissions = defaultdict[str, list[str]]

# Packing ends after this many items have not fitted. A long one that is passed over while there is still room
# for a short one does not count.
_MOST_MISSES = 16
_SHORT = 64


def allowed_items(items: list[Item], categories: frozenset[str] | None, dropped: Omissions) -> list[Item]:
    """The notes or pinned items that a prompt may show. The rest are reported."""
    allowed, binary = [], Payload.BYTES
    if categories is None and not [item for item in items if item.hidden or item.kind is binary]:
        return items
    for item in items:
        if item.hidden:
            dropped["hidden"].append(item.id)
        elif categories is not None and item.category not in categories:
            dropped["category"].append(item.id)
        elif item.kind is binary:
            dropped["binary"].append(item.id)
        else:
            allowed.append(item)
    return allowed


def has_context(memory: str) -> bool:
    """Whether the text of a block shows the context. Stored text is escaped, so it cannot hold the tag."""
    return "\n<context>\n" in memory


class MemoryBlock:
    """Takes what fits: each `add` is given the most that `tokens` may become."""

    def __init__(self, count: TokenCounter, now: int) -> None:
        self._count, self._now = count, now
        self._summary = Section("summary", count)
        self._ledger = ""
        self._context = Section("context", count)
        self._pinned = Section("pinned", count, "category")
        self._notes = Section("notes", count)
        self._messages = Section("earlier_messages", count, "date")
        self.wrapping = MESSAGE_FRAMING + count(framing.MEMORY_OPEN) + count(framing.MEMORY_CLOSE)
        self.tokens = 0
        self.items: dict[str, Item] = {}
        # The ids of the items of which only a part is shown.
        self.excerpted: set[str] = set()
        self.matching_notes: list[Item] = []

    def _fits(self, section: Section, value: str, cost: int, limit: int | None) -> bool:
        """If so, it is counted."""
        tokens = (self.tokens or self.wrapping) + section.tags_cost(value) + cost
        if limit is not None and tokens > limit:
            return False
        self.tokens = tokens
        return True

    def add_pinned(self, item: Item) -> None:
        line, cost = framing.note_line(item, self._count)
        self._fits(self._pinned, item.category, cost, None)
        self._pinned.add(line, item.category, item.sequence)
        self.items[item.id] = item

    def add_context(self, text: str, limit: int) -> bool:
        line = framing.escape(text) + "\n"
        if fits := self._fits(self._context, "", self._count(line), limit):
            self._context.add(line)
        return fits

    def add_summary(self, message: Item, text: str, limit: int) -> bool:
        line = framing.escape(text) + "\n"
        if fits := self._fits(self._summary, "", self._count(line), limit):
            self._summary.add(line, sequence=message.sequence)
            self.items[message.id] = message
            if text != message.content:
                self.excerpted.add(message.id)
        return fits

    def add_ledger(self, text: str) -> None:
        if text:
            self._ledger, self.tokens = text, (self.tokens or self.wrapping) + self._count(text)

    def cost_of_notes(self, notes: Iterable[Item], most: int) -> int:
        """What adding the notes that fit in `most` would cost, up to `most`."""
        total = empty = (0 if self.tokens else self.wrapping) + self._notes.tags_cost()
        for note in notes:
            if (
                empty + note.tokens < most
                and empty + (cost := framing.note_line(note, self._count)[1]) <= most
            ):
                total += cost
                if total >= most:
                    return most
        return total if total > empty else 0

    def add_notes(self, candidates: Iterable[Candidate], limit: int) -> None:
        """They are shown by attention."""
        items, count, misses = self.items, self._count, 0
        lines: list[Line] = []
        tokens = (self.tokens or self.wrapping) + self._notes.tags_cost()
        for note, matches, attention in candidates:
            if note.id in items:
                continue
            if tokens + note.tokens >= limit:
                misses += tokens + _SHORT > limit
            else:
                line, cost = framing.note_line(note, count)
                if tokens + cost > limit:
                    misses += 1
                else:
                    self.tokens = tokens = tokens + cost
                    lines.append((-attention, note.sequence, line))
                    items[note.id] = note
                    if matches:
                        self.matching_notes.append(note)
            if misses == _MOST_MISSES:
                break
        self._notes.extend(lines)

    def add_messages(
        self,
        messages: Iterable[Item],
        limit: int,
        query: str = "",
        *,
        longest: int | None = None,
        is_shown: Callable[[Item, str], bool] | None = None,
    ) -> None:
        """They are shown in the transcript's order. A long one that does not fit, or is over `longest`,
        is shown as an excerpt around the query. `is_shown` is given each with its excerpt, if any, and
        says whether the prompt has that text already."""
        misses = 0
        for message in messages:
            if message.id in self.items or not message.content:
                continue
            room, part = limit - self.tokens, ""
            too_long = message.tokens > max(EXCERPT_TOKENS, min(room - _SHORT, longest or room))
            if query and too_long and len(message.content) > EXCERPT_CHARACTERS:
                part = excerpt(message.content, query)
            if not part and message.tokens > room and not message.shape.media:
                misses += room < _SHORT
            elif is_shown and is_shown(message, part):
                misses += 1
            else:
                line, cost = framing.message_line(message, self._count, part)
                day = framing.day_of(message, self._now)
                if self._fits(self._messages, day, cost, limit):
                    self._messages.add(line, day, message.sequence)
                    self.items[message.id] = message
                    if part:
                        self.excerpted.add(message.id)
                else:
                    misses += 1
            if misses == _MOST_MISSES:
                return

    def text(self) -> str:
        if not self.tokens:
            return ""
        sections = [section.text() for section in (self._summary, self._context, self._pinned, self._notes)]
        older = self._ledger + self._messages.text(empty_value_last=True)
        return framing.MEMORY_OPEN + "".join(sections) + older + framing.MEMORY_CLOSE
