import pytest

import workmem


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    """The frameworks would send traces to their vendors."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "true")
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")


@pytest.fixture
async def async_client(server):
    async with workmem.AsyncClient(server.target, timeout=30) as client:
        yield client


@pytest.fixture(params=["Client", "AsyncClient"])
def either_client(request, client, async_client):
    return client if request.param == "Client" else async_client
