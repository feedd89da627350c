"""A guess at a note's importance, from its text."""

import re

from workmem_server.core.conversation import Conversation

_SPECIFIC = re.compile(r"\d+|(?<=[a-z,] )[A-Z]\w+")


def guess_importance(text: str, conversation: Conversation) -> float:
    """Numbers and names make a note worth keeping."""
    specifics = len(_SPECIFIC.findall(text[:4096]))
    return 0.3 + 0.6 * specifics / (specifics + 2)
