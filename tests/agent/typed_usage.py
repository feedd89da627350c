"""User code for mypy --strict, which also fails on an ignore comment that hides nothing."""

import asyncio
from typing import assert_type

from workmem import AsyncConversation, AutoMemory, Conversation, Item, WorkingMemory
from workmem.asyncio_tools import AsyncioToolBase
from workmem.trinkets import SystemStatusManager, TimeManager, Trinket, UserInfoManager


class Weather(Trinket):
    refresh_interval = 600

    async def generate_content(self) -> str:
        return "sunny"


class Tool(AsyncioToolBase):
    def run(self) -> int:
        return self.run_async(asyncio.sleep(0, 1))

    async def cleanup(self) -> None:
        super().cleanup()


def blocking(chat: Conversation) -> None:
    memory, auto = WorkingMemory(chat), AutoMemory(chat)
    assert_type(memory.add("a", "b"), str)
    assert_type(memory.get_items_by_category("b"), list[Item])
    assert_type(memory.register_manager(TimeManager(memory)).update_datetime_info(), bool)
    assert_type(UserInfoManager(memory, "user.toml").update_working_memory(force=True), bool)
    Weather(memory, refresh_interval=60).update_working_memory()
    assert_type(auto.wrap_tool_call("t", {}, [1]), list[int])
    assert_type(auto.flush(), bool)
    with chat.lock() as held:
        assert_type(WorkingMemory(held).remove_by_category("b"), int)

    memory.add("a")  # type: ignore[call-arg]
    memory.register_manager(object())  # type: ignore[type-var]
    TimeManager(memory, refresh=1)  # type: ignore[call-arg]


async def awaited(chat: AsyncConversation) -> None:
    memory, auto = WorkingMemory(chat), AutoMemory(chat)
    assert_type(await memory.add("a", "b"), str)
    assert_type(await memory.get_prompt_content(), str)
    assert_type(await SystemStatusManager(memory).add_notice("a"), bool)
    await Weather(memory).update_working_memory()
    assert_type(auto.wrap_tool_call("t", {}, "a"), str)
    assert_type(await auto.flush(), bool)

    @auto.tool(name="count")
    async def tool(text: str) -> int:
        return len(text)

    assert_type(await tool("a"), int)
    await tool(1)  # type: ignore[arg-type]
    memory.update_all_managers()  # type: ignore[unused-coroutine]
