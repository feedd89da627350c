"""What reading an operation and writing its result need to know about the call that it is part of."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec

from workmem.v1 import item_pb2
from workmem_server.api import encode
from workmem_server.core.conversation import Address
from workmem_server.core.errors import invalid, over_limit
from workmem_server.core.item import Item
from workmem_server.core.rules import Rules
from workmem_server.core.transaction import Outcome

T = TypeVar("T")


def listing_of(request: Any) -> str:
    """The name of the list that a request pages through."""
    return f"{request.DESCRIPTOR.name}{'/reverse' if getattr(request, 'reverse', False) else ''}"


class Scope(msgspec.Struct, gc=False):
    address: Address
    rules: Rules
    # A read-only caller's reads are peeks.
    read_only: bool
    store_identity: str
    # How many messages its operations add, so far.
    messages: int = 0

    def count_messages(self, field: str, count: int) -> None:
        self.messages += count
        if self.messages > (maximum := self.rules.limits.max_messages_per_call):
            what = f"the call has {self.messages:,} messages"
            raise over_limit(field, what, "max_messages_per_call", maximum)

    def encode_item(self, out: item_pb2.Item, item: Item, outcome: Outcome) -> None:
        encode.item(out, item, self.address[1], item.attention(outcome.now, outcome.half_life))

    def page_token(self, listing: str, position: object) -> str:
        """It names its store, namespace, conversation and list, so that it is refused anywhere else."""
        return urlsafe_b64encode(self._seal(listing) + msgspec.msgpack.encode(position)).decode()

    def page_position(self, listing: str, token: str, kind: type[T]) -> T:
        seal = self._seal(listing)
        try:
            data = urlsafe_b64decode(token)
            if data.startswith(seal):
                return msgspec.msgpack.decode(data[len(seal) :], type=kind)
        except ValueError:
            pass
        raise invalid("page_token", "is not from this list, namespace and store; start the list again")

    def _seal(self, listing: str) -> bytes:
        return blake2b(
            msgspec.msgpack.encode((self.store_identity, *self.address, listing)), digest_size=9
        ).digest()
