"""The one path of every change: take the conversation's mutex, apply the rules, commit.

The mutex is a line of jobs with one task that serves it; it exists only while someone is in it. Callers wait
on futures, so a cancelled call never interrupts a commit. Jobs that have queued up commit together.
"""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct

from workmem_server.core import expiry
from workmem_server.core.change import Change
from workmem_server.core.conversation import Address, Conversation
from workmem_server.core.errors import Failure, Reason, unavailable
from workmem_server.core.item import Item
from workmem_server.core.limits import MIB
from workmem_server.core.operations.transcript import PopMessage
from workmem_server.core.rules import Rules
from workmem_server.core.transaction import Outcome, Run, Transaction, apply, bound, run, settle
from workmem_server.engine.recaller import Recaller, recalls
from workmem_server.stores.base import Store

log = logging.getLogger("workmem.engine")

_GROUP_JOBS = 128
_GROUP_BYTES = MIB

Observer = Callable[[Conversation, Change], None]
Started = Outcome | asyncio.Future[Outcome]


@dataclass(frozen=True, slots=True)
class Swept:
    # What the conversation's `sweep_due` was.
    due: int
    change: Change


class _Job(Struct):
    # None for one step of a sweep.
    transaction: Transaction | None
    future: asyncio.Future[Any]
    # A full store refused it in company, where another job may have been the cause.
    alone: bool = False


def as_failure(error: BaseException) -> Failure:
    """What to tell the caller. It has no traceback, whose frames would form a cycle with whoever keeps it."""
    if not isinstance(error, Failure):
        log.error("Unexpected fault", exc_info=error)
        message = f"a fault in the server ({type(error).__name__}); its log has the details"
        return Failure(Reason.INTERNAL, message)
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)


class Engine:
    def __init__(self, store: Store, rules: Rules, index_bytes: int = 256 * MIB) -> None:
        self.store = store
        self.rules = rules
        self.recaller = Recaller(index_bytes)
        # Called with each committed change that wrote something. They must be quick.
        self.observers: list[Observer] = []
        self._lines: dict[Address, deque[_Job]] = {}
        self._tasks: dict[Address, asyncio.Task[None]] = {}

    @property
    def mutexes(self) -> int:
        return len(self._lines)

    async def transact(self, address: Address, transaction: Transaction) -> Outcome:
        if recalls(transaction):
            return await self.recaller.transact(transaction, partial(self._transact, address))
        return await self._transact(address, transaction)

    async def _transact(self, address: Address, transaction: Transaction) -> Outcome:
        started = self.start(address, transaction)
        return started if isinstance(started, Outcome) else await started

    def start(self, address: Address, transaction: Transaction) -> Started:
        """Take a place in the conversation's order now. Cancel the future to give it up.

        Not for a transaction that `recalls`, which may have to wait before it takes its place.
        """
        ran = self._run_at_once(address, transaction)
        return self._enqueue(address, transaction) if ran is None else self._commit_at_once(bound(ran))

    def start_all(self, jobs: Iterable[tuple[Address, Transaction]]) -> list[Started | Failure]:
        """`start` for each. It runs many and then commits them, which is quicker than taking turns."""
        answers: list[Any] = []
        # Where each conversation's Run stands in `answers`.
        uncommitted: dict[Address, int] = {}
        try:
            for address, transaction in jobs:
                if address in uncommitted:
                    self._commit_all(answers, uncommitted)
                try:
                    ran = self._run_at_once(address, transaction)
                except Exception as error:
                    answers.append(as_failure(error))
                    continue
                if ran is None:
                    answers.append(self._enqueue(address, transaction))
                    continue
                uncommitted[address] = len(answers)
                answers.append(ran)
                change, policy = ran.edit.change, ran.edit.policy
                if change.handovers or change.purge or policy.promote_threshold is not None:
                    # The next one must see what this does to the queue's quotas.
                    self._commit_all(answers, uncommitted)
        finally:
            self._commit_all(answers, uncommitted)
        return answers

    def _commit_all(self, answers: list[Any], uncommitted: dict[Address, int]) -> None:
        for step in (bound, self._commit_at_once):
            for index in uncommitted.values():
                try:
                    if type(answers[index]) is Run:
                        answers[index] = step(answers[index])
                except Exception as error:
                    answers[index] = as_failure(error)
        uncommitted.clear()

    def _run_at_once(self, address: Address, transaction: Transaction) -> Run | None:
        """None if it has to queue. Else it is committed before anything suspends, and needs no mutex."""
        store = self.store
        if store.shared or address in self._lines:
            return None
        conversation, now = store.checkout(address), store.now()
        if conversation.expiry_due() <= now:
            return None
        ran = run(conversation, transaction, now, self.rules, store.usage(address[0]))
        if ran.receipt is None:
            return ran
        # A replay changes nothing, and may need the event log.
        ran.edit.change.undo(conversation)
        return None

    def _commit_at_once(self, ran: Run) -> Outcome:
        conversation = ran.edit.conversation
        outcome, change = settle(ran, self.store.usage(conversation.address[0]))
        self.store.commit_at_once(conversation, change)
        self._announce(conversation, change)
        return outcome

    def sweep_step(self, address: Address) -> Swept | asyncio.Future[Swept]:
        store = self.store
        if store.shared or address in self._lines:
            return self._enqueue(address, None)
        conversation = store.checkout(address)
        swept = self._sweep(conversation, store.now())
        store.commit_at_once(conversation, swept.change)
        self._announce(conversation, swept.change)
        return swept

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _sweep(self, conversation: Conversation, now: int) -> Swept:
        due = conversation.sweep_due()
        return Swept(
            due, expiry.sweep(conversation, now, self.rules, self.store.usage(conversation.address[0]))
        )

    def _announce(self, conversation: Conversation, change: Change) -> None:
        if change.durable:
            for observer in self.observers:
                observer(conversation, change)

    def _enqueue(self, address: Address, transaction: Transaction | None) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        job = _Job(transaction, loop.create_future())
        line = self._lines.get(address)
        if line is None:
            line = self._lines[address] = deque()
            self._tasks[address] = loop.create_task(self._serve(address, line))
        line.append(job)
        return job.future

    async def _serve(self, address: Address, line: deque[_Job]) -> None:
        conflicts = 0
        try:
            while line:
                if line[0].future.done():
                    line.popleft()
                    continue
                conflicts = 0 if await self._attempt(address, line) else conflicts + 1
                if conflicts > 1:
                    # Replicas that retry in step would keep defeating each other.
                    await asyncio.sleep(random.random() * min(conflicts, 10) / 2000)
                elif not self.store.shared:
                    await asyncio.sleep(0)
        finally:
            del self._lines[address], self._tasks[address]
            for job in line:
                job.future.cancel()

    async def _attempt(self, address: Address, line: deque[_Job]) -> bool:
        """Try to commit the jobs at the front of the line. Returns False if the copy was stale."""
        store = self.store
        conversation = store.checkout(address)
        changes: list[Change] = []
        answers: list[tuple[_Job, object]] = []
        committed = False
        try:
            try:
                self._apply(conversation, line, changes, answers)
                committed = await store.commit(conversation, changes)
            finally:
                if not committed:
                    for change in reversed(changes):
                        change.undo(conversation)
            if not committed:
                await store.refresh(conversation)
                return False
            for change in changes:
                self._announce(conversation, change)
            for job, answer in answers:
                if isinstance(answer, Outcome) and answer.replayed and job.transaction:
                    try:
                        await self._restore_popped(address, job.transaction, answer)
                    except Failure as away:
                        # The request did apply, and so did the others of this commit.
                        answer = unavailable(str(away), may_have_applied=True)
                _answer(job, answer)
        except Exception as error:
            failure = as_failure(error)
            for job in [job for job, _ in answers] or [line[0]]:
                if failure.reason is Reason.STORE_FULL and len(answers) > 1:
                    job.alone = True
                else:
                    _answer(job, failure)
        return True

    def _apply(
        self,
        conversation: Conversation,
        line: deque[_Job],
        changes: list[Change],
        answers: list[tuple[_Job, object]],
    ) -> None:
        first, now = line[0], max(self.store.now(), conversation.header.time)
        if first.transaction is None or conversation.expiry_due() <= now:
            swept = self._sweep(conversation, now)
            changes.append(swept.change)
            if first.transaction is None:
                answers.append((first, swept))
            if first.transaction is None or conversation.expiry_due() <= now:
                return
        usage, size, counted = self.store.usage(conversation.address[0]), 0, 0
        # The memory store's quotas are exact, which needs `usage` afresh for each transaction.
        for job in islice(line, _GROUP_JOBS if self.store.shared and not first.alone else 1):
            if job.transaction is None or size > _GROUP_BYTES:
                break
            if job.future.done():
                continue
            if counted < len(changes):
                usage, counted = usage.after(changes[-1]), len(changes)
            try:
                outcome, change = apply(conversation, job.transaction, now, self.rules, usage)
            except Exception as error:
                answers.append((job, as_failure(error)))
            else:
                answers.append((job, outcome))
                changes.append(change)
                for item_id in change.items if len(line) > 1 else ():
                    size += item.size if (item := conversation.items.get(item_id)) else 0

    async def _restore_popped(self, address: Address, transaction: Transaction, outcome: Outcome) -> None:
        """A receipt holds no payload, but the event of a popped message does."""
        for index, (operation, result) in enumerate(
            zip(transaction.operations, outcome.results, strict=True)
        ):
            if isinstance(operation, PopMessage) and isinstance(result, Item):
                outcome.results[index] = (
                    await self.store.removed_item(address, outcome.revision, result.id) or result
                )


def _answer(job: _Job, answer: object) -> None:
    if job.future.done():
        return
    if isinstance(answer, Failure):
        job.future.set_exception(answer)
    else:
        job.future.set_result(answer)
