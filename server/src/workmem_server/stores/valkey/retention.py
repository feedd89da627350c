"""Frees events and queue entries: by age, and the oldest events of a namespace that is over its byte cap.

A commit holds its own partition to the whole cap, so that one conversation can use all of it. The sum over
the partitions is held here.
"""

from collections.abc import Awaitable, Callable

from workmem_server.core.limits import Limits
from workmem_server.stores.valkey import scripts
from workmem_server.stores.valkey.feed import Feeds
from workmem_server.stores.valkey.layout import namespace_key
from workmem_server.stores.valkey.ledger import Account, Ledger, Sums
from workmem_server.stores.valkey.queue import ValkeyQueue
from workmem_server.stores.valkey.router import Router

# A backlog is left for the next sweep after this many steps, so that expiry is not held up.
_STEPS = 16
_FRONT = 64


class Retention:
    def __init__(
        self, router: Router, ledger: Ledger, feeds: Feeds, queue: ValkeyQueue, limits: Limits
    ) -> None:
        self._router = router
        self._ledger = ledger
        self._feeds = feeds
        self._queue = queue
        self._limits = limits

    async def trim_by_age(self, now: int) -> None:
        for namespace, account in list(self._ledger.accounts.items()):
            await self._age(namespace, account, now)

    async def trim_by_size(self) -> None:
        for namespace, account in list(self._ledger.accounts.items()):
            if account.log_bytes > self._limits.max_event_bytes:
                await self._feeds.settle(namespace)
                # Going a little under the cap makes this rare.
                target = self._limits.max_event_bytes * 31 // 32
                for _ in range(_STEPS):
                    if account.log_bytes <= target or not await self._shrink(namespace, account, target):
                        break

    async def _age(self, namespace: str, account: Account, now: int) -> None:
        last_event, last_entry = now - self._limits.event_retention, now - self._limits.queue_retention

        def old_events(sums: Sums) -> bool:
            return sums.log_bytes > 0 and sums.log_oldest <= last_event

        async def drain(old: Callable[[Sums], bool], trim: Callable[[list[int]], Awaitable[None]]) -> None:
            for _ in range(_STEPS):
                groups = [[partition] for partition, sums in account.sums.items() if old(sums)]
                if not groups or not await self._router.gather_reachable(trim, groups):
                    return

        if any(map(old_events, account.sums.values())):
            await self._feeds.settle(namespace)
            await drain(old_events, lambda group: self._trim(namespace, group[0], 0, last_event))
        if account.queue_depth:
            await drain(
                lambda sums: sums.queue_depth > 0 and sums.queue_oldest <= last_entry,
                lambda group: self._queue.trim(namespace, group[0]),
            )

    async def _shrink(self, namespace: str, account: Account, target: int) -> bool:
        """Returns whether it found anything to drop. The newest entry stays, whatever its size."""

        async def front(group: list[int]) -> list[tuple[int, int, int]]:
            rows = await self._router.run(scripts.EVENTS, group, "front", namespace_key(namespace), _FRONT)
            return [(entry_id, size, group[0]) for entry_id, size in rows]

        groups = [[partition] for partition, sums in account.sums.items() if sums.log_bytes]
        fronts = await self._router.gather_reachable(front, groups)
        # Past the end of a front that was cut short, older entries may be unseen.
        known = min((rows[-1][0] for rows in fronts if len(rows) == _FRONT), default=None)
        excess, last = account.log_bytes - target, {}
        for entry_id, size, partition in sorted(row for rows in fronts for row in rows)[:-1]:
            if excess <= 0 or (known is not None and entry_id > known):
                break
            excess, last[partition] = excess - size, entry_id
        trimmed = await self._router.gather_reachable(
            lambda group: self._trim(namespace, group[0], last[group[0]], -1),
            [[partition] for partition in last],
        )
        return bool(trimmed)

    async def _trim(self, namespace: str, partition: int, last_id: int, last_time: int) -> None:
        key = namespace_key(namespace)
        packed = await self._router.run(scripts.EVENTS, (partition,), "trim", key, last_id, last_time)
        self._ledger.note(namespace, partition, packed)
