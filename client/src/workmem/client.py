"""The two clients. Their methods are written once, in `_Client`."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from workmem import _arguments as check
from workmem import _consolidation, _outbox
from workmem._methods import Awaiting, Blocking, Flow, flow, shortcut
from workmem._transport.asynchronous import AsyncTransport
from workmem._transport.base import Transport
from workmem._transport.blocking import BlockingTransport
from workmem._transport.endpoints import Endpoints
from workmem._transport.request import Request
from workmem.conversation import AsyncConversation, Conversation, _Handle
from workmem.errors import ContextRemovalError, ContextUpdateError, WorkmemError, also
from workmem.policy import Policy
from workmem.results import Claim, ConversationContext, NamespaceStats, read_namespace_stats
from workmem.shortcuts import AsyncShortTerm, Memory, ShortTerm
from workmem.tls import TLS
from workmem.types import ConversationId, Duration, EventKind
from workmem.v1 import conversation_pb2 as wire
from workmem.watch import AsyncWatch, Watch

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
# A HealthCheckResponse whose field 1, status, is 1. The request for the whole server is empty.
_SERVING = b"\x08\x01"


class _Client(ABC):
    _transport_class: ClassVar[type[Transport]]

    def __init__(
        self,
        target: str | Iterable[str] = "127.0.0.1:50051",
        api_key: str | None = None,
        namespace: str | None = None,
        timeout: Duration = 10,
        *,
        tls: bool | TLS | None = None,
        batching: bool = True,
    ) -> None:
        """Make a client. It connects at its first call.

        `target` is "host:port", or several replicas with commas between. `timeout` bounds each call,
        retries included. `tls=True` checks the server against the default roots. `batching=False`
        sends concurrent calls one by one.
        """
        seconds = check.timeout(timeout)
        endpoints = Endpoints(target, api_key, namespace, tls, seconds)
        self._transport: Transport = self._transport_class(
            endpoints, seconds, check.flag("batching", batching)
        )
        self.target: str = ",".join(endpoints.targets)
        self.namespace: str | None = namespace

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.target!r}, namespace={self.namespace!r})"

    @property
    def timeout(self) -> float:
        """The seconds that a call may take."""
        return self._transport.timeout

    @abstractmethod
    def conversation(
        self, id: ConversationId, policy: Policy | None = None, *, timeout: Duration | None = None
    ) -> _Handle: ...

    @flow
    def conversations(self, prefix: str | None = None) -> Flow[list[str]]:
        """The ids of the namespace's conversations, in byte order."""
        request = wire.ListConversationsRequest(prefix="" if prefix is None else check.name("prefix", prefix))
        ids: list[str] = []
        while True:
            page = yield from self._transport.rpc(
                "ListConversations", request, wire.ListConversationsResponse
            )
            ids.extend(page.conversation_ids)
            if not page.next_page_token:
                return ids
            request.page_token = page.next_page_token

    @flow
    def stats(self) -> Flow[NamespaceStats]:
        """What the namespace holds and has held."""
        reply = yield from self._transport.rpc("GetStats", wire.GetStatsRequest(), wire.GetStatsResponse)
        return read_namespace_stats(reply)

    @flow
    def clear_expired(self) -> Flow[int]:
        """Sweep the namespace now. Returns how many items and contexts this call found expired."""
        request = wire.ClearExpiredRequest()
        return (yield from self._transport.rpc("ClearExpired", request, wire.ClearExpiredResponse)).count

    @flow
    def health(self) -> Flow[bool]:
        """Whether a target says that it is serving. Raises UnavailableError if none answers in time."""
        endpoints = self._transport.endpoints
        for _ in endpoints.targets:
            if (yield self._transport.call(Request(_HEALTH_CHECK, b"", self.timeout, False))) == _SERVING:
                return True
            endpoints.leave(endpoints.current)
        return False

    @flow
    def consolidation_candidates(self, limit: int = 100) -> Flow[list[Claim]]:
        """Look at the queue's unclaimed entries, without claiming them."""
        return _consolidation.candidates(self._transport, limit)

    @flow
    def claim(self, limit: int = 100, lease: Duration = 30) -> Flow[list[Claim]]:
        """Take entries of the consolidation queue. Any not acknowledged within `lease` is offered again."""
        return _consolidation.claim(self._transport, limit, lease)

    @flow
    def ack(self, claims: Claim | Iterable[Claim | str]) -> Flow[int]:
        """Remove finished claims, given as such or by id, from the queue. Returns how many were there."""
        listed = [claims] if isinstance(claims, Claim) else check.one_or_more("claims", claims)
        ids = [claim.id if isinstance(claim, Claim) else check.name("claims", claim) for claim in listed]
        return _consolidation.ack(self._transport, ids)

    @flow
    def consolidate(
        self,
        handler: Callable[[Claim], object],
        *,
        limit: int = 20,
        lease: Duration = 30,
        follow: bool = False,
        stop: _consolidation.Stop | None = None,
    ) -> Flow[int]:
        """Call `handler` with each entry of the queue, and acknowledge those for which it returns.

        It claims `limit` entries at a time, and renews their leases while it works. An entry whose
        handler raises is logged, and offered again after `lease`. Returns the number acknowledged when
        the queue has no more to offer; with `follow=True`, only when the event `stop` is set or the
        client is closed. On AsyncClient the handler may be async.
        """
        return _consolidation.Consumer(self._transport, handler, limit, lease, follow, stop).run()

    @flow
    def get_conversation_context(self, conversation_id: ConversationId) -> Flow[dict[str, Any] | None]:
        """A conversation's context as a dict, or None."""
        context = yield self.conversation(conversation_id).get_context()
        return None if context is None else context.to_dict()

    @shortcut
    def update_conversation_context(
        self, conversation_id: ConversationId, data: object, merge: bool = False
    ) -> ConversationContext:
        """Replace a conversation's context with `data`, or merge `data` into it. Returns the result."""
        try:
            chat, replace = self.conversation(conversation_id), not check.flag("merge", merge)
        except WorkmemError as error:
            raise also(error, ContextUpdateError) from None
        context: ConversationContext = chat.update_context(data, replace=replace)
        return context

    @shortcut
    def clear_conversation_context(self, conversation_id: ConversationId) -> bool:
        """Remove a conversation's context. Returns whether there was one."""
        try:
            chat = self.conversation(conversation_id)
        except WorkmemError as error:
            raise also(error, ContextRemovalError) from None
        cleared: bool = chat.clear_context()
        return cleared


class Client(_Client, Blocking):
    """A blocking client. Threads can share it, and it works inside a running event loop and after a fork."""

    _transport_class = BlockingTransport
    _transport: BlockingTransport

    def conversation(
        self, id: ConversationId, policy: Policy | None = None, *, timeout: Duration | None = None
    ) -> Conversation:
        """A handle, made with no call. `policy` is applied whenever a write through it creates the
        conversation, and `timeout` replaces the client's for its calls."""
        return Conversation(self, id, policy, timeout)

    def watch(
        self,
        conversation: ConversationId | None = None,
        kinds: EventKind | Iterable[EventKind] | None = None,
        cursor: str | None = None,
    ) -> Watch:
        """For `with`: the events of the namespace or of one conversation.

        They start now, at the oldest event kept with `cursor="earliest"`, or just after a saved cursor.
        """
        return Watch(self._transport, conversation, kinds, cursor)

    @property
    def memory(self) -> Memory[ShortTerm]:
        """Flat shortcuts for keyed values, under `.short_term`."""
        return Memory(ShortTerm(self))

    def close(self) -> None:
        """Close the connections and end the watches. Calls then fail, until a `with` opens it again."""
        _outbox.wait_for_jobs(self)
        self._transport.close()

    def __enter__(self) -> Self:
        self._transport.closed = False
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client, Awaiting):
    """An asyncio client, with the methods of `Client`. It can be used from one event loop after another."""

    _transport_class = AsyncTransport
    _transport: AsyncTransport

    def conversation(
        self, id: ConversationId, policy: Policy | None = None, *, timeout: Duration | None = None
    ) -> AsyncConversation:
        """A handle, made with no call. `policy` is applied whenever a write through it creates the
        conversation, and `timeout` replaces the client's for its calls."""
        return AsyncConversation(self, id, policy, timeout)

    def watch(
        self,
        conversation: ConversationId | None = None,
        kinds: EventKind | Iterable[EventKind] | None = None,
        cursor: str | None = None,
    ) -> AsyncWatch:
        """For `async with`: the events of the namespace or of one conversation.

        They start now, at the oldest event kept with `cursor="earliest"`, or just after a saved cursor.
        """
        return AsyncWatch(self._transport, conversation, kinds, cursor)

    @property
    def memory(self) -> Memory[AsyncShortTerm]:
        """Flat shortcuts for keyed values, under `.short_term`."""
        return Memory(AsyncShortTerm(self))

    async def close(self) -> None:
        """Close the connections and end the watches. Calls then fail, until a `with` opens it again."""
        try:
            if _outbox.has_jobs(self):
                await asyncio.to_thread(_outbox.wait_for_jobs, self)
        finally:
            await self._transport.close()

    async def __aenter__(self) -> Self:
        self._transport.closed = False
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
