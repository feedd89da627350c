"""Bad input, from a raw stub so that no SDK stops it. The error names field and cause; nothing changes."""

from math import inf, nan

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from tests.contract.observe import PATIENCE, history, refusal, state
from tests.support.transcripts import user
from workmem import ContextUpdateError, InvalidArgumentError
from workmem.v1 import item_pb2, service_pb2, transaction_pb2

METHODS = service_pb2.DESCRIPTOR.services_by_name["WorkmemService"].methods_by_name
NEGATIVE, ZERO, AGES = {"seconds": -1}, {}, {"seconds": 200 * 365 * 86_400}
MALFORMED = ["{", '{"a":1,}', "{'a':1}", '{"a":1} x', '{"a":NaN}', '{"a":1e999}', '{"a":"\n"}', " "]


def option(field, cause, **options):
    return "AddItem", {"content": "x", "options": options}, field, cause


def policy(cause, **fields):
    return "Configure", {"policy": fields}, *fields, cause


def patch(text, field, cause):
    return "UpdateConversationContext", {"patch_json": text}, field, cause


def steps(field, cause, *operations):
    return "Transact", {"operations": [{"add_item": {"content": "fine"}}, *operations]}, field, cause


# The method, the request, the field at fault, and words of the cause.
CASES = {
    "items": [
        *(option("importance", "from 0 to 1", importance=value) for value in (2, -0.1, nan, inf)),
        option("ttl", "positive", ttl=NEGATIVE),
        option("ttl", "positive", ttl=ZERO),
        option("ttl", "100 years", ttl=AGES),
        option("tokens", "from 0", tokens=-1),
        option("embedding", "finite", embedding=[1, nan]),
        option("metadata", "object", metadata_json="[]"),
        *(option(name, "1,024", **{name: "é" * 513}) for name in ("category", "source", "tool_name")),
        ("AddItem", {}, "content", "required"),
        ("AddItem", {"content": ""}, "content", "empty"),
        ("AddItem", {"content": "x", "key": ""}, "key", "empty"),
        ("AddItem", {"content": "x", "key": "k" * 1025}, "key", "1,024"),
        ("AddItem", {"content": "x", "if_exists": 9}, "if_exists", "replace or skip"),
        ("AddItem", {"content": "x", "if_revision": -1}, "if_revision", "negative"),
        ("AddItem", {"content": "x", "request_id": "r" * 129}, "request_id", "128"),
        ("SetItem", {"value_json": "1"}, "key", "empty"),
        ("SetItem", {"key": "k", "value_json": "1" * 4001}, "value", "4,000 digits"),
        ("SetItem", {"key": "k", "value_json": "1" * 5000}, "value", "4,000 digits"),
        ("UpdateItem", {"value_json": "1"}, "key", "empty"),
        ("GetItem", {}, "id", "empty"),
        ("DeleteItem", {"key": ""}, "key", "empty"),
        ("DeleteItems", {}, "category", "empty"),
        ("DeleteItems", {"prefix": ""}, "prefix", "empty"),
        ("MarkForConsolidation", {}, "id", "empty"),
    ],
    "malformed JSON": [
        case
        for text in MALFORMED
        for case in (
            ("SetItem", {"key": "k", "value_json": text}, "value", "not valid JSON"),
            option("metadata", "not valid JSON", metadata_json=text),
            ("AddMessages", {"messages_json": ["{}", text]}, "messages[1]", "not valid JSON"),
            patch(text, "patch", "not valid JSON"),
            ("UpdateConversationContext", {"append_turns_json": text}, "append_turns", "not valid JSON"),
        )
    ],
    "messages": [
        ("AddMessages", {"messages_json": ['"hi"']}, "messages[0]", "object"),
        ("AddMessages", {"messages_json": ["{}", "{}"], "keys": ["a"]}, "keys", "1 entries for 2"),
        ("AddMessages", {"messages_json": ["{}"], "embeddings": [{}, {}]}, "embeddings", "2 entries for 1"),
        ("AddMessages", {"messages_json": ["{}"], "options": {"pinned": True}}, "pinned", "cannot be pinned"),
        ("AddMessages", {"messages_json": ["{}"], "if_last_sequence": -1}, "if_last_sequence", "negative"),
        ("TruncateMessages", {}, "after", "required"),
        ("TruncateMessages", {"after": -1}, "after", "negative"),
    ],
    "context": [
        patch("[]", "patch", "object"),
        patch('{"user_id": 7}', "user_id", "text, not a number"),
        patch('{"current_topic": {}}', "current_topic", "text"),
        patch('{"active_goal": "book"}', "active_goal", "object"),
        patch('{"slots_filled": []}', "slots_filled", "object, not a list"),
        patch('{"system_flags": false}', "system_flags", "object"),
        patch('{"pending_questions": "When?"}', "pending_questions", "list"),
        patch('{"recent_turns": {}}', "recent_turns", "list"),
        patch('{"recent_turns": [{}, "Hi"]}', "recent_turns[1]", "object"),
        patch('{"recent_turns": [{"speaker": 1}]}', "recent_turns[0].speaker", "text"),
        patch('{"recent_turns": [{"timestamp": "noon"}]}', "recent_turns[0].timestamp", "time"),
        *(
            patch(f'{{"last_active_timestamp": {text}}}', "last_active_timestamp", "time")
            for text in ('"yesterday"', "true", "1e30", '"0001-01-01T00:00:00+01:00"')
        ),
        ("UpdateConversationContext", {"append_turns_json": "{}"}, "append_turns", "list"),
        ("UpdateConversationContext", {"append_turns_json": '[{"text": 1}]'}, "append_turns[0].text", "text"),
    ],
    "policy": [
        policy("at least 1", max_items=0),
        policy("at least 1", max_messages=0),
        policy("at least 1", max_tokens=-1),
        policy("at least 0", max_pinned=-1),
        policy("at least 0", max_turns=-1),
        policy("positive", ttl=NEGATIVE),
        policy("positive", idle_ttl=ZERO),
        policy("positive", half_life=ZERO),
        policy("fifo or attention", eviction=9),
        policy("from 0 to 1", promote_threshold=1.5),
        ("Configure", {"preset": "fokus"}, "preset", "focus"),
        ("KeepAlive", {"write_options": {"initial_policy": {"max_items": 0}}}, "max_items", "at least 1"),
    ],
    "lists": [
        ("ListItems", {"lanes": [9]}, "lanes", "notes, messages, pinned"),
        ("ListItems", {"page_size": -1}, "page_size", "negative"),
        ("ListItems", {"after": -1}, "after", "negative"),
        ("ListMessages", {"limit": -1}, "limit", "negative"),
        *(
            (name, {"page_token": token}, "page_token", "start the list again")
            for name in ("ListItems", "ListKeys", "ListMessages", "ListConversations")
            for token in ("junk", "é")
        ),
    ],
    "transactions": [
        steps("importance", "from 0 to 1", {"add_item": {"content": "x", "options": {"importance": 2}}}),
        steps("operations", "empty", {}),
        steps("conversation_id", "one conversation", {"keep_alive": {"conversation_id": "other"}}),
        steps("request_id", "belongs on the transaction", {"keep_alive": {"request_id": "r"}}),
        ("ClearConversation", {"lane": 9}, "lane", "notes, messages, pinned"),
        ("ClearConversation", {"lane": 1, "purge": True}, "purge", "lane"),
    ],
    "locks and claims": [
        ("AcquireLock", {}, "holder", "empty"),
        ("AcquireLock", {"holder": "h", "ttl": ZERO}, "ttl", "positive"),
        ("AcquireLock", {"holder": "h", "wait": NEGATIVE}, "wait", "positive"),
        ("ReleaseLock", {}, "holder", "empty"),
        ("ClaimCandidates", {"limit": -1}, "limit", "negative"),
        ("ClaimCandidates", {"lease": NEGATIVE}, "lease", "positive"),
        ("AckClaims", {"ids": [""]}, "ids", "empty"),
    ],
}


def request_for(name, fields, conversation_id="c-1"):
    request = GetMessageClass(METHODS[name].input_type)(**fields)
    if hasattr(request, "conversation_id"):
        request.conversation_id = conversation_id
    return request


def assert_invalid(outcome, field, cause):
    code, info, message = outcome
    assert (code, info.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "INVALID_ARGUMENT"), message
    assert info.metadata["field"] == field
    assert field in message
    assert cause in message


@pytest.mark.parametrize("topic", CASES)
def test_the_error_names_the_field_and_the_cause_and_nothing_changes(stub, chat, clock, topic):
    chat.set("k", 1)
    chat.add_messages([user("hi")])
    chat.update_context({"user_id": "u"})
    clock.advance(1)
    before = state(chat)
    for name, fields, field, cause in CASES[topic]:
        assert_invalid(refusal(getattr(stub, name), request_for(name, fields)), field, cause)
    assert (state(chat), len(history(chat))) == (before, 3)


def test_no_method_takes_an_empty_or_overlong_id_for_all_or_for_a_default(stub, client, chat):
    chat.add("stays")
    takers = [
        name
        for name, method in METHODS.items()
        if "conversation_id" in method.input_type.fields_by_name and not method.client_streaming
    ]
    assert len(takers) >= 29
    for name in takers:
        method = getattr(stub, name)
        if METHODS[name].server_streaming:
            method = lambda request, method=method, **options: next(method(request, **options))  # noqa: E731
        for id, cause in (("", "empty"), ("x" * 257, "256"), ("é" * 129, "256")):
            request = request_for(name, {"holder": "h"} if name == "ReleaseLock" else {}, id)
            assert_invalid(refusal(method, request), "conversation_id", cause)
    assert (client.conversations(), len(chat.items())) == (["c-1"], 1)


def test_a_bad_namespace_or_event_kind_is_refused(stub):
    for name, cause in (("", "empty"), ("n" * 257, "256"), ("%ff", "UTF-8")):
        outcome = refusal(stub.GetStats, request_for("GetStats", {}), metadata=[("workmem-namespace", name)])
        assert_invalid(outcome, "namespace", cause)
    outcome = refusal(
        lambda *given, **options: next(stub.Watch(*given, **options)), request_for("Watch", {"kinds": [99]})
    )
    assert_invalid(outcome, "kinds", "item_stored")


def test_bytes_that_are_no_request_are_refused_and_the_server_goes_on(server, chat):
    not_utf8 = item_pb2.AddItemRequest(conversation_id="c-1", content="x").SerializeToString()[:-1] + b"\xff"
    with grpc.insecure_channel(server.target) as channel:
        for data in (b"\xff\xff\xff", not_utf8):
            assert_invalid(
                refusal(channel.unary_unary("/workmem.v1.WorkmemService/AddItem"), data), "request", "valid"
            )
    assert chat.add("x") == chat.items()[0]


def test_json_nested_past_any_stack_is_refused_by_name(stub):
    request = request_for("SetItem", {"key": "k", "value_json": "[" * 100_000 + "]" * 100_000})
    assert refusal(stub.SetItem, request)[1].metadata["limit"] == "max_json_depth"
    assert (
        stub.Transact(transaction_pb2.TransactRequest(conversation_id="c-1"), timeout=PATIENCE).revision == 0
    )


def test_the_sdk_reports_the_same_fields(client, chat):
    for field, call in [
        ("importance", lambda: chat.add("x", importance=2)),
        ("ttl", lambda: chat.add("x", ttl=-1)),
        ("content", lambda: chat.add("")),
        ("conversation_id", lambda: client.conversation("").clear()),
        ("conversation_id", lambda: client.conversation(None).clear()),
        ("slots_filled", lambda: chat.update_context({"slots_filled": "London"})),
    ]:
        with pytest.raises(InvalidArgumentError) as caught:
            call()
        assert caught.value.field == field
        assert isinstance(caught.value, ContextUpdateError) == (field == "slots_filled")
    assert client.conversations() == []
