"""The two halves of an OpenAI Chat exchange, for tests that send them apart."""


def call(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "find", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text="found"):
    return {"role": "tool", "tool_call_id": id, "content": text}
