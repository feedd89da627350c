"""The transport of `Client`: gRPC's blocking API, on the callers' own threads."""

from __future__ import annotations

import inspect
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from workmem._methods import Flow
from workmem._status import from_rpc_error, unavailable
from workmem._transport import batch
from workmem._transport.base import Signal, Stream, Transport
from workmem._transport.endpoints import Endpoints
from workmem._transport.request import WATCH, Request, current_trace, method_of
from workmem._transport.thread_batcher import ThreadBatcher
from workmem.errors import UnavailableError, WorkmemError, invalid
from workmem.v1.event_pb2 import WatchResponse
from workmem.v1.transaction_pb2 import TransactResponse

R = TypeVar("R")

_transports: weakref.WeakSet[BlockingTransport] = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for transport in _transports:
        # Closing or freeing a parent's channel here would hang, or end the parent's connection.
        _inherited.append((transport._channels, transport._methods))
        transport._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class BlockingTransport(Transport):
    def __init__(self, endpoints: Endpoints, timeout: float, batching: bool) -> None:
        super().__init__(endpoints, timeout, batching)
        self._reset()
        _transports.add(self)

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._channels: dict[int, grpc.Channel] = {}
        self._methods: dict[tuple[int, str], Any] = {}
        self._batcher = ThreadBatcher()

    def close(self) -> None:
        with self._mutex:
            self.closed = True
            channels, self._channels, self._methods = self._channels, {}, {}
        for channel in channels.values():
            channel.close()

    def _method(self, index: int, path: str) -> Any:
        method = self._methods.get((index, path))
        if method is not None:
            return method
        with self._mutex:
            if self.closed:
                raise unavailable("the client is closed", "CLOSED", may_have_applied=False)
            if index not in self._channels:
                endpoints, target = self.endpoints, self.endpoints.targets[index]
                self._channels[index] = (
                    grpc.secure_channel(target, endpoints.credentials, endpoints.options)
                    if endpoints.credentials
                    else grpc.insecure_channel(target, endpoints.options)
                )
            channel = self._channels[index]
            method = method_of(channel, path)
            self._methods[index, path] = method
            return method

    def _attempt(self, path: str, payload: bytes, timeout: float, trace: tuple[Any, ...] = ()) -> bytes:
        index = self.endpoints.current
        method = self._method(index, path)
        try:
            reply: bytes = method(payload, timeout, self.endpoints.metadata + trace)
            return reply
        except grpc.RpcError as failure:
            raise self.endpoints.failed(index, failure) from None
        except ValueError:  # Another thread closed the channel.
            raise unavailable("the client is closed", "CLOSED", may_have_applied=True) from None

    def call(self, request: Request) -> bytes:
        request.begin()
        return self._retry(request)

    def _retry(self, request: Request) -> bytes:
        while not self.closed:
            timeout = request.time_left()
            try:
                return self._attempt(request.method, request.payload, timeout, request.trace)
            except UnavailableError as failure:
                wait = request.pause(failure, len(self.endpoints.targets))
            time.sleep(wait)
        raise request.closed()

    def transact(self, request: Request, batchable: bool) -> TransactResponse:
        request.begin()
        if batchable and self.batching and len(request.payload) <= batch.MAX_ENTRY_BYTES:
            outcome = self._batcher.send(request, self._attempt)
            if not isinstance(outcome, WorkmemError):
                return outcome
            try:
                request.note(outcome)
            finally:
                del outcome  # If it is raised, this frame must not hold it in a cycle.
        return TransactResponse.FromString(self._retry(request))

    def stream(self, payload: bytes) -> Stream:
        index = self.endpoints.current
        method = self._method(index, WATCH)
        try:
            return _Stream(
                method(payload, None, self.endpoints.metadata + current_trace()), self.endpoints, index
            )
        except ValueError:
            raise unavailable("the client is closed", "CLOSED", may_have_applied=False) from None

    def start(self, make: Callable[[], Flow[R]]) -> R:
        return _run(make())

    def spawn(self, flow: Flow[None], name: str) -> None:
        threading.Thread(target=_run, args=(flow,), name=name, daemon=True).start()

    def settle(self, field: str, returned: object) -> object:
        if inspect.isawaitable(returned):
            if inspect.iscoroutine(returned):
                returned.close()
            raise invalid(field, "is async, and Client cannot await it; use AsyncClient")
        return returned

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def signal(self) -> Signal:
        return threading.Event()


def _run(flow: Flow[R]) -> R:
    value = None
    try:
        while True:
            value = flow.send(value)
    except StopIteration as finished:
        result: R = finished.value
        return result


class _Stream:
    def __init__(self, call: Any, endpoints: Endpoints, index: int) -> None:
        self._call, self._endpoints, self._index = call, endpoints, index

    def read(self) -> WatchResponse:
        try:
            return WatchResponse.FromString(next(self._call))
        except StopIteration:
            raise unavailable("the stream ended", "UNAVAILABLE", may_have_applied=False) from None
        except grpc.RpcError as failure:
            if self._call.cancelled():
                raise from_rpc_error(failure, "the watch") from None
            raise self._endpoints.failed(self._index, failure) from None

    def cancel(self) -> None:
        self._call.cancel()
