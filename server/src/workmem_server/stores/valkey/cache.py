"""The replica's copies of conversations. The least recently used go first, and nothing is lost with them."""

from collections import OrderedDict

from workmem_server.core.conversation import Address, Conversation
from workmem_server.stores.valkey.records import Copy, copy_of


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.bytes = 0
        self._max_bytes = max_bytes
        self._conversations: OrderedDict[Address, Conversation] = OrderedDict()
        # Pushed out between being loaded and being used. Without them, a cache too small for its traffic
        # would have a call load its conversation again and again.
        self._awaited: dict[Address, Conversation] = {}

    def __len__(self) -> int:
        return len(self._conversations)

    def get(self, address: Address) -> Conversation | None:
        return self._conversations.get(address) or self._awaited.pop(address, None)

    def keep(self, conversation: Conversation, copy: Copy) -> None:
        """The newest always stays, even if it alone is over the bound."""
        conversations = self._conversations
        if (old := conversations.pop(conversation.address, None)) is not None:
            self.bytes -= (copy if old is conversation else copy_of(old)).weight
        if not copy.token:
            return
        copy.weight = conversation.footprint
        self.bytes += copy.weight
        while self.bytes > self._max_bytes and conversations:
            address, old = conversations.popitem(last=False)
            self.bytes -= copy_of(old).weight
            if copy_of(old).misses:
                self._awaited[address] = old
        conversations[conversation.address] = conversation

    def tend(self) -> None:
        """Forget those whose calls were given up."""
        self._awaited.clear()
