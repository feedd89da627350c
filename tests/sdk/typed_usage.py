"""User code for mypy --strict, which also fails on an ignore comment that hides nothing."""

from datetime import timedelta
from typing import Any, assert_type

from workmem import (
    NEVER,
    AsyncClient,
    Client,
    ConversationContext,
    Event,
    Hit,
    Item,
    NamespaceStats,
    Policy,
    Prompt,
)


def blocking(client: Client) -> None:
    chat = client.conversation("c", policy=Policy(idle_ttl=NEVER, ttl=timedelta(hours=1)))
    assert_type(chat.client, Client)
    assert_type(chat.add("a", importance=0.9, ttl=NEVER), Item)
    assert_type(chat.get("id"), Item | None)
    assert_type(chat.get_context(), ConversationContext | None)
    assert_type(chat.get_context(required=True), ConversationContext)
    assert_type(chat.messages(), list[dict[str, Any]])
    assert_type(chat.search("a", limit=5), list[Hit])
    assert_type(chat.modify_context(lambda document: {**document, "n": 1}), ConversationContext)
    assert_type(client.stats(), NamespaceStats)
    assert_type(client.memory.short_term.list_keys(session_id="s"), list[str])
    with chat.lock() as held, held.transaction() as tx:
        added = tx.add("a")
    assert_type(added.result(), Item)
    assert_type(held.fencing_token, int)
    with client.watch(kinds=["item_expired"]) as events:
        assert_type(events.poll(1), Event | None)
        for event in events:
            assert_type(event, Event)

    chat.add("a", importance="high")  # type: ignore[arg-type]
    chat.add("a", imprtance=1)  # type: ignore[call-arg]
    chat.items(lane="note")  # type: ignore[arg-type]
    chat.configure(max_item=1)  # type: ignore[call-arg]
    print(chat.add("a").contents)  # type: ignore[attr-defined]
    tx.lock()  # type: ignore[attr-defined]


async def awaited(client: AsyncClient) -> None:
    chat = client.conversation("c")
    assert_type(chat.client, AsyncClient)
    assert_type(await chat.add("a"), Item)
    assert_type(await chat.assemble(query="a", max_tokens=10), Prompt)
    assert_type(await chat.get_context(required=True), ConversationContext)
    assert_type(await client.conversations(), list[str])
    assert_type(await client.clear_conversation_context("c"), bool)
    assert_type(await client.memory.short_term.get("s", "k"), Item | None)
    async with chat.lock() as held, held.transaction() as tx:
        keys = tx.keys()
    assert_type(keys.result(), list[str])
    async with client.watch() as events:
        async for event in events:
            assert_type(event, Event)

    chat.add("never awaited")  # type: ignore[unused-coroutine]
    await tx.add("a")  # type: ignore[misc]
