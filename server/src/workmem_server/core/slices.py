"""Lets ordinary functions do long work without holding the event loop.

`await sliced(turns, namespace, work, ...)` calls `work` at once, on a greenlet. Its long loops call
`checkpoint`, which does nothing until the slice is used up, and then suspends the work until its namespace's
next turn. The loop goes on meanwhile.

Work is suspended nowhere else, so caches and counters need no locks, as they would with threads. A checkpoint
is to be read as an `await`: what others share may change there, and `Stopped` may be raised there. One call
into C is never interrupted, so limits have to keep each of those short.
"""

import asyncio
import heapq
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf
from time import perf_counter, thread_time
from typing import Any, Protocol, TypeVar, TypeVarTuple

from greenlet import greenlet

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# Brief work may take this many seconds, and then as many again of processor time, which is slow to read but
# leaves out the time that a busy machine gave to others.
BRIEF = 0.001
# This many values are sorted in a few milliseconds.
_RUN = 16_384


class Scheduler(Protocol):
    """See engine/turns.py."""

    def ends(self) -> float:
        """When the present slice ends, by `perf_counter`."""

    async def take(self, namespace: str, *, ahead: bool = False) -> None:
        """Returns when the namespace may work."""


class Stopped(BaseException):
    """Raised at a checkpoint of work that is not to go on. It is no fault, so it is no Exception."""


class _Worker(greenlet):
    """It is used again and again, since starting a greenlet costs far more than switching to one."""

    # Held only while there is work, so that an idle worker keeps nobody's data alive.
    call: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
    result: Any = None
    answer: asyncio.Future[Any] | None = None
    cancelled = False

    def run(self) -> None:
        while True:
            if self.call is not None:
                self.result = self.call[0](*self.call[1])
            self.call = None
            self.suspend()

    def suspend(self) -> None:
        assert self.parent is not None, "only a thread's main greenlet has no parent"
        self.parent.switch()


class _Pace:
    """One thread's. Several servers can run in a process, each on its own thread."""

    __slots__ = ("cpu_ends", "ends", "idle", "worker")

    def __init__(self) -> None:
        # When the running slice ends, and whose it is.
        self.ends = inf
        self.worker: _Worker | None = None
        # For brief work, which has no worker.
        self.cpu_ends = 0.0
        self.idle: _Worker | None = None

    def run_slice(self, worker: _Worker, ends: float) -> None:
        self.ends, self.worker = ends, worker
        try:
            worker.switch()
        finally:
            self.ends, self.worker = inf, None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.pace = _Pace()


_thread = _Thread()


async def sliced(
    turns: Scheduler, namespace: str, work: Callable[[*Ts], T], *args: *Ts, ahead: bool = False
) -> T:
    """Work that fits in one slice returns without waiting. If this is cancelled, the work is stopped."""
    pace = _thread.pace
    worker, pace.idle = pace.idle or _Worker(), None
    worker.call = work, args
    try:
        pace.run_slice(worker, turns.ends())
        while worker.call is not None:
            await turns.take(namespace, ahead=ahead)
            # Work that needs a third slice is not the short kind that may go ahead.
            ahead = False
            pace.run_slice(worker, turns.ends())
    except BaseException:
        if not worker.dead:
            worker.cancelled = True
            with suppress(Stopped, Exception):
                pace.run_slice(worker, -inf)
        worker.call = worker.result = None
        raise
    result: T = worker.result
    worker.result, pace.idle = None, worker
    return result


def briefly(work: Callable[[*Ts], T], *args: *Ts) -> T:
    """For a caller that cannot wait: work that is not brief is stopped. It needs no greenlet."""
    pace = _thread.pace
    ends, worker = pace.ends, pace.worker
    pace.ends, pace.worker, pace.cpu_ends = perf_counter() + BRIEF, None, 0.0
    try:
        return work(*args)
    finally:
        pace.ends, pace.worker = ends, worker


def not_briefly() -> None:
    """Long work follows, so `briefly` had better give up now than in the middle of it."""
    pace = _thread.pace
    if pace.worker is None and pace.ends != inf:
        raise Stopped


def while_awaited(answer: asyncio.Future[Any], work: Callable[[*Ts], T], *args: *Ts) -> T:
    """Within sliced work: this part is stopped if its caller cancels `answer`."""
    worker = _thread.pace.worker
    assert worker is not None, "it is called in sliced work"
    worker.answer = answer
    try:
        return work(*args)
    finally:
        worker.answer = None


def checkpoint() -> None:
    """Give way if the slice is used up. Outside `sliced` and `briefly` it does nothing."""
    pace = _thread.pace
    if perf_counter() >= pace.ends:
        if (worker := pace.worker) is None:
            pace.cpu_ends = pace.cpu_ends or thread_time() + BRIEF
            if thread_time() >= pace.cpu_ends:
                raise Stopped
        elif worker.cancelled or (worker.answer is not None and worker.answer.done()):
            raise Stopped
        else:
            worker.suspend()


def pause() -> None:
    """A checkpoint that never raises, for work that must be finished once begun, such as an undo."""
    pace = _thread.pace
    if perf_counter() >= pace.ends and pace.worker is not None and not pace.worker.cancelled:
        pace.worker.suspend()


def paced(values: Iterable[T]) -> Iterator[T]:
    """The values, with a checkpoint before each."""
    pace = _thread.pace
    for value in values:
        if perf_counter() >= pace.ends:
            checkpoint()
        yield value


def with_pauses(values: Iterable[T]) -> Iterator[T]:
    """Like `paced`, for work that must be finished."""
    for value in values:
        pause()
        yield value


def sorted_in_slices(values: Sequence[T], key: Callable[[T], Any]) -> list[T]:
    """`sorted`, for values that may be very many and in no order."""
    if len(values) <= _RUN:
        return sorted(values, key=key)
    runs = [sorted(values[start : start + _RUN], key=key) for start in paced(range(0, len(values), _RUN))]
    return list(paced(heapq.merge(*runs, key=key)))
