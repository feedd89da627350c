"""Reads each operation's request."""

from workmem.v1 import consolidation_pb2, context_pb2, conversation_pb2, item_pb2, message_pb2, policy_pb2
from workmem_server.api import decode
from workmem_server.api.scope import Scope, listing_of
from workmem_server.core import drafts, jsontext
from workmem_server.core.context import parse_patch
from workmem_server.core.errors import invalid
from workmem_server.core.item import Lane
from workmem_server.core.limits import MAX_LABEL_BYTES, check_text
from workmem_server.core.operations import compaction, context, conversation, items, listing, transcript
from workmem_server.core.policy import preset
from workmem_server.core.transaction import Operation

_NOTES_AND_PINNED = frozenset({Lane.NOTES, Lane.PINNED})

_Write = item_pb2.AddItemRequest | item_pb2.SetItemRequest | item_pb2.UpdateItemRequest
_List = item_pb2.ListItemsRequest | item_pb2.ListKeysRequest | message_pb2.ListMessagesRequest


def _draft(request: _Write, key: str | None, scope: Scope) -> drafts.Draft:
    field = request.WhichOneof("payload")
    if field is None:
        raise invalid("content", "is required, or else a value")
    options = decode.item_options(request, scope.rules.limits)
    return drafts.note_draft(decode.PAYLOADS[field], getattr(request, field), key, options, scope.rules)


def add_item(request: item_pb2.AddItemRequest, scope: Scope) -> Operation:
    draft = _draft(request, decode.optional(request, "key"), scope)
    return items.PutItem(
        draft, decode.skips_existing(request.if_exists), decode.optional(request, "if_revision")
    )


def set_item(request: item_pb2.SetItemRequest, scope: Scope) -> Operation:
    draft = _draft(request, request.key, scope)
    return items.PutItem(
        draft, decode.skips_existing(request.if_exists), decode.optional(request, "if_revision")
    )


def update_item(request: item_pb2.UpdateItemRequest, scope: Scope) -> Operation:
    return items.UpdateItem(
        _draft(request, request.key, scope), False, decode.optional(request, "if_revision")
    )


def _target(request: item_pb2.GetItemRequest | item_pb2.DeleteItemRequest) -> tuple[str, bool]:
    field = request.WhichOneof("target") or "id"
    return check_text(field, getattr(request, field), MAX_LABEL_BYTES), field == "key"


def get_item(request: item_pb2.GetItemRequest, scope: Scope) -> Operation:
    return items.GetItem(*_target(request), request.peek or scope.read_only)


def delete_item(request: item_pb2.DeleteItemRequest, scope: Scope) -> Operation:
    return items.DeleteItem(*_target(request), decode.optional(request, "if_revision"))


def delete_items(request: item_pb2.DeleteItemsRequest, scope: Scope) -> Operation:
    field = request.WhichOneof("selector") or "category"
    return items.DeleteItems(check_text(field, getattr(request, field), MAX_LABEL_BYTES), field == "prefix")


def mark_for_consolidation(request: consolidation_pb2.MarkForConsolidationRequest, scope: Scope) -> Operation:
    return items.MarkItem(check_text("id", request.id, MAX_LABEL_BYTES))


def _paging(request: _List, scope: Scope) -> listing.Paging:
    token = request.page_token
    resume = scope.page_position(listing_of(request), token, tuple[int, ...]) if token else ()
    return listing.Paging(decode.not_negative("page_size", request.page_size), request.unpaged, resume)


def list_items(request: item_pb2.ListItemsRequest, scope: Scope) -> Operation:
    return listing.ListItems(
        _paging(request, scope),
        decode.members("lanes", Lane, request.lanes) or _NOTES_AND_PINNED,
        decode.optional(request, "category"),
        decode.optional(request, "prefix"),
        decode.not_negative("after", request.after),
        request.reverse,
    )


def list_keys(request: item_pb2.ListKeysRequest, scope: Scope) -> Operation:
    return listing.ListKeys(_paging(request, scope), frozenset(Lane), prefix=request.prefix)


def list_messages(request: message_pb2.ListMessagesRequest, scope: Scope) -> Operation:
    limit = decode.not_negative("limit", request.limit) if request.HasField("limit") else None
    return listing.ListMessages(_paging(request, scope), limit, not request.split_exchanges)


def add_messages(request: message_pb2.AddMessagesRequest, scope: Scope) -> Operation:
    texts, keys, embeddings, rules = request.messages_json[:], request.keys, request.embeddings, scope.rules
    scope.count_messages("messages", len(texts))
    if keys or embeddings:
        for field, given in (("keys", len(keys)), ("embeddings", len(embeddings))):
            if given and given != len(texts):
                raise invalid(field, f"has {given:,} entries for {len(texts):,} messages")
    shared = decode.item_options(request, rules.limits)
    if "embedding" in shared.fields:
        raise invalid("embedding", "give each message its own, in embeddings")
    condition = decode.optional(request, "if_last_sequence")
    messages = []
    for index, text in enumerate(texts):
        options = shared
        if embeddings and (vector := embeddings[index].values):
            packed = drafts.pack_embedding(f"embeddings[{index}]", vector, rules.limits)
            options = drafts.Options({**shared.fields, "embedding": packed}, shared.consolidate)
        key = keys[index] or None if keys else None
        messages.append(drafts.message_draft(f"messages[{index}]", text, key, options, rules))
    if not messages:
        return transcript.AddNothing(condition)
    return transcript.AddMessages(messages, decode.skips_existing(request.if_exists), condition)


def pop_message(request: message_pb2.PopMessageRequest, scope: Scope) -> Operation:
    return transcript.PopMessage(decode.optional(request, "if_last_sequence"))


def truncate_messages(request: message_pb2.TruncateMessagesRequest, scope: Scope) -> Operation:
    if not request.HasField("after"):
        raise invalid("after", "is required; 0 removes every message")
    after = decode.not_negative("after", request.after)
    return transcript.TruncateMessages(after, decode.optional(request, "if_last_sequence"))


def compact_messages(request: message_pb2.CompactMessagesRequest, scope: Scope) -> Operation:
    if bool(request.summary) == bool(request.summary_messages_json):
        raise invalid("summary", "must be either text or a list of messages, and not empty")
    if request.through <= 0:
        raise invalid("through", "must be the sequence of a message")
    texts = request.summary_messages_json or [jsontext.dump({"role": "user", "content": request.summary})]
    scope.count_messages("summary", len(texts))
    options = drafts.Options({"source": "summary"})
    summary = [
        drafts.message_draft(f"summary[{n}]", text, None, options, scope.rules)
        for n, text in enumerate(texts)
    ]
    return compaction.CompactMessages(request.through, summary)


def get_context(request: context_pb2.GetConversationContextRequest, scope: Scope) -> Operation:
    return context.GetContext()


def update_context(request: context_pb2.UpdateConversationContextRequest, scope: Scope) -> Operation:
    keys, turns = frozenset(request.replace_keys), request.append_turns_json
    patch = parse_patch(request.patch_json, keys, request.replace_all, turns, scope.rules.limits)
    return context.UpdateContext(patch, decode.optional(request, "if_revision"))


def clear_context(request: context_pb2.ClearConversationContextRequest, scope: Scope) -> Operation:
    return context.ClearContext(decode.optional(request, "if_revision"))


def clear_conversation(request: conversation_pb2.ClearConversationRequest, scope: Scope) -> Operation:
    if request.lane and request.purge:
        raise invalid("purge", "erases the whole conversation, so it cannot be given with a lane")
    lane = decode.member("lane", Lane, request.lane) if request.lane else None
    return conversation.Clear(lane, request.purge, decode.optional(request, "if_revision"))


def keep_alive(request: conversation_pb2.KeepAliveRequest, scope: Scope) -> Operation:
    return conversation.KeepAlive()


def configure(request: policy_pb2.ConfigureRequest, scope: Scope) -> Operation:
    return conversation.Configure(preset(request.preset) | decode.policy(request.policy), request.reset)


def get_policy(request: policy_pb2.GetPolicyRequest, scope: Scope) -> Operation:
    return conversation.GetPolicy()


def get_stats(request: conversation_pb2.GetConversationStatsRequest, scope: Scope) -> Operation:
    return conversation.GetStats()
