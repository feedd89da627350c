"""Methods that are written once, for an object whose `chat` is either kind of handle.

Such a method is a flow: it yields what a handle's method or a user's function returned, and is sent the
outcome. On a `Conversation` it runs at once; on an `AsyncConversation` it is a coroutine.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Never, ParamSpec, Protocol, Self, TypeVar, cast, overload

from workmem import _arguments as check
from workmem._methods import Flow
from workmem.asyncio_tools import run_coroutine
from workmem.conversation import AsyncConversation, Conversation

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

if TYPE_CHECKING:
    import typing_extensions

    # The default lets `class Weather(Trinket)` pass a strict check.
    Chat = typing_extensions.TypeVar(
        "Chat", bound=Conversation | AsyncConversation, covariant=True, default=Any
    )
else:
    Chat = TypeVar("Chat", covariant=True)


class _Has(Protocol[R_co]):
    @property
    def chat(self) -> R_co: ...


class Either(Protocol[P, R_co]):
    """What a type checker sees. At run time it is a plain function."""

    @overload
    def __get__(self, instance: None, owner: type[Any]) -> Self: ...
    @overload  # Matches only when the kind of handle is not known.
    def __get__(self, instance: _Has[Never], owner: type[Any]) -> Callable[P, Any]: ...
    @overload
    def __get__(self, instance: _Has[Conversation], owner: type[Any]) -> Callable[P, R_co]: ...
    @overload
    def __get__(
        self, instance: _Has[AsyncConversation], owner: type[Any]
    ) -> Callable[P, Coroutine[Any, Any, R_co]]: ...
    @overload
    def __get__(self, instance: object, owner: type[Any]) -> Callable[P, Any]: ...


class _Calls(threading.local):
    made: list[Coroutine[Any, Any, Any]] | None = None


_calls = _Calls()


def check_handle(chat: object) -> None:
    if not isinstance(chat, Conversation | AsyncConversation):
        raise check.wrong_type("chat", "a handle from client.conversation(id)", chat)


def either(steps: Callable[Concatenate[Any, P], Flow[R]]) -> Either[P, R]:
    """Make a method that runs a flow in the manner of its object's `chat`."""

    @functools.wraps(steps)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = steps(self, *args, **kwargs)
        if not isinstance(self.chat, AsyncConversation):
            return run_blocking(flow)
        coroutine: Any = _run_awaiting(flow)
        coroutine.__qualname__ = steps.__qualname__  # For the warning if it is never awaited.
        if _calls.made is not None:
            _calls.made.append(coroutine)
        return coroutine

    return cast("Either[P, R]", method)


def run_blocking(flow: Flow[R]) -> R:
    """Run a flow to its end. Whatever must be awaited runs on this thread's own loop."""
    try:
        step = next(flow)
        while True:
            try:
                outcome = run_coroutine(step) if inspect.isawaitable(step) else step
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(outcome)
    except StopIteration as finished:
        return cast("R", finished.value)


async def _run_awaiting(flow: Flow[R]) -> R:
    try:
        step = next(flow)
        while True:
            try:
                outcome = await step if inspect.isawaitable(step) else step
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(outcome)
    except StopIteration as finished:
        return cast("R", finished.value)


def call_and_finish(function: Callable[[], object]) -> Flow[None]:
    """Call a user's function, and then run the calls that it made but, not being async, could not await."""
    outer, made = _calls.made, list[Coroutine[Any, Any, Any]]()
    try:
        _calls.made = made
        try:
            returned = function()
        finally:
            _calls.made = outer
        if not any(returned is call for call in made):
            yield returned
        if made:
            yield asyncio.sleep(0)  # Any that it gave to a task start now, and are that task's.
        for call in filter(_unstarted, made):
            yield call
    finally:
        for call in filter(_unstarted, made):
            call.close()


def _unstarted(call: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(call) == inspect.CORO_CREATED
