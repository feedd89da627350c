"""LangGraph graphs for the checkpointer's tests. As a program, it runs one up to its interrupt."""

import operator
import sys
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

import workmem
from workmem.integrations.langgraph import WorkmemSaver


def thread(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def line(state, **nodes):
    """A builder whose nodes run one after another."""
    builder = StateGraph(state).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


def extend(value, writes):
    return [*value, *(element for write in writes for element in write)]


class Log(TypedDict):
    log: Annotated[list, operator.add]


class Kinds(TypedDict):
    """One channel of each kind. The two DeltaChannels rarely snapshot at the same step."""

    constant: str
    log: Annotated[list, operator.add]
    often: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]
    seldom: Annotated[list, DeltaChannel(extend, snapshot_frequency=31)]
    messages: Annotated[list, TranscriptChannel]


def kinds(saver, message_every=1):
    def answer(state):
        n = len(state["log"])
        messages = [] if n % message_every else [{"role": "ai", "content": "", "id": f"a{n}"}]
        return {"log": [n], "often": [n], "seldom": [-n], "messages": messages}

    return line(Kinds, answer=answer).compile(checkpointer=saver)


def approval(saver):
    """Two tasks in parallel: one finishes, and one pauses inside a subgraph."""
    inner = line(Log, draft=lambda _: {"log": ["draft"]}, ask=lambda _: {"log": [interrupt("Send it?")]})
    builder = StateGraph(Log)
    builder.add_node("inner", inner.compile())
    builder.add_node("charge", lambda _: print("charged") or {"log": ["charge"]})
    builder.add_conditional_edges(START, lambda _: [Send("charge", {}), Send("inner", {"log": []})])
    return builder.compile(checkpointer=saver)


if __name__ == "__main__":
    with workmem.Client(sys.argv[1], timeout=60) as client:
        print(approval(WorkmemSaver(client)).invoke({"log": []}, thread())["__interrupt__"][0].value)
