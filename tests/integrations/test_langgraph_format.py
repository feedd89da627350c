"""Threads outlive releases. `langgraph_format_1.json` holds what the first one stored: never rewrite it."""

import base64
import json
from pathlib import Path

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Command

import workmem
from tests.support import graphs
from tests.support.graphs import thread
from workmem.integrations.langgraph import WorkmemSaver


@pytest.fixture
def store():
    return {}


@pytest.fixture
def saver(client):
    """Over a thread "kinds" that was pruned after 9 turns, and a thread "approval" that is paused."""
    for thread_id, items in json.loads(
        Path(__file__).with_name("langgraph_format_1.json").read_text()
    ).items():
        with client.conversation(f"langgraph:{thread_id}").transaction() as tx:
            for key, value in items.items():
                tx.set(key, base64.b64decode(value) if "#" in key else value, pinned=True, hidden=True)
    return WorkmemSaver(client, keep_checkpoints=2)


def test_format_1_goes_on(saver):
    state = graphs.kinds(saver).invoke({"log": []}, thread("kinds"))
    assert state["constant"] == "set once"
    assert state["log"] == state["often"] == [-n for n in state["seldom"]] == list(range(10))
    assert [message.id for message in state["messages"]] == [f"a{n}" for n in range(10)]
    resumed = graphs.approval(saver).invoke(Command(resume="sent"), thread("approval"))
    assert resumed == {"log": ["charge", "draft", "sent"]}


def test_a_new_thread_names_its_format(client):
    WorkmemSaver(client).put(thread(), empty_checkpoint(), {}, {})
    assert client.conversation("langgraph:t").get_by_key("format").value == 1


def test_a_later_format_is_refused_and_left_alone(client, saver):
    stored = client.conversation("langgraph:kinds")
    stored.update("format", 2)
    revision = stored.stats().revision
    for use in (
        lambda: graphs.kinds(saver).invoke({"log": []}, thread("kinds")),
        lambda: saver.get_tuple(thread("kinds", checkpoint_id="any")),
        lambda: saver.put(thread("kinds"), empty_checkpoint(), {}, {}),
        lambda: list(saver.list(thread("kinds"))),
        lambda: saver.prune(["kinds"]),
        lambda: saver.copy_thread("kinds", "copy"),
        lambda: saver.copy_thread("approval", "kinds"),
    ):
        with pytest.raises(workmem.WorkmemError, match=r"format 2.*upgrade"):
            use()
    assert stored.stats().revision == revision
