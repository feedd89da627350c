"""A token count that needs no tokenizer, and errs on the high side.

Bytes over four undercounts JSON and Chinese badly, so each character is weighed by its class instead.
"""

from collections.abc import Callable
from zlib import adler32

TokenCounter = Callable[[str], int]


def _eighths(byte: int) -> int:
    """The eighths of a token that a UTF-8 byte stands for. A character's first byte carries its weight."""
    if byte >= 0x80:
        return 24 if byte >= 0xF0 else 12 if byte >= 0xE0 else 7 if byte >= 0xC0 else 0
    character = chr(byte)
    if character.isalnum():
        return 2 if character.islower() else 6
    return 1 if character == " " else 4


_WEIGHTS = bytes(map(_eighths, range(256)))
# The low half of an Adler-32 is the sum of the bytes, modulo 65,521, at a fraction of the cost of `sum`.
_CHUNK = 65_520 // max(_WEIGHTS)


def estimate_tokens(text: str) -> int:
    weights = text.encode().translate(_WEIGHTS)
    if len(weights) <= _CHUNK:
        return ((adler32(weights, 0) & 0xFFFF) + 7) // 8
    starts = range(0, len(weights), _CHUNK)
    return (sum(adler32(weights[start : start + _CHUNK], 0) & 0xFFFF for start in starts) + 7) // 8
