"""Cuts the input of one model call down to what `assemble` chooses, and adds the memory.

The items that go on are the framework's own, not the stored copies: it has decrypted them, stripped its
private fields and applied handoff filters.
"""

from __future__ import annotations

from collections import Counter
from itertools import filterfalse, takewhile
from typing import Any

from workmem.integrations._bridge import AnyConversation, settled

Message = dict[str, Any]
Likeness = tuple[str, str, str]

# How many of the last stored items are compared with the input, to find where the transcript ends in it.
_OVERLAP = 8


async def model_input(
    conversation: AnyConversation, given: list[Message], options: dict[str, Any], encrypted: bool
) -> tuple[list[Message], list[str]]:
    """The items to send, and the text of those among them that are memory."""
    stored = await settled(conversation.messages(whole_exchanges=False))
    # The server cannot read an EncryptedSession's items, so it can only say how many have room.
    encrypted = encrypted or any("__enc__" in item for item in stored)
    query = next((words(item) for item in reversed(given) if item.get("role") == "user"), None)
    pending = [] if encrypted else _unsaved(stored, given)
    prompt = await settled(conversation.assemble(None if encrypted else query, pending=pending, **options))

    others = {words(message) for message in (*pending, *(item.message for item in prompt.items))}
    memory = [message for message in prompt.messages if (text := words(message)) and text not in others]
    history = [message for message in prompt.messages if message not in memory]
    kept = _last_turns(given, len(history)) if encrypted else _alike(given, history)
    leading = list(takewhile(_is_system, kept))
    items = [*leading, *filter(_is_system, memory), *kept[len(leading) :], *filterfalse(_is_system, memory)]
    return items, [message["content"] for message in memory]


def words(item: object) -> str:
    """A message's text, whether it is given as such or in parts."""
    content = item.get("content") if isinstance(item, dict) else None
    if isinstance(content, list):
        return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
    return content if isinstance(content, str) else ""


def _is_system(item: Message) -> bool:
    return item.get("role") in ("system", "developer")


def _likeness(item: Message) -> Likeness:
    """What the framework leaves alone when it tidies an item."""
    return str(item.get("role") or item.get("type")), str(item.get("call_id")), words(item)


def _unsaved(stored: list[Message], given: list[Message]) -> list[Message]:
    """A streamed run saves the user's message after this filter, and a handoff's summary is never saved."""
    saved, items = [_likeness(item) for item in stored], [_likeness(item) for item in given]
    shared = set(saved) & set(items)
    tail = [likeness for likeness in saved if likeness in shared][-_OVERLAP:]

    def overlap(end: int) -> int:
        most = min(end, len(tail))
        return next((back for back in range(most) if items[end - 1 - back] != tail[-1 - back]), most)

    # A user may say the same thing twice, so the transcript ends where the longest run of its tail does.
    ends = [end for end, likeness in enumerate(items, 1) if [likeness] == tail[-1:]]
    end = max(reversed(ends), key=overlap, default=0)
    return [item for place, item in enumerate(given) if place >= end or items[place] not in shared]


def _alike(given: list[Message], history: list[Message]) -> list[Message]:
    """For each message of the history, the latest item like it."""
    wanted = Counter(map(_likeness, history))
    # Instructions that are repeated later must keep their place at the front.
    leading = []
    for item in takewhile(_is_system, given):
        if wanted[_likeness(item)]:
            wanted[_likeness(item)] -= 1
            leading.append(item)
    kept = []
    for item in reversed(given):
        if wanted[likeness := _likeness(item)]:
            wanted[likeness] -= 1
            kept.append(item)
    return leading + kept[::-1]


def _last_turns(given: list[Message], count: int) -> list[Message]:
    """The leading instructions, and the whole turns among the last `count` items; at least one."""
    turns = [place for place, item in enumerate(given) if item.get("role") == "user"]
    if count >= len(given) or not turns:
        return given
    start = next((place for place in turns if place >= len(given) - count), turns[-1])
    return [*takewhile(_is_system, given), *given[start:]]
