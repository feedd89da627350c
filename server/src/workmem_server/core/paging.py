"""Where a page ends. Lists of items, events and claims all end by count and by bytes."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from workmem_server.core.events import Event
from workmem_server.core.item import Item
from workmem_server.core.limits import KIB, PAGE_BYTES
from workmem_server.core.slices import checkpoint

T = TypeVar("T")

# A message travels with its text beside it. The text is cut where the two would pass this size together.
MESSAGE_WIRE_BYTES = 3584 * KIB
# An item's ids, numbers and times on the wire, with the longest conversation id.
_ENVELOPE = 448


def wire_size(item: Item) -> int:
    """At least what the item takes in a response."""
    return _ENVELOPE + (2 * item.size if item.message else item.size)


def event_wire_size(event: Event) -> int:
    payload, envelope = event.payload, _ENVELOPE + 4 * len(event.owner)
    if payload is None:
        return envelope
    # A context's known keys travel twice: typed, and in the document.
    return envelope + (
        wire_size(payload.item) if payload.item else 2 * payload.context.size if payload.context else 0
    )


def take_page(
    entries: Iterable[T], size_of: Callable[[T], int], count: int, max_bytes: float = PAGE_BYTES
) -> tuple[list[T], int, bool]:
    """The first entries, their size, and whether more follow. A page always has room for one."""
    page: list[T] = []
    total = 0
    for entry in entries:
        size = size_of(entry)
        if len(page) >= count or (page and total + size > max_bytes):
            return page, total, True
        page.append(entry)
        total += size
        if not len(page) % 64:
            checkpoint()
    return page, total, False
