"""A support agent's whole turn. It needs no API key and no running server.

    python examples/support_agent.py [HOST:PORT]

`model` stands in for a chat-completions call: it takes the same messages and returns the same shape.
"""

import json
import re
import sys
import uuid
from contextlib import ExitStack
from typing import Any

from workmem import AutoMemory, Client, Conversation, WorkingMemory
from workmem.trinkets import SystemStatusManager, TimeManager

ORDERS = {"A-1042": {"item": "a blue kettle", "status": "shipped", "arrives": "Tuesday"}}
INSTRUCTIONS = "You are a shop's support agent. Look an order up before you say anything about it."


def look_up_order(order_id: str) -> dict[str, str]:
    return ORDERS.get(order_id, {"error": "no such order"})


def model(messages: list[dict[str, Any]]) -> dict[str, Any]:
    if results := [message for message in messages[last_question(messages) :] if message["role"] == "tool"]:
        order = json.loads(results[-1]["content"])
        if "error" in order:
            return {"role": "assistant", "content": "I can't find that order."}
        text = f"Your order, {order['item']}, has {order['status']} and arrives on {order['arrives']}."
        return {"role": "assistant", "content": text}
    if number := re.search(r"\b[A-Z]-\d+\b", messages[last_question(messages)]["content"]):
        function = {"name": "look_up_order", "arguments": json.dumps({"order_id": number[0]})}
        call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"role": "assistant", "content": "What is the order's number?"}


def last_question(messages: list[dict[str, Any]]) -> int:
    return max(
        index
        for index, message in enumerate(messages)
        if message["role"] == "user" and not message["content"].startswith("<memory>")
    )


def take_turn(chat: Conversation, message_id: str, text: str) -> str:
    """Answer one message. Any number of workers may run this at once, also for the same message."""
    # 1. One turn at a time. If this worker stalls and loses the lease, writes through `held` are refused.
    with chat.lock(ttl=30, wait=10) as held:
        if answered := held.get_by_key(f"reply/{message_id}"):
            return answered.content

        # 2. Store the user's message. Under its own id, a second delivery stores nothing.
        held.add_messages([{"role": "user", "content": text}], keys=[message_id], if_exists="skip")

        # 3. Let each part of the program bring its share of the prompt up to date.
        memory = WorkingMemory(held)
        memory.add(INSTRUCTIONS, "instructions", key="instructions")
        TimeManager(memory, "Europe/London")
        SystemStatusManager(memory)
        memory.update_all_managers()

        # 4. Assemble a prompt, leaving room for what the tools return.
        prompt = held.assemble(query=text, max_tokens=2000)

        # 5. Call the model, and the tools that it asks for. Each call also leaves a note.
        auto = AutoMemory(held)
        tools = {"look_up_order": auto.tool(look_up_order)}
        new, slots = [model(prompt.messages)], {}
        while calls := new[-1].get("tool_calls"):
            for call in calls:
                arguments = json.loads(call["function"]["arguments"])
                result = tools[call["function"]["name"]](**arguments)
                new.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
                if "error" not in result:
                    slots.update(arguments)
            new.append(model(prompt.messages + new))

        # 6. Commit the exchange, the reply and the slots together, or not at all.
        *exchange, reply = new
        with held.transaction() as tx:
            tx.add_messages(exchange)
            tx.add_messages([reply], keys=[f"reply/{message_id}"])
            tx.update_context({"current_topic": "orders", "slots_filled": slots})
        auto.flush()  # Its notes go through `held`, so they must land before the lock is released.
    return str(reply["content"])


def main() -> None:
    with ExitStack() as stack:
        if len(sys.argv) > 1:
            target = sys.argv[1]
        else:
            from workmem_server import embedded

            target = stack.enter_context(embedded()).target
        chat = stack.enter_context(Client(target)).conversation(f"support-{uuid.uuid4().hex[:8]}")
        for message_id, text in ("m1", "Where is my parcel?"), ("m2", "It's order A-1042."):
            print(f"user:  {text}\nagent: {take_turn(chat, message_id, text)}")
        print("\nslots:", chat.get_context(required=True).slots_filled)
        print(f"\nThe next prompt's memory:\n{chat.assemble(max_tokens=2000).text}")


if __name__ == "__main__":
    main()
