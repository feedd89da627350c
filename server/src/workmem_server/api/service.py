"""WorkmemService apart from any transport: messages in, messages out, and a Failure for any refusal.

The gRPC and HTTP edges find out who is calling and hand the request to `Service.call`, which measures and
traces it. What each RPC does is in api/wire/.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from google.protobuf.message_factory import GetMessageClass

from workmem.v1 import event_pb2, lock_pb2
from workmem_server.api.admission import Admission
from workmem_server.api.auth.access import Access
from workmem_server.api.auth.caller import Caller
from workmem_server.api.batch import Batch
from workmem_server.api.stream import TransactStream
from workmem_server.api.wire import OPERATIONS, RPCS, SERVICE, Backend, event
from workmem_server.api.wire.serializing import serialize
from workmem_server.api.wire.transaction import measured_as, read_transaction
from workmem_server.core.conversation import Address
from workmem_server.core.slices import sliced
from workmem_server.telemetry.calls import NO_TRACE, OK, CallMetrics, Trace, status_of

_OPERATION_NAMES = {codec.rpc_name: name for name, codec in OPERATIONS.items()}
# A lease would be lost, or held for longer than it need be, if these were refused in an overload.
_URGENT = frozenset({"RenewLock", "ReleaseLock", "RenewClaims", "AckClaims"})


class _Answer(NamedTuple):
    response: Any
    # How many items it returns from reads, and about how large it is if it may be.
    retrieved: int = 0
    size: int = 0


class Service:
    def __init__(self, backend: Backend, access: Access, admission: Admission, metrics: CallMetrics) -> None:
        self.backend, self.engine, self.access, self._metrics = backend, backend.engine, access, metrics
        self.admission = admission

    async def call(self, name: str, caller: Caller, request: Any, trace: Trace = NO_TRACE) -> Any:
        """Serves any RPC with one response. For one that takes a stream, `request` is an async iterator."""
        return (await self._call(name, caller, request, trace)).response

    async def call_serialized(self, name: str, caller: Caller, request: Any, trace: Trace) -> bytes:
        answer = await self._call(name, caller, request, trace)
        return await serialize(self.engine.turns, caller.namespace, answer.response, answer.size)

    async def _call(self, name: str, caller: Caller, request: Any, trace: Trace) -> _Answer:
        began, label = time.perf_counter(), measured_as(request) if name == "Transact" else name
        try:
            if name == "Batch":
                # It records each of its entries as a call, in place of itself.
                async with self._admitted(name, caller, request, len(request.entries) or 1):
                    batch = Batch(self.engine, self._metrics, caller, request, trace)
                    return _Answer(await batch.run(), size=batch.response_bytes)
            async with self._admitted(name, caller, request):
                answer = await self._answer(name, caller, request)
        except BaseException as error:
            self._metrics.record(label, status_of(error), began, caller.namespace, trace)
            raise
        self._metrics.retrieved += answer.retrieved
        self._metrics.record(label, OK, began, caller.namespace, trace)
        return answer

    async def peek(self, name: str, caller: Caller, request: Any) -> Any:
        """A read that leaves no mark: it is no access to an item, and it is not measured.

        The inspector reads so, or an open page would add hundreds of items a second to `items.retrieved`.
        """
        async with self._admitted(name, caller, request):
            return (await self._answer(name, replace(caller, read_only=True), request)).response

    def transact_stream(self, caller: Caller, trace: Trace) -> TransactStream:
        """It admits and measures each of its entries as a call."""
        return TransactStream(self.engine, self._metrics, self.admission, caller, trace)

    async def watch(self, caller: Caller, request: event_pb2.WatchRequest, send: event.Send) -> None:
        """Sends until a Failure ends it. It has no duration worth measuring; a gauge counts open watches."""
        async with self.access.until_revoked(caller):
            await event.watch(self.backend, caller, request, send)

    @asynccontextmanager
    async def _admitted(self, name: str, caller: Caller, request: Any, calls: int = 1) -> AsyncIterator[None]:
        """Refuses the call, or waits for its namespace's turn. If cancelled meanwhile, it does no work."""
        namespace, admission = caller.namespace, self.admission
        urgent = name in _URGENT or (name == "AcquireLock" and self._is_in_line(namespace, request))
        admission.enter(namespace, calls, urgent=urgent)
        try:
            await self.engine.turns.take(namespace, ahead=urgent)
            if name == "AcquireLock":
                # Its wait for the lock is no backlog.
                admission.leave(namespace, calls)
                calls = 0
            yield
        finally:
            if calls:
                admission.leave(namespace, calls)

    def _is_in_line(self, namespace: str, request: lock_pb2.AcquireLockRequest) -> bool:
        """A long wait for a lock is a series of calls, and to refuse one would cost the waiter its place."""
        header = self.engine.store.checkout(Address(namespace, request.conversation_id)).header
        return any(each and each.holder == request.holder for each in (header.lock, *header.waiters))

    async def _answer(self, name: str, caller: Caller, request: Any) -> _Answer:
        method = SERVICE.methods_by_name[name]
        if method.client_streaming:
            async with self.access.until_revoked(caller):
                return _Answer(await RPCS[name](self.backend, caller, request))
        if name in RPCS:
            return _Answer(await RPCS[name](self.backend, caller, request))
        only = _OPERATION_NAMES.get(name)
        wire = await sliced(
            self.engine.turns, caller.namespace, read_transaction, self.engine, caller, request, only
        )
        response: Any = GetMessageClass(method.output_type)()
        write = wire.write_all if name == "Transact" else wire.write_one
        outcome = await self.engine.transact(wire.call.address, wire.transaction)
        await sliced(self.engine.turns, caller.namespace, write, response, outcome, ahead=True)
        return _Answer(response, wire.call.retrieved, wire.response_bytes(outcome))
