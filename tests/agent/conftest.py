"""One server for the agent's side, a namespace for each test, and each kind of client."""

import inspect

import pytest

import workmem
from tests.sdk.conftest import dead, space
from workmem_server import ManualClock, embedded

__all__ = ["dead", "space"]


@pytest.fixture(scope="package")
def store_time():
    return ManualClock()


@pytest.fixture(scope="package")
def target(store_time):
    with embedded(store_time) as server:
        yield server.target


@pytest.fixture
def view(target, space):
    """The conversation, as a blocking client of its own sees it."""
    with workmem.Client(target, namespace=space, timeout=30) as client:
        yield client.conversation("c")


@pytest.fixture(params=[workmem.Client, workmem.AsyncClient], ids=["sync", "async"])
def kind(request):
    return request.param


@pytest.fixture
def done(kind):
    """`await done(call)` gives the call's result, which is awaitable only on an async handle."""

    async def finish(returned):
        assert inspect.isawaitable(returned) == (kind is workmem.AsyncClient)
        return await returned if kind is workmem.AsyncClient else returned

    return finish


@pytest.fixture
async def dial(kind, done, target, space):
    """Makes a handle on the conversation, each through a new client, as a replica would."""
    clients = []

    def make(address=target, timeout=30):
        clients.append(kind(address, namespace=space, timeout=timeout))
        return clients[-1].conversation("c")

    yield make
    for client in clients:
        await done(client.close())


@pytest.fixture
def memory(dial):
    return workmem.WorkingMemory(dial())
