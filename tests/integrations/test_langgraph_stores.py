"""The checkpointer on every store."""

import subprocess
import sys
from datetime import timedelta

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.types import Command

from tests.support import graphs
from tests.support.graphs import thread
from workmem.integrations.langgraph import WorkmemSaver


async def test_conformance(async_client):
    @checkpointer_test(name="WorkmemSaver")
    async def saver():
        yield WorkmemSaver(async_client)

    results = (await validate(saver)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert len(results) >= 8
    assert all(result.passed and result.tests_passed for result in results.values())


@pytest.mark.parametrize("store", ["valkey"], indirect=True)
def test_a_graph_paused_in_one_process_resumes_weeks_later_in_another(server, client, clock, capsys, request):
    command = [sys.executable, "-m", "tests.support.graphs", server.target]
    first = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=100)
    assert first.stdout == "charged\nSend it?\n", first.stderr
    clock.advance(timedelta(days=29))

    graph = graphs.approval(WorkmemSaver(client))
    assert graph.invoke(Command(resume="sent"), thread()) == {"log": ["charge", "draft", "sent"]}
    assert capsys.readouterr().out == "", "the task that had finished ran again"


def test_pruning_keeps_what_the_latest_needs(client):
    graph = graphs.kinds(WorkmemSaver(client, keep_checkpoints=2))
    for _ in range(12):
        state = graph.invoke({"log": []}, thread())
    assert state["often"] == state["log"] == list(range(12))
    assert len(state["messages"]) == len(state["seldom"]) == 12
    assert len(list(graph.get_state_history(thread()))) < 12
