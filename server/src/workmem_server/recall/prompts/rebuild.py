"""A rebuild: a prompt made afresh from what is stored.

If the whole transcript fits, and the budget is not why it is rebuilt, all of it is shown. Otherwise the
prompt is filled about half, so that it can grow for a long time:

    the instructions and the pinned items
    the first user message, with the summary, the context, notes and the ledger
    the newest user message, and the newest exchanges

This module shares out the room, in the order of need that `_Rebuild.record` follows. backlog.py finds what
could be shown, and plan.py holds what was chosen.
"""

from itertools import chain
from typing import NamedTuple

from workmem_server.core import jsontext
from workmem_server.core.errors import Failure, Reason
from workmem_server.core.exchanges import Exchange
from workmem_server.core.formats import MESSAGE_FRAMING
from workmem_server.core.record import Head, PromptRecord, Rebuild, Source, Step
from workmem_server.core.slices import not_briefly
from workmem_server.recall.prompts import framing
from workmem_server.recall.prompts.backlog import Backlog
from workmem_server.recall.prompts.builder import Builder, must_end_from, open_calls, shown_in
from workmem_server.recall.prompts.ledger import Ledger
from workmem_server.recall.prompts.news import CONTEXT_SHARE, NOTES_SHARE, News
from workmem_server.recall.prompts.plan import Part, Plan
from workmem_server.recall.prompts.writer import JOINT, Piece, cost_of, words_of


class _Shares(NamedTuple):
    """Of the room that is left for history."""

    ledger: float
    recent: float
    # If the exchanges since the last rebuild's ledger fit in this, that ledger is written again as it was. In
    # a chat, where recall fills the budget, the start of the prompt then stays in the provider's cache.
    recent_again: float


USUAL = _Shares(0.37, 0.1, 0.25)
# A chat of short turns grows slowly, so it needs less room to grow. A turn is short below this share of the
# room.
SHORT_TURNS, SHORT_TURN = _Shares(0.58, 0.07, 0.15), 1 / 64
# The reply that the newest user message answers is shown whole up to this share.
LAST_REPLY = 0.35
SUMMARY_SHARE = 0.4
# The ledger takes at most this share of what the newest exchanges leave.
MOST_LEDGER = 0.72
# What a large newest exchange leaves for the memory, to show at least that there is a gap.
_LEAST_MEMORY = 300


def rebuild(builder: Builder, reason: Rebuild, old: Head | None) -> PromptRecord:
    not_briefly()
    builder.start_over()
    return _Rebuild(builder, reason, old).record()


class _Rebuild:
    def __init__(self, builder: Builder, reason: Rebuild, old: Head | None) -> None:
        self.builder, self.writer, self.reason = builder, builder.writer, reason
        self.old = old if old is not None and old.options == builder.options else None
        self.backlog = Backlog(builder)
        self.plan = Plan(builder, self.backlog)
        self.shown: dict[str, Source] = {}
        # What rides in the newest user message, and in the first. They are one block if that is one message.
        self.news = self.memory = builder.news(self.shown)
        self.ledger_sources: list[Source] = []
        self.texts: list[str] = []

    def record(self) -> PromptRecord:
        builder, backlog, plan = self.builder, self.backlog, self.plan
        self._add_newest_user()
        newest = plan.written(exchange) if (exchange := backlog.newest_exchange()) else None
        self._add_first_user(spare=min(newest.tokens, plan.left // 4) if newest else 0)
        for exchange in backlog.lasting_exchanges():
            if not plan.has(exchange) and builder.sendable(exchange):
                plan.take_or_report(plan.written(exchange))
        for_history = plan.left
        if newest and not plan.has(newest.exchange):
            plan.take_or_report(plan.shrunk(newest, plan.left - min(plan.left // 4, _LEAST_MEMORY)))
        context, memory_tokens = self._add_memory()
        recent_from, ledger_tokens = self._add_recent(for_history - memory_tokens)
        self._add_ledger(ledger_tokens)
        self._add_recall_and_write_memory()

        pieces = plan.arranged()
        step = self._step(pieces)
        as_stored = [part.exchange for part in plan.parts.values() if not part.in_words]
        head = Head(
            builder.options,
            builder.edit.revision,
            self.reason,
            through=builder.through(),
            recent_from=recent_from,
            ledger_tokens=ledger_tokens,
            instructions=builder.instructions,
            context=context,
            open_calls=tuple(open_calls(as_stored)),
            last_role=pieces[-1].role,
            last_is_ours=pieces[-1].ours,
            size=step.size,
            must_end_from=must_end_from(as_stored),
            borrowed=builder.borrowed.revisions(),
        )
        return PromptRecord(head, (step,))

    def _require(self, tokens: int) -> None:
        if tokens > self.plan.left:
            budget = self.builder.options.max_tokens
            needed = budget - self.plan.left + tokens
            what = "the instructions, the pinned items and the newest user message"
            message = f"is {budget:,}, but {what} need {needed:,} tokens"
            raise Failure(Reason.BUDGET_TOO_SMALL, message, "max_tokens", needed=needed)

    def _add_newest_user(self) -> None:
        """With the volatile pinned items. Where there is no user message, one is made up."""
        plan, user = self.plan, self.backlog.newest_user
        self.news.add_volatile()
        part = plan.written(Exchange([user])) if user else plan.opening
        self._require(self.news.tokens + part.tokens)
        plan.left -= self.news.tokens + part.tokens
        if user:
            plan.parts[user.id] = part

    def _add_first_user(self, spare: int) -> None:
        """It is cut rather than take the `spare` tokens that the newest exchange needs."""
        plan, first = self.plan, self.backlog.first_user
        if first is None or first.id in plan.parts:
            return
        part = plan.written(Exchange([first]))
        if part.tokens > plan.left - spare // 2:
            cap = plan.left - spare - MESSAGE_FRAMING
            part.pieces = [self.writer.cut(piece, first, cap, strictly=True) for piece in part.pieces]
        if first.shape.anchored:
            # It holds the instructions too.
            self._require(part.tokens)
        if plan.take(part):
            self.memory = self.builder.news({})

    def _add_memory(self) -> tuple[int, int]:
        """The context, the summary and notes. Returns the context's digest, and the tokens taken."""
        memory, room, before = self.memory, self.builder.room, self.memory.tokens
        limit = before + self.plan.left - JOINT
        context = memory.add_context(0, min(int(CONTEXT_SHARE * room), limit - memory.tokens))
        memory.add_summary(self.backlog.summary, self.writer, int(SUMMARY_SHARE * (limit - memory.tokens)))
        memory.add_notes(lambda _: True, (), min(int(NOTES_SHARE * room), (limit - memory.tokens) // 2))
        self.plan.left -= memory.tokens - before
        return context, memory.tokens - before

    def _add_recent(self, for_history: int) -> tuple[int, int]:
        """Returns the sequence from which all is shown whole, and the tokens that the ledger may have."""
        plan, recent = self.plan, self.backlog.recent
        self._reserve_for_made_messages()
        candidates = self._candidates()
        complete = self.backlog.complete and sum(part.tokens for part in candidates) <= plan.left
        if complete and self.reason not in (Rebuild.BUDGET, Rebuild.EVICTED):
            room, ledger, messages = plan.left, 0, len(self.backlog.messages)
        else:
            room, ledger = self._shares(candidates, complete, for_history)
            # So that eviction does not reach the prompt again at once.
            messages = self.builder.edit.policy.max_messages // 2 - len(plan.parts)
        for part in candidates:
            room, messages = room - part.tokens, messages - len(part.exchange.items)
            if room < 0 or messages < 0 or not plan.take(part):
                return part.last.sequence + 1, min(ledger, int(MOST_LEDGER * plan.left))
        if complete or not recent:
            return 0, 0
        return recent[-1].items[0].sequence, min(ledger, int(MOST_LEDGER * plan.left))

    def _reserve_for_made_messages(self) -> None:
        plan, backlog = self.plan, self.backlog
        users = (part.first.sequence for part in plan.parts.values() if part.first.shape.role == "user")
        first_user = min(users, default=0)
        firsts = (exchange.items[0] for exchange in backlog.recent)
        if any(first.sequence < first_user and not first.shape.lasting for first in firsts):
            plan.left -= plan.opening.tokens
        if backlog.ends_with_late_result():
            plan.left -= plan.closing.tokens

    def _candidates(self) -> list[Part]:
        """Newest first, up to the first that cannot fit."""
        found, left = [], self.plan.left
        for exchange in self.backlog.recent:
            if not self.plan.has(exchange):
                found.append(part := self.plan.written(exchange))
                if (left := left - part.tokens) < 0:
                    break
        return found

    def _shares(self, candidates: list[Part], complete: bool, for_history: int) -> tuple[int, int]:
        """The tokens for more exchanges, and for the ledger, in a prompt that must have room to grow."""
        taken = for_history - self.plan.left
        is_chat = not any(part.last.shape.results for part in (*candidates, *self.plan.parts.values()))
        is_slow = sum(part.tokens for part in candidates) < SHORT_TURN * for_history * len(candidates)
        shares = SHORT_TURNS if is_chat and is_slow else USUAL
        room, ledger = int(shares.recent * for_history) - taken, int(shares.ledger * for_history)
        if not taken and candidates and room < candidates[0].tokens <= LAST_REPLY * for_history:
            room, ledger = candidates[0].tokens, ledger - (candidates[0].tokens - room) // 2
        if complete and sum(part.tokens for part in candidates) <= room + ledger:
            return room + ledger, ledger
        if self.old is not None and self.old.recent_from:
            since = [part.tokens for part in candidates if part.last.sequence >= self.old.recent_from]
            if len(since) < len(candidates) and taken + sum(since) <= shares.recent_again * for_history:
                return sum(since), self.old.ledger_tokens
        return room, ledger

    def _add_ledger(self, tokens: int) -> None:
        if tokens <= 0:
            return
        plan, memory, before = self.plan, self.memory, self.memory.tokens
        held = {message.id: message for part in plan.parts.values() for message in part.exchange.items}
        older, spoken = self.backlog.others(held)
        whole = (source.id for piece in plan.pieces() for source in piece.all_sources() if source.whole)
        shown = "\n".join([self.builder.system_text, *(held[each].content for each in whole)])
        # The newest user message follows the ledger, although steps in the ledger may have followed it.
        user = self.backlog.newest_user
        asked = user.sequence if user is not None and memory is not self.news else 0
        ledger = Ledger(
            older, spoken, min(tokens, plan.left - memory.cost_of_opening), shown, asked, self.builder
        )
        memory.memory.add_ledger(ledger.text)
        plan.left -= memory.tokens - before
        self.ledger_sources = list(ledger.sources.values())

    def _add_recall_and_write_memory(self) -> None:
        plan, backlog = self.plan, self.backlog
        newest = plan.part_of(backlog.newest_user) or plan.opening
        first = plan.part_of(backlog.first_user)
        carrier = newest if self.memory is self.news else first or newest
        # A user's words may also come in one message with results.
        asking = plan.part_of(backlog.recent[0].items[0]) if backlog.recent else None
        if asking is not None and asking.pieces and asking.last.shape.results and words_of(asking.last):
            recalled = self.builder.news(self.shown)
            self._recall(recalled, asking)
            self._write(recalled, asking, -1)
        elif backlog.newest_user is not None:
            self._recall(self.news, newest)
        # What happened after the first message is told after it.
        behind = carrier is first and bool(self.ledger_sources or self.builder.conversation.compacted)
        self._write(self.memory, carrier, 0, ahead=not behind)
        if self.news is not self.memory:
            self._write(self.news, newest, 0)

    def _recall(self, news: News, asking: Part) -> None:
        builder, user, pieces = self.builder, asking.last, list(self.plan.pieces())
        in_memory = chain(builder.system_sources, self.memory.sources(), self.ledger_sources)
        sources = chain(in_memory, *(piece.all_sources() for piece in pieces))
        self.shown.update((source.id, source) for source in sources)
        # What stands before the only turn is a greeting at most.
        notes = builder.borrowed.notes + builder.conversation.notes
        if user is self.backlog.first_user and all(note.id in self.shown for note in notes):
            return
        stored = builder.conversation.items
        ranking = builder.ranking(user, sum(each.whole and each.id in stored for each in self.shown.values()))
        limit = news.tokens + min(builder.recall_tokens(user), self.plan.left - JOINT)
        news.add_notes(lambda _: False, builder.note_matches(ranking), (limit - news.tokens) // 2)
        if ranking is not None:
            is_shown = shown_in(
                [jsontext.dump(self.memory.memory.text()), *(piece.entry().text for piece in pieces)]
            )
            news.add_passages(ranking, user, builder.query_for(user), limit - news.tokens, is_shown)

    def _write(self, news: News, part: Part, place: int, *, ahead: bool = True) -> None:
        sources = news.sources() + (self.ledger_sources if news is self.memory else [])
        part.pieces[place] = self.writer.with_text(part.pieces[place], news.memory, sources, ahead=ahead)
        self.texts.insert(0 if news is self.memory else len(self.texts), news.memory.text())

    def _step(self, pieces: list[Piece]) -> Step:
        builder, system = self.builder, ""
        if self.writer.style.system_apart:
            system = builder.system_text
        elif builder.system_text:
            pieces = self._with_system_message(pieces)
        tokens = framing.REPLY_FRAMING + cost_of(pieces) + (builder.system_tokens if system else 0)
        memory = "\n".join(filter(None, [builder.pinned_text, *self.texts]))
        return builder.step(pieces, tokens, memory, system, builder.system_sources)

    def _with_system_message(self, pieces: list[Piece]) -> list[Piece]:
        builder, style, first = self.builder, self.writer.style, pieces[0]
        if len(builder.leading) == 1 and not builder.pinned_text:
            return [*filter(None, [self.writer.message(builder.leading[0])]), *pieces]
        if not builder.leading and (message := style.instructed(first.document(), builder.system_text)):
            tokens = first.tokens + builder.system_tokens
            return [Piece(message, first.role, tokens, first.all_sources()), *pieces[1:]]
        return [Piece(style.write("system", builder.system_text), "system", builder.system_tokens), *pieces]
