"""Keeps garbage collection from pausing the event loop, however many conversations the process holds.

A full collection walks every list and dict that it tracks. So whenever one has become slow, what survived it
is frozen, and later ones skip that. Frozen objects are still freed when their last reference goes; only a
cycle among them would stay, and the store's data has none.

This changes the whole process, so `workmem serve` does it and `embedded()` does not.
"""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_INTERVAL = 0.5
_SLOW = 0.004


@contextmanager
def short_collections() -> Iterator[None]:
    loop, thresholds = asyncio.get_running_loop(), gc.get_threshold()
    timer: asyncio.TimerHandle

    def collect() -> None:
        nonlocal timer
        start = time.thread_time()
        gc.collect()
        if time.thread_time() - start > _SLOW:
            gc.freeze()
        timer = loop.call_later(_INTERVAL, collect)

    gc.freeze()
    # A batch's short-lived objects pass the default of 700 many times over, and none of them is garbage.
    gc.set_threshold(20_000, *thresholds[1:])
    timer = loop.call_later(_INTERVAL, collect)
    try:
        yield
    finally:
        timer.cancel()
        gc.set_threshold(*thresholds)
