"""What is particular to the Valkey store. Its share of the common behaviour is in tests/contract."""

import pytest

from tests.support.proxy import Proxy
from tests.support.valkey import used_as_store


@pytest.fixture
def store(shared_valkey):
    yield from used_as_store(shared_valkey)


@pytest.fixture
def valkey(shared_valkey, store):
    """A client of the server behind `store`."""
    return shared_valkey.node.client


@pytest.fixture
def proxy(shared_valkey):
    """Between a replica and Valkey, if the replica is started with `store=proxy.url`."""
    with Proxy(shared_valkey.node.address) as proxy:
        proxy.url = f"redis://{proxy.target}"
        yield proxy
