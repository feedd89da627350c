"""How a method that is written once gets a precise type on each kind of object.

A *flow* is a procedure of several steps, written once as a generator. It yields what a transport
method returned, and is sent the outcome: the blocking transport hands the value straight back, and
the asyncio one awaits it first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

if TYPE_CHECKING:
    from workmem.transaction import Pending

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

Flow: TypeAlias = Generator[Any, Any, R]


class Blocking:
    """Its methods return their results."""


class Awaiting:
    """Its methods return coroutines."""


class Deferring:
    """Its methods return results that are filled in later."""


class Method(Protocol[P, R_co]):
    """What a type checker sees. At run time it is a plain function, with its docstring and signature."""

    @overload
    def __get__(self, instance: None, owner: type[Any]) -> Self: ...
    @overload
    def __get__(self, instance: Blocking, owner: type[Any]) -> Callable[P, R_co]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type[Any]) -> Callable[P, Coroutine[Any, Any, R_co]]: ...
    @overload
    def __get__(self, instance: Deferring, owner: type[Any]) -> Callable[P, Pending[R_co]]: ...
    @overload
    def __get__(self, instance: object, owner: type[Any]) -> Callable[P, Any]: ...


def flow(steps: Callable[Concatenate[Any, P], Flow[R]]) -> Method[P, R]:
    """Make a method that runs a flow on its object's transport."""

    @functools.wraps(steps)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._transport.start(functools.partial(steps, self, *args, **kwargs))

    return cast("Method[P, R]", method)


def shortcut(method: Callable[Concatenate[Any, P], R]) -> Method[P, R]:
    """Type a method that returns whatever one other such method does."""
    return cast("Method[P, R]", method)
