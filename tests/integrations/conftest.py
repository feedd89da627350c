import os

import pytest

import workmem

# The frameworks would send traces to their vendors. Each reads its variable only once, so a fixture could
# come too late.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="true", LANGSMITH_TRACING_V2="false")


@pytest.fixture
async def async_client(server):
    async with workmem.AsyncClient(server.target, timeout=30) as client:
        yield client


@pytest.fixture(params=["Client", "AsyncClient"])
def either_client(request, client, async_client):
    return client if request.param == "Client" else async_client
