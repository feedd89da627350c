"""The replica's copies of conversations. The least recently used go first, and nothing is lost with them."""

from collections import OrderedDict

from workmem_server.core.conversation import Address, Conversation
from workmem_server.stores.valkey.records import copy_of


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.bytes = 0
        self._max_bytes = max_bytes
        self._conversations: OrderedDict[Address, Conversation] = OrderedDict()

    def __len__(self) -> int:
        return len(self._conversations)

    def get(self, address: Address) -> Conversation | None:
        return self._conversations.get(address)

    def keep(self, conversation: Conversation) -> None:
        """The newest always stays, even if it alone is over the bound: its caller is about to use it."""
        self.drop(conversation.address)
        copy = copy_of(conversation)
        if not copy.token:
            return
        copy.weight = conversation.footprint
        while self._conversations and self.bytes + copy.weight > self._max_bytes:
            self.drop(next(iter(self._conversations)))
        self._conversations[conversation.address] = conversation
        self.bytes += copy.weight

    def drop(self, address: Address) -> None:
        if (conversation := self._conversations.pop(address, None)) is not None:
            self.bytes -= copy_of(conversation).weight
