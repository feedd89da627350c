"""A dict of conversations with a heap of their deadlines.

Many small dicts and heaps keep each resize and rebuild short. A conversation's `store_state` is the time of
its one valid heap entry. That may be earlier than its deadline, never later, so a write that only pushes
the deadline back, as most do, leaves the heap alone.
"""

import heapq

from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.times import NEVER


class Shard:
    __slots__ = ("_heap", "conversations")

    def __init__(self) -> None:
        self.conversations: dict[Address, Conversation] = {}
        self._heap: list[tuple[int, Address]] = []

    def add(self, conversation: Conversation) -> None:
        self.conversations[conversation.address] = conversation
        conversation.store_state = NEVER

    def schedule(self, conversation: Conversation) -> None:
        due = conversation.sweep_due()
        if due < conversation.store_state:
            conversation.store_state = due
            heapq.heappush(self._heap, (due, conversation.address))
            if len(self._heap) > 2 * len(self.conversations) + 16:
                self._drop_stale_entries()

    def pop_due(self, now: int, limit: int) -> list[Conversation]:
        """Look at up to `limit` entries. What is returned is off the heap until it is scheduled again."""
        due = []
        while limit and self.has_due(now):
            limit -= 1
            time, address = heapq.heappop(self._heap)
            conversation = self.conversations.get(address)
            if conversation is not None and conversation.store_state == time:
                conversation.store_state = NEVER
                if conversation.sweep_due() <= now:
                    due.append(conversation)
                else:
                    self.schedule(conversation)
        return due

    def has_due(self, now: int) -> bool:
        return bool(self._heap) and self._heap[0][0] <= now

    def _drop_stale_entries(self) -> None:
        entries = ((each.store_state, address) for address, each in self.conversations.items())
        self._heap = [entry for entry in entries if entry[0] != NEVER]
        heapq.heapify(self._heap)
