"""The jobs that wait for one conversation, in the order in which they came.

A job that needs its search index built keeps its place while that is done. Later jobs pass it, so that a slow
first search holds up no writer. Those from the same sender do not, so a batch keeps its order.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator
from typing import Any

from workmem_server.core.conversation import Conversation
from workmem_server.core.errors import Failure, Reason
from workmem_server.core.transaction import Transaction
from workmem_server.engine.recaller import Preparation

log = logging.getLogger("workmem.engine")


def as_failure(error: BaseException) -> Failure:
    """What to tell the caller. It has no traceback, whose frames would form a cycle with whoever keeps it."""
    if not isinstance(error, Failure):
        log.error("Unexpected fault", exc_info=error)
        message = f"a fault in the server ({type(error).__name__}); its log has the details"
        return Failure(Reason.INTERNAL, message)
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)


class Job:
    """A transaction, or with none a step of a sweep."""

    __slots__ = ("alone", "future", "preparation", "preparing", "sender", "transaction")

    def __init__(
        self, transaction: Transaction | None, sender: object = None, preparation: Preparation | None = None
    ) -> None:
        self.transaction, self.sender, self.preparation = transaction, sender, preparation
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        # The work that it is waiting for, if any.
        self.preparing: asyncio.Task[None] | None = None
        # Commit it by itself. A full store refused a commit that it shared, perhaps for another job's data.
        self.alone = False

    def answer(self, answer: object) -> None:
        if self.future.done():
            return
        if isinstance(answer, Failure):
            self.future.set_exception(answer)
        else:
            self.future.set_result(answer)


class Line:
    # The one that serves it.
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._preparing = 0
        self._changed: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._jobs)

    def join(self, job: Job) -> None:
        self._jobs.append(job)
        self._wake()

    def cancel(self) -> None:
        for job in self._jobs:
            job.future.cancel()

    async def has_work(self) -> bool:
        """Waits until a job may run. Returns False once all are answered."""
        while True:
            if self._preparing:
                self._jobs = deque(job for job in self._jobs if not job.future.done())
            while self._jobs and self._jobs[0].future.done():
                self._jobs.popleft()
            if not (self._jobs and self._preparing) or any(self._unblocked()):
                return bool(self._jobs)
            self._changed = asyncio.get_running_loop().create_future()
            await self._changed

    def first(self, conversation: Conversation) -> Job | None:
        """The first that is `ready`."""
        if self._jobs and (job := self._jobs[0]).preparation is None and not job.future.done():
            return job
        return next(self.ready(conversation), None)

    def ready(self, conversation: Conversation) -> Iterator[Job]:
        """The jobs that can run on this state, in order. It starts the preparation of those that cannot."""
        for job in self._unblocked():
            try:
                work = job.preparation.work_left(conversation) if job.preparation else None
            except Exception as error:
                job.answer(as_failure(error))
                continue
            if work is not None:
                self._prepare(job, asyncio.create_task(work))
                continue
            if job.preparation is not None:
                job.transaction = job.preparation.transaction()
            yield job

    def _unblocked(self) -> Iterator[Job]:
        blocked = set()
        # By index, because jobs may join while the one that was yielded is suspended.
        for index in range(len(self._jobs)):
            job = self._jobs[index]
            if job.future.done() or job.sender in blocked:
                continue
            if job.preparing is None:
                yield job
            # Tested after the yield, since that is when `ready` may have begun to prepare it.
            if job.preparing is not None and job.sender is not None:
                blocked.add(job.sender)

    def _prepare(self, job: Job, task: asyncio.Task[None]) -> None:
        def give_up(_: object) -> None:
            task.cancel()

        def finished(_: object) -> None:
            job.future.remove_done_callback(give_up)
            job.preparing = None
            self._preparing -= 1
            if not task.cancelled() and (error := task.exception()) is not None:
                job.answer(as_failure(error))
            self._wake()

        job.preparing = task
        self._preparing += 1
        job.future.add_done_callback(give_up)
        task.add_done_callback(finished)

    def _wake(self) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)
