"""Fixtures for testing code that uses workmem: the real server, in this process, on a clock that you move.

pytest loads this in every session. So it is a package of its own, and imports workmem only in its fixtures.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from workmem import AsyncClient, Client
    from workmem_server import EmbeddedServer, ManualClock

# Generous, so that a busy test machine fails no call.
_TIMEOUT = 30


@pytest.fixture
def workmem_settings() -> dict[str, Any]:
    """The server's settings, such as {"max_items": 7}. Override or parametrize this fixture."""
    return {}


@pytest.fixture
def workmem_clock() -> ManualClock:
    """The server's clock. It stands still until you call `advance(seconds)`."""
    from workmem_server import ManualClock

    return ManualClock()


@pytest.fixture
def workmem_server(workmem_clock: ManualClock, workmem_settings: dict[str, Any]) -> Iterator[EmbeddedServer]:
    """An empty server on a free loopback port, for this test alone. Its address is `.target`."""
    from workmem_server import embedded

    with embedded(workmem_clock, **workmem_settings) as server:
        yield server


@pytest.fixture
def workmem_client(workmem_server: EmbeddedServer) -> Iterator[Client]:
    """A `workmem.Client` of `workmem_server`."""
    from workmem import Client

    with Client(workmem_server.target, timeout=_TIMEOUT) as client:
        yield client


@pytest.fixture
def workmem_async_client(workmem_server: EmbeddedServer) -> Iterator[AsyncClient]:
    """A `workmem.AsyncClient` of `workmem_server`. It works under any runner of asyncio tests."""
    import asyncio

    from workmem import AsyncClient

    client = AsyncClient(workmem_server.target, timeout=_TIMEOUT)
    yield client
    # With a factory, the runner leaves the thread's current loop to whichever plugin owns it.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(client.close())
