"""What a flow can ask of either transport. It yields each result that is typed Any."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message

from workmem._methods import Flow
from workmem._transport.endpoints import Endpoints
from workmem._transport.request import SERVICE, Request

M = TypeVar("M", bound=Message)


class Signal(Protocol):
    """A flag that one flow sets and another waits for."""

    def set(self) -> None: ...
    def clear(self) -> None: ...
    def is_set(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> Any:
        """Whether it was set in time."""


class Stream(Protocol):
    """An open Watch call."""

    def read(self) -> Any:
        """The next response. Raises a WorkmemError when the stream ends, however it does."""

    def cancel(self) -> None: ...


class Transport(ABC):
    """Calls, waits and background work, either blocking or on an event loop."""

    def __init__(self, endpoints: Endpoints, timeout: float, batching: bool) -> None:
        self.endpoints = endpoints
        self.timeout = timeout
        self.batching = batching
        self.closed = False

    def rpc(
        self,
        name: str,
        request: Message,
        reply: type[M],
        *,
        writes: bool = False,
        timeout: float | None = None,
    ) -> Flow[M]:
        """Call one of the service's methods that is safe to repeat."""
        payload = request.SerializeToString()
        return reply.FromString(
            (yield self.call(Request(SERVICE + name, payload, timeout or self.timeout, writes)))
        )

    @abstractmethod
    def call(self, request: Request) -> Any:
        """Send a request alone, with retries and failover. Gives the reply's bytes."""

    @abstractmethod
    def transact(self, request: Request, batchable: bool) -> Any:
        """Send a transaction, with other callers' if it may. Gives its TransactResponse."""

    @abstractmethod
    def stream(self, payload: bytes) -> Stream:
        """Open a Watch call to the target in use."""

    @abstractmethod
    def start(self, make: Callable[[], Flow[Any]]) -> Any:
        """Make a flow now, so that it captures its arguments, and run it. Gives its result."""

    @abstractmethod
    def spawn(self, flow: Flow[None], name: str) -> None:
        """Run a flow in the background."""

    @abstractmethod
    def settle(self, field: str, returned: object) -> Any:
        """Gives the result of a user's function, from what calling it returned."""

    @abstractmethod
    def sleep(self, seconds: float) -> Any: ...

    @abstractmethod
    def signal(self) -> Signal: ...
