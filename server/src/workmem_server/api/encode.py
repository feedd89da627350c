"""From the core's values to the messages that many responses share. Each function fills one in place."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from workmem.v1 import consolidation_pb2, context_pb2, conversation_pb2, event_pb2, item_pb2, policy_pb2
from workmem_server.core import jsontext, times
from workmem_server.core.change import Tally
from workmem_server.core.context import Context
from workmem_server.core.drafts import unpack_embedding
from workmem_server.core.item import Item
from workmem_server.core.paging import MESSAGE_WIRE_BYTES
from workmem_server.core.policy import Overrides
from workmem_server.core.times import NEVER, SECOND
from workmem_server.stores.base import Claim, EventPage


def time(out: Timestamp | Duration, microseconds: int) -> None:
    out.seconds = microseconds // SECOND
    out.nanos = microseconds % SECOND * 1000


def item(out: item_pb2.Item, value: Item, conversation_id: str, attention: float) -> None:
    out.id = value.id
    out.conversation_id = conversation_id
    out.sequence = value.sequence
    out.revision = value.revision
    out.lane = value.lane  # type: ignore[assignment]
    out.source = value.source
    out.importance = value.importance
    out.attention = attention
    out.tokens = value.tokens
    time(out.created_at, value.created_at)
    time(out.accessed_at, value.accessed_at)
    if value.expires_at != NEVER:
        time(out.expires_at, value.expires_at)
    if value.ttl == NEVER:
        out.ttl_never = True
    elif value.ttl:
        time(out.ttl, value.ttl)
    if value.key is not None:
        out.key = value.key
    if value.category:
        out.category = value.category
    if value.tool_name:
        out.tool_name = value.tool_name
    if value.volatile or value.hidden or value.queued:
        out.volatile, out.hidden, out.consolidation_candidate = value.volatile, value.hidden, value.queued
    out.kind = value.kind  # type: ignore[assignment]
    if value.kind:
        _payload(out, value)
    else:
        out.payload_omitted = True


def short_item(out: item_pb2.Item, value: Item) -> None:
    """Only what its writer cannot know already."""
    out.id, out.sequence, out.revision = value.id, value.sequence, value.revision
    out.lane, out.kind = value.lane, value.kind  # type: ignore[assignment]
    out.payload_omitted = True


def _payload(out: item_pb2.Item, value: Item) -> None:
    content = value.content
    if value.message:
        out.message_json = value.message
        if 2 * value.size > MESSAGE_WIRE_BYTES:
            content = content.encode()[: max(0, MESSAGE_WIRE_BYTES - value.size)].decode(errors="ignore")
            out.content_cut = len(content) < len(value.content)
    elif value.value:
        out.value_bytes = value.value
    out.content = content
    if value.metadata:
        out.metadata_json = value.metadata
    if value.embedding:
        out.embedding.extend(unpack_embedding(value.embedding))


def context(out: context_pb2.ConversationContext, value: Context, expires_at: int = NEVER) -> None:
    document = value.document()
    out.document_json = value.text
    out.revision = value.revision
    out.user_id = document.get("user_id") or ""
    out.current_topic = document.get("current_topic") or ""
    for name in ("active_goal", "slots_filled", "pending_questions", "system_flags"):
        if document.get(name) is not None:
            setattr(out, name + "_json", jsontext.dump(document[name]))
    for turn in document.get("recent_turns") or ():
        added = out.recent_turns.add(speaker=turn.get("speaker"), text=turn.get("text"))
        if (moment := times.from_json(turn.get("timestamp"))) is not None:
            time(added.timestamp, moment)
    if (moment := times.from_json(document.get("last_active_timestamp"))) is not None:
        time(out.last_active_timestamp, moment)
    if expires_at != NEVER:
        time(out.expires_at, expires_at)


def policy(out: policy_pb2.Policy, values: Overrides) -> None:
    for name, value in values.items():
        if name in ("ttl", "idle_ttl", "half_life"):
            if value == NEVER:
                setattr(out, name + "_never", True)
            else:
                time(getattr(out, name), value)
        elif name == "promote_threshold" and value is None:
            out.promote_never = True
        else:
            setattr(out, name, 0 if value is None else value)


def stats(out: conversation_pb2.Stats, tally: Tally, created_range: tuple[int, int] | None, now: int) -> None:
    for name in Tally.__struct_fields__:
        if name in out.DESCRIPTOR.fields_by_name:
            setattr(out, name, getattr(tally, name))
    if created_range is not None:
        time(out.oldest_age, max(0, now - created_range[0]))
        time(out.newest_age, max(0, now - created_range[1]))


def claim(out: consolidation_pb2.Claim, value: Claim) -> None:
    entry = value.entry
    out.id, out.attempts = value.id, value.attempts
    out.cause = entry.cause  # type: ignore[assignment]
    time(out.queued_at, entry.queued_at)
    item(out.item, entry.item, entry.conversation_id, entry.attention)


def event_page(page: EventPage) -> event_pb2.WatchResponse:
    response = event_pb2.WatchResponse(cursor=page.cursor, cursor_prefix=page.cursor_prefix)
    for event, suffix in page.events:
        out = response.events.add()
        out.kind, out.cause, out.lane = event.kind, event.cause, event.lane  # type: ignore[assignment]
        out.conversation_id, out.revision, out.index = event.conversation_id, event.revision, event.index
        out.item_id, out.cursor_suffix = event.item_id, suffix
        time(out.time, event.time)
        if event.payload is None:
            out.payload_omitted = event.payload_omitted
        elif event.payload.item is not None:
            item(out.item, event.payload.item, event.conversation_id, event.payload.attention)
        elif event.payload.context is not None:
            context(out.context, event.payload.context)
    return response
