"""What OpenAI Chat, OpenAI Responses and Anthropic Messages demand of a list of messages.

This shares no code with the server. Each check returns the first fault, or None.
"""

from collections import Counter
from itertools import groupby


def chat_fault(messages):
    awaited = Counter()
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            if not awaited[message["tool_call_id"]]:
                return f"message {place} is a result with no call"
            awaited[message["tool_call_id"]] -= 1
        elif awaited.total():
            return f"message {place} comes between a call and its result"
        else:
            awaited = Counter(call["id"] for call in message.get("tool_calls") or ())
    return "a call has no result" if awaited.total() else None


def responses_fault(items):
    awaited = Counter()
    for place, item in enumerate(items):
        kind = item.get("type", "message")
        following = items[place + 1] if place + 1 < len(items) else {}
        if kind == "reasoning":
            if following.get("role") != "assistant" and following.get("type") not in (
                "function_call",
                "reasoning",
            ):
                return f"item {place} is reasoning without the item that followed it"
        elif kind == "function_call":
            awaited[item["call_id"]] += 1
        elif kind == "function_call_output":
            if not awaited[item["call_id"]]:
                return f"item {place} is an output with no call"
            awaited[item["call_id"]] -= 1
        elif item["role"] != "assistant" and awaited.total():
            return f"item {place} comes between a call and its output"
    return "a call has no output" if awaited.total() else None


def anthropic_fault(messages):
    if messages and messages[0]["role"] != "user":
        return "the first message is not the user's"
    awaited = []
    # The API joins consecutive messages of one role into a turn.
    for place, (role, turn) in enumerate(groupby(messages, lambda message: message["role"])):
        if role not in ("user", "assistant"):
            return f"turn {place} has the role {role}"
        blocks = [block for message in turn for block in _blocks(message["content"])]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(awaited):
            return f"the results in turn {place} are not those of the calls just before it"
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            return f"turn {place} does not start with its results"
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
    return "a call has no result" if awaited else None


def _blocks(content):
    return content if isinstance(content, list) else [{"type": "text", "text": content}]
