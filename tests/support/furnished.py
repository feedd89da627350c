"""A conversation with every kind of item, option and flag in it."""

import workmem

CALL = {"id": "call-1", "type": "function", "function": {"name": "fares", "arguments": "{}"}}


def furnish(chat, clock):
    """Takes 40 s of the clock's time."""
    chat.configure("focus", max_messages=8, idle_ttl=3600, half_life=100, max_tokens=None)
    chat.add_messages([{"role": "system", "content": "Be brief."}])
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}"} for n in range(10)]
    said = chat.add_messages(turns)
    clock.advance(10)
    chat.compact(through=said[6].sequence, summary="They spoke of trains.")
    chat.add_messages(
        [
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call-1", "content": "€42"},
        ],
        keys=["ask", None],
        embeddings=[[0.1, 1e-300], None],
        ttl=7200,
    )
    nuts = chat.add("Allergic to nuts", importance=0.9, category="facts", source="user_message")
    chat.add("Speaks 日本語 \0 \u2028 😀", pinned=True, volatile=True, embedding=[1.0, -2.5])
    clock.advance(10)
    chat.set("order", {"z": 9007199254740993, "a": 1.0, "tags": []}, ttl=workmem.NEVER, metadata={"by": None})
    chat.set("blob", b"\x00\xff", hidden=True, tool_name="camera", tokens=77, source="")
    chat.add("Seat held", importance=0.8, ttl=90.5)
    chat.add("Wants a refund", consolidate=True)
    chat.update_context(
        {"slots_filled": {"to": "Oslo"}, "n": 1.0}, append_turns=[{"speaker": "U", "text": "Hi"}]
    )
    clock.advance(10)
    chat.get(nuts.id)
    clock.advance(10)
