"""Groups a transcript into exchanges, which are kept, trimmed and evicted whole.

Invariants:
- Every message is in exactly one exchange; one that has nothing to do with tools is alone in it.
- A result belongs to the latest unanswered call with its id, so a transcript may reuse ids.
- An exchange's messages need not be adjacent: another message may have landed inside it.
- Exchanges come in the order of their first messages, and as soon as no later message can join them.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct

from workmem_server.core.item import Item


class Exchange(Struct, eq=False, gc=False):
    items: list[Item]
    # Calls with no result, and results with no call.
    unanswered: int = 0
    orphans: int = 0
    # Calls that a later message could still answer.
    awaited: int = 0
    # One message answered the calls of several exchanges: the one that this became part of, and whether
    # others became part of this.
    merged_into: "Exchange | None" = None
    merged: bool = False

    @property
    def complete(self) -> bool:
        return not (self.unanswered or self.orphans or self.items[-1].shape.reasoning)


def exchanges(messages: Sequence[Item]) -> Iterator[Exchange]:
    return (Exchange([found]) if isinstance(found, Item) else found for found in grouped(messages))


def grouped(messages: Sequence[Item]) -> Iterator[Exchange | Item]:
    """The exchanges. To save time, a plain message that is alone in one may come as it is."""
    unfinished: deque[Exchange] = deque()
    # For each awaited call id: its exchange, once for each call that has the id.
    calls: dict[str, list[Exchange]] = {}
    # The exchange that the model's next output item would continue.
    run: Exchange | None = None
    # Another message has landed after the run's reasoning. Only a call can still belong to it.
    interrupted = False
    resume = 0
    for place, item in enumerate(messages):
        if place < resume:
            continue
        shape = item.shape
        if not (unfinished or shape.results or shape.bare):
            if not shape.calls:
                yield item
                continue
            if resume := _tidy_end(messages, place):
                yield Exchange(list(messages[place:resume]))
                continue
        if interrupted and shape.role == "assistant" and not (shape.bare and shape.calls):
            run = None
        exchange = _answer(item, calls) if shape.results else run if shape.role == "assistant" else None
        if exchange is None or (exchange is run and not shape.results and not _continues(run, item)):
            exchange = Exchange([], orphans=len(shape.results))
            unfinished.append(exchange)
        exchange.items.append(item)
        for call in shape.calls:
            _expect(call, exchange, calls)
        if shape.role == "assistant":
            run, interrupted = exchange if exchange.items[0].shape.bare else None, False
        elif run is not None and not shape.results and run.items[-1].shape.reasoning:
            interrupted = True
        else:
            run = None
        while unfinished and not unfinished[0].awaited and unfinished[0] is not run:
            if (finished := unfinished.popleft()).items:
                yield _in_order(finished)
    yield from (_in_order(exchange) for exchange in unfinished if exchange.items)


def _tidy_end(messages: Sequence[Item], place: int) -> int:
    """Where the exchange at `place` ends, in the usual case that its results follow it in order; or 0."""
    calls, answered = messages[place].shape.calls, 0
    while answered < len(calls):
        place += 1
        results = messages[place].shape.results if place < len(messages) else ()
        if not results or results != calls[answered : answered + len(results)]:
            return 0
        answered += len(results)
    return place + 1


def _in_order(exchange: Exchange) -> Exchange:
    if exchange.merged:
        exchange.items.sort(key=lambda member: member.sequence)
    return exchange


def _whole(exchange: Exchange) -> Exchange:
    """The exchange that this one is now part of."""
    while (parent := exchange.merged_into) is not None:
        exchange.merged_into = parent.merged_into or parent
        exchange = parent
    return exchange


def _continues(run: Exchange, item: Item) -> bool:
    """Reasoning and a tool that the provider ran need the item after them; parallel calls need each other."""
    last = run.items[-1].shape
    return (last.bare and not last.calls) or (item.shape.bare and (last.bare or not item.shape.reasoning))


def _expect(call: str, exchange: Exchange, calls: dict[str, list[Exchange]]) -> None:
    owners = calls.setdefault(call, [])
    if owners and (earlier := _whole(owners[0])) is not exchange:
        earlier.awaited -= len(owners)
        owners.clear()
    owners.append(exchange)
    exchange.unanswered += 1
    exchange.awaited += 1


def _answer(item: Item, calls: dict[str, list[Exchange]]) -> Exchange | None:
    """The exchange whose calls this message answers. If it answers several, they become one."""
    answered: dict[Exchange, None] = {}
    owner, orphans = None, 0
    for result in item.shape.results:
        if owners := calls.get(result):
            owner = _whole(owners.pop())
            owner.unanswered -= 1
            owner.awaited -= 1
            answered[owner] = None
        else:
            orphans += 1
    if owner is None or (len(answered) == 1 and not orphans):
        return owner
    first, *others = sorted(answered, key=lambda exchange: exchange.items[0].sequence)
    first.orphans += orphans
    for other in others:
        first.items += other.items
        first.unanswered += other.unanswered
        first.orphans += other.orphans
        first.awaited += other.awaited
        first.merged = True
        other.items, other.awaited, other.merged_into = [], 0, first
    return first
