"""A token count that needs no tokenizer, and errs on the high side.

Bytes over four undercounts JSON and Chinese badly, so each character is weighed by its class instead.
"""

from collections.abc import Callable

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


def estimate_tokens(text: str) -> int:
    return (sum(text.encode().translate(_WEIGHTS)) + 7) // 8
