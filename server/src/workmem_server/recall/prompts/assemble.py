"""Assemble: a prompt within a budget.

Room goes first to what must be there (leading system messages, pinned items, lasting exchanges, the newest
user message and the newest exchange), then to the context, then to a summary. History and recall share the
rest.

Invariant: every item is either in `Prompt.items` or in `Prompt.dropped`, once.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse, islice

from msgspec.structs import replace

from workmem_server.core.conversation import Address, Conversation, by_sequence
from workmem_server.core.edit import Edit
from workmem_server.core.errors import Failure, Reason
from workmem_server.core.formats import MESSAGE_FRAMING, style_for
from workmem_server.core.item import Item, Lane
from workmem_server.core.slices import not_briefly
from workmem_server.recall.prompts.borrowed import Borrowed, lenders
from workmem_server.recall.prompts.framing import REPLY_FRAMING, pinned_text
from workmem_server.recall.prompts.history import History
from workmem_server.recall.prompts.layout import OPENING, lay_out
from workmem_server.recall.prompts.memory import MemoryBlock, Omissions, allowed_items
from workmem_server.recall.prompts.notes import NoteOrder
from workmem_server.recall.prompts.prompt import Prompt
from workmem_server.recall.prompts.styles import Style, check_style
from workmem_server.recall.query import Recall

DEFAULT_SHARE = 0.25
_UNLIMITED = 2**62
# How the id of a pending message begins. No stored item's does.
_PENDING = "pending-"
# Notes are given room in steps, so that history does not move each time that one changes.
_RESERVE_STEPS = 4
_CUT_SHORT = "recall left out older messages, which are not indexed yet; the next call covers more"
_NOTES = frozenset([Lane.NOTES])
# A prompt within both of these takes about a millisecond.
_BRIEF_TOKENS, _BRIEF_ITEMS = 4000, 1000


class Assembled(Prompt, frozen=True):
    # Ids, by the reason why they were left out.
    dropped: dict[str, list[str]]
    warnings: tuple[str, ...]


class Assemble(Recall, frozen=True, kw_only=True):
    max_tokens: int | None = None
    categories: frozenset[str] | None = None
    recall_share: float = DEFAULT_SHARE
    style: Style = Style.OPENAI
    # Messages that follow the transcript in this prompt alone.
    pending: tuple[Item, ...] = ()
    include: tuple[str, ...] = ()

    def draws_on(self, conversation: Conversation, owner: str) -> tuple[list[Address], str]:
        return lenders(conversation, owner, self.include), self.query

    def text_to_rank(self, conversation: Conversation) -> str | None:
        """With no notes, nothing is ranked unless the transcript has to be trimmed."""
        items = len(conversation.items) + len(self.pending)
        tokens = conversation.tokens + sum(each.tokens for each in self.pending) + MESSAGE_FRAMING * items
        tokens += conversation.context.size if conversation.context else 0
        # Half of the budget is left for what a prompt adds.
        fits = self.max_tokens is None or 2 * tokens <= self.max_tokens
        if fits and not (conversation.notes or conversation.compacted):
            return None
        return Recall.text_to_rank(self, conversation)

    def run(self, edit: Edit) -> Assembled:
        conversation = edit.conversation
        self.check_dimension(conversation)
        tokens = min(conversation.tokens, self.max_tokens or _UNLIMITED)
        if tokens > _BRIEF_TOKENS or len(conversation.items) > _BRIEF_ITEMS:
            not_briefly()
        return _Assembly(self, edit).prompt()


def _placed(pending: tuple[Item, ...], conversation: Conversation) -> list[Item]:
    """As if they had been appended."""
    leading = not conversation.messages or conversation.messages[-1].shape.leading
    placed = []
    for sequence, message in enumerate(pending, conversation.header.sequence + 1):
        leading = leading and message.shape.role == "system"
        shape = replace(message.shape, leading=leading)
        placed.append(replace(message, id=f"{_PENDING}{sequence}", sequence=sequence, shape=shape))
    return placed


class _Assembly:
    def __init__(self, request: Assemble, edit: Edit) -> None:
        self.request, self.edit, self.conversation = request, edit, edit.conversation
        self.budget = _UNLIMITED if request.max_tokens is None else request.max_tokens
        self.dropped: Omissions = defaultdict(list)
        pending = _placed(request.pending, self.conversation)
        self.style = style_for(request.style.format, self.conversation.messages, pending)
        self.history = History(self.conversation, pending, self.dropped, user_first=self.style.user_first)
        self.borrowed = Borrowed(edit, request.include, request.searcher)
        self.memory = MemoryBlock(edit.rules.count_tokens, edit.now)
        self.pinned, self.cut_short = "", False
        self.pinned_items: list[Item] = []
        # The cost of what stays the same from turn to turn.
        self.stable = REPLY_FRAMING + self.history.fixed_cost
        if self.history.needs_opening:
            self.stable += MESSAGE_FRAMING + edit.rules.count_tokens(OPENING)

    def prompt(self) -> Assembled:
        self._pin()
        self._check_budget()
        context, history = self.conversation.context, self.history
        if context is not None and not self.memory.add_context(
            context.text, self._room() - history.required_cost
        ):
            self.dropped["budget"].append("context")
        if self.memory.tokens + history.summary_cost + history.required_cost <= self._room():
            history.keep_summary()
            self.stable += history.summary_cost
        stranded_summary = (message for message in history.stranded if message.shape.summary)
        self.memory.add_messages(stranded_summary, self._room() - history.required_cost)
        notes = allowed_items(
            self.borrowed.notes + self.conversation.notes, self.request.categories, self.dropped
        )
        start, cost = self._share(notes)
        return self._write(start, cost, notes)

    def _room(self) -> int:
        """For history and for what changes."""
        return max(0, self.budget - self.stable)

    def _pin(self) -> None:
        for item in allowed_items(
            self.borrowed.pinned + self.conversation.pinned, self.request.categories, self.dropped
        ):
            if item.volatile:
                self.memory.add_pinned(item)
            else:
                self.pinned_items.append(item)
        self.pinned, tokens = pinned_text(self.pinned_items, self.edit.rules.count_tokens)
        self.stable += tokens + MESSAGE_FRAMING if self.pinned else 0

    def _check_budget(self) -> None:
        needed = self.stable + self.memory.tokens + self.history.required_cost
        if needed > max(self.budget, REPLY_FRAMING):
            lasting = "the messages that hold earlier history or tools, " if self.history.has_lasting else ""
            message = (
                f"is {self.budget:,}, but the system messages, {lasting}the pinned items, the newest "
                f"user message and the newest exchange need {needed:,} tokens"
            )
            raise Failure(Reason.BUDGET_TOO_SMALL, message, "max_tokens", needed=needed)

    def _share(self, notes: list[Item]) -> tuple[int, int]:
        """Fills the memory. Returns the history's start and cost."""
        history, memory, share = self.history, self.memory, self.request.recall_share
        room = self._room() - memory.tokens
        # When what is required takes most of the budget, recall must not take all that it leaves.
        most = int(min(share * self.budget, max(share, 0.5) * (room - history.required_cost)))
        reserve = memory.cost_of_notes(notes, most) if history.ids and self.budget != _UNLIMITED else 0
        start, cost = self._trim(room, reserve)
        if start == 0:
            reserve = room - cost
        elif reserve:
            step = max(1, int(share * self.budget) // _RESERVE_STEPS)
            reserve = min(most, -(-reserve // step) * step)
            start, cost = self._trim(room, reserve)

        ranking = older = None
        has_older = bool(start or self.conversation.compacted)
        if notes or (has_older and most):
            # The query is often the newest user message, which would otherwise be its own best match.
            ranking = self.request.rank(self.conversation, generous=False, without=history.never_recalled())
            self.cut_short = ranking is not None and ranking.cut_short
        if ranking and has_older and ranking.any_message(self._recall_before(start), most):
            reserve = most
            start, cost = self._trim(room, reserve)
            present = {message.id for message in history.leading + history.messages(start)}
            passages = ranking.passages(self._recall_before(start))
            older = (message for message, _ in passages if message.id not in present)
        matches = self.borrowed.matches_with(ranking.matches(_NOTES) if ranking and notes else ())
        barred = {item_id for ids in self.dropped.values() for item_id in ids}
        ranked = NoteOrder(notes, matches, barred, self.edit.now, self.edit.policy.half_life)
        self._recall(ranked, older, memory.tokens + reserve)
        return start, cost

    def _recall_before(self, start: int) -> int:
        """The sequence below which there are messages that the history lacks."""
        compacted = self.conversation.compacted
        return max(self.history.sequence_at(start), compacted[-1].sequence + 1 if compacted else 0)

    def _trim(self, room: int, reserve: int) -> tuple[int, int]:
        # The blocks follow from what is stable alone. What changes would move the marks at every turn.
        step = max(1, int(self.request.recall_share * self.budget) // _RESERVE_STEPS)
        usual = self._room() - min(-(-reserve // step), _RESERVE_STEPS) * step
        return self.history.trim(room - reserve, max(usual, self._room() // 4))

    def _recall(self, ranked: NoteOrder, older: Iterator[Item] | None, limit: int) -> None:
        memory = self.memory
        if older is not None:
            # The best match of each kind comes first. Then notes may have up to half of the room.
            half = (memory.tokens + limit) // 2
            memory.add_notes(islice(ranked.matching(), 1), limit)
            memory.add_messages(islice(older, 1), limit, self.request.query)
            memory.add_notes(ranked, half)
            memory.add_messages(older, limit, self.request.query)
        memory.add_notes(ranked, limit)

    def _write(self, start: int, cost: int, notes: list[Item]) -> Assembled:
        history, recalled, edit = self.history, self.memory.items, self.edit
        kept = history.messages(start)
        present = {*recalled, *[message.id for message in history.leading + kept]}
        stranded = [message.id for message in history.stranded if message.id not in present]
        present.update(stranded)
        self.dropped["budget"] += filterfalse(present.__contains__, history.ids)
        self.dropped["budget"] += [note.id for note in notes if note.id not in recalled]
        self.dropped["compacted"] += [
            each.id for each in self.conversation.compacted if each.id not in present
        ]
        self.dropped["before_first_user"] += stranded
        if not self.request.peek:
            # In the lane's order, each is found close to the one before.
            for note in sorted(self.memory.matching_notes, key=by_sequence):
                if note.id not in self.borrowed.items:
                    recalled[note.id] = edit.access(note)

        pinned, memory = self.pinned, self.memory.text()
        warnings = check_style(self.request.style, history.leading + kept)
        if self.cut_short:
            warnings += (_CUT_SHORT,)
        system, messages = lay_out(self.style, history, kept, pinned, memory)

        items = [*history.leading, *self.pinned_items, *kept, *recalled.values()]
        edit.charge(
            sum([item.size for item in items]) * 3 + 2 * len(memory) + 48 * len(self.conversation.items)
        )
        tokens = self.stable + cost + self.memory.tokens if items or memory else 0
        text = "\n".join(filter(None, (pinned, memory)))
        if self.request.pending:
            items = [item for item in items if not item.id.startswith(_PENDING)]
            for ids in self.dropped.values():
                ids[:] = [item_id for item_id in ids if not item_id.startswith(_PENDING)]
        dropped = {reason: ids for reason, ids in self.dropped.items() if ids}
        last, origins = self.conversation.last_sequence, self.borrowed.origins
        return Assembled(messages, system, text, tokens, items, last, origins, dropped, warnings)
