"""Commits against a cached copy, and brings a stale copy up to date.

A copy is trusted only when Valkey has just matched its token. So a failed, timed-out or cancelled commit
needs no repair: if it did apply, the next one finds the copy stale.
"""

import asyncio
import os
import random
from collections.abc import Sequence
from typing import Any

from workmem_server.core.change import Change, Usage
from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.errors import Failure, Reason, unavailable
from workmem_server.core.limits import Limits
from workmem_server.core.times import SECOND
from workmem_server.stores.valkey import scripts
from workmem_server.stores.valkey.cache import Cache
from workmem_server.stores.valkey.deadlines import Deadlines
from workmem_server.stores.valkey.ledger import Ledger
from workmem_server.stores.valkey.plan import Plan, make_plan
from workmem_server.stores.valkey.records import Copy, Fields, absorb, copy_of
from workmem_server.stores.valkey.router import Router

_COMMITTED, _STALE, _ANOTHERS_TURN = range(3)
_WHOLE = 1
_LOADS = 5


class Commits:
    def __init__(
        self, router: Router, ledger: Ledger, deadlines: Deadlines, cache: Cache, limits: Limits
    ) -> None:
        self._router = router
        self._ledger = ledger
        self._deadlines = deadlines
        self._cache = cache
        self._limits = limits
        self._name = os.urandom(4).hex().encode()

    async def commit(self, conversation: Conversation, changes: Sequence[Change], now: int) -> bool:
        copy = copy_of(conversation)
        durable = accessed = grows = False
        for change in changes:
            # A retry must not be acknowledged on weaker terms than the write that it repeats.
            durable = durable or change.durable or (change.replayed and self._router.wait_replicas > 0)
            accessed = accessed or bool(change.accessed)
            grows = grows or change.grows
        # Were the index left to call it due when this copy does not, the sweeper would never be done with it.
        misfiled = copy.token and copy.marks.due <= now < conversation.sweep_due()
        if durable or accessed or (misfiled and changes):
            plan = make_plan(conversation, copy, changes, now, self._limits)
            reply = await self._write(conversation.address, copy, plan, grows, durable)
        else:
            reply = await self._validate(conversation.address, copy)
        if reply[0] != _COMMITTED:
            copy.misses += 1
            copy.waits, copy.behind = reply[0] == _ANOTHERS_TURN, reply[1]
            return False
        copy.misses, copy.behind = 0, None
        self._cache.keep(conversation)
        return True

    def _arguments(self, address: Address, copy: Copy) -> tuple[bytes | str, ...]:
        # One miss is an old copy. A second is a race, which a busier replica could win for ever.
        turn = b"%d" % min(SECOND, copy.misses * SECOND // 10) if copy.misses else b""
        return copy.namespace, address.id, copy.token, self._name + turn

    async def _validate(self, address: Address, copy: Copy) -> Any:
        return await self._router.run(scripts.COMMIT, (copy.partition,), *self._arguments(address, copy))

    async def _write(self, address: Address, copy: Copy, plan: Plan, grows: bool, durable: bool) -> Any:
        usage = self._ledger.account(address.namespace).usage
        _reserve(usage, plan, 1)
        try:
            reply = await self._router.run(
                scripts.COMMIT_GROWING if grows else scripts.COMMIT,
                (copy.partition,),
                *self._arguments(address, copy),
                *plan.arguments,
                writes=durable,
                replicate=durable,
            )
        except Failure as failure:
            # A full Valkey refuses before it compares, and on a current copy this might add nothing.
            if failure.reason is Reason.STORE_FULL:
                reply = await self._validate(address, copy)
                if reply[0] != _COMMITTED:
                    return reply
            raise
        finally:
            _reserve(usage, plan, -1)
        if reply[0] == _COMMITTED:
            copy.token, copy.marks = plan.token, plan.marks
            if len(reply) > 1:
                self._ledger.note(address.namespace, copy.partition, reply[1])
                self._deadlines.expect(copy.partition, plan.marks.due)
        return reply

    async def refresh(self, conversation: Conversation) -> None:
        copy = copy_of(conversation)
        page, copy.behind = copy.behind, None
        if copy.waits:
            await asyncio.sleep(random.uniform(0.001, 0.001 * min(20, 1 + copy.misses)))
            page = None
        whole, token, fields = await self._fetch(conversation.address, copy, page)
        if whole:
            conversation = Conversation(conversation.address)
            copy_of(conversation).misses = copy.misses
        await absorb(conversation, token, fields)
        self._cache.keep(conversation)

    async def _fetch(
        self, address: Address, copy: Copy, page: list[Any] | None
    ) -> tuple[bool, bytes, Fields]:
        """Whether the fields are all there are, and the token that they bring the copy to.

        Pages are read while others write. A field that changes after its page is named by a later step of the
        history, so once the last step has been followed, all of them are of one moment.
        """

        async def fetch(how: str, where: bytes) -> Any:
            return await self._router.run(
                scripts.FETCH, (copy.partition,), copy.namespace, address.id, how, where
            )

        for _ in range(_LOADS):
            epoch, token, whole, paged = self._router.epoch, copy.token, False, False
            fields: Fields = {}
            while True:
                kind, token, more, flat = page or await fetch("since", token)
                page = None
                if kind == _WHOLE and whole:
                    break
                if kind == _WHOLE:
                    fields, whole = {}, True
                fields.update(zip(flat[::2], flat[1::2], strict=True))
                if more == b"0":
                    # Another server has another scan order, and perhaps another history.
                    if paged and epoch != self._router.epoch:
                        break
                    return whole, token, fields
                paged = True
                while kind == _WHOLE and more != b"0":
                    more, flat = await fetch("scan", more)
                    fields.update(zip(flat[::2], flat[1::2], strict=True))
        raise unavailable("the conversation changed faster than it could be loaded", may_have_applied=False)


def _reserve(usage: Usage, plan: Plan, sign: int) -> None:
    """Count a commit in flight against the quotas, so that concurrent ones cannot all take the last room."""
    added = plan.tally
    if added.bytes > 0:
        usage.tally.bytes += sign * added.bytes
    if added.conversations > 0:
        usage.tally.conversations += sign * added.conversations
    if added.overhead > 0:
        usage.tally.overhead += sign * added.overhead
    usage.marked_bytes += sign * plan.marked_bytes
    usage.promoted_bytes += sign * plan.promoted_bytes
