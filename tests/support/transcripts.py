"""Messages in the three providers' shapes, and seeded histories of them with everything that goes wrong."""

WORDS = [
    "flight",
    "hotel",
    "refund",
    "seat",
    "baggage",
    "order",
    "invoice",
    "parcel",
    "Lisbon",
    "Oslo",
    "delay",
    "upgrade",
    "東京",
    "予約",
    "рейс",
]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def chat_exchange(ids, results):
    calls = [{"id": id, "type": "function", "function": {"name": "look_up", "arguments": "{}"}} for id in ids]
    answers = [{"role": "tool", "tool_call_id": id, "content": r} for id, r in zip(ids, results, strict=True)]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *answers]


def responses_exchange(ids, results):
    return [
        {"type": "reasoning", "id": f"rs_{ids[0]}", "summary": [], "encrypted_content": "gAAA" * 20},
        *({"type": "function_call", "call_id": id, "name": "look_up", "arguments": "{}"} for id in ids),
        *(
            {"type": "function_call_output", "call_id": id, "output": result}
            for id, result in zip(ids, results, strict=True)
        ),
    ]


def anthropic_exchange(ids, results):
    calls = [{"type": "tool_use", "id": id, "name": "look_up", "input": {}} for id in ids]
    answers = [
        {"type": "tool_result", "tool_use_id": id, "content": r} for id, r in zip(ids, results, strict=True)
    ]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": answers}]


EXCHANGES = {"chat": chat_exchange, "responses": responses_exchange, "anthropic": anthropic_exchange}


def sentence(random):
    return " ".join(random.choices(WORDS, k=random.choice([1, 3, 8, 20, 90])))


def history(random, shape, steps):
    """Each message has a number, so that no two are equal."""
    messages = [system(sentence(random)) for _ in range(random.choice([0, 1, 1, 2]))]
    for _ in range(steps):
        step = random.choice(["user"] * 3 + ["assistant"] * 3 + ["tools"] * 4 + ["system"])
        if step != "tools":
            messages.append({"role": step, "content": sentence(random)})
            continue
        ids = [f"call_{number}" for number in random.sample(range(6), random.choice([1, 1, 2, 3]))]
        exchange = EXCHANGES[shape](ids, [random.choice(["", sentence(random)]) for _ in ids])
        place = random.randrange(1, len(exchange))
        match random.choice(["whole"] * 5 + ["died", "interrupted", "orphaned"]):
            case "died":
                exchange = [*exchange[:place], user(sentence(random))]
            case "interrupted":
                exchange.insert(place, user(sentence(random)))
            case "orphaned":
                exchange = exchange[-1:]
        messages += exchange
    return [{**message, "n": number} for number, message in enumerate(messages)]
