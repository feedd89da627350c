"""ExportConversation: a snapshot on the wire."""

from typing import Any

from workmem.v1 import item_pb2
from workmem.v1 import snapshot_pb2 as wire
from workmem_server.api import encode
from workmem_server.api.scope import Scope
from workmem_server.core import drafts
from workmem_server.core.item import Item, Lane, Payload
from workmem_server.core.operations.restore import Export, Exported
from workmem_server.core.times import NEVER
from workmem_server.core.transaction import Operation, Outcome


def export(request: wire.ExportConversationRequest, scope: Scope) -> Operation:
    return Export()


def exported(
    out: wire.ExportConversationResponse,
    result: Exported | None,
    request: Any,
    scope: Scope,
    outcome: Outcome,
) -> None:
    if result is None:
        return
    snapshot, head = result.snapshot, out.snapshot
    encode.time(head.taken_at, snapshot.taken_at)
    encode.policy(head.policy, snapshot.overrides)
    if snapshot.idle_at != NEVER:
        encode.time(head.idle_at, snapshot.idle_at)
    head.revision, head.sequence, head.shed_tokens = (
        snapshot.revision,
        snapshot.sequence,
        snapshot.shed_tokens,
    )
    if result.context is not None:
        head.context_json = result.context.text
    for item in result.items:
        _write_item(out.items.add(), item)


def _write_item(out: wire.SnapshotItem, item: Item) -> None:
    out.id, out.sequence = item.id, item.sequence
    if item.key is not None:
        out.key = item.key
    match item.kind:
        case Payload.MESSAGE:
            out.message_json = item.message
        case Payload.JSON:
            out.value_json = item.content
        case Payload.BYTES:
            out.value_bytes = item.value
        case _:
            out.content = item.content
    _write_options(out.options, item)
    encode.time(out.created_at, item.created_at)
    encode.time(out.accessed_at, item.accessed_at)
    if item.expires_at != NEVER:
        encode.time(out.expires_at, item.expires_at)
    out.consolidation_candidate, out.leading, out.summary = (
        item.queued,
        item.shape.leading,
        item.shape.summary,
    )


def _write_options(out: item_pb2.ItemOptions, item: Item) -> None:
    out.importance, out.tokens, out.source = item.importance, item.tokens, item.source
    for name, value in (
        ("category", item.category),
        ("tool_name", item.tool_name),
        ("metadata_json", item.metadata),
        ("pinned", item.lane is Lane.PINNED),
        ("volatile", item.volatile),
        ("hidden", item.hidden),
        ("ttl_never", item.ttl == NEVER),
    ):
        if value:
            setattr(out, name, value)
    if 0 < item.ttl < NEVER:
        encode.time(out.ttl, item.ttl)
    if item.embedding:
        out.embedding.extend(drafts.unpack_embedding(item.embedding))
