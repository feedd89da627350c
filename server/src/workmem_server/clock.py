"""Where time comes from. Everything that expires reads it through a store, never directly."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Protocol

from workmem_server.core.times import EPOCH, SECOND


class Clock(Protocol):
    def microseconds(self) -> int:
        """Since the Unix epoch. Never less than the last reading."""


class SystemClock:
    """The wall clock, held still while it is behind an earlier reading."""

    def __init__(self) -> None:
        self._last = 0

    def microseconds(self) -> int:
        now = time.time_ns() // 1000
        if now > self._last:
            self._last = now
        return self._last


class ManualClock:
    """A clock for tests, which moves only when told to. Several servers may share one."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = time.time_ns() // 1000 if start is None else round(start.timestamp() * SECOND)
        if self._now < 0:
            raise ValueError(f"start: must not be before 1970, not {start}")
        self._sweeps: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    def microseconds(self) -> int:
        return self._now

    def now(self) -> datetime:
        return EPOCH + timedelta(microseconds=self._now)

    def advance(self, seconds: float | timedelta) -> None:
        """Move the time on. When this returns, all that fell due has been swept and its events are logged."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not 0 <= seconds < float("inf"):
            raise ValueError(f"seconds: must be finite and not negative, not {seconds}")
        with self._lock:
            self._now += round(seconds * SECOND)
            for sweep in self._sweeps:
                sweep()

    @contextmanager
    def sweeping(self, sweep: Callable[[], object]) -> Iterator[None]:
        """Call `sweep` at each advance, while the block runs."""
        with self._lock:
            self._sweeps.append(sweep)
        try:
            yield
        finally:
            with self._lock:
                self._sweeps.remove(sweep)
