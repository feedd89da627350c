"""The calls and results among older messages, as rows for the ledger.

One rebuild's ledger covers much the same messages as the last, and shows few of them. So a view keeps the
gist of each message, and a row and its text are made only when the ledger comes to them.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import count, islice
from operator import attrgetter

from msgspec import Struct

from workmem_server.core.conversation import Conversation
from workmem_server.core.formats import Call, Reading, reading_of
from workmem_server.core.item import Item
from workmem_server.core.slices import paced
from workmem_server.recall.prompts import framing

# How many times as fast a result's lines age as a call's.
RESULT_AGING = 20
_CALL_CHARACTERS = 90
_READ_OF_EACH = 16_384
_VIEW = "gists"
_NAME = re.compile(r"[\w./-]{4,120}")
_CODE = re.compile(r"[/_]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|\d{5}")
# Turns each ASCII character that no name holds into a space.
_SPACED = bytes(byte if byte > 127 or _NAME.match(4 * chr(byte)) else 32 for byte in range(256))


class Row(Struct):
    """A call or a result."""

    item: Item
    # Its place among its message's rows, and among all rows from the newest.
    index: int
    number: int
    # It grows with the number of calls that came after it.
    age: int
    heading: str
    is_call: bool
    # Of a result: the call that it is shown under, which is the one before it.
    call: "Row | None" = None
    listed: bool = False
    # The excerpts that are shown, by their first lines' numbers, each with the number after its last.
    excerpts: dict[int, tuple[int, str]] = {}
    lines: int = 0


class _Gist(Struct, gc=False):
    """All that is kept of a message: a heading for each call, its number of results, and a user's words."""

    calls: tuple[str, ...]
    results: int
    said: str
    # By a row's index, its names with spaces between them, once they have been asked for.
    names: dict[int, str] | None = None


class _Gists(dict[str, _Gist]):
    """A view: by id, those of the messages that the last ledger covered."""

    def changed(self, old: Item | None, new: Item | None) -> None:
        if old is not None:
            self.pop(old.id, None)


class Rows:
    def __init__(self, conversation: Conversation, older: Sequence[Item], characters: int) -> None:
        """It covers about that many characters of the newest of the `older` messages."""
        self._readings: dict[str, Reading] = {}
        self._covered: list[Item] = []
        self._gists = _Gists()
        known = view if isinstance(view := conversation.views.get(_VIEW), _Gists) else _Gists()
        for item in paced(reversed(older)):
            if characters <= 0:
                break
            if item.shape.calls or item.shape.results:
                size = len(item.content)
                characters -= 200 + (size if size < _READ_OF_EACH else _READ_OF_EACH)
                self._covered.append(item)
                self._gists[item.id] = known.get(item.id) or self._gist(item)
        conversation.views[_VIEW] = self._gists
        # The user's words that came in one message with results, by its id.
        self.said = {item_id: gist.said for item_id, gist in self._gists.items() if gist.said}
        # The rows that were asked for so far, and the rest.
        self.made: list[Row] = []
        self._unmade = self._make()

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def __iter__(self) -> Iterator[Row]:
        """Newest first."""
        for number in count():
            if number == len(self.made):
                if not (more := next(self._unmade, None)):
                    return
                self.made += more
            yield self.made[number]

    def by_age(self) -> Iterator[Row]:
        calls, results = (row for row in self if row.is_call), (row for row in self if not row.is_call)
        return heapq.merge(calls, results, key=attrgetter("age", "number"))

    def text(self, row: Row) -> str:
        reading = self._reading(row.item)
        if row.is_call:
            return framing.arguments_text(reading.calls[row.index].arguments)[:_READ_OF_EACH]
        return reading.results[row.index - len(reading.calls)].text[:_READ_OF_EACH]

    def names(self, row: Row) -> list[str]:
        """The paths and identifiers in its text."""
        gist = self._gists[row.item.id]
        names = gist.names = gist.names or {}
        if row.index not in names:
            names[row.index] = " ".join(_names_in(self.text(row)))
        return names[row.index].split()

    def _reading(self, item: Item) -> Reading:
        if item.id not in self._readings:
            self._readings[item.id] = reading_of(item)
        return self._readings[item.id]

    def _gist(self, item: Item) -> _Gist:
        reading = self._reading(item)
        said = reading.said if item.shape.role == "tool" else ""
        return _Gist(tuple(map(_call_line, reading.calls)), len(reading.results), said)

    def _make(self) -> Iterator[list[Row]]:
        """Each call, behind the results that came after it."""
        age, numbers = 1, count()
        results: list[Row] = []
        for item in self._covered:
            gist = self._gists[item.id]
            for index in reversed(range(len(gist.calls) + gist.results)):
                if index >= len(gist.calls):
                    results.append(
                        Row(item, index, next(numbers), age * RESULT_AGING, f"result {item.id}:\n", False)
                    )
                    continue
                call = Row(item, index, next(numbers), age, gist.calls[index], True)
                for result in results:
                    result.call = call
                yield [*results, call]
                age, results = age + 1, []
        yield results


def words_with_names(text: str) -> str:
    """The distinct words that can hold a name, in order. Searching these is several times as fast."""
    words = dict.fromkeys(text.encode().translate(_SPACED).decode().split())
    return " ".join([word for word in words if len(word) > 3 and not (word.isalpha() and word.islower())])


def _names_in(text: str) -> Iterator[str]:
    return filter(_CODE.search, _NAME.findall(words_with_names(text)))


def _call_line(call: Call) -> str:
    """The start of each argument."""
    starts = []
    for name, value in islice(framing.named_values(call.arguments), 12):
        start = value.strip().partition("\n")[0][:_CALL_CHARACTERS]
        starts.append((f"{name}=" if name else "") + start + ("…" if len(start) < len(value.strip()) else ""))
    return framing.quoted(f"called {call.name}", ", ".join(starts))
