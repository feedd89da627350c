"""Handles: one conversation's methods, bound to a client."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from workmem import _arguments as check
from workmem._lease import Lease
from workmem._methods import Awaiting, Blocking, Flow, flow
from workmem._operations import Operations
from workmem._operations.call import MORE, Call, Reader, unique_id
from workmem._transport.asynchronous import raise_later
from workmem._transport.request import IMPORT, TRANSACT, Request, backoff
from workmem.errors import ConflictError, ContextUpdateError, WorkmemError, also
from workmem.policy import Policy, given_fields, write_policy
from workmem.results import ConversationContext
from workmem.snapshot import Restored, Snapshot, import_parts
from workmem.transaction import AsyncTransaction, Transaction
from workmem.types import ConversationId, Duration
from workmem.v1.snapshot_pb2 import ImportConversationResponse, ImportStart
from workmem.v1.transaction_pb2 import TransactRequest

if TYPE_CHECKING:
    from workmem.client import AsyncClient, Client, _Client

R = TypeVar("R")


class _Handle(Operations):
    def __init__(
        self,
        client: _Client,
        id: ConversationId,
        policy: Policy | None = None,
        timeout: Duration | None = None,
        fencing_token: int = 0,
    ) -> None:
        self.id: str = check.required_name("conversation_id", id)
        self.client = client
        self._transport = client._transport
        self._policy = policy
        self._timeout = self._transport.timeout if timeout is None else check.timeout(timeout)
        self._fencing_token = fencing_token
        # Protobuf messages merge when their bytes are joined, so this is encoded only once.
        self._write_options = b"" if policy is None and not fencing_token else _encode(policy, fencing_token)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def _seal(self, call: Call) -> Request:
        request = call.request
        request.conversation_id = self.id
        if not call.writes:
            return Request(TRANSACT, request.SerializeToString(), self._timeout, False)
        if not request.request_id:
            request.request_id = unique_id()
        return Request(TRANSACT, request.SerializeToString() + self._write_options, self._timeout, True)

    @flow
    def modify_context(self, change: Callable[[dict[str, Any]], object]) -> Flow[ConversationContext]:
        """Replace the context with `change(document)`, where the document is {} if there is none.

        If someone else writes in between, it calls `change` again on the new document, until the
        timeout; so `change` should have no other effects. On AsyncClient it may be async.
        """
        give_up, conflicts = monotonic() + self._timeout, 0
        if not callable(change):
            raise also(check.wrong_type("change", "a function", change), ContextUpdateError)
        while True:
            try:
                context = yield self.get_context()
            except WorkmemError as error:
                raise also(error, ContextUpdateError) from None
            document = yield self._transport.settle("change", change(context.to_dict() if context else {}))
            try:
                changed: ConversationContext = yield self.update_context(
                    document, replace=True, if_revision=context.revision if context else 0
                )
                return changed
            except ConflictError:
                wait = backoff(conflicts, first=0.002, longest=0.1)
                if monotonic() + wait >= give_up:
                    raise
            conflicts += 1
            yield self._transport.sleep(wait)

    @flow
    def restore(
        self,
        source: Snapshot | Iterable[object],
        *,
        replace: bool = False,
        shift_times: bool = False,
        request_id: str | None = None,
    ) -> Flow[Restored]:
        """Fill the conversation from a snapshot or a list of messages: all or nothing, evicting nothing.

        Raises ConflictError if it holds anything, unless `replace=True`. What has fallen due since the
        snapshot was taken expires, unless `shift_times=True` moves every time forward by its age.
        """
        start = ImportStart(
            conversation_id=self.id,
            request_id=unique_id() if request_id is None else check.required_name("request_id", request_id),
            write_options=TransactRequest.FromString(self._write_options).write_options,
            replace=check.flag("replace", replace),
            shift_times=check.flag("shift_times", shift_times),
        )
        return self._import(Request(IMPORT, import_parts(start, source), self._timeout, True))

    def _import(self, request: Request) -> Flow[Restored]:
        reply = ImportConversationResponse.FromString((yield self._transport.call(request)))
        return Restored(reply.count, reply.expired, reply.kept_ids, list(reply.raised))


def _encode(policy: Policy | None, fencing_token: int) -> bytes:
    request = TransactRequest()
    request.write_options.fencing_token = fencing_token
    if policy is not None:
        if not isinstance(policy, Policy):
            raise check.wrong_type("policy", "a workmem.Policy", policy)
        write_policy(request.write_options.initial_policy, given_fields(policy))
    return request.SerializeToString()


class Conversation(_Handle, Blocking):
    """One conversation, through a `Client`. It holds no state, so threads can share it."""

    client: Client

    def _perform(self, build: Callable[..., Reader[R]], args: Any, kwargs: Any) -> R:
        call = Call()
        try:
            read = build(call, *args, **kwargs)
            while True:
                value = read(self._transport.transact(self._seal(call), call.batchable).results[0])
                if value is not MORE:
                    return value
        except WorkmemError as error:
            raise also(error, call.also) from None

    def transaction(self, *, if_revision: int | None = None, request_id: str | None = None) -> Transaction:
        """For `with`: gather operations, and send them together at the end, all or nothing.

        `if_revision` is a condition on the conversation's revision; 0 means only if it is absent.
        """
        return Transaction(self, if_revision, request_id)

    @contextmanager
    def lock(self, ttl: Duration = 30, wait: Duration | None = 10) -> Iterator[HeldConversation]:
        """For `with`: hold the turn lock, and get a handle whose writes fail once the lease is gone.

        A thread renews the lease, which ends within `ttl` of this process's death. Raises
        LockTimeoutError if the lock is not free within `wait` (None: no limit). It is not re-entrant.
        """
        lease = Lease(self._transport, self.id, self._timeout, ttl, wait)
        token = self._transport.start(lease.acquire)
        try:
            yield HeldConversation(self.client, self.id, self._policy, self._timeout, token)
        finally:
            self._transport.start(lease.release)


class AsyncConversation(_Handle, Awaiting):
    """One conversation, through an `AsyncClient`. It holds no state, so tasks can share it."""

    client: AsyncClient

    def _perform(self, build: Callable[..., Reader[R]], args: Any, kwargs: Any) -> Coroutine[Any, Any, R]:
        # Not a coroutine itself, so that the arguments are captured now and not when it is awaited.
        call = Call()
        try:
            read = build(call, *args, **kwargs)
        except WorkmemError as error:
            return raise_later(also(error, call.also))
        return self._send(call, self._seal(call), read)

    async def _send(self, call: Call, request: Request, read: Reader[R]) -> R:
        try:
            while True:
                value = read((await self._transport.transact(request, call.batchable)).results[0])
                if value is not MORE:
                    return value
                request = self._seal(call)
        except WorkmemError as error:
            raise also(error, call.also) from None

    def transaction(
        self, *, if_revision: int | None = None, request_id: str | None = None
    ) -> AsyncTransaction:
        """For `async with`: gather operations, and send them together at the end, all or nothing.

        `if_revision` is a condition on the conversation's revision; 0 means only if it is absent.
        """
        return AsyncTransaction(self, if_revision, request_id)

    @asynccontextmanager
    async def lock(
        self, ttl: Duration = 30, wait: Duration | None = 10
    ) -> AsyncIterator[AsyncHeldConversation]:
        """For `async with`: hold the turn lock, and get a handle whose writes fail once the lease is gone.

        A task renews the lease, which ends within `ttl` of this process's death. Raises
        LockTimeoutError if the lock is not free within `wait` (None: no limit). It is not re-entrant.
        """
        lease = Lease(self._transport, self.id, self._timeout, ttl, wait)
        token = await self._transport.start(lease.acquire)
        try:
            yield AsyncHeldConversation(self.client, self.id, self._policy, self._timeout, token)
        finally:
            await self._transport.start(lease.release)


class _Held(_Handle):
    @property
    def fencing_token(self) -> int:
        """Greater than that of every earlier holder of this conversation's lock."""
        return self._fencing_token


class HeldConversation(Conversation, _Held):
    """A handle whose writes raise LockLostError once its lease is gone."""


class AsyncHeldConversation(AsyncConversation, _Held):
    """A handle whose writes raise LockLostError once its lease is gone."""
