"""Groups a transcript into exchanges, which are kept, trimmed and evicted whole.

Invariants:
- Every message is in exactly one exchange; one that has nothing to do with tools is alone in it.
- A result belongs to the latest unanswered call with its id, so a transcript may reuse ids.
- An exchange's messages need not be adjacent: another message may have landed inside it.
- Exchanges come in the order of their first messages, and as soon as no later message can join them.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workmem_server.core.item import Item


@dataclass(slots=True, eq=False)
class Exchange:
    items: list[Item]
    # Calls with no result, and results with no call.
    unanswered: int = 0
    orphans: int = 0
    # Calls that a later message could still answer.
    awaited: int = 0

    @property
    def complete(self) -> bool:
        return not (self.unanswered or self.orphans or self.items[-1].shape.reasoning)


def exchanges(messages: Iterable[Item]) -> Iterator[Exchange]:
    unfinished: deque[Exchange] = deque()
    # For each awaited call id: its exchange, once for each call that has the id.
    calls: dict[str, list[Exchange]] = {}
    # The exchange that the model's next output item would continue.
    run: Exchange | None = None
    for item in messages:
        shape = item.shape
        if not (unfinished or shape.calls or shape.results or shape.bare):
            yield Exchange([item])
            continue
        exchange = _answer(item, calls) if shape.results else run if shape.role == "assistant" else None
        if exchange is None or (exchange is run and not shape.results and not _continues(run, item)):
            exchange = Exchange([], orphans=len(shape.results))
            unfinished.append(exchange)
        exchange.items.append(item)
        for call in shape.calls:
            _expect(call, exchange, calls)
        run = exchange if shape.role == "assistant" and exchange.items[0].shape.bare else None
        while unfinished and not unfinished[0].awaited and unfinished[0] is not run:
            if (finished := unfinished.popleft()).items:
                yield finished
    yield from (exchange for exchange in unfinished if exchange.items)


def _continues(run: Exchange, item: Item) -> bool:
    """Reasoning needs the item after it, and parallel calls need each other."""
    last = run.items[-1].shape
    return last.reasoning or (item.shape.bare and (last.bare or not item.shape.reasoning))


def _expect(call: str, exchange: Exchange, calls: dict[str, list[Exchange]]) -> None:
    owners = calls.setdefault(call, [])
    if owners and owners[0] is not exchange:
        owners[0].awaited -= len(owners)
        owners.clear()
    owners.append(exchange)
    exchange.unanswered += 1
    exchange.awaited += 1


def _answer(item: Item, calls: dict[str, list[Exchange]]) -> Exchange | None:
    """The exchange whose calls this message answers. If it answers several, they become one."""
    answered: dict[Exchange, None] = {}
    orphans = 0
    for result in item.shape.results:
        if owners := calls.get(result):
            owner = owners.pop()
            owner.unanswered -= 1
            owner.awaited -= 1
            answered[owner] = None
        else:
            orphans += 1
    if not answered:
        return None
    first, *others = sorted(answered, key=lambda exchange: exchange.items[0].sequence)
    first.orphans += orphans
    for other in others:
        _absorb(first, other, calls)
    if others:
        first.items.sort(key=lambda member: member.sequence)
    return first


def _absorb(first: Exchange, other: Exchange, calls: dict[str, list[Exchange]]) -> None:
    for call in {call for member in other.items for call in member.shape.calls}:
        calls[call] = [first if owner is other else owner for owner in calls[call]]
    first.items += other.items
    first.unanswered += other.unanswered
    first.orphans += other.orphans
    first.awaited += other.awaited
    other.items, other.awaited = [], 0
