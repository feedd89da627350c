"""The transport of `AsyncClient`: grpc.aio, with channels of its own for each event loop."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

import grpc

from workmem._methods import Flow
from workmem._status import unavailable
from workmem._transport import batch
from workmem._transport.base import Signal, Stream, Transport
from workmem._transport.endpoints import Endpoints
from workmem._transport.request import WATCH, Request, current_trace, method_of
from workmem._transport.task_batcher import TaskBatcher
from workmem.errors import UnavailableError, WorkmemError
from workmem.v1.event_pb2 import WatchResponse
from workmem.v1.transaction_pb2 import TransactResponse

R = TypeVar("R")

# An event loop holds its tasks only weakly.
_background: set[asyncio.Task[None]] = set()


class _Link:
    """What belongs to one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, endpoints: Endpoints) -> None:
        self.batcher = TaskBatcher(loop, self.attempt)
        self._endpoints = endpoints
        self._channels: dict[int, grpc.aio.Channel] = {}
        self._methods: dict[tuple[int, str], Any] = {}
        self._loop = loop
        self._closed = False
        self.calls: set[Any] = set()  # In grpcio 1.80, closing a channel leaves its calls running.

    def method(self, index: int, path: str) -> Any:
        method = self._methods.get((index, path))
        if method is not None:
            return method
        if self._closed:
            raise unavailable("the client is closed", "CLOSED", may_have_applied=False)
        if index not in self._channels:
            endpoints, target = self._endpoints, self._endpoints.targets[index]
            self._channels[index] = (
                grpc.aio.secure_channel(target, endpoints.credentials, endpoints.options)
                if endpoints.credentials
                else grpc.aio.insecure_channel(target, endpoints.options)
            )
        channel = self._channels[index]
        method = method_of(channel, path)
        self._methods[index, path] = method
        return method

    async def attempt(self, path: str, payload: bytes, timeout: float, trace: tuple[Any, ...] = ()) -> bytes:
        endpoints = self._endpoints
        index = endpoints.current
        call = self.method(index, path)(payload, timeout=timeout, metadata=endpoints.metadata + trace or None)
        self.calls.add(call)
        try:
            reply: bytes = await call
            return reply
        except grpc.RpcError as failure:
            raise endpoints.failed(index, failure) from None
        except asyncio.CancelledError:
            if self._closed and not _being_cancelled():
                raise unavailable("the client is closed", "CLOSED", may_have_applied=True) from None
            raise
        finally:
            self.calls.discard(call)

    async def close(self) -> None:
        self._closed = True
        if not self._loop.is_closed():
            for call in list(self.calls):
                call.cancel()
        channels, self._channels, self._methods = self._channels, {}, {}
        for channel in channels.values():
            await channel.close(None)


def _being_cancelled() -> bool:
    """Whether the task itself is cancelled. gRPC raises the same error when only its call is."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class AsyncTransport(Transport):
    def __init__(self, endpoints: Endpoints, timeout: float, batching: bool) -> None:
        super().__init__(endpoints, timeout, batching)
        self._mutex = threading.Lock()
        self._links: dict[asyncio.AbstractEventLoop, _Link] = {}

    def _link(self) -> _Link:
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is not None:
            return link
        with self._mutex:
            if self.closed:
                raise unavailable("the client is closed", "CLOSED", may_have_applied=False)
            for ended in [other for other in self._links if other.is_closed()]:
                _keep(loop.create_task(self._links.pop(ended).close()))
            link = self._links[loop] = _Link(loop, self.endpoints)
            return link

    async def close(self) -> None:
        with self._mutex:
            self.closed = True
            links, self._links = self._links, {}
        for loop, link in links.items():
            if loop.is_running() and loop is not asyncio.get_running_loop():
                asyncio.run_coroutine_threadsafe(link.close(), loop)
            else:
                await link.close()

    async def call(self, request: Request) -> bytes:
        request.begin()
        return await self._retry(request)

    async def _retry(self, request: Request) -> bytes:
        while not self.closed:
            timeout = request.time_left()
            try:
                return await self._link().attempt(request.method, request.payload, timeout, request.trace)
            except UnavailableError as failure:
                wait = request.pause(failure, len(self.endpoints.targets))
            await asyncio.sleep(wait)
        raise request.closed()

    async def transact(self, request: Request, batchable: bool) -> TransactResponse:
        request.begin()
        if batchable and self.batching and len(request.payload) <= batch.MAX_ENTRY_BYTES:
            link = self._link()
            batcher = link.batcher
            batcher.callers += 1
            try:
                if batcher.callers == 1:
                    reply = await link.attempt(
                        request.method, request.payload, request.timeout, request.trace
                    )
                    return TransactResponse.FromString(reply)
                outcome = await batcher.join(request)
            except UnavailableError as failure:
                outcome = failure
            finally:
                batcher.callers -= 1
            if not isinstance(outcome, WorkmemError):
                return outcome
            try:
                request.note(outcome)
            finally:
                del outcome  # If it is raised, this frame must not hold it in a cycle.
        return TransactResponse.FromString(await self._retry(request))

    def stream(self, payload: bytes) -> Stream:
        link, index = self._link(), self.endpoints.current
        call = link.method(index, WATCH)(payload, metadata=self.endpoints.metadata + current_trace())
        link.calls.add(call)
        call.add_done_callback(link.calls.discard)
        return _Stream(call, self.endpoints, index)

    def start(self, make: Callable[[], Flow[R]]) -> Coroutine[Any, Any, R]:
        try:
            return _run(make())
        except WorkmemError as error:
            return raise_later(error)

    def spawn(self, flow: Flow[None], name: str) -> None:
        _keep(asyncio.create_task(_run(flow), name=name))

    async def settle(self, field: str, returned: object) -> object:
        return await returned if inspect.isawaitable(returned) else returned

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def signal(self) -> Signal:
        return _Signal()


async def raise_later(error: WorkmemError) -> NoReturn:
    """Arguments are checked at the call, but the error belongs where the call is awaited."""
    raise error


def _keep(task: asyncio.Task[None]) -> None:
    _background.add(task)
    task.add_done_callback(_background.discard)


async def _run(flow: Flow[R]) -> R:
    try:
        step = next(flow)
        while True:
            try:
                value = await step
            except GeneratorExit:
                raise
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as finished:
        result: R = finished.value
        return result


class _Signal:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    def clear(self) -> None:
        self._event.clear()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, timeout: float | None = None) -> bool:
        try:
            async with asyncio.timeout(timeout):
                return await self._event.wait()
        except TimeoutError:
            return False


class _Stream:
    def __init__(self, call: Any, endpoints: Endpoints, index: int) -> None:
        self._call, self._endpoints, self._index = call, endpoints, index

    async def read(self) -> WatchResponse:
        try:
            reply = await self._call.read()
        except grpc.RpcError as failure:
            raise self._endpoints.failed(self._index, failure) from None
        except asyncio.CancelledError:
            if _being_cancelled():
                raise
            reply = None
        if not isinstance(reply, bytes):
            raise unavailable("the stream ended", "UNAVAILABLE", may_have_applied=False)
        return WatchResponse.FromString(reply)

    def cancel(self) -> None:
        self._call.cancel()
