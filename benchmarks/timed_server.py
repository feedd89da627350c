"""`workmem serve` with a timer on each stage of an entry. SIGUSR1 prints their CPU seconds, and restarts."""

import json
import signal
import time
from collections import Counter

from workmem_server.api.entries import EntryRunner
from workmem_server.cli.main import main
from workmem_server.core.slices import _Pace, while_awaited
from workmem_server.engine.commits import DirectCommits

_seconds: Counter[str] = Counter()


def _timed(name: str, method):
    def timed(*arguments):
        start = time.thread_time()
        result = method(*arguments)
        _seconds[name] += time.thread_time() - start
        return result

    return timed


def _run_slice(pace: _Pace, worker, ends: float) -> None:
    """A transaction that is not brief runs in its conversation's line, a slice at a time."""
    (_timed_slice if worker.call[0] is while_awaited else _plain_slice)(pace, worker, ends)


def _report(*_: object) -> None:
    print(json.dumps(_seconds), flush=True)
    _seconds.clear()


for _stage in ("read", "submit", "write"):
    setattr(EntryRunner, f"_{_stage}", _timed(_stage, getattr(EntryRunner, f"_{_stage}")))
DirectCommits._publish = _timed("publish", DirectCommits._publish)
_plain_slice, _timed_slice = _Pace.run_slice, _timed("long", _Pace.run_slice)
_Pace.run_slice = _run_slice
signal.signal(signal.SIGUSR1, _report)
main(prog_name="workmem")
