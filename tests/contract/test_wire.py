"""The API as a generated stub sees it, with gRPC's default limits: one RPC an operation, pages and errors."""

import json

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.contract.observe import LANES, PATIENCE, contents, refusal
from tests.contract.transcripts import call, result
from tests.support.transcripts import user
from workmem import Policy
from workmem.v1 import consolidation_pb2 as queue
from workmem.v1 import context_pb2 as context
from workmem.v1 import conversation_pb2 as conversation
from workmem.v1 import event_pb2, transaction_pb2
from workmem.v1 import item_pb2 as item
from workmem.v1 import message_pb2 as message
from workmem.v1 import policy_pb2 as policy

C = {"conversation_id": "c-1"}
MIB = 2**20


def pages(method, request, field):
    found = []
    while True:
        page = method(request, timeout=PATIENCE)
        found.append(list(getattr(page, field)))
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def sizes(found):
    return [len(page) for page in found]


def joined(found):
    return [entry for page in found for entry in page]


def test_the_item_rpcs(stub):
    added = stub.AddItem(item.AddItemRequest(**C, content="text", options={"category": "c"})).item
    assert stub.GetItem(item.GetItemRequest(**C, id=added.id)).item == added
    assert stub.SetItem(item.SetItemRequest(**C, key="k", value_json="[1]")).item.content == "[1]"
    updated = stub.UpdateItem(item.UpdateItemRequest(**C, key="k", value_bytes=b"\xff")).item
    assert (updated.kind, updated.value_bytes) == (item.PAYLOAD_KIND_BYTES, b"\xff")
    assert stub.ListItems(item.ListItemsRequest(**C)).items == [added, updated]
    assert stub.ListKeys(item.ListKeysRequest(**C)).keys == ["k"]
    marked = stub.MarkForConsolidation(queue.MarkForConsolidationRequest(**C, id=added.id)).item
    [candidate] = stub.ListConsolidationCandidates(queue.ListConsolidationCandidatesRequest()).candidates
    [claim] = stub.ClaimCandidates(queue.ClaimCandidatesRequest()).claims
    assert candidate.item == claim.item == marked
    assert stub.AckClaims(queue.AckClaimsRequest(ids=[claim.id])).count == 1
    assert stub.DeleteItem(item.DeleteItemRequest(**C, key="k")).deleted
    assert stub.DeleteItems(item.DeleteItemsRequest(**C, category="c")).count == 1
    assert not stub.GetItem(item.GetItemRequest(**C, id=added.id)).HasField("item")


def test_the_message_rpcs(stub):
    texts = [json.dumps(user(text)) for text in "abc"]
    first, _, last = stub.AddMessages(message.AddMessagesRequest(**C, messages_json=texts)).items
    assert (first.content, first.message_json, first.lane) == ("a", texts[0], item.LANE_MESSAGES)
    assert stub.ListMessages(message.ListMessagesRequest(**C, limit=2)).messages_json == texts[1:]
    assert stub.PopMessage(message.PopMessageRequest(**C)).item == last
    assert stub.TruncateMessages(message.TruncateMessagesRequest(**C, after=first.sequence)).count == 1


def test_the_context_rpcs_give_a_typed_message(stub, clock):
    read = context.GetConversationContextRequest(**C)
    assert not stub.GetConversationContext(read).HasField("context")
    patch = {"user_id": "u", "current_topic": "t", "active_goal": {"n": 1}, "slots_filled": {"x": 1.0}}
    patch |= {"pending_questions": [], "system_flags": {}, "mine": 1}
    turns = '[{"speaker": "User", "text": "Hi", "timestamp": "1969-12-31T23:59:58.5Z"}]'
    typed = stub.UpdateConversationContext(
        context.UpdateConversationContextRequest(**C, patch_json=json.dumps(patch), append_turns_json=turns)
    ).context
    assert stub.GetConversationContext(read).context == typed
    assert (typed.user_id, typed.current_topic, json.loads(typed.document_json)["mine"]) == ("u", "t", 1)
    assert (typed.active_goal_json, typed.slots_filled_json) == ('{"n":1}', '{"x":1.0}')
    assert (typed.pending_questions_json, typed.system_flags_json) == ("[]", "{}")
    [turn] = typed.recent_turns
    assert (turn.speaker, turn.text, turn.timestamp.ToMicroseconds()) == ("User", "Hi", -1_500_000)
    assert typed.last_active_timestamp.ToMicroseconds() == clock.microseconds()
    assert stub.ClearConversationContext(context.ClearConversationContextRequest(**C)).cleared


def test_the_conversation_rpcs(stub):
    initial = {"initial_policy": {"max_turns": 2}}
    added = stub.AddItem(item.AddItemRequest(**C, content="x", write_options=initial)).item
    assert stub.GetConversationStats(conversation.GetConversationStatsRequest(**C)).revision == added.revision
    configured = stub.Configure(policy.ConfigureRequest(**C, policy={"ttl_never": True})).policy
    read = stub.GetPolicy(policy.GetPolicyRequest(**C))
    assert (read.policy, len(configured.ListFields())) == (configured, 12)
    assert read.overrides == policy.Policy(max_turns=2, ttl_never=True)
    assert stub.KeepAlive(conversation.KeepAliveRequest(**C)).exists
    assert stub.ListConversations(conversation.ListConversationsRequest()).conversation_ids == ["c-1"]
    assert stub.GetStats(conversation.GetStatsRequest()).stats.count == 1
    assert stub.ClearExpired(conversation.ClearExpiredRequest()).count == 0
    assert stub.ClearConversation(conversation.ClearConversationRequest(**C)).count == 1


def test_a_single_rpc_is_a_transaction_of_one(stub):
    first = stub.AddItem(item.AddItemRequest(**C, content="x", request_id="r")).item
    steps = [{"add_item": {"content": "x"}}, {"list_items": {}}]
    repeat = stub.Transact(transaction_pb2.TransactRequest(**C, request_id="r", operations=steps))
    assert (repeat.replayed, repeat.revision) == (True, first.revision)
    assert [repeat.results[0].add_item.item] == repeat.results[1].list_items.items == [first]


def test_a_write_with_no_request_id_applies_each_time(stub, chat):
    for _ in range(2):
        stub.AddItem(item.AddItemRequest(**C, content="x"))
    assert contents(chat.items()) == ["x", "x"]


def test_errors_carry_a_code_a_reason_and_the_field_in_the_standard_details(stub, chat):
    chat.configure(max_pinned=0)
    note, [last] = chat.set("k", 1), chat.add_messages([user("x")])
    codes, write = grpc.StatusCode, {"key": "k", "content": "x"}
    for method, request, code, reason, metadata in [
        (
            stub.Transact,
            transaction_pb2.TransactRequest(
                **C, operations=[{"keep_alive": {}}, {"update_item": write | {"key": "absent"}}]
            ),
            codes.NOT_FOUND,
            "ITEM_NOT_FOUND",
            {"field": "key", "operation": "1"},
        ),
        (
            stub.SetItem,
            item.SetItemRequest(**C, **write, if_revision=1),
            codes.ABORTED,
            "REVISION_MISMATCH",
            {"field": "if_revision", "actual": str(note.revision)},
        ),
        (
            stub.PopMessage,
            message.PopMessageRequest(**C, if_last_sequence=1),
            codes.ABORTED,
            "SEQUENCE_MISMATCH",
            {"field": "if_last_sequence", "actual": str(last.sequence)},
        ),
        (
            stub.SetItem,
            item.SetItemRequest(**C, **write, options={"pinned": True}),
            codes.RESOURCE_EXHAUSTED,
            "LIMIT_EXCEEDED",
            {"field": "pinned", "limit": "max_pinned", "maximum": "0"},
        ),
        (
            stub.SetItem,
            item.SetItemRequest(**C, **write, write_options={"fencing_token": 1}),
            codes.FAILED_PRECONDITION,
            "LOCK_LOST",
            {"field": "fencing_token"},
        ),
        (
            lambda request, **options: list(stub.Watch(request, **options)),
            event_pb2.WatchRequest(cursor="junk"),
            codes.OUT_OF_RANGE,
            "CURSOR_EXPIRED",
            {"field": "cursor"},
        ),
    ]:
        actual, info, _ = refusal(method, request)
        assert (actual, info.reason) == (code, reason)
        assert metadata.items() <= dict(info.metadata).items()


def test_health_checking_and_reflection_are_standard(server):
    with grpc.insecure_channel(server.target) as channel:
        for service in ("", "workmem.v1.WorkmemService"):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert reply.status == reply.SERVING
        assert "workmem.v1.WorkmemService" in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_sixty_large_items_reach_a_stub_in_pages_by_every_route(stub, chat):
    texts = [f"{n:02}" + "x" * 100_000 for n in range(60)]
    with chat.transaction() as tx:
        for text in texts:
            tx.add(text, consolidate=True)
    assert contents(joined(pages(stub.ListItems, item.ListItemsRequest(**C), "items"))) == texts
    assert contents(chat.items(reverse=True)) == texts[::-1]
    claimed = []
    while claims := stub.ClaimCandidates(queue.ClaimCandidatesRequest()).claims:
        claimed += [claim.item.content for claim in claims]
    assert sorted(claimed) == texts
    stream = stub.Watch(event_pb2.WatchRequest(kinds=[event_pb2.EVENT_KIND_ITEM_EVICTED]), timeout=PATIENCE)
    next(stream)
    chat.configure(max_items=1)
    evicted = []
    while len(evicted) < 59:
        evicted += [event.item.content for event in next(stream).events]
    stream.cancel()
    assert evicted == texts[:59]


def test_large_messages_are_acknowledged_and_listed_within_the_default_limit(stub):
    texts = [json.dumps(user(f"{n:02}" + "x" * 100_000)) for n in range(60)]
    items = stub.AddMessages(message.AddMessagesRequest(**C, messages_json=texts)).items
    assert (len({each.id for each in items}), items[0].message_json, items[-1].payload_omitted) == (
        60,
        texts[0],
        True,
    )
    assert joined(pages(stub.ListMessages, message.ListMessagesRequest(**C), "messages_json")) == texts


def test_the_largest_item_of_each_kind_can_be_read_back_by_a_stub(stub, chat):
    text = json.dumps(user("é" * (3 * MIB // 2 - 20)), ensure_ascii=False)
    stub.AddMessages(message.AddMessagesRequest(**C, messages_json=[text]))
    stub.AddItem(item.AddItemRequest(**C, value_bytes=bytes(3 * MIB)))
    [large], [binary] = pages(stub.ListItems, item.ListItemsRequest(**C, lanes=[1, 2]), "items")
    assert (large.message_json, large.content_cut, len(binary.value_bytes)) == (text, True, 3 * MIB)
    assert chat.items(lane=LANES)[0].content == json.loads(text)["content"]
    chat.update_context({"slots_filled": {"a": "x" * (MIB - 100)}})
    assert stub.GetConversationContext(context.GetConversationContextRequest(**C)).context.slots_filled_json


def test_pages_end_by_count_and_the_sdk_follows_them(client, stub):
    chat = client.conversation("c-1", policy=Policy(max_messages=2000))
    keys = [f"k{n}" for n in range(1001)]
    chat.add_messages([user(key) for key in keys], keys=keys)
    assert sizes(pages(stub.ListKeys, item.ListKeysRequest(**C, page_size=5000), "keys")) == [1000, 1]
    assert sizes(pages(stub.ListMessages, message.ListMessagesRequest(**C), "messages_json")) == [1000, 1]
    assert sizes(pages(stub.ListKeys, item.ListKeysRequest(**C, unpaged=True), "keys")) == [1001]
    assert chat.keys() == contents(chat.items(lane="messages")) == keys
    for id in "edcb":
        client.conversation(id).add("x")
    found = pages(
        stub.ListConversations, conversation.ListConversationsRequest(page_size=2), "conversation_ids"
    )
    assert found == [["b", "c"], ["c-1", "d"], ["e"]]


def test_paging_neither_repeats_nor_skips_when_items_come_and_go(stub, chat):
    for key in "abcdef":
        chat.add(key, key=key)
    request = item.ListItemsRequest(**C, page_size=2)
    request.page_token = stub.ListItems(request).next_page_token
    chat.delete_key("b")
    chat.delete_key("d")
    chat.add("a again", key="a")
    chat.add("g")
    assert contents(joined(pages(stub.ListItems, request, "items"))) == list("cefg")


def test_pages_of_the_last_messages_keep_their_window_and_whole_exchanges(stub, chat):
    chat.add_messages([call("a"), user("1"), user("2"), result("a"), user("3")])
    request = message.ListMessagesRequest(**C, limit=4, page_size=1)
    first = stub.ListMessages(request)
    chat.add_messages([user("too late")])
    request.page_token = first.next_page_token
    texts = [*first.messages_json, *joined(pages(stub.ListMessages, request, "messages_json"))]
    assert [json.loads(text) for text in texts] == [user(text) for text in "123"]


def test_a_page_token_is_good_only_for_its_own_list(stub, chat):
    chat.add_messages([user("a"), user("b")], keys=["a", "b"])
    token = stub.ListKeys(item.ListKeysRequest(**C, page_size=1)).next_page_token
    for method, request, headers in [
        (stub.ListItems, item.ListItemsRequest(**C, page_token=token), []),
        (stub.ListKeys, item.ListKeysRequest(conversation_id="other", page_token=token), []),
        (stub.ListKeys, item.ListKeysRequest(**C, page_token=token), [("workmem-namespace", "other")]),
    ]:
        assert refusal(method, request, metadata=headers)[1].metadata["field"] == "page_token"


def test_a_page_token_keeps_its_direction(stub, chat):
    for text in "abc":
        chat.add(text)
    token = stub.ListItems(item.ListItemsRequest(conversation_id=chat.id, page_size=1)).next_page_token
    with pytest.raises(grpc.RpcError, match="page_token"):
        stub.ListItems(item.ListItemsRequest(conversation_id=chat.id, reverse=True, page_token=token))


def test_long_labels_and_a_large_summary_are_acknowledged_within_the_default_limit(stub):
    labels = {"category": "c" * 1000, "source": "s" * 1000, "tool_name": "t" * 1000}
    adding = message.AddMessagesRequest(conversation_id="c", messages_json=["{}"] * 1500, options=labels)
    added = stub.AddMessages(adding).items
    assert len({item.id for item in added}) == 1500
    summary = [json.dumps({"role": "user", "content": "x" * 1_500_000})] * 2
    compacting = message.CompactMessagesRequest(
        conversation_id="c", through=added[-1].sequence, summary_messages_json=summary
    )
    assert len(stub.CompactMessages(compacting).items) == 2
