"""Exact token counts, from a tokenizer that the operator names."""

from functools import lru_cache

from workmem_server.core.tokens import TokenCounter, estimate_tokens
from workmem_server.engine.models import load_tokenizer

# Counting happens on the event loop, at about a second a megabyte, so only this many characters are counted.
EXACT_CHARACTERS = 128 * 1024
_CACHED_CHARACTERS = 512


def exact_counter(source: str) -> TokenCounter:
    tokenizer = load_tokenizer("tokenizer", source, "tokenizer")

    def exact(text: str) -> int:
        return len(tokenizer.encode(text, add_special_tokens=False).ids)

    # Each prompt counts much the same lines as the one before.
    remembered = lru_cache(maxsize=8192)(exact)

    def count(text: str) -> int:
        if len(text) <= _CACHED_CHARACTERS:
            return remembered(text)
        start, rest = text[:EXACT_CHARACTERS], text[EXACT_CHARACTERS:]
        tokens = exact(start)
        if not rest:
            return tokens
        # The estimate, raised if it was too low for the start.
        estimate = estimate_tokens(rest)
        return tokens + max(estimate, -(-estimate * tokens // estimate_tokens(start)))

    return count
