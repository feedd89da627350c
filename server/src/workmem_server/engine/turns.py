"""Shares the event loop: between working and taking calls in, and among namespaces.

Whoever is about to work awaits `take`, and long work does so again whenever `spent` says that time is up.
Work runs for one slice, and then pauses until calls have stopped arriving. Without that pause a backlog would
stay in gRPC's buffers, where it is served in the order of arrival and nothing can refuse it. With it, the
backlog is here, and the namespace that has had the least time goes next.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from operator import attrgetter
from time import perf_counter

# In seconds, as are the others.
SLICE = 0.008
# A pause ends once the loop has been idle for this long, which is time for gRPC's threads to hand a call
# over.
_IDLE = 0.0002
# A round of the loop counts as idle for no longer than this. The rest of it was spent on sockets.
_IDLE_ROUND = 0.000025
# While calls are being refused there are probably more behind them, and a pause waits this long for the next.
_IDLE_IN_FLOOD = 0.0012
_FLOOD_LASTS = 0.1
# In a flood, work still gets a slice after a pause of this length.
_LONGEST_PAUSE = 0.025


@dataclass(slots=True)
class _Share:
    namespace: str
    # The time that it has had, on a scale that all namespaces share.
    used: float
    waiters: deque[asyncio.Future[None]] = field(default_factory=deque)
    # How many to wake at once: a few more than fitted into a slice last time.
    burst: int = 8


class Turns:
    def __init__(self) -> None:
        self._shares: dict[str, _Share] = {}
        # The `used` with which a namespace that had nothing waiting joins.
        self._level = 0.0
        # What is left of the slice, and when work began in this round of the loop.
        self._left = SLICE
        self._began: float | None = None
        self._scheduled = False
        # The share that was woken in this round, when its first waiter ran, and those that found no time
        # left.
        self._woken: _Share | None = None
        self._woken_at: float | None = None
        self._missed: list[asyncio.Future[None]] = []
        self._idle = 0.0
        self._flood_ends = 0.0

    def arrived(self) -> None:
        """A call has come in, so more may be right behind it."""
        self._idle = 0.0

    def flooded(self) -> None:
        """A call was refused for lack of time. Others' calls may be stuck behind more like it."""
        self._flood_ends = perf_counter() + _FLOOD_LASTS

    def spent(self) -> bool:
        """Whether work must await `take` before it goes on."""
        return perf_counter() >= self.ends()

    def ends(self) -> float:
        """When `spent` will say that time is up, by `perf_counter`."""
        if self._began is None:
            self._began = perf_counter()
            self._schedule()
        return self._began + self._left

    async def take(self, namespace: str, *, ahead: bool = False) -> None:
        """Returns when the namespace may work, which is at once unless the server is busy.

        Short work that finishes what has been begun goes `ahead` of its namespace's other work. Otherwise
        results would be made faster than they are sent, and pile up until their callers have gone.
        """
        share = self._shares.get(namespace)
        if share is None:
            if not self.spent():
                return
            share = self._shares[namespace] = _Share(namespace, self._level)
        loop = asyncio.get_running_loop()
        share.waiters.insert(0 if ahead else len(share.waiters), waiter := loop.create_future())
        await waiter
        # The first always runs, so that a backlog moves whatever else has used the slice up.
        while self.spent() and self._woken_at is not None:
            self._missed.append(waiter := loop.create_future())
            await waiter
        if self._woken_at is None:
            self._woken_at = perf_counter()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._end_round)

    def _end_round(self) -> None:
        now = perf_counter()
        if self._began is not None:
            self._left -= now - self._began
        if self._woken is not None:
            self._settle(self._woken, 0 if self._woken_at is None else now - self._woken_at)
        if self._left > 0:
            self._begin_round()
        else:
            self._idle = 0.0
            self._pause(now, now + _LONGEST_PAUSE)

    def _settle(self, share: _Share, seconds: float) -> None:
        share.used += seconds
        self._level += seconds / len(self._shares) / 2
        share.burst = share.burst - len(self._missed) + 1 if self._missed else min(2 * share.burst, 256)
        share.waiters.extendleft(reversed(self._missed))
        self._woken, self._woken_at, self._missed = None, None, []
        if not share.waiters:
            del self._shares[share.namespace]

    def _pause(self, last: float, until: float) -> None:
        now = perf_counter()
        flood = now < self._flood_ends
        self._idle += min(now - last, _IDLE_IN_FLOOD / 4 if flood else _IDLE_ROUND)
        if now < until and self._idle < (_IDLE_IN_FLOOD if flood else _IDLE):
            asyncio.get_running_loop().call_soon(self._pause, now, until)
        else:
            self._left = SLICE
            self._begin_round()

    def _begin_round(self) -> None:
        self._began, self._scheduled = None, False
        if self._shares:
            share = self._woken = min(self._shares.values(), key=attrgetter("used"))
            # A newcomer starts just ahead. Further back, it would shut the others out until it had caught up.
            self._level = max(self._level, share.used - SLICE)
            woken = 0
            while share.waiters and woken < share.burst:
                if not (waiter := share.waiters.popleft()).cancelled():
                    waiter.set_result(None)
                    woken += 1
            # The loop runs callbacks in order, so the round ends just after those who were woken have run.
            self._schedule()
