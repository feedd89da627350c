"""What a chat message holds, in the OpenAI Chat, OpenAI Responses and Anthropic shapes.

A message is any JSON object, so nothing here trusts a field's type.
"""

from typing import Any

from workmem_server.core import jsontext
from workmem_server.core.item import Shape
from workmem_server.core.tokens import TokenCounter

Message = dict[str, Any]

# What a provider adds around each message.
MESSAGE_FRAMING = 4

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_PLAIN = {role: Shape(role) for role in ("system", "user", "assistant", "")}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else jsontext.dump(value)


def _objects(value: Any) -> list[Message]:
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def shape_of(message: Message) -> Shape:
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


def text_of(message: Message) -> str:
    """The words of a message: what a person would read, and what search indexes."""
    words: list[str] = []
    _collect(message, words)
    return "\n".join(words)


def _collect(node: Any, words: list[str]) -> None:
    if isinstance(node, str):
        if node:
            words.append(node)
    elif isinstance(node, list):
        for part in node:
            _collect(part, words)
    elif isinstance(node, dict):
        for field in (
            "content",
            "text",
            "refusal",
            "output",
            "summary",
            "tool_calls",
            "function_call",
            "function",
        ):
            if field in node:
                _collect(node[field], words)
        for field in ("arguments", "input"):
            if field in node:
                words.append(f"{_text(node.get('name'))} {_text(node[field])}".strip())


def message_tokens(message: Message, count: TokenCounter) -> int:
    rest = {field: value for field, value in message.items() if field != "role" and value is not None}
    return MESSAGE_FRAMING + sum(count(_text(value)) for value in rest.values())
