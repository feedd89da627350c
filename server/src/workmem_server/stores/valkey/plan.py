"""Turns changes into the arguments of lua/commit.lua. It costs, and sends, only what changed."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from workmem_server.core.change import Change, Tally
from workmem_server.core.conversation import Conversation
from workmem_server.core.events import Handover
from workmem_server.core.item import Item, Lane
from workmem_server.core.limits import KIB, Limits
from workmem_server.core.paging import wire_size
from workmem_server.core.times import NEVER, SECOND
from workmem_server.stores.valkey.entries import pack_events
from workmem_server.stores.valkey.records import Copy, Marks, pack

BACKSTOP = 86_400
_FOR_EVER, _DISPOSE = 0, -1
_LEAST_HISTORY = 32
# After a commit that changes more fields than this, other replicas load the conversation anew.
_MOST_NAMES = 5000


class Plan(Struct, gc=False):
    arguments: list[bytes | str]
    # What the copy has once it is committed.
    token: bytes
    marks: Marks
    # What it adds to the namespace, as the quotas count it.
    tally: Tally
    marked_bytes: int = 0
    promoted_bytes: int = 0


def make_plan(
    conversation: Conversation, copy: Copy, changes: Sequence[Change], now: int, limits: Limits
) -> Plan:
    writes: list[bytes | str] = []
    deletes: list[str] = []
    endless = copy.marks.endless + _changed_fields(conversation, changes, writes, deletes)
    version = int(copy.token[16:] or 0)
    history_from = _extend_history(conversation, copy, version, writes, deletes)
    token = b"%s%d" % (os.urandom(8).hex().encode(), version + 1)
    header, due = conversation.header, conversation.sweep_due()
    count = len(conversation.items)
    marks = Marks(
        count,
        conversation.tokens,
        conversation.bytes,
        int(header.exists),
        due,
        history_from,
        endless,
        conversation.overhead(),
    )
    writes += ("t", token, "m", pack(marks))
    durable = [change for change in changes if change.durable]
    if not durable and due == copy.marks.due:
        return Plan([pack((len(writes), deletes)), *writes], token, marks, Tally())

    writes += ("h", pack(header))
    written = len(writes)
    if len(durable) == 1:
        tally = durable[0].tally
    else:
        tally = Tally()
        for change in durable:
            tally.add(change.tally)
    plan = Plan(writes, token, marks, tally)
    life, new_due = _life(conversation, endless, now), "" if due == copy.marks.due else str(due)
    if durable and durable[-1].dispose:
        life, new_due, plan.token = _DISPOSE, "", b""
    oldest = newest = purge = ""
    entries: list[tuple[int, int, str]] = []
    # A purge also covers the changes before it in this commit.
    last_purge = 0
    for index, change in enumerate(durable):
        if change.purge:
            last_purge, purge = index, conversation.id_prefix
        if change.items and not oldest:
            created = conversation.created_range()
            oldest, newest = (str(created[0]), str(created[1])) if created else ("none", "")
    for index, change in enumerate(durable):
        for about, envelopes, payloads in pack_events(change.events, with_payloads=index >= last_purge):
            entries.append((about.size, about.time, about.field))
            writes += (pack(about), envelopes, payloads) if payloads else (pack(about), envelopes)
    handovers = [_queue(plan, entry) for change in durable[last_purge:] for entry in change.handovers]
    sums = (
        *(tally.count, tally.tokens, tally.bytes, tally.conversations),
        *(tally.stored, tally.expired, tally.evicted, tally.promoted, tally.promotions_dropped),
        tally.overhead,
    )
    log = (limits.max_event_bytes, limits.event_retention // SECOND + BACKSTOP)
    writes.insert(
        0, pack((written, deletes, sums, life, new_due, oldest, newest, purge, entries, handovers, *log))
    )
    return plan


def _changed_fields(
    conversation: Conversation, changes: Sequence[Change], writes: list[bytes | str], deletes: list[str]
) -> int:
    """Returns how many endless items the changes add."""
    first = changes[0]
    before, accessed, receipts = first.items, first.accessed, first.receipts
    if len(changes) > 1:
        before, accessed, receipts = {}, {}, {}
        for change in reversed(changes):
            before |= change.items
            accessed |= change.accessed
            receipts |= change.receipts
    endless = 0
    for item_id, old in before.items():
        if (new := conversation.items.get(item_id)) is not None:
            writes += ("i" + item_id, pack(new))
            endless += _is_endless(new)
        elif old is not None:
            deletes.append("i" + item_id)
        if old is not None:
            endless -= _is_endless(old)
            if old.lane is Lane.NOTES:
                deletes.append("a" + item_id)
    for item_id in accessed:
        if item_id not in before:
            writes += ("a" + item_id, pack(conversation.items[item_id].accessed_at))
    for request_id in receipts:
        if (receipt := conversation.receipts.get(request_id)) is not None:
            writes += ("r" + request_id, pack(receipt))
        else:
            deletes.append("r" + request_id)
    if conversation.context is not first.context:
        if conversation.context is not None:
            writes += ("c", pack(conversation.context))
        else:
            deletes.append("c")
    return endless


def _is_endless(item: Item) -> bool:
    return item.expires_at == NEVER and (item.ttl != 0 or item.lane is Lane.NOTES)


def _extend_history(
    conversation: Conversation, copy: Copy, version: int, writes: list[bytes | str], deletes: list[str]
) -> int:
    """Add this commit's step and drop old ones. Returns the first step that is kept."""
    if not version:
        return 1
    # An access time that goes needs no mention: its note is gone or rewritten too.
    names = writes[::2] + [name for name in deletes if name[0] != "a"]
    writes += (f"l{version}", copy.token[:16] + (pack(names) if len(names) <= _MOST_NAMES else b""))
    # A larger conversation takes longer to load, and its history must outlast a load.
    keep = _LEAST_HISTORY + (len(conversation.items) + len(conversation.receipts)) // 8
    keep += conversation.bytes // (16 * KIB)
    first = copy.marks.history_from
    kept = min(max(first, version + 1 - keep), first + 1000)
    deletes += [f"l{step}" for step in range(first, kept)]
    return kept


def _life(conversation: Conversation, endless: int, now: int) -> int:
    """The seconds until its backstop."""
    header = conversation.header
    last = header.idle_at if header.exists else conversation.disposal_due()
    if endless or last == NEVER:
        return _FOR_EVER
    if conversation.timed:
        last = max(last, conversation.timed[-1].expires_at)
    if header.lock is not None:
        last = max(last, header.lock.expires_at)
    return max(0, last - now) // SECOND + 1 + BACKSTOP


def _queue(plan: Plan, entry: Handover) -> tuple[Any, ...]:
    plan.arguments.append(pack(entry))
    if entry.marked:
        plan.marked_bytes += entry.size
    else:
        plan.promoted_bytes += entry.size
    return entry.id, entry.size, entry.marked, entry.queued_at, wire_size(entry.item)
