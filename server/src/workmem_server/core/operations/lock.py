"""The turn lock: a lease, and a line of those who wait for it.

These are not writes in the sense of `Operation.writes`. They raise no revision, restart no idle TTL and do
not bring a conversation into being; they need no receipt, since each is safe to repeat.
"""

from workmem_server.core.conversation import Lease
from workmem_server.core.edit import Edit
from workmem_server.core.errors import over_limit
from workmem_server.core.times import SECOND
from workmem_server.core.transaction import Operation, check_fence

# A waiter that stops asking loses its place after this long, so a dead one holds nobody up for more.
PLACE_TTL = 2 * SECOND
MAX_WAITERS = 1000


def _held(edit: Edit) -> Lease | None:
    lock = edit.header.lock
    return lock if lock is not None and lock.expires_at > edit.now else None


def _set(edit: Edit, lock: Lease | None, waiters: tuple[Lease, ...]) -> None:
    header = edit.header
    if (lock, waiters) != (header.lock, header.waiters):
        header.lock, header.waiters = lock, waiters
        edit.change.durable = edit.adds = True


def _without(waiters: tuple[Lease, ...], holder: str) -> tuple[Lease, ...]:
    return tuple(waiter for waiter in waiters if waiter.holder != holder)


class AcquireLock(Operation, frozen=True):
    holder: str
    ttl: int
    # Take a place in line if it is not free.
    queue: bool

    def run(self, edit: Edit) -> Lease | None:
        now, holder, lock = edit.now, self.holder, _held(edit)
        line = tuple(
            waiter for waiter in edit.header.waiters if waiter.expires_at > now or waiter.holder == holder
        )
        if lock.holder == holder if lock else not line or line[0].holder == holder:
            lock = Lease(holder, now + self.ttl, lock.token if lock else edit.next_sequence())
            _set(edit, lock, _without(line, holder))
            return lock
        if self.queue:
            place = next((waiter for waiter in line if waiter.holder == holder), None)
            fresh = Lease(holder, now + PLACE_TTL)
            if place is None:
                if len(line) >= MAX_WAITERS:
                    raise over_limit(
                        "wait", f"{len(line) + 1:,} would be waiting", "waiters for a lock", MAX_WAITERS
                    )
                _set(edit, lock, (*line, fresh))
            elif place.expires_at - now < PLACE_TTL * 3 // 4:
                _set(edit, lock, tuple(fresh if waiter is place else waiter for waiter in line))
        return None


class RenewLock(Operation, frozen=True):
    token: int
    ttl: int

    def run(self, edit: Edit) -> Lease:
        lock = Lease(check_fence(edit, self.token).holder, edit.now + self.ttl, self.token)
        _set(edit, lock, edit.header.waiters)
        return lock


class ReleaseLock(Operation, frozen=True):
    holder: str
    # Give up only the place in line.
    keep_lease: bool = False

    def run(self, edit: Edit) -> bool:
        lock = _held(edit)
        released = lock is not None and lock.holder == self.holder and not self.keep_lease
        _set(edit, None if released else edit.header.lock, _without(edit.header.waiters, self.holder))
        return released
