"""Every job that joins a line gets an answer of its own."""

import asyncio

import pytest

from workmem_server import ManualClock
from workmem_server.core.conversation import Address
from workmem_server.core.errors import Reason
from workmem_server.core.limits import MIB, Limits
from workmem_server.core.rules import Rules
from workmem_server.core.transaction import Transaction
from workmem_server.engine.engine import Engine
from workmem_server.recall.search.operation import Search
from workmem_server.stores.memory import MemoryStore

ADDRESS = Address("default", "c")


class WaitingSearch(Search, frozen=True, kw_only=True):
    """It joins the line even where there is nothing to search."""

    def text_to_rank(self, conversation):
        return self.query


class FaultySearch(Search, frozen=True, kw_only=True):
    def text_to_rank(self, conversation):
        raise RuntimeError("a bug")


@pytest.fixture
def engine():
    return Engine(MemoryStore(limits=Limits(), max_memory=MIB, clock=ManualClock()), Rules(), MIB)


async def test_a_fault_in_preparing_a_search_fails_that_search_alone(engine):
    kinds = WaitingSearch, FaultySearch, Search
    jobs = [engine.submit(ADDRESS, Transaction([kind(query="zebra")])) for kind in kinds]
    before, failure, after = await asyncio.gather(*jobs, return_exceptions=True)
    assert failure.reason is Reason.INTERNAL
    assert before.results == after.results == [[]]


async def test_closing_ends_a_job_whose_line_has_not_begun(engine):
    job = engine.submit(ADDRESS, Transaction([WaitingSearch(query="zebra")]))
    await engine.close()
    assert job.cancelled()
