"""Commits against a cached copy, and brings a stale copy up to date.

A copy is trusted only when Valkey has just matched its token. So a failed, timed-out or cancelled commit
needs no repair: if it did apply, the next one finds the copy stale.
"""

import asyncio
import os
import random
from collections.abc import Sequence
from typing import Any

from workmem_server.clock import Clock
from workmem_server.core.change import Change, Usage
from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.errors import Failure, Reason, unavailable
from workmem_server.core.limits import Limits
from workmem_server.core.times import SECOND
from workmem_server.stores.valkey import scripts
from workmem_server.stores.valkey.cache import Cache
from workmem_server.stores.valkey.deadlines import Deadlines
from workmem_server.stores.valkey.ledger import Ledger
from workmem_server.stores.valkey.link import Command
from workmem_server.stores.valkey.plan import Plan, Planner
from workmem_server.stores.valkey.records import Copy, Fields, absorb, copy_of
from workmem_server.stores.valkey.router import Router

_WHOLE = 1
_LOADS = 5


class Commits:
    def __init__(
        self, router: Router, ledger: Ledger, deadlines: Deadlines, cache: Cache, limits: Limits, clock: Clock
    ) -> None:
        self._router = router
        self._ledger = ledger
        self._deadlines = deadlines
        self._cache = cache
        self._clock = clock
        self._planner = Planner(limits)
        self._name = os.urandom(4).hex().encode()

    async def commit(self, conversation: Conversation, changes: Sequence[Change]) -> bool:
        copy, router, now = copy_of(conversation), self._router, self._clock.microseconds()
        namespace, conversation_id = conversation.address
        durable = accessed = grows = False
        for change in changes:
            # A retry must not be acknowledged on weaker terms than the write that it repeats.
            durable = durable or change.durable or (change.replayed and router.wait_replicas > 0)
            accessed = accessed or bool(change.accessed)
            grows = grows or change.grows
        name = self._name
        if copy.misses:
            # One miss is an old copy. A second is a race, which a busier replica could win for ever.
            name += b"%d" % min(SECOND, copy.misses * SECOND // 10)
        group, claim = (copy.partition,), (copy.namespace, conversation_id, copy.token, name)
        # Were the index left to call it due when this copy does not, the sweeper would never be done with it.
        misfiled = copy.token and copy.marks.due <= now < conversation.sweep_due()
        if not (durable or accessed or (misfiled and changes)):
            return self._settle(conversation, copy, await router.run(scripts.COMMIT, group, *claim))

        plan = self._planner.plan(conversation, copy, changes, now)
        script = scripts.COMMIT_GROWING if grows else scripts.COMMIT
        words: Command = (b"1", router.prefixes[copy.partition], *claim, plan.packed, *plan.values)
        usage = self._ledger.account(namespace).usage
        _reserve(usage, plan, 1)
        try:
            reply = await router.call(script, copy.partition, words, durable, durable)
        except Failure as failure:
            if failure.reason is not Reason.STORE_FULL:
                raise
            # A full Valkey refuses before it compares, and on a current copy this might add nothing.
            if not isinstance(reply := await router.run(scripts.COMMIT, group, *claim), list):
                raise
        finally:
            _reserve(usage, plan, -1)
        if not isinstance(reply, list):
            copy.token, copy.marks = plan.token, plan.marks
            if reply:
                self._ledger.note(namespace, copy.partition, reply)
                self._deadlines.expect(copy.partition, plan.marks.due)
        return self._settle(conversation, copy, reply)

    def _settle(self, conversation: Conversation, copy: Copy, reply: Any) -> bool:
        if isinstance(reply, list):
            copy.misses += 1
            copy.waits, copy.behind = reply
            return False
        copy.misses, copy.behind = 0, None
        self._cache.keep(conversation, copy)
        return True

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
        self._cache.keep(conversation, copy_of(conversation))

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
    for entry in plan.handovers:
        if entry.marked:
            usage.marked_bytes += sign * entry.size
        else:
            usage.promoted_bytes += sign * entry.size
