"""The one entry for every transaction.

`submit` gives a transaction its place in its conversation's order. If nothing is ahead of it, the store can
commit without waiting and the work is brief, it is answered on the spot. Otherwise it joins the
conversation's line, which one task serves in slices and which exists only while someone is in it. Callers
wait on futures, so a cancelled call never interrupts a commit: it is either undone before that, or goes on.
"""

import asyncio
from typing import Any

from workmem_server.core.conversation import Address
from workmem_server.core.rules import Rules
from workmem_server.core.transaction import Outcome, Transaction
from workmem_server.engine.commits import Observer, Swept, commits_for
from workmem_server.engine.line import Job, Line
from workmem_server.engine.recaller import Recaller
from workmem_server.engine.turns import Turns
from workmem_server.stores.base import Store


class Engine:
    def __init__(self, store: Store, rules: Rules, index_bytes: int) -> None:
        self.store = store
        self.rules = rules
        self.turns = Turns()
        self.recaller = Recaller(index_bytes, self.turns, self.transact)
        # Called with each committed change that wrote something, by the loop's next turn. One that goes
        # through a large change must `pause`; none may use `checkpoint`.
        self.observers: list[Observer] = []
        self._commits = commits_for(store, rules, self.observers, self.turns)
        self._lines: dict[Address, Line] = {}

    @property
    def mutexes(self) -> int:
        """How many conversations have a line."""
        return len(self._lines)

    def submit(
        self, address: Address, transaction: Transaction, sender: object = None
    ) -> Outcome | asyncio.Future[Outcome]:
        """The outcome, or a future of it that can be cancelled to give up the place. Either may be a Failure.

        While a transaction waits for its search index, later ones pass it, unless they have the same
        `sender`.
        """
        preparation = self.recaller.preparation(transaction)
        if address not in self._lines:
            outcome = self._commits.at_once(address, transaction, preparation)
            if outcome is not None:
                return outcome
        return self._join_line(address, Job(transaction, sender, preparation))

    async def transact(self, address: Address, transaction: Transaction) -> Outcome:
        """`submit`, and wait for the outcome."""
        answer = self.submit(address, transaction)
        return answer if isinstance(answer, Outcome) else await answer

    def sweep_step(self, address: Address) -> Swept | asyncio.Future[Swept]:
        """Remove one step's worth of what has expired."""
        swept = None if address in self._lines else self._commits.sweep_at_once(address)
        return swept or self._join_line(address, Job(None))

    async def close(self) -> None:
        lines = list(self._lines.values())
        for line in lines:
            # A task that has not begun would never get to cancel its jobs.
            line.cancel()
            line.task.cancel()
        await asyncio.gather(*(line.task for line in lines), return_exceptions=True)

    def _join_line(self, address: Address, job: Job) -> asyncio.Future[Any]:
        if (line := self._lines.get(address)) is None:
            line = self._lines[address] = Line()
            line.task = asyncio.create_task(self._serve(address, line))
        line.join(job)
        return job.future

    async def _serve(self, address: Address, line: Line) -> None:
        try:
            while await line.has_work():
                await self.turns.take(address.namespace)
                await self._commits.advance(address, line)
        finally:
            del self._lines[address]
            line.cancel()
