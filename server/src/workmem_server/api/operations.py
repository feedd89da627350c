"""Every operation on a conversation, by its field name in workmem.v1.Operation."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from workmem_server.api import recall, requests, responses, snapshots
from workmem_server.api.scope import Scope
from workmem_server.core.transaction import Operation


class Codec(Struct, frozen=True):
    read: Callable[[Any, Scope], Operation]
    write: responses.Writer


OPERATIONS: dict[str, Codec] = {
    "add_item": Codec(requests.add_item, responses.item),
    "set_item": Codec(requests.set_item, responses.item),
    "update_item": Codec(requests.update_item, responses.item),
    "get_item": Codec(requests.get_item, responses.item),
    "list_items": Codec(requests.list_items, responses.items),
    "list_keys": Codec(requests.list_keys, responses.keys),
    "delete_item": Codec(requests.delete_item, responses.scalar("deleted")),
    "delete_items": Codec(requests.delete_items, responses.scalar("count")),
    "add_messages": Codec(requests.add_messages, responses.added_messages),
    "list_messages": Codec(requests.list_messages, responses.messages),
    "pop_message": Codec(requests.pop_message, responses.item),
    "truncate_messages": Codec(requests.truncate_messages, responses.scalar("count")),
    "compact_messages": Codec(requests.compact_messages, responses.compaction),
    "get_conversation_context": Codec(requests.get_context, responses.context),
    "update_conversation_context": Codec(requests.update_context, responses.context),
    "clear_conversation_context": Codec(requests.clear_context, responses.scalar("cleared")),
    "clear_conversation": Codec(requests.clear_conversation, responses.scalar("count")),
    "keep_alive": Codec(requests.keep_alive, responses.scalar("exists")),
    "configure": Codec(requests.configure, responses.configured),
    "get_policy": Codec(requests.get_policy, responses.policy),
    "get_conversation_stats": Codec(requests.get_stats, responses.stats),
    "export_conversation": Codec(snapshots.export, snapshots.exported),
    "search": Codec(recall.search, recall.hits),
    "assemble": Codec(recall.assemble, recall.prompt),
    "mark_for_consolidation": Codec(requests.mark_for_consolidation, responses.item),
}
