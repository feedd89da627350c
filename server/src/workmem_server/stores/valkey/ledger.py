"""What this replica knows of each namespace's sums. Every reply that carries some keeps it current."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from workmem_server.core.change import Tally, Usage
from workmem_server.stores.base import Gauges


class Sums(Struct, frozen=True, gc=False, array_like=True):
    """Of one namespace in one partition. The order is that of lua/common.lua."""

    count: int = 0
    tokens: int = 0
    bytes: int = 0
    conversations: int = 0
    stored: int = 0
    expired: int = 0
    evicted: int = 0
    promoted: int = 0
    promotions_dropped: int = 0
    # The ids of the last entry added to the event log, and of the last one trimmed.
    head: int = 0
    floor: int = 0
    log_bytes: int = 0
    log_oldest: int = 0
    queue_depth: int = 0
    marked_bytes: int = 0
    promoted_bytes: int = 0
    queue_oldest: int = 0
    # For the scripts alone: the backstop of the shared keys, and the conversations that have none.
    until: int = 0
    endless: int = 0
    overhead: int = 0
    # For the scripts too: the time until which the surveys know it as changed.
    noted: int = 0

    def tally(self) -> Tally:
        return Tally(**{name: getattr(self, name) for name in Tally.__struct_fields__})


NOTHING = Sums()
_decode = msgspec.msgpack.Decoder(Sums).decode


class Account:
    __slots__ = ("log_bytes", "queue_depth", "sums", "usage")

    def __init__(self) -> None:
        self.sums: dict[int, Sums] = {}
        # Of its tally, only what quotas and gauges read is kept.
        self.usage = Usage(Tally())
        self.log_bytes = self.queue_depth = 0


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        # Told the namespace and the partition whose log has a new head.
        self.on_events: Callable[[str, int], None] = lambda namespace, partition: None

    def account(self, namespace: str) -> Account:
        return self.accounts.get(namespace) or self.accounts.setdefault(namespace, Account())

    def usage(self, namespace: str) -> Usage:
        account = self.accounts.get(namespace)
        return account.usage if account else Usage(Tally())

    def sums(self, namespace: str, partition: int) -> Sums:
        account = self.accounts.get(namespace)
        return account.sums.get(partition, NOTHING) if account else NOTHING

    def note(self, namespace: str, partition: int, packed: bytes | None) -> Sums:
        """The latest word stands, since a failover can take sums back. So call this as a reply comes."""
        account = self.accounts.get(namespace)
        if account is None:
            if not packed:
                return NOTHING
            account = self.account(namespace)
        old = account.sums.get(partition, NOTHING)
        new = account.sums[partition] = _decode(packed) if packed else NOTHING
        tally = account.usage.tally
        tally.count += new.count - old.count
        tally.bytes += new.bytes - old.bytes
        tally.conversations += new.conversations - old.conversations
        tally.overhead += new.overhead - old.overhead
        account.log_bytes += new.log_bytes - old.log_bytes
        if new.queue_depth or old.queue_depth:
            account.usage.marked_bytes += new.marked_bytes - old.marked_bytes
            account.usage.promoted_bytes += new.promoted_bytes - old.promoted_bytes
            account.queue_depth += new.queue_depth - old.queue_depth
        if new.head != old.head:
            self.on_events(namespace, partition)
        return new

    def gauges(self) -> Gauges:
        # A copy, because exporters call this from their own threads.
        accounts = list(self.accounts.values())
        return Gauges(
            items=sum(account.usage.tally.count for account in accounts),
            bytes=sum(account.usage.tally.bytes for account in accounts),
            conversations=sum(account.usage.tally.conversations for account in accounts),
            queue_depth=sum(account.queue_depth for account in accounts),
        )
