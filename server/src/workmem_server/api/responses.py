"""Writes each operation's result into its response."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict

from workmem.v1 import conversation_pb2, item_pb2, message_pb2, policy_pb2
from workmem_server.api import encode
from workmem_server.api.scope import Scope, listing_of
from workmem_server.core.context import Context
from workmem_server.core.item import Item
from workmem_server.core.limits import PAGE_BYTES
from workmem_server.core.operations.compaction import Compaction
from workmem_server.core.operations.conversation import ConversationStats
from workmem_server.core.operations.listing import Page
from workmem_server.core.paging import wire_size
from workmem_server.core.policy import Overrides, Policy
from workmem_server.core.times import NEVER
from workmem_server.core.transaction import Outcome

_SHORT_FORM_BYTES = 96

# The response, the result, the request, and the call.
Writer = Callable[[Any, Any, Any, Scope, Outcome], None]


def scalar(field: str) -> Writer:
    return lambda out, result, request, scope, outcome: setattr(out, field, result)


def item(out: Any, result: Item | None, request: Any, scope: Scope, outcome: Outcome) -> None:
    if result is not None:
        scope.encode_item(out.item, result, outcome)


def added_messages(out: Any, result: list[Item], request: Any, scope: Scope, outcome: Outcome) -> None:
    if len(result) == 1 or request.full_reply:
        for message in result:
            scope.encode_item(out.items.add(), message, outcome)
        return
    # Every message's short form is set aside first, since that is never left out.
    room = PAGE_BYTES - len(result) * _SHORT_FORM_BYTES
    for message in result:
        room -= wire_size(message)
        if room >= 0:
            scope.encode_item(out.items.add(), message, outcome)
        else:
            encode.short_item(out.items.add(), message)


def compaction(
    out: message_pb2.CompactMessagesResponse, result: Compaction, request: Any, scope: Scope, outcome: Outcome
) -> None:
    out.count = result.count
    added_messages(out, result.summary, request, scope, outcome)


def _next_page(out: Any, page: Page, request: Any, scope: Scope) -> None:
    if page.resume:
        out.next_page_token = scope.page_token(listing_of(request), page.resume)


def items(out: item_pb2.ListItemsResponse, page: Page, request: Any, scope: Scope, outcome: Outcome) -> None:
    for each in page.items:
        scope.encode_item(out.items.add(), each, outcome)
    _next_page(out, page, request, scope)


def keys(out: item_pb2.ListKeysResponse, page: Page, request: Any, scope: Scope, outcome: Outcome) -> None:
    out.keys.extend([each.key or "" for each in page.items])
    _next_page(out, page, request, scope)


def messages(
    out: message_pb2.ListMessagesResponse, page: Page, request: Any, scope: Scope, outcome: Outcome
) -> None:
    out.messages_json.extend([each.message for each in page.items])
    _next_page(out, page, request, scope)


def context(out: Any, result: Context | None, request: Any, scope: Scope, outcome: Outcome) -> None:
    if result is not None:
        encode.context(out.context, result, outcome.idle_at)


def configured(
    out: policy_pb2.ConfigureResponse, result: Policy, request: Any, scope: Scope, outcome: Outcome
) -> None:
    encode.policy(out.policy, asdict(result))


def policy(
    out: policy_pb2.GetPolicyResponse,
    result: tuple[Policy, Overrides],
    request: Any,
    scope: Scope,
    outcome: Outcome,
) -> None:
    encode.policy(out.policy, asdict(result[0]))
    encode.policy(out.overrides, result[1])


def stats(
    out: conversation_pb2.GetConversationStatsResponse,
    result: ConversationStats,
    request: Any,
    scope: Scope,
    outcome: Outcome,
) -> None:
    encode.stats(out.stats, result.tally, result.created_range, outcome.now)
    out.revision, out.has_context = result.revision, result.has_context
    out.notes, out.messages, out.pinned = result.notes, result.messages, result.pinned
    if result.revision and outcome.now < outcome.idle_at < NEVER:
        encode.time(out.idle_at, outcome.idle_at)
    encode.time(out.now, outcome.now)
