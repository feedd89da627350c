"""A handle's copy of its last prompt, to which the server sends only patches (see PromptPatch).

A copy never changes and shares no dict with a caller. So callers may alter what they get, calls may overlap,
and a prompt's lists can be made long after the handle has moved on.
"""

from __future__ import annotations

import json
from functools import cached_property
from math import exp2
from typing import NamedTuple

from workmem._message_bytes import load_message, load_messages
from workmem._template import Template
from workmem.results import Prompt, _lazy_prompt
from workmem.v1 import item_pb2, recall_pb2
from workmem.v1.prompt_pb2 import LoopPrompt

# A handle keeps no more than this. Past it, the next call gets the whole prompt.
MOST_BYTES = 16 * 2**20
# A small dict, with its place in a template.
_NODE_BYTES = 400
_EMPTY = Template()


class KeptPrompt(NamedTuple):
    cursor: str
    system: str
    text: str
    # The request's arguments, the messages, and by index those that the request has with other cache markers.
    arguments: Template
    messages: Template
    replaced: dict[int, Template]
    # Each answer without its messages, serialized.
    answers: tuple[bytes, ...]
    # About how much memory all its answers have taken.
    size: int

    def patched(self, wire: LoopPrompt) -> KeptPrompt:
        """Takes the messages out of `wire`."""
        patch, request = wire.patch, wire.request
        old = self if patch.continues else NOTHING
        size = old.size + wire.ByteSize()
        messages = old.messages.plus(load_messages(wire.messages_json))
        nodes = len(messages.nodes) - len(old.messages.nodes)
        replaced = old.replaced.copy()
        for index in patch.restored:
            replaced.pop(index, None)
        for index, text in request.replaced_json.items():
            replaced[index] = _EMPTY.plus([load_message(text)])
            nodes += len(replaced[index].nodes)
        wire.messages_json = ""
        request.replaced_json.clear()
        return KeptPrompt(
            patch.cursor,
            old.system or wire.system,
            f"{old.text}\n{wire.text}" if old.text and wire.text else old.text or wire.text,
            _EMPTY.plus([json.loads(request.arguments_json)]) if request.arguments_json else old.arguments,
            messages,
            replaced,
            (*old.answers, wire.SerializeToString()),
            size + _NODE_BYTES * nodes,
        )

    def prompt(self, wire: LoopPrompt) -> Prompt:
        """`wire` is the answer that made this copy."""
        messages, [request] = self.messages.copy(), self.arguments.copy()
        request[wire.request.messages_argument] = marked = messages.copy()
        for index, message in self.replaced.items():
            [marked[index]] = message.copy()
        return _lazy_prompt(
            _Lists(self.answers),
            messages=messages,
            system=self.system,
            text=self.text,
            tokens=wire.tokens,
            last_sequence=wire.last_sequence,
            request=request,
            rebuilt=wire.rebuilt or None,
        )


NOTHING = KeptPrompt("", "", "", _EMPTY, _EMPTY, {}, (), 0)


class _Lists:
    """The items and the dropped of the whole prompt, in their wire form."""

    def __init__(self, answers: tuple[bytes, ...]) -> None:
        self._serialized = answers

    @cached_property
    def _answers(self) -> list[LoopPrompt]:
        return list(map(LoopPrompt.FromString, self._serialized))

    @cached_property
    def items(self) -> list[item_pb2.Item]:
        items: dict[str, item_pb2.Item] = {}
        for answer in self._answers:
            items.update((item.id, item) for item in answer.items)
            for id in answer.patch.gone:
                items.pop(id, None)
        if (patch := self._answers[-1].patch).continues:
            now, half_life = patch.now.ToMicroseconds(), patch.half_life.ToMicroseconds()
            for item in items.values():
                idle = max(0, now - item.accessed_at.ToMicroseconds())
                item.attention = item.importance * exp2(-idle / half_life)
        return list(items.values())

    @property
    def dropped(self) -> list[recall_pb2.Dropped]:
        shown = {item.id for item in self.items}
        earlier = (each for answer in self._answers[:-1] for each in answer.dropped if each.id != "context")
        dropped = {(each.id, each.reason): each for each in (*earlier, *self._answers[-1].dropped)}
        return [each for each in dropped.values() if each.id not in shown]
