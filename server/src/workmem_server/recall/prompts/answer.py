"""Reads a prompt off its record: all of it, or only what a caller lacks.

A caller that keeps its prompt gets a cursor with it. If it brings back the last cursor that this replica gave
for this record, it gets a patch. Any other cursor gets the whole prompt, which is always right.
"""

import os
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from workmem_server.core import jsontext
from workmem_server.core.conversation import Conversation
from workmem_server.core.edit import Edit
from workmem_server.core.formats import Message, Request, style_for
from workmem_server.core.item import Item, Payload
from workmem_server.core.record import Entry, PromptRecord, Rebuild, Step
from workmem_server.recall.prompts.borrowed import Borrowed
from workmem_server.recall.prompts.outline import NO_CONTEXT, Outline, Sent, outline_of
from workmem_server.recall.prompts.prompt import Prompt
from workmem_server.recall.prompts.transcript import first_after_leading


class Patch(Struct, frozen=True):
    """As PromptPatch in prompt.proto."""

    cursor: str
    continues: bool
    gone: list[str]
    restored: list[int]


class LoopPrompt(Prompt, frozen=True):
    dropped: list[tuple[str, str]]
    # The provider's request: the JSON of its arguments, the keyword for the messages, and by index those in
    # which a cache marker was set or taken off.
    arguments: str
    keyword: str
    replaced: dict[int, Message]
    style: str
    rebuilt: Rebuild | None
    # Which prompt it is: the revision of its rebuild, and its number of steps.
    built: int
    steps: int
    patch: Patch | None = None


class Answer:
    def __init__(self, edit: Edit, record: PromptRecord, borrowed: Borrowed, rebuilt: Rebuild | None) -> None:
        self._edit, self._record, self._borrowed, self._rebuilt = edit, record, borrowed, rebuilt
        own = edit.conversation.items
        self._stored: Mapping[str, Item] = ChainMap(own, borrowed.items) if borrowed.items else own

    def whole(self, count: int) -> LoopPrompt:
        """The prompt as it was after the record's first `count` steps."""
        steps = self._record.steps[:count]
        entries = [entry for step in steps for entry in step.entries]
        request = self._request(entries, range(len(entries)), _cache_points(steps, len(entries)))
        prompt = self._prompt(0, count, {}, request)
        shown = {item.id for item in prompt.items}
        return replace(prompt, dropped=[pair for pair in prompt.dropped if pair[0] not in shown])

    def after(self, cursor: str) -> LoopPrompt:
        """What the holder of this cursor lacks of the newest prompt."""
        conversation, steps = self._edit.conversation, self._record.steps
        outline = outline_of(conversation, self._record)
        had = outline.sent if cursor and cursor == outline.sent.cursor else Sent()
        marks = _cache_points(steps, len(outline.entries))
        indexes = sorted({*outline.marked_from(had.messages), *had.marks, *marks})
        request = self._request(outline.entries, indexes, marks)
        versions = {each: hash(self._borrowed.items.get(each)) for each in outline.borrowed}
        altered = _altered(outline, had, versions)
        prompt = self._prompt(
            had.steps, len(steps), {each: conversation.shown[each].whole for each in altered}, request
        )

        outline.altered = set()
        outline.sent = sent = Sent(
            os.urandom(12).hex(), len(steps), len(outline.entries), marks, hash(prompt.arguments), versions
        )
        gone = [each for each in altered if each not in self._stored]
        restored = [index for index in indexes if index < had.messages and index not in request.replaced]
        arguments = "" if had.steps and had.arguments == sent.arguments else prompt.arguments
        return replace(prompt, arguments=arguments, patch=Patch(sent.cursor, had.steps > 0, gone, restored))

    def _prompt(self, start: int, end: int, again: dict[str, bool], request: Request) -> LoopPrompt:
        """These steps' part of it. `again` has earlier items to give too, and whether each is shown whole."""
        record, stored, steps = self._record, self._stored, self._record.steps[start:end]
        messages = [entry.text or stored[entry.id].message for step in steps for entry in step.entries]
        new = {source.id: source.whole for step in steps for source in step.sources}
        shown = {each: whole for each, whole in again.items() if each not in new} | new
        items = [
            stored[each] if whole else _without_payload(stored[each])
            for each, whole in shown.items()
            if each in stored
        ]
        text = "\n".join([step.memory for step in steps if step.memory])
        self._edit.charge(sum(map(len, messages)) + len(text) + sum([448 + 2 * item.size for item in items]))
        return LoopPrompt(
            messages,
            "" if start else steps[0].system,
            text,
            record.steps[end - 1].tokens,
            items,
            self._edit.conversation.last_sequence,
            self._borrowed.origins,
            self._dropped(steps),
            jsontext.dump(request.arguments),
            request.field,
            request.replaced,
            record.head.options.style,
            self._rebuilt,
            record.head.built,
            end,
        )

    def _dropped(self, steps: Sequence[Step]) -> list[tuple[str, str]]:
        """Every answer names a context that is still left out, and none names one that was shown since."""
        conversation, record = self._edit.conversation, self._record
        pairs = list(dict.fromkeys([pair for step in steps for pair in step.dropped if pair != NO_CONTEXT]))
        context = conversation.context
        if context is not None and outline_of(conversation, record).leaves_out(context, record.head.context):
            pairs.append(NO_CONTEXT)
        return pairs

    def _request(self, entries: Sequence[Entry], indexes: Sequence[int], marks: Sequence[int]) -> Request:
        """Markers are set and taken off only in the messages at `indexes`, which include `marks`."""
        conversation, system = self._edit.conversation, self._record.steps[0].system
        style = style_for(self._record.head.options.style, conversation.messages[-64:])
        messages = [entries[index].text or self._stored[entries[index].id].message for index in indexes]
        instructions = _instructions(conversation) if system else []
        request = style.request(instructions, system, messages, [indexes.index(mark) for mark in marks])
        request.replaced = {indexes[place]: message for place, message in request.replaced.items()}
        return request


def _altered(outline: Outline, had: Sent, versions: dict[str, int]) -> Iterable[str]:
    """The ids of the shown items that are no longer as they were sent."""
    borrowed = [each for each, version in had.borrowed.items() if versions[each] != version]
    return sorted([*outline.altered, *borrowed]) if had.steps else []


def _instructions(conversation: Conversation) -> list[Message]:
    leading = conversation.messages[: first_after_leading(conversation.messages)]
    return [jsontext.load(message.message) for message in leading if not message.hidden]


def _without_payload(item: Item) -> Item:
    """For an item that is shown in part. The rest of it may be megabytes."""
    return replace(item, kind=Payload.OMITTED, size=0)


def _cache_points(steps: Sequence[Step], messages: int) -> tuple[int, int]:
    """The end, and the end of the prompt before, since a provider looks back only so far for it.

    After a rebuild the second is the first message, which the next rebuild may write again as it is.
    """
    return messages - 1, messages - 1 - len(steps[-1].entries) if len(steps) > 1 else 0
