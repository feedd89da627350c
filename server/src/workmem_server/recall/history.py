"""Which of the transcript's messages a prompt holds.

Invariants:
- Only complete exchanges go in, whole, each at the place of its first message.
- History starts on a mark. Marks lie a block apart, measured from the first message that the transcript ever
  had, so a new message moves the start only when a whole block must go, and an eviction never does.
"""

from collections import defaultdict

from workmem_server.core.conversation import Conversation
from workmem_server.core.exchanges import Exchange, exchanges
from workmem_server.core.item import Item
from workmem_server.core.messages import MESSAGE_FRAMING

# The ids of what was left out, by reason.
Omissions = defaultdict[str, list[str]]

# Of the room that history usually has. Larger blocks change the prefix less often, and leave more room empty.
BLOCK = 0.4
# Finer marks are used when a block would leave more of the room than this empty.
_MOST_EMPTY = 0.5


def _cost(exchange: list[Item]) -> int:
    if len(exchange) == 1:
        return exchange[0].tokens + MESSAGE_FRAMING
    return sum([message.tokens + MESSAGE_FRAMING for message in exchange])


def _fault(exchange: Exchange) -> str:
    if exchange.unanswered:
        return "unanswered_call"
    if exchange.orphans:
        return "orphan_result"
    return "hidden_exchange" if exchange.complete else "unfinished_reasoning"


class History:
    """A `start` is a place among the exchanges that follow the leading messages and the summary."""

    def __init__(self, conversation: Conversation, omissions: Omissions, *, user_first: bool) -> None:
        self._omissions = omissions
        self.unusable: set[str] = set()
        pinned = sum([item.tokens for item in conversation.pinned])
        tokens = conversation.tokens - conversation.note_tokens - pinned
        # Where the transcript ends, on the scale of the marks.
        self._end = conversation.header.shed_tokens + tokens + MESSAGE_FRAMING * len(conversation.messages)
        usable = self._usable(conversation.messages)
        first = next((i for i, found in enumerate(usable) if not found[0].shape.leading), len(usable))
        self.leading = [found[0] for found in usable[:first]]
        self._exchanges = self._from_first_user(usable[first:]) if user_first else usable[first:]
        self._user_first = user_first
        self._take_summary()
        self._require()

    def _usable(self, messages: list[Item]) -> list[list[Item]]:
        usable = []
        for exchange in exchanges(messages):
            items = exchange.items
            hidden = items[0].hidden if len(items) == 1 else any(message.hidden for message in items)
            if hidden or not exchange.complete:
                self._reject(items, _fault(exchange))
            else:
                usable.append(items)
        return usable

    def _reject(self, exchange: list[Item], reason: str) -> None:
        self._end -= _cost(exchange)
        for message in exchange:
            self._omissions["hidden" if message.hidden else reason].append(message.id)
            self.unusable.add(message.id)

    def _from_first_user(self, usable: list[list[Item]]) -> list[list[Item]]:
        kept = []
        for place, exchange in enumerate(usable):
            role = exchange[0].shape.role
            if role == "user":
                return kept + usable[place:]
            if role == "system":
                kept.append(exchange)
            else:
                self._reject(exchange, "before_first_user")
        return kept

    def _take_summary(self) -> None:
        """The newest user message is never set apart, so that it and what follows it stay required."""
        found = self._exchanges
        user = next((i for i in reversed(range(len(found))) if found[i][0].shape.role == "user"), None)
        limit = len(found) - 1 if user is None else user
        count = next((i for i in range(limit) if not found[i][0].shape.summary), max(0, limit))
        self._summary, self._exchanges = found[:count], found[count:]
        self._user = None if user is None else user - count
        self.summary_cost = sum(map(_cost, self._summary))
        self._summary_kept = False

    def _require(self) -> None:
        """Finds the latest start, which leaves only the newest user message and the newest exchange."""
        found = self._exchanges
        self.shortest = max(0, len(found) - 1)
        self.leading_cost = sum(message.tokens + MESSAGE_FRAMING for message in self.leading)
        self.required_cost = sum(
            _cost(found[i]) for i in {self._user, self.shortest} if i is not None and found
        )

    def keep_summary(self) -> None:
        self._summary_kept = True

    def _opener(self, start: int) -> int | None:
        """The user message that must go before a history that starts here."""
        user, found = self._user, self._exchanges
        if user is None or start == user:
            return None
        if start > user:
            return user
        if not self._user_first or found[start][0].shape.role == "user":
            return None
        if self._summary_kept and any(exchange[0].shape.role == "user" for exchange in self._summary):
            return None
        return next((i for i in reversed(range(start)) if found[i][0].shape.role == "user"), None)

    def _opens_badly(self, start: int) -> bool:
        """Whether it has no opener and needs one, as when the summary was the only one."""
        if (
            not self._user_first
            or self._user is None
            or start >= self._user
            or self._opener(start) is not None
        ):
            return False
        roles = (e[0].shape.role for e in (*(self._summary * self._summary_kept), *self._exchanges[start:]))
        return next(role for role in roles if role != "system") != "user"

    def trim(self, room: int, usual_room: int) -> tuple[int, int]:
        """The start and the cost of the history for this much room, which is at least `required_cost`."""
        found = self._exchanges
        # The cost from each exchange to the end, newest first, as far as the room goes.
        tails, tail = [], 0
        for exchange in reversed(found):
            tail += _cost(exchange)
            if tail > room:
                break
            tails.append(tail)
        if len(tails) == len(found) and not self._opens_badly(0):
            return 0, tail
        fitting = self._fitting(tails, room)
        block = max(1, int(BLOCK * usual_room))
        while block:
            for start, cost, begins, ends in fitting:
                if cost < (1 - _MOST_EMPTY) * room:
                    break
                if begins // block != ends // block:
                    return start, cost
            block //= 2
        return fitting[0][:2]

    def _fitting(self, tails: list[int], room: int) -> list[tuple[int, int, int, int]]:
        """Each start that fits, earliest first: its cost, and where its exchange begins and ends."""
        found, fitting = self._exchanges, []
        first = len(found) - len(tails)
        opening, bad = 0, False
        for start in range(first, len(found)):
            role, previous = found[start][0].shape.role, found[start - 1][0].shape.role
            # The opener changes only at a user message.
            if start == first or role == "user" or previous == "user":
                opener = self._opener(start)
                opening = 0 if opener is None else _cost(found[opener])
                bad = role != "user" and opener is None and self._opens_badly(start)
            tail = tails[len(found) - 1 - start]
            if tail + opening <= room and not bad:
                begins = self._end - tail
                fitting.append((start, tail + opening, begins, begins + _cost(found[start])))
        return fitting

    def sequence_at(self, start: int) -> int:
        return self._exchanges[start][0].sequence if start else 0

    def before(self, start: int) -> list[Item]:
        """What the prompt holds from before the start: leading messages, the summary and an opener."""
        kept = [self.leading, *self._summary] if self._summary_kept else [self.leading]
        if self._exchanges and (opener := self._opener(start)) is not None:
            kept.append(self._exchanges[opener])
        return [message for exchange in kept for message in exchange]

    def messages(self, start: int) -> list[Item]:
        """In the prompt's order, after the leading ones."""
        recent = [message for exchange in self._exchanges[start:] for message in exchange]
        return self.before(start)[len(self.leading) :] + recent

    def trimmed(self, start: int) -> list[str]:
        """The ids of the messages before the start, an opener's among them."""
        older = self._exchanges[:start] if self._summary_kept else self._summary + self._exchanges[:start]
        return [message.id for exchange in older for message in exchange]
