"""Merges the concurrent transactions of threads. The first to join a batch sends it for the rest."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from time import monotonic

from workmem._status import unavailable
from workmem._transport import batch
from workmem._transport.request import BATCH, TRANSACT, Request
from workmem.errors import WorkmemError
from workmem.v1.transaction_pb2 import TransactResponse


class _Group:
    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.size = 0
        self.outcomes: list[batch.Outcome] = []
        self.answered = threading.Event()


class ThreadBatcher:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._changed = threading.Condition(self._mutex)
        self._in_flight = 0
        self._gathering: _Group | None = None

    def send(self, request: Request, attempt: Callable[..., bytes]) -> batch.Outcome:
        """Make a request's first attempt."""
        with self._mutex:
            group, position = self._gathering, 0
            if group is None and self._in_flight >= batch.IN_FLIGHT:
                group = self._gathering = _Group()
            if group is not None:
                position = self._join(group, request)
            if position == 0:
                self._in_flight += 1
        if group is not None and position:
            if group.answered.wait(request.deadline - monotonic()):
                return group.outcomes[position] if group.outcomes else batch.send_alone()
            return unavailable("its batch is late", "DEADLINE_EXCEEDED", may_have_applied=True)
        try:
            if group is None:
                return _send_one(request, attempt)
            self._gather(group)
            group.outcomes = _send_all(group.requests, attempt)
            return group.outcomes[0]
        finally:
            with self._mutex:
                self._in_flight -= 1
                if self._gathering is group:  # Also if its sender was interrupted while it gathered.
                    self._gathering = None
                elif self._gathering is not None:
                    self._changed.notify_all()
            if group is not None:
                group.answered.set()

    def _join(self, group: _Group, request: Request) -> int:
        group.requests.append(request)
        group.size += len(request.payload)
        if len(group.requests) >= batch.MAX_ENTRIES or group.size >= batch.MAX_BYTES:
            self._gathering = None
            self._changed.notify_all()
        return len(group.requests) - 1

    def _gather(self, group: _Group) -> None:
        with self._mutex:
            self._changed.wait_for(
                lambda: self._gathering is not group or self._in_flight <= batch.IN_FLIGHT, batch.MAX_GATHER
            )
            if self._gathering is group:
                self._gathering = None


def _send_one(request: Request, attempt: Callable[..., bytes]) -> batch.Outcome:
    try:
        return TransactResponse.FromString(
            attempt(TRANSACT, request.payload, request.time_left(), request.trace)
        )
    except WorkmemError as failure:
        return _detached(failure)


def _send_all(requests: list[Request], attempt: Callable[..., bytes]) -> list[batch.Outcome]:
    if len(requests) == 1:
        return [_send_one(requests[0], attempt)]
    try:
        # An empty context: the batch is no one caller's, and must not join the trace of its sender.
        return batch.unpack(contextvars.Context().run(attempt, BATCH, *batch.pack(requests)), len(requests))
    except WorkmemError as failure:
        return [batch.send_alone(_detached(failure))] * len(requests)


def _detached(failure: WorkmemError) -> WorkmemError:
    """Without its frames, which lead back to the group that is to hold it."""
    failure.__context__ = None
    return failure.with_traceback(None)
