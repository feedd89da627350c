"""Chat messages in the providers' shapes."""


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "find", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text="found"):
    return {"role": "tool", "tool_call_id": id, "content": text}


# One exchange with two parallel calls, in each shape.
EXCHANGES = {
    "chat": [call("a", "b"), result("a"), result("b")],
    "responses": [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "a", "name": "find", "arguments": "{}"},
        {"type": "function_call", "call_id": "b", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "found"},
        {"type": "function_call_output", "call_id": "b", "output": "found"},
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": "find", "input": {}} for id in "ab"],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id, "content": ""} for id in "ab"],
        },
    ],
}
