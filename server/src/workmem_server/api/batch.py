"""Batch: independent transactions, each with its own timeout and its own result."""

import asyncio
import time
from dataclasses import dataclass

from workmem.v1 import transaction_pb2
from workmem_server.api.call import Call
from workmem_server.api.caller import Caller
from workmem_server.api.status import to_status
from workmem_server.api.telemetry.calls import OK, Calls
from workmem_server.core.conversation import Address
from workmem_server.core.errors import Failure, Reason, invalid, over_limit
from workmem_server.core.transaction import Outcome
from workmem_server.engine.engine import Engine, internal_failure
from workmem_server.engine.recaller import recalls

# The longest that a batch holds the event loop between two entries, in seconds.
_TURN = 0.01


@dataclass(slots=True)
class _Pending:
    call: Call
    future: asyncio.Future[Outcome]
    entry: transaction_pb2.BatchEntry
    result: transaction_pb2.BatchResult
    # On the event loop's clock.
    deadline: float


class Batch:
    def __init__(
        self, engine: Engine, calls: Calls, caller: Caller, request: transaction_pb2.BatchRequest
    ) -> None:
        maximum = engine.rules.limits.max_operations
        if len(request.entries) > maximum:
            raise over_limit("entries", f"there are {len(request.entries):,}", "max_operations", maximum)
        self._engine, self._caller, self._request = engine, caller, request
        self._calls, self._began = calls, time.perf_counter()
        self._pending: list[_Pending] = []
        self._turns: dict[Address, asyncio.Lock] = {}
        self._room = engine.rules.limits.max_response_bytes

    async def run(self) -> transaction_pb2.BatchResponse:
        response = transaction_pb2.BatchResponse()
        began = asyncio.get_running_loop().time()
        turn_ends = time.monotonic() + _TURN
        try:
            for entry in self._request.entries:
                self._start(entry, response.results.add(), began)
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN
            if self._pending:
                await self._wait()
        finally:
            for pending in self._pending:
                self._collect(pending)
        return response

    def _start(
        self, entry: transaction_pb2.BatchEntry, result: transaction_pb2.BatchResult, began: float
    ) -> None:
        try:
            timeout = entry.timeout_ms
            if timeout < 0:
                raise invalid("timeout_ms", "must not be negative")
            deadline = began + timeout / 1000 if timeout else float("inf")
            call = Call(self._engine, self._caller, entry.transaction)
            started = self._begin(call)
            if isinstance(started, Outcome):
                self._succeed(call, started, entry, result)
            else:
                self._pending.append(_Pending(call, started, entry, result, deadline))
        except Exception as error:
            self._fail(entry, result, error)

    def _begin(self, call: Call) -> Outcome | asyncio.Future[Outcome]:
        """A search may wait for its index, and then its conversation's later entries must wait for it."""
        address = call.scope.address
        if address not in self._turns and not recalls(call.transaction):
            return self._engine.start(address, call.transaction)
        turn = self._turns.setdefault(address, asyncio.Lock())

        async def in_turn() -> Outcome:
            async with turn:
                return await self._engine.transact(address, call.transaction)

        return asyncio.create_task(in_turn())

    async def _wait(self) -> None:
        """Until each entry has finished, timed out, or outlasted the caller's patience."""
        loop, patience = asyncio.get_running_loop(), self._request.patience_ms / 1000
        waiting = self._pending
        if patience > 0 and len(waiting) == len(self._request.entries):
            waiting = await _wait_once(waiting, float("inf"), asyncio.FIRST_COMPLETED)
        give_up = loop.time() + patience if patience > 0 else float("inf")
        while waiting and loop.time() < give_up:
            waiting = await _wait_once(waiting, give_up, asyncio.ALL_COMPLETED)

    def _collect(self, pending: _Pending) -> None:
        future, entry, result = pending.future, pending.entry, pending.result
        if future.cancelled():
            self._fail(
                entry, result, Failure(Reason.DEADLINE_EXCEEDED, "the entry's timeout passed", "timeout_ms")
            )
        elif future.cancel():
            self._fail(entry, result, Failure(Reason.SEND_ALONE, "it was too slow to answer with the others"))
        elif (error := future.exception()) is not None:
            self._fail(entry, result, error)
        else:
            self._succeed(pending.call, future.result(), entry, result)

    def _succeed(
        self,
        call: Call,
        outcome: Outcome,
        entry: transaction_pb2.BatchEntry,
        result: transaction_pb2.BatchResult,
    ) -> None:
        if outcome.response_bytes > self._room:
            self._fail(
                entry, result, Failure(Reason.SEND_ALONE, "its result is too large to answer with the others")
            )
        else:
            self._room -= outcome.response_bytes
            result.response.SetInParent()
            call.write_all(result.response, outcome)
            self._calls.record_entry(entry, result, OK, self._began, self._caller.namespace)

    def _fail(
        self, entry: transaction_pb2.BatchEntry, result: transaction_pb2.BatchResult, error: BaseException
    ) -> None:
        failure = error if isinstance(error, Failure) else internal_failure(error)
        result.error.CopyFrom(to_status(failure))
        self._calls.record_entry(entry, result, failure.reason.value, self._began, self._caller.namespace)


async def _wait_once(waiting: list[_Pending], until: float, return_when: str) -> list[_Pending]:
    """Returns those that are still running and within their deadlines."""
    loop = asyncio.get_running_loop()
    until = min(until, *(pending.deadline for pending in waiting))
    timeout = None if until == float("inf") else until - loop.time()
    await asyncio.wait([pending.future for pending in waiting], timeout=timeout, return_when=return_when)
    now = loop.time()
    for pending in waiting:
        if pending.deadline <= now:
            pending.future.cancel()
    return [pending for pending in waiting if not pending.future.done()]
