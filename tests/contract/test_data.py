"""Data comes back as it went in. Comparing `repr`s also compares number types and key order."""

import json

from tests.contract.observe import history
from workmem.v1 import context_pb2, item_pb2, message_pb2

DOCUMENT = {
    "guests": 4,
    "order": 9007199254740993,
    "tags": [],
    "z": 1,
    "a": 1.0,
    "empty": {},
    "integers": [2**63, -(2**63) - 1, 2**64, 10**30, 10**4000 - 1, 1 - 10**4000],
    "floats": [0.1, -0.0, 1e16, 1e22, 5e-324, 1.7976931348623157e308, 1 / 3],
    "text": ["a\0b", "👩‍👩‍👧", '\u2028\r\n\t\\"', "e\u0301", "", "{name}"],
    "": [True, False, None, [[]], {"\0": {}}],
}


def test_json_survives_in_every_place_that_holds_it(client, chat):
    item = chat.set("k", DOCUMENT, metadata=DOCUMENT, consolidate=True)
    chat.add_messages([DOCUMENT])
    chat.update_context({"slots_filled": DOCUMENT}, replace=True)
    chat.update_context({"current_topic": "rewritten by a merge"})
    read = chat.get(item.id)
    copies = [read.value, read.metadata, json.loads(read.content), *chat.messages()]
    copies += [chat.get_context().slots_filled, client.claim()[0].item.value]
    chat.delete(item.id)
    chat.clear_context()
    deleted, cleared = history(chat, "item_deleted", "context_cleared")
    copies += [deleted.item.value, cleared.context.slots_filled]
    assert [repr(copy) for copy in copies] == [repr(DOCUMENT)] * 8


def test_any_json_value_and_any_bytes_can_be_stored(chat):
    for value in (None, False, 0, 0.0, "", "null", [], {}, b"", bytes(range(256))):
        chat.set("k", value)
        assert repr(chat.get_by_key("k").value) == repr(value)


def test_text_keeps_nul_and_half_an_emoji_becomes_the_replacement_character(chat):
    text = " a\0b 😀\n"
    chat.add(text, key=text, category=text, source=text, tool_name=text)
    item = chat.get_by_key(text)
    assert {item.content, item.key, item.category, item.source, item.tool_name} == {text}
    assert chat.add("cut \ud83d").content == chat.set("k", "cut \ud83d").value == "cut \ufffd"


def test_a_stubs_json_text_is_kept_verbatim(stub):
    text = '{ "role" : "user",\n"content":"\\u00e9", "n": 1.50 }'
    stub.AddMessages(message_pb2.AddMessagesRequest(conversation_id="c", messages_json=[text]))
    assert stub.ListMessages(message_pb2.ListMessagesRequest(conversation_id="c")).messages_json == [text]
    assert (
        stub.SetItem(item_pb2.SetItemRequest(conversation_id="c", key="k", value_json=text)).item.content
        == text
    )


def test_half_an_emoji_escaped_by_a_stub_can_be_read_back(stub):
    text = '{"role":"user","content":"cut \\ud83d","user_id":"cut \\ud83d"}'
    added = stub.AddMessages(message_pb2.AddMessagesRequest(conversation_id="c", messages_json=[text]))
    request = context_pb2.UpdateConversationContextRequest(conversation_id="c", patch_json=text)
    assert added.items[0].content == stub.UpdateConversationContext(request).context.user_id == "cut \ufffd"
