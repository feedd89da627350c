"""Serves the Service over gRPC, with health checks and reflection."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from workmem.v1 import event_pb2
from workmem.v1.transaction_pb2 import TransactStreamRequest
from workmem_server.api.auth.caller import NAMESPACE_HEADER, Caller
from workmem_server.api.auth.tls import grpc_credentials
from workmem_server.api.ports import check_can_listen
from workmem_server.api.service import Service
from workmem_server.api.stream import TransactStream
from workmem_server.api.wire import SERVICE, parsing
from workmem_server.api.wire.error import CODES, to_status
from workmem_server.core.errors import Failure, Reason, StartupError
from workmem_server.core.limits import MIB
from workmem_server.engine.line import as_failure
from workmem_server.settings import Settings
from workmem_server.telemetry.calls import trace_of

log = logging.getLogger("workmem.server")

# Requests are parsed here and not by gRPC, so that a malformed or oversized one gets a proper error.
GrpcContext = grpc.aio.ServicerContext[bytes, bytes]

_DRAIN_SECONDS = 2
_HEALTH_INTERVAL = 0.2
# A balancer picks a replica once for each stream, so streams must end for it to spread the load anew.
_STREAM_SECONDS = 30
# In newer gRPC a registered method has its own queue, so a flood of the others does not delay it. But every
# call then pays for every queue: with all methods registered, a unary append costs up to a third more.
_OWN_QUEUE = ("Transact", "TransactStream")


class GrpcEdge:
    def __init__(self, settings: Settings, service: Service) -> None:
        self._settings, self._service = settings, service
        self._max_request_bytes = settings.max_request_bytes
        # The task that reads each stream of transactions. Cancelling it closes the stream without a loss.
        self._readers: set[asyncio.Task[Failure | None]] = set()
        self._stopping = False
        self._health = health.aio.HealthServicer()
        # Its stubs declare a coroutine where there is an async generator.
        self._reflection: Any = reflection.aio.ReflectionServicer(
            [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )

    async def start(self) -> str:
        """Returns the HOST:PORT that it serves on."""
        listen, credentials = self._settings.listen, grpc_credentials(self._settings)
        self._server = server = grpc.aio.server(options=self._options())
        handlers = self._handlers()
        for service, methods in handlers.items():
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        registered = {name: handlers[SERVICE.full_name][name] for name in _OWN_QUEUE}
        server.add_registered_method_handlers(SERVICE.full_name, registered)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        check_can_listen("listen", listen)
        try:
            port = (
                server.add_secure_port(listen, credentials)
                if credentials
                else server.add_insecure_port(listen)
            )
        except RuntimeError:
            raise StartupError(f"listen: cannot listen on {listen}") from None
        await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        await server.start()
        return f"{listen.rpartition(':')[0]}:{port}"

    async def report_health(self) -> None:
        """Keeps the health checks in step with the store, until it is cancelled."""
        status, serving = health_pb2.HealthCheckResponse, True
        while True:
            await asyncio.sleep(_HEALTH_INTERVAL)
            if serving != self._service.engine.store.healthy():
                serving = not serving
                level, state = (logging.INFO, "back") if serving else (logging.WARNING, "away")
                log.log(level, "The store is %s", state)
                for name in ("", SERVICE.full_name):
                    await self._health.set(name, status.SERVING if serving else status.NOT_SERVING)

    async def stop(self) -> None:
        await self._health.enter_graceful_shutdown()
        # These would otherwise go on until the timeout.
        self._service.backend.lock_waits.close()
        self._service.backend.watches.close()
        self._stopping = True
        for reader in self._readers:
            reader.cancel()
        await self._server.stop(self._settings.shutdown_timeout)

    def _options(self) -> list[tuple[str, int]]:
        return [
            # gRPC's default lets a second server bind the same port, and take half of the calls.
            ("grpc.so_reuseport", 0),
            # Above the limit, so that a request a little too large gets an error that names the setting.
            ("grpc.max_receive_message_length", min(4 * self._max_request_bytes, 2**31 - 1)),
            # Find peers that vanished, and let clients do the same without being sent away for it.
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 1000),
            ("grpc.http2.max_ping_strikes", 0),
            # gRPC buffers a window's worth for each stream that is not being read, so it must not grow.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", 2 * MIB),
            # With no grace period set, calls in flight finish on the old connection, however long they take.
            # gRPC reads the largest value as never.
            (
                "grpc.max_connection_age_ms",
                max(1, int(min(1000 * self._settings.max_connection_age, 2**31 - 1))),
            ),
            # Past its default of 1,000, gRPC cancels calls of a burst that the event loop has not yet seen.
            ("grpc.server.max_pending_requests", 20_000),
            ("grpc.server.max_pending_requests_hard_limit", 30_000),
        ]

    def _handlers(self) -> dict[str, dict[str, Any]]:
        """By service and method."""
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for method in SERVICE.methods:
            if method.name == "Watch":
                handlers[method.name] = grpc.unary_stream_rpc_method_handler(self._watch)
            elif method.name == "TransactStream":
                handlers[method.name] = grpc.stream_stream_rpc_method_handler(self._transact_stream)
            elif method.client_streaming:
                handlers[method.name] = grpc.stream_unary_rpc_method_handler(self._handler(method))
            else:
                handlers[method.name] = grpc.unary_unary_rpc_method_handler(self._handler(method))
        reflect: grpc.RpcMethodHandler[Any, Any] = grpc.stream_stream_rpc_method_handler(
            self._reflect,
            reflection_pb2.ServerReflectionRequest.FromString,
            reflection_pb2.ServerReflectionResponse.SerializeToString,
        )
        return {SERVICE.full_name: handlers, reflection.SERVICE_NAME: {"ServerReflectionInfo": reflect}}

    def _handler(self, method: Any) -> Callable[[Any, GrpcContext], Awaitable[bytes]]:
        name, streams = method.name, method.client_streaming
        kind = GetMessageClass(method.input_type)

        async def handle(received: Any, context: GrpcContext) -> bytes:
            try:
                _check_deadline(context)
                headers = _headers(context)
                caller = self._caller(headers)
                parse = partial(self._parse, caller, kind)
                request = (await parse(data) async for data in received) if streams else await parse(received)
                return await self._service.call_serialized(name, caller, request, trace_of(headers))
            except Exception as error:
                if streams:
                    await _drain(received)
                return _refuse(context, error)

        return handle

    async def _transact_stream(self, _: object, context: GrpcContext) -> None:
        headers = _headers(context)
        try:
            caller = self._caller(headers)
        except Failure as failure:
            _refuse(context, failure)
            return
        stream = self._service.transact_stream(caller, trace_of(headers))
        reader = asyncio.create_task(self._read_stream(stream, caller, headers, context))
        self._readers.add(reader)
        # Streams that opened together, as after a restart, should not all end together.
        age = min(self._settings.max_connection_age, _STREAM_SECONDS) * random.uniform(0.9, 1)
        timer = asyncio.get_running_loop().call_later(0 if self._stopping else age, reader.cancel)
        try:
            still_there = await stream.serve(reader, partial(_write, context))
            if still_there and not reader.cancelled() and (refusal := reader.result()):
                _refuse(context, refusal)
        finally:
            timer.cancel()
            self._readers.discard(reader)

    async def _read_stream(
        self, stream: TransactStream, opener: Caller, headers: dict[str, str], context: GrpcContext
    ) -> Failure | None:
        """Returns what was wrong with a message, if that is what ended it."""
        try:
            async with self._service.access.until_revoked(opener):
                while isinstance(data := await context.read(), bytes):
                    # Asked anew each time, since its key may have become read-only.
                    caller = self._caller(headers)
                    # A message can be read just ahead of the revocation.
                    if caller.namespace != opener.namespace:
                        break
                    request = await self._parse(caller, TransactStreamRequest, data)
                    await stream.receive(request, len(data), caller)
        except grpc.aio.BaseError:  # The client has gone.
            pass
        except Exception as error:
            failure = as_failure(error)
            # After an error status a client may drop the results that it has not read, so a revoked key
            # ends the stream as a shutdown does. The client's next call is refused.
            if failure.reason not in (Reason.UNAUTHENTICATED, Reason.PERMISSION_DENIED):
                return failure
        return None

    async def _watch(self, data: bytes, context: GrpcContext) -> None:
        # The first write also sends the headers. If a shutdown or a revoked key cancelled it, gRPC would try
        # to send them again with the status, and the watcher would never learn that the stream had ended.
        first: asyncio.Task[bool] | None = None

        async def send(response: event_pb2.WatchResponse) -> None:
            nonlocal first
            writing: Awaitable[bool] = _write(context, response)
            if first is None:
                first = asyncio.ensure_future(writing)
                writing = asyncio.shield(first)
            if not await writing:
                raise _HungUp

        try:
            caller = self._caller(_headers(context))
            await self._service.watch(caller, await self._parse(caller, event_pb2.WatchRequest, data), send)
        except _HungUp:
            return
        except Exception as error:
            if first is None or await first:
                _refuse(context, error)

    async def _reflect(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        try:
            self._caller(_headers(context))
        except Failure as failure:
            _refuse(context, failure)
            return
        async for response in self._reflection.ServerReflectionInfo(requests, context):
            yield response

    def _caller(self, headers: dict[str, str]) -> Caller:
        return self._service.access.caller(headers.get("authorization"), headers.get(NAMESPACE_HEADER))

    def _parse(self, caller: Caller, kind: type[Any], data: bytes) -> Awaitable[Any]:
        return parsing.parse(self._service.engine, caller.namespace, kind, data)


class _HungUp(Exception):
    """The watcher hung up in the middle of a write."""


def _check_deadline(context: GrpcContext) -> None:
    """gRPC cancels a call whose deadline has passed, but only once its handler has begun."""
    if (left := context.time_remaining()) is not None and left <= 0:
        raise Failure(Reason.DEADLINE_EXCEEDED, "the deadline passed before the server came to this call")


def _headers(context: GrpcContext) -> dict[str, str]:
    return {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}


async def _write(context: GrpcContext, response: Message) -> bool:
    """Returns whether the client is still there."""
    try:
        await context.write(response.SerializeToString())
    except grpc.aio.InternalError:
        return False
    return True


async def _drain(stream: Any) -> None:
    """A grpc.aio client that is refused in the middle of a write loses the reason, so let it finish."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in stream:
                pass


def _refuse(context: GrpcContext, error: Exception) -> bytes:
    """Sets the call's status. `context.abort` would leave a reference cycle behind for each failed call."""
    failure = as_failure(error)
    context.set_code(CODES[failure.reason])
    context.set_details(str(failure))
    context.set_trailing_metadata((("grpc-status-details-bin", to_status(failure).SerializeToString()),))
    return b""
