"""Exact token counts, from a tokenizer that the operator names."""

from functools import lru_cache

from workmem_server.core.tokens import TokenCounter
from workmem_server.engine.models import load_tokenizer

_CACHED_CHARACTERS = 512


def exact_counter(source: str) -> TokenCounter:
    encode = load_tokenizer("tokenizer", source, "tokenizer")

    def count(text: str) -> int:
        return len(encode(text))

    # Each prompt counts much the same lines as the one before.
    remembered = lru_cache(maxsize=4096)(count)
    return lambda text: remembered(text) if len(text) <= _CACHED_CHARACTERS else count(text)
