"""An index of the prompt's record, so that a step reads only what is new.

It is a view, so each replica has its own. It takes in the record's steps as they come, and the conversation
drops it when the record is replaced or a change to it is undone.
"""

from bisect import bisect_left
from collections.abc import Iterable

from msgspec import Struct

from workmem_server.core.context import Context, shown_text
from workmem_server.core.conversation import RECORD_VIEW, Conversation
from workmem_server.core.formats import FORMATS, MOST_MARKERS, Format, marker_lifetimes
from workmem_server.core.item import Item
from workmem_server.core.record import Entry, PromptRecord, Source, Step
from workmem_server.recall.prompts.memory import has_context
from workmem_server.recall.prompts.news import is_news

NO_CONTEXT = ("context", "budget")


class Sent(Struct, frozen=True):
    """What a caller was given, and so need not be given again."""

    cursor: str = ""
    steps: int = 0
    messages: int = 0
    # The indexes at which cache points were wanted.
    marks: tuple[int, ...] = ()
    # Hashes of the request's arguments, and of each borrowed item, whose changes no view hears of.
    arguments: int = 0
    borrowed: dict[str, int] = {}


class Outline:
    __slots__ = (
        "_marked",
        "_news",
        "_shown",
        "_steps",
        "altered",
        "borrowed",
        "dropped",
        "entries",
        "sent",
        "texts",
        "whole",
    )

    def __init__(self, shown: dict[str, Source]) -> None:
        self._shown, self._steps = shown, 0
        self.entries: list[Entry] = []
        # The JSON of the messages that workmem made or altered.
        self.texts: list[str] = []
        self.dropped: set[tuple[str, str]] = set()
        # Ids: of the other conversations' items, and of this one's that are stored and shown whole.
        self.borrowed: dict[str, None] = {}
        self.whole: set[str] = set()
        # For each lifetime of a cache marker, the indexes of the messages that were stored with one.
        self._marked: dict[str, list[int]] = {}
        # The last result of `is_news`, which needs the context parsed, by its text's hash and the digest.
        self._news: dict[tuple[int, int], bool] = {}
        # The last answer that had a cursor, and the ids of the shown items that have changed since.
        self.sent = Sent()
        self.altered: set[str] = set()

    def changed(self, old: Item | None, new: Item | None) -> None:
        if (item := old or new) is not None and (source := self._shown.get(item.id)) is not None:
            self.altered.add(item.id)
            self._note_whole(item.id, source.whole and new is not None)

    def leaves_out(self, context: Context, shown: int) -> bool:
        """Whether a context did not fit, and the prompt lacks this one. `shown` is as for `is_news`."""
        if NO_CONTEXT not in self.dropped:
            return False
        if (key := (hash(context.text), shown)) not in self._news:
            self._news = {key: is_news(shown_text(context), shown)}
        return self._news[key]

    def marked_from(self, start: int) -> Iterable[int]:
        """The messages whose stored markers may be kept in a prompt of `start` or more messages.

        Newer markers are preferred, so older ones than these are taken off every such prompt.
        """
        for indexes in self._marked.values():
            yield from indexes[max(0, bisect_left(indexes, start) - MOST_MARKERS) :]

    def catch_up(self, conversation: Conversation, record: PromptRecord) -> None:
        for step in record.steps[self._steps :]:
            self._add(conversation, step, FORMATS[record.head.options.style])

    def _add(self, conversation: Conversation, step: Step, style: Format) -> None:
        stored = conversation.items
        # Reading a message may be stopped, so nothing is changed until all are read.
        lifetimes = [
            marker_lifetimes(style, entry.text or stored[entry.id].message) for entry in step.entries
        ]
        for index, found in enumerate(lifetimes, len(self.entries)):
            for lifetime in found:
                self._marked.setdefault(lifetime, []).append(index)
        self._steps += 1
        self.entries += step.entries
        self.texts += [entry.text for entry in step.entries if entry.text]
        if has_context(step.memory):
            # That an earlier context did not fit says nothing of the next one.
            self.dropped.discard(NO_CONTEXT)
        self.dropped.update(step.dropped)
        for source in step.sources:
            self._note_whole(source.id, source.whole and source.id in stored)
            if not source.id.startswith(conversation.id_prefix):
                self.borrowed[source.id] = None

    def _note_whole(self, item_id: str, whole: bool) -> None:
        if whole:
            self.whole.add(item_id)
        else:
            self.whole.discard(item_id)


def outline_of(conversation: Conversation, record: PromptRecord) -> Outline:
    """`record` is the conversation's."""
    outline = conversation.views.get(RECORD_VIEW)
    if not isinstance(outline, Outline):
        outline = conversation.views[RECORD_VIEW] = Outline(conversation.shown)
    outline.catch_up(conversation, record)
    return outline
