"""One conversation as docs/concepts.md describes it, written for clarity and sharing no code with the server.

Times are whole seconds, and a revision is the number of the transaction that made it. An item's `name`
stands for its id, and its `text` is unique to one write.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import inf

DEFAULTS = {
    "max_items": 4,
    "max_tokens": None,
    "max_messages": 6,
    "max_pinned": 3,
    "max_turns": 2,
    "ttl": 40,
    "sliding_ttl": False,
    "idle_ttl": 30,
    "eviction": "fifo",
    "half_life": 4,
    "promote_threshold": None,
}


class Refused(Exception):
    """Its argument is the reason."""


@dataclass
class Item:
    text: str
    lane: str = "notes"
    key: str | None = None
    category: str | None = None
    importance: float = 0.5
    tokens: int = 1
    ttl: float | None = None
    message: dict | None = None
    name: str = ""
    revision: int = 0
    created: int = 0
    accessed: int = 0
    expires: float = inf
    leading: bool = False
    handed_over: bool = False


@dataclass
class Model:
    now: int = 0
    revision: int = 0
    exists: bool = False
    idle_at: float = inf
    overrides: dict = field(default_factory=dict)
    items: list = field(default_factory=list)
    context: dict | None = None
    context_revision: int = 0
    # (kind, cause, the item's name, the text that left)
    events: list = field(default_factory=list)
    # The text and the cause, by (name, revision).
    queue: dict = field(default_factory=dict)
    cleared: bool = False

    @property
    def policy(self):
        return DEFAULTS | self.overrides

    def lane(self, lane):
        return [item for item in self.items if item.lane == lane]

    def keyed(self, key):
        return next((item for item in self.items if key and item.key == key), None)

    def named(self, name):
        return next((item for item in self.items if item.name == name), None)

    def attention(self, item):
        return item.importance * 0.5 ** ((self.now - item.accessed) / self.policy["half_life"])

    def transact(self, steps):
        """The model afterwards, and each step's result. This one stays as it is."""
        after = deepcopy(self)
        after.revision, after.cleared = self.revision + 1, False
        results = [deepcopy(getattr(after, name)(**deepcopy(arguments))) for name, arguments in steps]
        if after.exists and any(name not in ("get_by_key", "messages") for name, _ in steps):
            after._bound_notes()
            after._bound_messages()
            if len(after.lane("pinned")) > after.policy["max_pinned"]:
                raise Refused("LIMIT_EXCEEDED")
            after.idle_at = after.now + after.policy["idle_ttl"]
            if after.cleared and not (after.items or after.context is not None or after.overrides):
                after.exists = False
        return after, results

    def advance(self, seconds):
        self.now += seconds
        idle = self.exists and self.idle_at <= self.now
        for item in list(self.items):
            if item.expires <= self.now:
                self._lose(item, "item_expired", "ttl")
            elif idle and item.lane != "notes" and item.ttl is None:
                self._lose(item, "item_expired", "idle")
        if idle and self.context is not None:
            self._drop_context("context_expired", "idle")
        if idle and not self.items:
            self.exists, self.overrides = False, {}
            self.events.append(("conversation_expired", "idle", None, None))

    def add(self, content, key=None, if_exists="replace", if_revision=None, **options):
        old = self.keyed(key)
        _require(if_revision, old.revision if old else 0)
        return old if old and if_exists == "skip" else self._write(Item(content, key=key), old, **options)

    def update(self, key, value, **options):
        if (old := self.keyed(key)) is None:
            raise Refused("ITEM_NOT_FOUND")
        kept = {"category": old.category, "importance": old.importance, "ttl": old.ttl}
        kept["pinned"] = old.lane == "pinned"
        return self._write(Item(f'"{value}"', key=key), old, **kept | options)

    def add_messages(self, messages, keys, **options):
        written = []
        for message, key in zip(messages, keys, strict=True):
            leading = message["role"] == "system" and all(each.leading for each in self.lane("messages"))
            item = Item(message["content"], "messages", key, message=message, leading=leading)
            written.append(self._write(item, self.keyed(key), **options))
        return written

    def get_by_key(self, key, touch):
        item = self.keyed(key)
        if item and touch and item.lane == "notes":
            item.accessed = self.now
            if self.policy["sliding_ttl"]:
                item.expires = max(item.expires, self.now + (item.ttl or self.policy["ttl"]))
        return item

    def messages(self, limit):
        last = self.lane("messages")[-limit:]
        cut = [item for each in self._exchanges() if each[0] not in last for item in each]
        return [item.message for item in last if item not in cut]

    def mark_for_consolidation(self, id):
        if (item := self.named(id)) is None:
            raise Refused("ITEM_NOT_FOUND")
        self._hand_over(item, "request")
        return item

    def delete_key(self, key):
        return bool(self._delete([item for item in self.items if item.key == key]))

    def delete_category(self, category):
        return self._delete([item for item in self.items if item.category == category])

    def pop_message(self):
        last = self.lane("messages")[-1:]
        return last[0] if self._delete(last) else None

    def update_context(self, patch, replace, append_turns, if_revision):
        _require(if_revision, self.context_revision)
        document = patch if replace else _merged(self.context, patch)
        if append_turns:
            document["recent_turns"] = document.get("recent_turns", []) + append_turns
        return self._put_context(document)

    def clear_context(self):
        return self.context is not None and self._drop_context("context_cleared", "request")

    def keep_alive(self):
        return self.exists

    def configure(self, reset, **fields):
        self.exists = True
        before, self.overrides = self.policy, fields if reset else self.overrides | fields
        if self.policy["max_pinned"] < min(before["max_pinned"], len(self.lane("pinned"))):
            raise Refused("LIMIT_EXCEEDED")
        if len((self.context or {}).get("recent_turns", [])) > self.policy["max_turns"]:
            self._put_context(self.context)
        return self.policy

    def clear(self, lane, purge):
        if purge:
            self.queue = {}
            self.events = [(*event[:3], None) for event in self.events]
        if not self.exists:
            return 0
        count = len(self.items)
        self.items = [item for item in self.items if lane and item.lane != lane]
        if not lane:
            self.context, self.context_revision, self.cleared = None, 0, True
        self.events.append(("conversation_cleared", "request", None, None))
        return count - len(self.items)

    def _write(self, item, old, pinned=False, consolidate=False, **options):
        item = replace(item, lane="pinned" if pinned else item.lane, revision=self.revision, **options)
        if old and (old.lane == "messages") != (item.lane == "messages"):
            raise Refused("KEY_IN_OTHER_LANE")
        if item.lane == "notes" and item.tokens > (self.policy["max_tokens"] or inf):
            raise Refused("LIMIT_EXCEEDED")
        item.name, item.created = (old.name, old.created) if old else (item.text, self.now)
        item.accessed = self.now
        item.expires = self.now + (item.ttl or (self.policy["ttl"] if item.lane == "notes" else inf))
        if old:
            self.items[self.items.index(old)] = item
        else:
            self.items.append(item)
        self.exists = True
        self.events.append(("item_stored", "request", item.name, None))
        if (item.name, item.revision) in self.queue:
            self.queue[item.name, item.revision], item.handed_over = (item.text, "request"), True
        elif consolidate:
            self._hand_over(item, "request")
        return item

    def _hand_over(self, item, cause):
        if not item.handed_over:
            self.queue[item.name, item.revision], item.handed_over = (item.text, cause), True
            self.events.append(("item_promoted", cause, item.name, None))

    def _delete(self, items):
        for item in items:
            self.items.remove(item)
            self.events.append(("item_deleted", "request", item.name, item.text))
        return len(items)

    def _lose(self, item, kind, cause):
        self.items.remove(item)
        self.events.append((kind, cause, item.name, item.text))
        threshold = self.policy["promote_threshold"]
        if threshold is not None and item.importance >= threshold:
            self._hand_over(item, cause)

    def _bound_notes(self):
        policy = self.policy

        def worth(note, per_token):
            if policy["eviction"] == "fifo":
                return 0
            # Attention to the power of half_life, times a constant: the same order, in exact numbers.
            weight = Fraction(note.importance) / (note.tokens if per_token else 1)
            return weight ** policy["half_life"] * 2**note.accessed

        def evict(cause):
            notes = self.lane("notes")
            older = [note for note in notes if note.revision != self.revision]
            self._lose(
                min(older or notes, key=lambda note: worth(note, cause == "tokens")), "item_evicted", cause
            )

        while len(self.lane("notes")) > policy["max_items"]:
            evict("capacity")
        while sum(note.tokens for note in self.lane("notes")) > (policy["max_tokens"] or inf):
            evict("tokens")

    def _exchanges(self):
        exchanges, awaited = [], {}
        for item in self.lane("messages"):
            exchange = awaited.pop(item.message.get("tool_call_id"), None)
            if exchange is None:
                exchanges.append(exchange := [])
            exchange.append(item)
            awaited |= {call["id"]: exchange for call in item.message.get("tool_calls", [])}
        return exchanges

    def _bound_messages(self):
        own = [item for item in self.lane("messages")[-1:] if item.revision == self.revision]
        candidates = [each for each in self._exchanges() if not each[0].leading and each[-1] not in own]
        while len(self.lane("messages")) > self.policy["max_messages"] and candidates:
            for item in candidates.pop(0):
                self._lose(item, "item_evicted", "capacity")
        if own and len(self.lane("messages")) > self.policy["max_messages"]:
            raise Refused("LIMIT_EXCEEDED")

    def _put_context(self, document):
        if "recent_turns" in document:
            document["recent_turns"] = document["recent_turns"][-self.policy["max_turns"] :]
        self.exists, self.context, self.context_revision = True, document, self.revision
        self.events.append(("context_updated", "request", None, None))
        return document

    def _drop_context(self, kind, cause):
        self.context, self.context_revision = None, 0
        self.events.append((kind, cause, None, None))
        return True


def _require(revision, actual):
    if revision is not None and revision != actual:
        raise Refused("REVISION_MISMATCH")


def _merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    changed = {key: _merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (target | changed).items() if patch.get(key, True) is not None}
