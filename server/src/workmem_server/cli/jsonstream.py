"""Reads JSON values one at a time, each with its line, from a file as people really save it.

JSON Lines, indented JSON and values that simply follow each other are all the same to it. A list at the top
is given element by element, so memory is bounded by the largest element and not by the file.
"""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from workmem.textfile import detect_encoding

_CHUNK = 1 << 16
# In characters. Far above the largest conversation, so that only a file of something else gets here.
_LARGEST_VALUE = 1 << 29
# Files that were joined have a BOM in the middle, and old DOS tools end theirs with Ctrl-Z.
_SPACE = re.compile("[\\s\ufeff\u200b\x1a\x1e]*")
# Decoding never yields a surrogate, so one can stand for bytes that are not text.
_NOT_TEXT = "\udc80"
codecs.register_error("workmem-mark", lambda error: (_NOT_TEXT, getattr(error, "end", 0)))


class BadLine(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Value(NamedTuple):
    line: int
    data: Any


class Edge:
    """In the place of data: a list at the top begins or ends."""


EDGE = Edge()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


def read_values(read: Callable[[int], bytes]) -> Iterator[Value]:
    """`read(n)` gives n bytes, or fewer at the end of the file."""
    text = _Text(read)
    while first := text.peek():
        if first != "[":
            yield text.value()
            continue
        opened = text.line
        yield Value(opened, EDGE)
        text.skip(1)
        while (mark := text.peek()) != "]":
            if mark:
                yield text.value()
                mark = text.peek()
            if mark == ",":
                text.skip(1)
            elif not mark:
                raise BadLine(opened, "the list that starts here never ends; the file is cut short")
            elif mark != "]":
                raise BadLine(text.line, f"expected , or ] in the list that starts on line {opened}")
        text.skip(1)
        yield Value(text.line, EDGE)


class _Text:
    """A window on the file's text."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._ended = read, False
        self._window, self._at, self.line = "", 0, 1
        self._undecodable = False
        start = read(4)
        if start.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")):
            raise BadLine(1, "the file is compressed; unpack it first, or pipe it in")
        decoder = codecs.getincrementaldecoder(detect_encoding(start))("workmem-mark")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._take(start)

    def _take(self, data: bytes) -> None:
        self._ended = not data
        # What comes before bad bytes is still read, so that the outcome does not depend on chunk sizes.
        good, mark, _ = self._decoder.decode(data, final=self._ended).partition(_NOT_TEXT)
        self._window, self._at, self._undecodable = self._window[self._at :] + good, 0, bool(mark)

    def _more(self) -> bool:
        if self._undecodable:
            line = self.line + self._window.count("\n", self._at)
            raise BadLine(line, "is not valid UTF-8 or UTF-16; save the file as UTF-8")
        if self._ended:
            return False
        # Doubling keeps the repeated parsing of a long value linear.
        self._take(self._read(max(_CHUNK, len(self._window) - self._at)))
        return True

    def skip(self, count: int) -> None:
        self.line += self._window.count("\n", self._at, self._at + count)
        self._at += count

    def peek(self) -> str:
        """Move to the next character that is not a space, and return it; "" at the end."""
        while True:
            if space := _SPACE.match(self._window, self._at):
                self.skip(space.end() - self._at)
            if self._at < len(self._window):
                return self._window[self._at]
            if not self._more():
                return ""

    def value(self) -> Value:
        while True:
            try:
                data, end = _decode(self._window, self._at)
            except json.JSONDecodeError as error:
                # A token that the window cuts is reported at its start, which is near the end or a quote.
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._window) - 16
                if len(self._window) - self._at > _LARGEST_VALUE:
                    raise BadLine(self.line, f"the value is over {_LARGEST_VALUE:,} characters") from None
                if not (cut and self._more()):
                    raise self._invalid(error) from None
            except RecursionError:
                raise BadLine(self.line, "is nested too deep") from None
            except ValueError as error:
                raise BadLine(self.line, f"is not valid JSON: {str(error).partition(';')[0]}") from None
            else:
                value = Value(self.line, data)
                self.skip(end - self._at)
                return value

    def _invalid(self, error: json.JSONDecodeError) -> BadLine:
        if error.msg.startswith("Unterminated") or not self._window[error.pos :].strip():
            return BadLine(self.line, "the JSON that starts here never ends; the file is cut short")
        line = self.line + self._window.count("\n", self._at, error.pos)
        found = self._window[error.pos : error.pos + 12].splitlines()[0] or "\n"
        problem = f"{error.msg.removesuffix(' at')} at {found!r}"
        return BadLine(self.line, f"is not valid JSON: {problem}" + (f" on line {line}" * (line > self.line)))
