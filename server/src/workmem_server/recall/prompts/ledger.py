"""The ledger: a short account of the messages that no longer fit in a prompt, made without a language model.

Its room goes, in this order, to:

1. What the user said, and some of what the model replied. If not all of it fits, what says most for its size.
2. One line for each distinct call, newest first, so that the model knows what it has tried.
3. Excerpts of a few lines from calls and results, newest first, with no line twice. What the model wrote in
   its calls ages more slowly than what tools returned, since it is what the model goes on to edit.
4. Paths and identifiers that are shown nowhere else.

It is written in the transcript's order, each excerpt under its call, and "…" marks what is missing.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

from msgspec.structs import replace

from workmem_server.core.conversation import by_sequence
from workmem_server.core.formats import speaker_of
from workmem_server.core.item import Item, Shape
from workmem_server.core.record import Source
from workmem_server.core.salience import guess_importance
from workmem_server.core.slices import checkpoint, paced
from workmem_server.recall.prompts import framing
from workmem_server.recall.prompts.builder import Builder
from workmem_server.recall.prompts.rows import Row, Rows, words_with_names
from workmem_server.recall.prompts.writer import source_of

# Shares of the ledger's room. Words take all of it where there are no tools.
WORDS, REPLIES, CALLS, NAMES = 0.6, 0.1, 0.35, 0.2
# How many steps older each further excerpt of a call or a result counts.
EXCERPT_AGING = 0.5
_EXCERPT_LINES = 8
_LINE_CHARACTERS = 200
# A shorter line, such as a closing bracket, is repeated: code is unreadable without it.
_DISTINCT_LINE = 12
# How much is read, so that a rebuild's work follows from its budget and not from what is stored.
_CHARACTERS_READ_PER_TOKEN, _MOST_CHARACTERS_READ = 160, 2_000_000
_MOST_WEIGHED = 1500
# Below this many tokens, a cut message would be little but the line that names its item.
_LEAST_SAID = 96
# Packing ends after this many excerpts have not fitted.
_MOST_MISSES = 12

_GAP = " …\n"
_ASKED = "[Here the user sent their newest message, which is shown further down. These steps followed it.]\n"
_UNLISTED = "[Most earlier calls are not listed.]\n"
_CLOSE = "</earlier>\n"
# An index that puts a line behind all of its message's rows.
_LAST = 2**62
_SEGMENT = re.compile(rf".{{1,{_LINE_CHARACTERS}}}(?:$|(?<=[ ,;]))|.{{{_LINE_CHARACTERS}}}")


def _opening(messages: int) -> str:
    return (
        f"<earlier>\n{messages} messages no longer fit. These are parts of them, oldest first, "
        "and may be out of date. Most results are left out. &lt; stands for <.\n"
    )


class Ledger:
    def __init__(
        self, older: Sequence[Item], spoken: list[Item], tokens: int, shown: str, asked: int, builder: Builder
    ) -> None:
        """`older` are the messages left out, and `spoken` those of them that are only words.

        `shown` is the text that the rest of the prompt holds. `asked` is the sequence of the user's message
        that comes after the ledger, or 0.
        """
        self._stored, self._writer, self._count = builder.conversation.items, builder.writer, builder.count
        self._opening = _opening(len(older))
        self._left = room = tokens - self._count(self._opening + _CLOSE)
        # Each with its place: a sequence and an index.
        self._lines: list[tuple[int, int, str]] = []
        self.sources: dict[str, Source] = {}
        self.text = ""
        # The user's words that came in one message with results, by its id.
        self._beside_results: dict[str, str] = {}
        if not older or room < 0:
            return
        if 0 < asked < older[-1].sequence and self._take(_ASKED):
            self._lines.append((asked, 0, _ASKED))
        rows = Rows(
            builder.conversation, older, min(room * _CHARACTERS_READ_PER_TOKEN, _MOST_CHARACTERS_READ)
        )
        self._beside_results = rows.said
        all_said = self._add_words(
            spoken, int(WORDS * room) if rows else room, int(REPLIES * room) if rows else room
        )
        self._list_calls(rows, int(CALLS * room))
        names = ""
        if rows and all_said:
            self._add_excerpts(rows, int(self._left * NAMES), {line.strip() for line in shown.splitlines()})
        for row in rows.made:
            if row.listed:
                self._lines.append((row.item.sequence, row.index + 1, _written(row)))
                self._show_part_of(row.item)
        body = "".join(text for _, _, text in sorted(self._lines))
        if all_said:
            names = self._names(rows, shown + body)
        self.text = self._opening + body + names + _CLOSE

    def _take(self, text: str, keep: int = 0) -> bool:
        """Count the text if it fits, with `keep` tokens to spare."""
        checkpoint()
        cost = self._count(text)
        if fits := cost <= self._left - keep:
            self._left -= cost
        return fits

    def _add_words(self, spoken: list[Item], room: int, reply_room: int) -> bool:
        """Returns whether all of the user's messages are there."""
        if self._beside_results:
            spoken = sorted([*spoken, *self._spoken_beside_results()], key=by_sequence)
        users = [item for item in paced(spoken) if item.shape.role != "assistant"]
        replies = [item for item in paced(spoken) if item.shape.role == "assistant" and not item.shape.bare]
        cap, keep = max(room // 6, _LEAST_SAID), self._left - room
        all_said = 4 * len(users) <= room and sum(min(item.tokens, cap) + 4 for item in users) <= room
        if all_said:
            all_said = sum(self._say(item, cap, 0) for item in reversed(users)) == len(users)
            chosen, keep = replies, max(0, self._left - reply_room)
        else:
            chosen = spoken if reply_room == room else users
        cap = max(cap // 2, _LEAST_SAID)
        for item in _by_worth(chosen[-_MOST_WEIGHED:], cap):
            if min(item.tokens, cap) < self._left - keep:
                self._say(item, cap, keep)
        return all_said

    def _spoken_beside_results(self) -> Iterator[Item]:
        for item_id, said in paced(self._beside_results.items()):
            yield replace(self._stored[item_id], content=said, tokens=self._count(said), shape=Shape("user"))

    def _say(self, item: Item, cap: int, keep: int) -> bool:
        alone = item.id not in self._beside_results
        text = self._writer.cut_text(item.content, cap, item, 0 if alone else -1)
        line = framing.quoted(speaker_of(item.message) or item.shape.role or "message", text)
        if fits := self._take(line, keep):
            self._lines.append((item.sequence, 0, line))
            self.sources[item.id] = source_of(item, whole=alone and text == item.content)
        return fits

    def _list_calls(self, rows: Rows, room: int) -> None:
        keep, listed = max(0, self._left - room), set()
        for row in rows:
            if row.is_call and row.heading not in listed:
                if not self._take(row.heading, keep):
                    if self._take(_UNLISTED):
                        self._lines.append((row.item.sequence, _LAST, _UNLISTED))
                    return
                row.listed = True
                listed.add(row.heading)

    def _add_excerpts(self, rows: Rows, keep: int, seen: set[str]) -> None:
        # Each row's next excerpt, by its age. Of the rows that have had none, only the youngest is there.
        waiting: list[tuple[float, int, int, Row]] = []
        unread = rows.by_age()
        lines_of: dict[int, list[str]] = {}
        misses = start = 0
        while misses < _MOST_MISSES:
            if not start and (row := next(unread, None)):
                heapq.heappush(waiting, (row.age, row.number, 0, row))
            if not waiting:
                return
            _, number, start, row = heapq.heappop(waiting)
            if not start:
                lines_of[number] = _lines(row, rows.text(row))
                row.lines = len(lines_of[number])
            lines, end = lines_of[number][start : start + _EXCERPT_LINES], start + _EXCERPT_LINES
            if end < row.lines:
                heapq.heappush(waiting, (row.age + end // _EXCERPT_LINES * EXCERPT_AGING, number, end, row))
            if text := _excerpt(lines, seen):
                headings = [row] if row.call is None else [row, row.call]
                if self._take(
                    text + _GAP + "".join(each.heading for each in headings if not each.listed), keep
                ):
                    row.excerpts[start] = (end, text)
                    seen.update(map(str.strip, lines))
                    for each in headings:
                        each.listed = True
                    if any(start == earlier_end for earlier_end, _ in row.excerpts.values()):
                        self._left += self._count(_GAP) - 1
                else:
                    misses += 1

    def _names(self, rows: Rows, shown: str) -> str:
        label = "also mentioned:"
        names: list[str] = []
        if not rows or not self._take(label + "\n"):
            return ""
        words = words_with_names(shown)
        known = set(words.split())
        for row in paced(rows.by_age()):
            for name in rows.names(row):
                if name not in known and name not in words:
                    if not self._take(" " + name):
                        return f"{label} {' '.join(names)}\n" if names else ""
                    names.append(name)
                    self._show_part_of(row.item)
                known.add(name)
        return f"{label} {' '.join(names)}\n" if names else ""

    def _show_part_of(self, item: Item) -> None:
        if item.id not in self.sources:
            self.sources[item.id] = source_of(item, whole=False)


def _by_worth(messages: Sequence[Item], cap: int) -> list[Item]:
    """Those that say most for their tokens come first. Newer ones and the user's own count a little more."""

    def worth(place: int) -> float:
        checkpoint()
        item = messages[place]
        weight = (1 + place / len(messages) / 4) * (0.8 if item.shape.role == "assistant" else 1)
        return guess_importance(item.content) ** 3 * weight / (8 + min(item.tokens, cap))

    return [messages[place] for place in sorted(range(len(messages)), key=worth, reverse=True)]


def _lines(row: Row, text: str) -> list[str]:
    """Without blank lines and those that the heading shows whole. Long ones, such as JSON, are split."""
    lines = [line for line in map(str.rstrip, text.splitlines()) if line]
    if row.is_call:
        lines = [line for line in lines if len(line) < 4 or framing.escape(line.strip()) not in row.heading]
    if max(map(len, lines), default=0) > _LINE_CHARACTERS:
        return list(chain.from_iterable(map(_SEGMENT.findall, lines)))
    return lines


def _excerpt(lines: list[str], seen: set[str]) -> str:
    """The lines that are new, or "" if none is. A lone known line between them stays, for the sense."""
    bare = [line.strip() for line in lines]
    new = [
        len(line) >= _DISTINCT_LINE and line not in seen and line not in bare[:n]
        for n, line in enumerate(bare)
    ]
    kept: list[str] = []
    for is_new, group in groupby(range(len(lines)), new.__getitem__) if any(new) else ():
        run = list(group)
        known = 0 if is_new else sum(len(bare[n]) >= _DISTINCT_LINE for n in run)
        inside = len(run) == 1 and 0 < run[0] < len(lines) - 1
        kept += [_GAP] if known and not inside else [f" {lines[n]}\n" for n in run]
    return framing.escape("".join(kept))


def _written(row: Row) -> str:
    parts, shown_to = [row.heading], 0
    for start, (end, text) in sorted(row.excerpts.items()):
        if start > shown_to and not text.startswith(_GAP):
            text = _GAP + text
        parts.append(text.removeprefix(_GAP) if parts[-1].endswith(_GAP) else text)
        shown_to = end
    if row.excerpts and shown_to < row.lines and not parts[-1].endswith(_GAP):
        parts.append(_GAP)
    return "".join(parts)
