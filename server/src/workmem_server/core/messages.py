"""What a chat message holds, in the OpenAI Chat, OpenAI Responses and Anthropic shapes.

A message is any JSON object, so nothing here trusts a field's type.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from workmem_server.core import jsontext
from workmem_server.core.item import Shape
from workmem_server.core.media import IMAGE_TOKENS, media_tokens
from workmem_server.core.tokens import TokenCounter

Message = dict[str, Any]

# What a provider adds around each message. A prompt counts it; an item's `tokens` do not.
MESSAGE_FRAMING = 4
_CALL_FRAMING = 8
# Encrypted reasoning is opened again by its provider: about this many characters of it make a token.
_SEALED_CHARACTERS = 6
_LONGEST_NAME = 64

# Fields that hold text, or further parts of the message, in reading order.
_PARTS = (
    *("content", "text", "refusal", "transcript", "output", "summary", "parts", "source"),
    *("tool_calls", "function_call", "function", "custom"),
)
_ARGUMENTS = ("arguments", "input")
_SEALED = ("encrypted_content", "signature")
_FREE = frozenset(("role", "type", "status", "cache_control", "annotations", "logprobs"))
_PLAIN_FIELDS = frozenset(("name", "id", "call_id", "tool_call_id", "tool_use_id", "thinking", "data"))

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_PLAIN = {role: Shape(role) for role in ("system", "user", "assistant", "")}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else jsontext.dump(value)


def _objects(value: Any) -> list[Message]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def describe(message: Message, count: TokenCounter | None) -> tuple[str, Shape, int]:
    """Its text, its shape and, if there is a counter, its tokens. Most messages are a role and a text."""
    role, content = message.get("role"), message.get("content")
    if len(message) == 2 and type(content) is str and type(role) is str and role in _ROLES:
        return content, _PLAIN[_ROLES[role]], count(content) if count else 0
    return text_of(message), shape_of(message), message_tokens(message, count) if count else 0


def shape_of(message: Message) -> Shape:
    shape = _pairing(message)
    if isinstance(message.get("content"), str):
        return shape
    return replace(shape, media=True) if any(type(part) is int for part in _parts(message)) else shape


def _pairing(message: Message) -> Shape:
    role = _text(message.get("role"))
    if not role:
        return _responses_shape(message)
    if role == "tool":
        return Shape("tool", results=(_text(message.get("tool_call_id")),))
    if role == "function":
        return Shape("tool", results=("function " + _text(message.get("name")),))
    blocks = _objects(message.get("content"))
    if role == "assistant":
        calls = [_text(call.get("id")) for call in _objects(message.get("tool_calls"))]
        calls += [_text(block.get("id")) for block in blocks if block.get("type") == "tool_use"]
        if isinstance(function := message.get("function_call"), dict):
            calls.append("function " + _text(function.get("name")))
        if calls:
            return Shape("assistant", calls=tuple(calls))
    elif results := [_text(b.get("tool_use_id")) for b in blocks if b.get("type") == "tool_result"]:
        return Shape("tool", results=tuple(results))
    return _PLAIN[_ROLES.get(role, "")]


def _responses_shape(message: Message) -> Shape:
    kind, call_id = _text(message.get("type")), _text(message.get("call_id"))
    if kind == "reasoning":
        return Shape("assistant", reasoning=True, bare=True)
    if kind.endswith("_call_output"):
        return Shape("tool", results=(call_id or _text(message.get("id")),))
    if kind == "mcp_approval_response":
        return Shape("tool", results=(_text(message.get("approval_request_id")),))
    if kind == "mcp_approval_request":
        return Shape("assistant", calls=(_text(message.get("id")),), bare=True)
    if kind.endswith("_call"):
        # A tool that the provider runs has no call_id, and no result of its own follows it.
        return Shape("assistant", calls=(call_id,) if "call_id" in message else (), bare=True)
    return _PLAIN[""]


def _parts(message: Message) -> Iterator[str | int | Message]:
    """In reading order: each text, each object, and in place of media its cost."""
    stack: list[Any] = [message]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += reversed(node)
        elif not isinstance(node, dict):
            if text := _text(node):
                yield text
        elif node is not message and (cost := media_tokens(node)) is not None:
            yield cost
        elif node.get("type") == "image_generation_call":
            yield IMAGE_TOKENS
        elif node is message or "type" in node or not node.keys().isdisjoint(_PARTS + _ARGUMENTS):
            yield node
            stack += [node[field] for field in reversed(_PARTS) if field in node]
        else:
            # Data of the caller's own, such as a tool's result.
            yield _text(node)


def text_of(message: Message) -> str:
    """The words of a message: what a person would read, and what search indexes."""
    words: list[str] = []
    for part in _parts(message):
        if isinstance(part, str):
            words.append(part)
        elif isinstance(part, dict):
            for field in _ARGUMENTS:
                if field in part:
                    words.append(f"{_text(part.get('name'))} {_text(part[field])}".strip())
            if part.get("type") == "text" and isinstance(part.get("data"), str):
                words.append(part["data"])
    return "\n".join(words)


def message_tokens(message: Message, count: TokenCounter) -> int:
    """What the message holds, without its framing. A field that is not known here counts as its JSON."""
    texts: list[str] = []
    tokens = 0
    for part in _parts(message):
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, int):
            tokens += part
        else:
            for field, value in part.items():
                if value is None or field in _FREE or field in _PARTS:
                    continue
                if field in _SEALED or (field == "data" and part.get("type") == "redacted_thinking"):
                    tokens += len(_text(value)) // _SEALED_CHARACTERS
                elif field == "audio" and isinstance(value, dict):
                    tokens += media_tokens({**value, "type": "audio"}) or 0
                elif field in _ARGUMENTS:
                    tokens += _CALL_FRAMING
                    texts.append(_text(value))
                else:
                    texts.append(_text(value if field in _PLAIN_FIELDS else {field: value}))
    return tokens + count("\n".join(texts))


class _Named(msgspec.Struct, gc=False):
    name: str | None = None


_decode_name = msgspec.json.Decoder(_Named).decode


def speaker_of(message_json: str) -> str:
    """A stored message's `name`, or "". The rest of it is skipped, not parsed."""
    try:
        return (_decode_name(message_json).name or "")[:_LONGEST_NAME]
    except msgspec.DecodeError:
        return ""
