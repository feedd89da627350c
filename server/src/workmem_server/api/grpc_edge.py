"""Serves the Service over gRPC."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from workmem.v1 import event_pb2
from workmem_server.api.caller import NAMESPACE_HEADER, Caller, namespace_from_header
from workmem_server.api.service import DESCRIPTOR, Method, Service
from workmem_server.api.status import CODES, to_status
from workmem_server.core.errors import Failure, invalid, over_limit
from workmem_server.engine.engine import internal_failure

# Requests are parsed here and not by gRPC, so that a malformed or oversized one gets a proper error.
Context = grpc.aio.ServicerContext[bytes, bytes]

_ANONYMOUS = Caller()


class GrpcEdge:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._max_request_bytes = service.engine.rules.limits.max_request_bytes

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch)
        }
        for name, method in self._service.methods.items():
            request_class = GetMessageClass(DESCRIPTOR.methods_by_name[name].input_type)
            handlers[name] = grpc.unary_unary_rpc_method_handler(self._unary(method, request_class))
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(DESCRIPTOR.full_name, handlers)]
        )

    def _unary(
        self, method: Method, request_class: type[Any]
    ) -> Callable[[bytes, Context], Awaitable[bytes]]:
        async def handle(data: bytes, context: Context) -> bytes:
            try:
                response = await method(self._caller(context), self._parse(request_class, data))
                serialized: bytes = response.SerializeToString()
                return serialized
            except Exception as error:
                await _abort(context, error)

        return handle

    async def _watch(self, data: bytes, context: Context) -> None:
        async def send(response: event_pb2.WatchResponse) -> None:
            try:
                await context.write(response.SerializeToString())
            except grpc.aio.InternalError as error:
                raise _Gone from error

        try:
            await self._service.watch(self._caller(context), self._parse(event_pb2.WatchRequest, data), send)
        except _Gone:
            return
        except Exception as error:
            await _abort(context, error)

    def _caller(self, context: Context) -> Caller:
        for name, value in context.invocation_metadata() or ():
            if name == NAMESPACE_HEADER and isinstance(value, str):
                return Caller(namespace_from_header(value))
        return _ANONYMOUS

    def _parse(self, request_class: type[Any], data: bytes) -> Any:
        if len(data) > self._max_request_bytes:
            raise over_limit(
                "request", f"is {len(data):,} bytes", "max_request_bytes", self._max_request_bytes
            )
        try:
            return request_class.FromString(data)
        except DecodeError:
            raise invalid("request", f"is not a valid {request_class.__name__}; text must be UTF-8") from None


class _Gone(Exception):
    """The watcher hung up in the middle of a write."""


async def _abort(context: Context, error: Exception) -> NoReturn:
    failure = error if isinstance(error, Failure) else internal_failure(error)
    details = (("grpc-status-details-bin", to_status(failure).SerializeToString()),)
    await context.abort(CODES[failure.reason], str(failure), details)
