"""The two ways to commit. One is chosen at start-up, from what the store can do.

Both do the same three things: remove what has expired, apply a transaction, and hand the change to the store.
A local store takes it at once, so each transaction is committed directly. A shared store takes a round trip
and may find that another replica wrote first, so jobs queue, commit together, and are applied again if need
be.

A long transaction is applied in slices (see core/slices.py). It has its conversation's line all the while, so
no other transaction sees half of it.
"""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from math import inf
from time import perf_counter
from typing import Generic, TypeVar

from workmem_server.core import expiry
from workmem_server.core.change import Change
from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.errors import Failure, Reason, unavailable
from workmem_server.core.limits import MIB
from workmem_server.core.rules import Rules
from workmem_server.core.slices import Stopped, briefly, pause, sliced, while_awaited
from workmem_server.core.transaction import Outcome, Transaction, apply
from workmem_server.engine.line import Job, Line, as_failure
from workmem_server.engine.recaller import Preparation
from workmem_server.engine.turns import Turns
from workmem_server.stores.base import LocalStore, SharedStore, Store

S = TypeVar("S", bound=Store)
Observer = Callable[[Conversation, Change], None]

# More than a step of a sweep has, whose events are counted afterwards.
_FREED_AT_ONCE = 4096
# The most that one commit to a shared store holds.
_GROUP_JOBS = 128
_GROUP_BYTES = MIB
_GROUP_ITEMS = 4096
# No job is answered before the last of its commit has been applied.
_GROUP_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Swept:
    # What the conversation's `sweep_due` was.
    due: int
    change: Change


class Commits(ABC, Generic[S]):
    def __init__(self, store: S, rules: Rules, observers: list[Observer], turns: Turns) -> None:
        self._store, self._rules, self._observers, self._turns = store, rules, observers, turns

    def at_once(
        self, address: Address, transaction: Transaction, preparation: Preparation | None
    ) -> Outcome | None:
        """Commit without waiting, or return None if the transaction has to join the line."""
        return None

    def sweep_at_once(self, address: Address) -> Swept | None:
        return None

    @abstractmethod
    async def advance(self, address: Address, line: Line) -> None:
        """Take one step towards answering the first jobs in the line."""

    def _sweep(self, conversation: Conversation, now: int) -> Swept:
        due, usage = conversation.sweep_due(), self._store.usage(conversation.address.namespace)
        return Swept(due, expiry.sweep(conversation, now, self._rules, usage))

    def _observe(self, conversation: Conversation, changes: list[Change]) -> None:
        for change, observer in product(changes, self._observers):
            if change.durable:
                observer(conversation, change)
        for change in changes:
            # Freeing all that it removed at once would hold the loop too.
            while len(change.items) > _FREED_AT_ONCE:
                change.items.popitem()
                pause()
            while len(change.events) > _FREED_AT_ONCE:
                del change.events[-64:]
                pause()

    async def _with_removed_items(self, address: Address, outcome: Outcome) -> Outcome | Failure:
        """A receipt holds no payload, so a repeated request finds what it removed in the event log."""
        try:
            for index in outcome.removed:
                item = await self._store.removed_item(address, outcome.revision, outcome.results[index].id)
                outcome.results[index] = item or outcome.results[index]
        except Failure as away:
            return unavailable(str(away), may_have_applied=True)
        return outcome


class DirectCommits(Commits[LocalStore]):
    """A transaction waits only for its search index, expiry, the event log, or a long one ahead of it."""

    def __init__(self, store: LocalStore, rules: Rules, observers: list[Observer], turns: Turns) -> None:
        super().__init__(store, rules, observers, turns)
        self._unpublished: list[tuple[Conversation, Change]] = []

    def at_once(
        self, address: Address, transaction: Transaction, preparation: Preparation | None
    ) -> Outcome | None:
        conversation, now = self._store.checkout(address), self._store.now()
        if conversation.expiry_due() <= now or transaction.request_id in conversation.receipts:
            return None
        if preparation is not None:
            if preparation.may_wait(conversation):
                return None
            transaction = preparation.transaction()
        usage = self._store.usage(address.namespace)
        try:
            outcome, change = briefly(apply, conversation, transaction, now, self._rules, usage)
        except Stopped:
            return None
        self._commit(conversation, change)
        return outcome

    def sweep_at_once(self, address: Address) -> Swept:
        conversation = self._store.checkout(address)
        swept = self._sweep(conversation, self._store.now())
        self._commit(conversation, swept.change)
        return swept

    async def advance(self, address: Address, line: Line) -> None:
        conversation, now = self._store.checkout(address), self._store.now()
        if (job := line.first(conversation)) is not None:
            try:
                if job.transaction is None:
                    job.answer(self.sweep_at_once(address))
                elif conversation.expiry_due() <= now:
                    self.sweep_at_once(address)
                    conversation = self._store.checkout(address)
                if job.transaction is not None and conversation.expiry_due() > now:
                    # The conversation's earlier changes must not be published in the middle of this one.
                    self._publish()
                    with self._store.editing(conversation):
                        work = partial(self._apply, conversation, job.transaction, now)
                        outcome = await sliced(
                            self._turns, address.namespace, while_awaited, job.future, work
                        )
                    job.answer(await self._with_removed_items(address, outcome))
            except Stopped:
                pass
            except Exception as error:
                job.answer(as_failure(error))
        await asyncio.sleep(0)

    def _apply(self, conversation: Conversation, transaction: Transaction, now: int) -> Outcome:
        usage = partial(self._store.usage, conversation.address.namespace)
        outcome, change = apply(conversation, transaction, now, self._rules, usage(), usage)
        if change.durable:
            self._store.commit(conversation, change)
            self._store.publish(conversation, change)
            self._observe(conversation, [change])
        return outcome

    def _commit(self, conversation: Conversation, change: Change) -> None:
        if change.durable:
            self._store.commit(conversation, change)
            if not self._unpublished:
                asyncio.get_running_loop().call_soon(self._publish)
            self._unpublished.append((conversation, change))

    def _publish(self) -> None:
        """Runs once a turn, which keeps this code out of a batch's loop and saves up to 4% of an append.

        The loop runs callbacks in order, so this comes before any call that could have heard of a change.
        """
        committed, self._unpublished = self._unpublished, []
        for conversation, change in committed:
            self._store.publish(conversation, change)
        for (conversation, change), observer in product(committed, self._observers):
            observer(conversation, change)


class QueuedCommits(Commits[SharedStore]):
    """Jobs are applied to this replica's cached state. If the store finds that stale, they are undone."""

    async def advance(self, address: Address, line: Line) -> None:
        conflicts = 0
        while not await self._attempt(address, line):
            conflicts += 1
            if conflicts > 1:
                # Replicas that retry in step would keep defeating each other.
                await asyncio.sleep(random.random() * min(conflicts, 10) / 2000)

    async def _attempt(self, address: Address, line: Line) -> bool:
        """Try to commit the first jobs in the line. Returns False if the cached state was stale."""
        conversation = self._store.checkout(address)
        if (first := line.first(conversation)) is None:
            return True
        changes: list[Change] = []
        answers: list[tuple[Job, object]] = []
        committed = False
        try:
            try:
                brief = len(line) == 1 and self._apply_briefly(conversation, first, changes, answers)
                if not brief:
                    await sliced(
                        self._turns,
                        address.namespace,
                        self._apply,
                        conversation,
                        first,
                        line,
                        changes,
                        answers,
                    )
                committed = await self._store.commit(conversation, changes, self._turns)
            finally:
                if not committed:
                    await sliced(self._turns, address.namespace, _undo, conversation, changes)
            if not committed:
                await self._store.refresh(conversation, self._turns)
                return False
            if not brief and any(change.large for change in changes):
                await sliced(self._turns, address.namespace, self._observe, conversation, changes)
            else:
                self._observe(conversation, changes)
            for job, answer in answers:
                if isinstance(answer, Outcome) and answer.removed:
                    answer = await self._with_removed_items(address, answer)
                job.answer(answer)
        except Exception as error:
            failure = as_failure(error)
            for job in [job for job, _ in answers] or [first]:
                if failure.reason is Reason.STORE_FULL and len(answers) > 1:
                    job.alone = True
                else:
                    job.answer(failure)
        return True

    def _apply_briefly(
        self, conversation: Conversation, job: Job, changes: list[Change], answers: list[tuple[Job, object]]
    ) -> bool:
        """Most lines hold one small job, which this spares a greenlet. False if it has done nothing."""
        now = max(self._store.now(), conversation.header.time)
        if job.transaction is None or conversation.expiry_due() <= now:
            return False
        usage = self._store.usage(conversation.address.namespace)
        try:
            outcome, change = briefly(apply, conversation, job.transaction, now, self._rules, usage)
        except Stopped:
            return False
        except Exception as error:
            answers.append((job, as_failure(error)))
        else:
            answers.append((job, outcome))
            changes.append(change)
        return True

    def _apply(
        self,
        conversation: Conversation,
        first: Job,
        line: Line,
        changes: list[Change],
        answers: list[tuple[Job, object]],
    ) -> None:
        now = max(self._store.now(), conversation.header.time)
        if first.transaction is None or conversation.expiry_due() <= now:
            swept = self._sweep(conversation, now)
            changes.append(swept.change)
            if first.transaction is None:
                answers.append((first, swept))
            if first.transaction is None or conversation.expiry_due() <= now:
                return
        until = inf
        usage, size, counted = self._store.usage(conversation.address.namespace), 0, 0
        for job in (
            [first] if first.alone or len(line) == 1 else islice(line.ready(conversation), _GROUP_JOBS)
        ):
            if job.transaction is None or size > _GROUP_BYTES or perf_counter() > until:
                break
            until = min(until, perf_counter() + _GROUP_SECONDS)
            # Each transaction's quotas count those before it in this commit.
            if counted < len(changes):
                usage, counted = usage.after(changes[-1]), len(changes)
            try:
                outcome, change = while_awaited(
                    job.future, apply, conversation, job.transaction, now, self._rules, usage
                )
            except Stopped:
                if not job.future.done():
                    raise
            except Exception as error:
                answers.append((job, as_failure(error)))
            else:
                answers.append((job, outcome))
                changes.append(change)
                written = map(conversation.items.get, islice(change.items, _GROUP_ITEMS))
                size += sum(item.size for item in written if item)
                size += len(change.items) * (_GROUP_BYTES // _GROUP_ITEMS)


def _undo(conversation: Conversation, changes: list[Change]) -> None:
    for change in reversed(changes):
        change.undo(conversation)


def commits_for(
    store: Store, rules: Rules, observers: list[Observer], turns: Turns
) -> DirectCommits | QueuedCommits:
    if isinstance(store, LocalStore):
        return DirectCommits(store, rules, observers, turns)
    assert isinstance(store, SharedStore), "a store is either local or shared"
    return QueuedCommits(store, rules, observers, turns)
