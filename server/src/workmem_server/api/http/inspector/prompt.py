"""A prompt as the inspector sees it: its messages, and where each item stands in it or why it is left out.

The prompt is the one that `next_prompt` last gave, or one that `assemble` would give now.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

from workmem_server.api.http.inspector import readable, views
from workmem_server.api.http.inspector.look import Held, Look, Visit
from workmem_server.api.http.inspector.views import View
from workmem_server.api.http.inspector.words import Match, Words
from workmem_server.core import jsontext
from workmem_server.core.context import shown_text
from workmem_server.core.conversation import Address
from workmem_server.core.formats import FORMATS, speaker_of
from workmem_server.core.item import Item, Lane, Payload
from workmem_server.recall.prompts import framing
from workmem_server.recall.prompts.answer import LoopPrompt
from workmem_server.recall.prompts.assemble import Assemble
from workmem_server.recall.prompts.news import is_news
from workmem_server.recall.prompts.next_prompt import LastPrompt

# Where an item stands if the prompt has all of its text, and if it has a part. Any other word is a reason why
# it was left out.
WHOLE = ("shown", "recalled", "ledger")
IN_PART = ("cut", "excerpt", "ledger_part", "changed")

# Remembered text never holds a "<", so it cannot pose as one of these.
_MEMORY = re.compile(f"{re.escape(framing.MEMORY_OPEN)}.*?{framing.MEMORY_CLOSE}", re.DOTALL)
_LEDGER = re.compile(r"(<earlier>\n.*?</earlier>\n)", re.DOTALL)
_RECALLED = re.compile(r"<earlier_messages[ >].*?</earlier_messages>", re.DOTALL)
_CONTEXT = re.compile(r"<context>\n.*?</context>", re.DOTALL)
_EXCERPT = re.compile(r"\(part of item (\w+)\): (.*(?:\n  .*)*)")
_CUT = re.compile(r"\[… cut: [\w ]+ of item (\w+) …\]")


async def read_prompt(
    visit: Visit, address: Address, operation: Assemble | LastPrompt | None
) -> tuple[list[Held], "Prompt | None"]:
    """The conversation and those that it draws on. There is no last prompt while a rebuild is due."""
    look = Look(included=not isinstance(operation, Assemble))
    held, *given = await visit.read(address, look, *filter(None, [operation]))
    everyone = [held, *[await visit.look(lender) for lender in held.lenders]]
    return everyone, Prompt(visit, everyone, given[0]) if any(given) else None


def items_of(everyone: list[Held]) -> Iterator[tuple[Held, Item]]:
    """Of other conversations, a prompt takes only notes and pinned items."""
    for held in everyone:
        for item in held.newest_first(messages=held is everyone[0]):
            yield held, item


def rebuild_due(held: Held) -> str | None:
    """Why there is no last prompt. The record knows only of changes to its own items."""
    if held.record is None:
        return None
    head = held.record.head
    return head.stale or ("expired" if head.expires_at <= held.now else "elsewhere")


class Prompt:
    def __init__(self, visit: Visit, everyone: list[Held], given: Any) -> None:
        self._visit, self._everyone, self._given = visit, everyone, given
        self._held = held = everyone[0]
        self._record = held.record if isinstance(given, LoopPrompt) else None
        self._memory = _MEMORY.findall(given.text)
        self._ledger = "".join(_LEDGER.findall(given.text))
        self._recalled = "".join(_RECALLED.findall(given.text))
        self._excerpts: dict[str, str] = defaultdict(str)
        for item_id, text in _EXCERPT.findall(self._recalled):
            self._excerpts[item_id] += text
        self._messages: list[Item] = []
        # The text around each cut, by the item that it names.
        self._cuts: dict[str, str] = defaultdict(str)
        self._dropped: dict[str, str] = {}
        self._included = {item.id for item in given.items}

    async def stamp(self) -> str:
        """It differs if the view would."""
        stamp = blake2b(" ".join(held.stamp for held in self._everyone).encode(), digest_size=16)
        for text in (self._given.system, *self._given.messages):
            await self._visit.give_way()
            stamp.update(text.encode())
        return stamp.hexdigest()

    async def take_apart(self) -> None:
        """Call this once, before any of the methods below."""
        for number, text in enumerate(self._given.messages, 1):
            await self._visit.give_way()
            self._messages.append(message := readable.as_item(text, number))
            if _CUT.search(own := message.content):
                for memory in self._memory:
                    own = own.replace(memory, "")
                for item_id in set(_CUT.findall(own)):
                    self._cuts[item_id] += own
        if self._record:
            self._dropped = dict(self._given.dropped)
        else:
            for reason, ids in self._given.dropped.items():
                async for some in self._visit.slices(ids):
                    self._dropped.update(dict.fromkeys(some, reason))

    def holds(self, item_id: str) -> bool:
        """The last prompt may still hold an item that has been evicted."""
        return item_id in (self._held.shown if self._record else self._included)

    def standing(self, item: Item) -> str:
        if not self.holds(item.id):
            return self._why_not(item)
        source = self._held.shown[item.id] if self._record else None
        if item.lane is not Lane.MESSAGES:
            rewritten = source and source.revision != item.revision
            return (
                "changed" if rewritten and framing.escape(item.content) not in self._given.text else "shown"
            )
        if source and source.named:
            return "shown"
        older = self._record and item.sequence < self._record.head.recent_from and not item.shape.summary
        if item.id in self._excerpts and not (source and source.whole):
            return "cut" if item.id in self._cuts else "excerpt"
        if source and not source.whole:
            return "ledger_part" if older and item.id not in self._cuts else "cut"
        if item.tokens <= len(self._given.text):
            quoted = framing.quoted("", item.content)
            if quoted in self._recalled:
                return "recalled"
            if older and quoted in self._ledger:
                return "ledger"
        return "shown"

    def _why_not(self, item: Item) -> str:
        if self._record is None:
            # All that `assemble` saw is in it or dropped, but a lender was read again a moment later.
            return self._dropped.get(item.id, "newer")
        head = self._record.head
        if item.hidden or item.kind is Payload.BYTES:
            return "hidden" if item.hidden else "binary"
        categories = head.options.categories
        if item.lane is not Lane.MESSAGES and categories is not None and item.category not in categories:
            return "category"
        if self._dropped.get(item.id, "hidden") not in ("hidden", "category"):
            return self._dropped[item.id]
        if item.lane is not Lane.MESSAGES:
            return "waiting" if item.revision > head.built else "budget"
        if item.shape.summary and item.revision > head.built:
            return "next_rebuild"
        return "compacted" if item.compacted else "newer" if item.sequence > head.through else "budget"

    def _why_no_context(self) -> str | None:
        """Of the present one. The last prompt may have dropped an earlier one, and shown this since."""
        if (context := self._held.context) is None:
            return None
        if self._record is None:
            return self._dropped.get("context")
        if not is_news(shown_text(context), self._record.head.context):
            return None
        return self._dropped.get("context", "waiting")

    async def context_with(self, words: Words) -> tuple[bool, str]:
        """Whether the prompt has these words of the context, and how or why not."""
        reason = self._why_no_context()
        for memory in self._memory:
            if await words.find(_unescaped("".join(_CONTEXT.findall(memory)))):
                return True, "changed" if reason else "shown"
        return False, reason or "unshown"

    async def part_with(self, item: Item, words: Words) -> str | None:
        """Of an item that is shown in part: where the prompt has these words, if it does."""
        if item.lane is not Lane.MESSAGES:
            return "changed" if await words.find(_unescaped(self._given.text)) else None
        summary = self._given.text if item.shape.summary else ""
        parts = {
            "cut": self._cuts.get(item.id, summary),
            "excerpt": self._excerpts.get(item.id, ""),
            "ledger_part": "" if item.id in self._cuts else self._ledger,
        }
        for name, text in parts.items():
            if await words.find(_unescaped(text)):
                return name
        return None

    async def find(self, words: Words) -> Match | None:
        for text in (self._given.system, *(message.content for message in self._messages)):
            if match := await words.find(_unescaped(text)):
                return match
        return None

    async def view(self, rows: int) -> View:
        """The whole prompt, and `rows` items of each group that it lacks or holds only in part."""
        groups: dict[str, list[tuple[Held, Item]]] = {name: [] for name in (*IN_PART, *WHOLE)}
        for held, item in items_of(self._everyone):
            await self._visit.give_way()
            groups.setdefault(self.standing(item), []).append((held, item))
        del groups["shown"]
        return {
            "tokens": self._given.tokens,
            "items": len(self._included),
            "system": self._given.system,
            "rows": await self._rows(),
            "groups": [await self._group(name, found, rows) for name, found in groups.items() if found],
            "context": self._why_no_context(),
            "loop": self._loop() if self._record else None,
        }

    async def _group(self, name: str, found: list[tuple[Held, Item]], rows: int) -> View:
        items = []
        for held, item in found[:rows]:
            await self._visit.give_way()
            lender = None if held is self._held else views.place(held.address.id, held.header.owner)
            items.append(views.item(item) | {"lender": lender})
        return {
            "standing": name,
            "left_out": name not in WHOLE + IN_PART,
            "count": len(found),
            "items": items,
        }

    async def _rows(self) -> list[View]:
        about = []
        for index, message in enumerate(self._messages):
            await self._visit.give_way()
            about.append(
                {
                    "number": message.sequence,
                    "role": message.shape.role,
                    "speaker": speaker_of(message.message),
                    "marked": self._marked(index),
                }
            )
        rows = await readable.rows(self._visit, self._messages, about, None)
        for row in rows if self._memory else ():
            await self._visit.give_way()
            row["blocks"] = [piece for block in row["blocks"] for piece in self._memory_apart(block)]
        return rows

    def _memory_apart(self, block: View) -> Iterator[View]:
        """What workmem added to a message, in blocks of its own."""
        text = block["text"] if block["kind"] == "text" else ""
        memory = (
            next((each for each in self._memory if each in text), None)
            if framing.MEMORY_OPEN in text
            else None
        )
        if memory is None:
            yield block
            return
        before, _, after = text.partition(memory)
        if before := before.strip():
            yield block | {"text": before}
        # Every second piece is a ledger.
        yield {"kind": "memory", "pieces": _LEDGER.split(memory)}
        if after := after.strip():
            yield block | {"text": after}

    def _marked(self, index: int) -> bool:
        """Whether the request has a cache marker in this message."""
        if self._record is None:
            return False
        style, text = FORMATS[self._given.style], self._given.messages[index]
        if (message := self._given.replaced.get(index)) is None:
            message = jsontext.load(text) if style.marker_name and style.marker_name in text else {}
        return bool(message and style.markers(message))

    def _loop(self) -> View:
        assert self._record is not None
        head, steps, marker = self._record.head, self._record.steps, FORMATS[self._given.style].marker_name
        return {
            "style": head.options.style,
            "max_tokens": str(head.options.max_tokens),
            "reason": head.reason,
            # A revision is close to the time of its change.
            "built_at": views.milliseconds(head.built),
            "steps": len(steps),
            "messages": len(self._messages),
            # What it has in common with the prompt before it.
            "same_messages": len(self._messages) - len(steps[-1].entries),
            "same_tokens": steps[-2].tokens if len(steps) > 1 else 0,
            "takes_markers": bool(marker),
            "system_marked": bool(marker) and f'"{marker}"' in self._given.arguments,
        }


def _unescaped(text: str) -> str:
    return text.replace("&lt;", "<").replace("&#91;", "[")
