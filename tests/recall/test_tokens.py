import base64
import random

import pytest

from tests.support.transcripts import user

DATA = base64.b64encode(random.Random(1).randbytes(150_000)).decode()
PHOTO = f"data:image/jpeg;base64,{DATA}"
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": DATA}}


def showing(part):
    return user([{"type": "text", "text": "Look"}, part])


def test_japanese_is_not_counted_as_english(chat):
    assert 800 <= chat.add("日本語の文章です" * 100).tokens <= 1300


def test_media_is_costed_as_media_and_not_indexed(chat):
    photos = [
        showing({"type": "image_url", "image_url": {"url": PHOTO}}),
        showing({"type": "image_url", "image_url": {"url": "https://example.com/a.jpg"}}),
        showing({"type": "input_image", "image_url": PHOTO}),
        showing(PICTURE),
        user([{"type": "tool_result", "tool_use_id": "a", "content": [PICTURE]}]),
        {
            "type": "computer_call_output",
            "call_id": "a",
            "output": {"type": "computer_screenshot", "image_url": PHOTO},
        },
        {"type": "image_generation_call", "id": "a", "result": DATA},
    ]
    others = [
        showing({"type": "image_url", "image_url": {"url": PHOTO, "detail": "low"}}),
        showing({"type": "input_audio", "input_audio": {"data": DATA, "format": "mp3"}}),
        showing({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{DATA}"}}),
        showing({"type": "input_file", "file_id": "file-1"}),
        showing(
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": DATA}}
        ),
    ]
    items = chat.add_messages(photos + others)
    assert [item.tokens // 100 for item in items] == [16] * len(photos) + [0, 4, 53, 16, 53]
    assert {item.content for item in items} == {"Look", ""}


def test_whatever_else_a_message_holds_is_counted(chat):
    words = "word " * 1000
    items = chat.add_messages(
        [
            user([{"type": "document", "source": {"type": "text", "data": words}}]),
            {"role": "assistant", "content": [{"type": "thinking", "thinking": words, "signature": "abc"}]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "a", "input": {"type": "image", "x": words}}],
            },
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": words}}]},
            {"role": "tool", "tool_call_id": "a", "content": {"rows": [words]}},
            {"speaker": "Ada", "utterance": words},
            {words: 1},
        ]
    )
    assert [item.tokens for item in items] == [pytest.approx(1140, abs=30)] * len(items)


def test_a_message_of_any_json_can_be_stored_searched_and_assembled(chat):
    seeded = random.Random(7)
    fields = [
        "role",
        "type",
        "content",
        "text",
        "tool_calls",
        "function",
        "input",
        "name",
        "id",
        "source",
        "data",
        "image_url",
        "audio",
        "output",
    ]
    leaves = [
        None,
        True,
        1.5,
        10**30,
        "",
        "user",
        "assistant",
        "tool",
        "image",
        "tool_use",
        "reasoning",
        "x_call",
    ]

    def value(depth):
        kind = seeded.random() if depth else 1
        if kind < 0.25:
            return [value(depth - 1) for _ in range(seeded.randrange(3))]
        return message(depth - 1) if kind < 0.5 else seeded.choice(leaves)

    def message(depth):
        return {field: value(depth) for field in seeded.sample(fields, seeded.randrange(6))}

    deep = "user"
    for _ in range(60):
        deep = {"content": deep}
    items = chat.add_messages([deep, *(message(4) for _ in range(300))])
    assert items[0].id in [hit.item.id for hit in chat.search("user", limit=300)]
    for style in ("openai", "anthropic"):
        prompt = chat.assemble("user", 20_000, style=style)
        assert len(prompt.items) + len(prompt.dropped) == len(items)
