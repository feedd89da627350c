"""A loop for each thread, on which connections last from one call to the next."""

import asyncio
import gc
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from workmem.asyncio_tools import (
    AsyncioToolBase,
    automation_run,
    close_event_loop,
    get_or_create_event_loop,
    run_coroutine,
)


@pytest.fixture(autouse=True)
def closed_afterwards():
    yield
    close_event_loop()


class Echo(AsyncioToolBase):
    """Opens a connection at its first call. The far end is the test's."""

    def __init__(self):
        self.opened, self.closed = 0, 0

    def ask(self, word):
        return self.run_async(self._ask(word), timeout=30)

    async def _ask(self, word):
        if self.get_thread_data("link") is None:
            near, far = socket.socketpair()
            self.set_thread_data("link", (*await asyncio.open_connection(sock=near), far))
            self.opened += 1
        reader, _, far = self.get_thread_data("link")
        asyncio.get_running_loop().call_soon(far.send, word)
        return await reader.read(100)

    async def cleanup(self):
        _, writer, far = self.get_thread_data("link")
        writer.close()
        await writer.wait_closed()
        far.close()
        self.closed += 1
        super().cleanup()


def two_calls(tool):
    with automation_run() as loop:
        assert (tool.ask(b"a"), tool.ask(b"b")) == (b"a", b"b")
        assert loop is get_or_create_event_loop()
    assert loop.is_closed() and tool.get_thread_data("link", "gone") == "gone"


def test_a_connection_made_in_one_call_is_usable_in_the_next():
    tool = Echo()
    two_calls(tool)
    assert (tool.opened, tool.closed) == (1, 1)
    two_calls(tool)
    assert (tool.opened, tool.closed) == (2, 2)


async def test_it_also_works_from_inside_another_running_loop():
    tool = Echo()
    two_calls(tool)
    assert (tool.opened, tool.closed) == (1, 1)
    with pytest.raises(TimeoutError):
        run_coroutine(asyncio.Event().wait(), timeout=0)


def test_loops_and_data_belong_to_one_thread_and_one_tool():
    tool, other = AsyncioToolBase(), AsyncioToolBase()
    tool.set_thread_data("k", "main")
    with ThreadPoolExecutor(1) as pool:
        theirs, data = pool.submit(lambda: (get_or_create_event_loop(), tool.get_thread_data("k"))).result()
    assert theirs is not get_or_create_event_loop() and theirs.is_closed()
    assert (data, other.get_thread_data("k"), tool.get_thread_data("k")) == (None, None, "main")
    tool.cleanup()
    assert tool.get_thread_data("k") is None


def test_a_forgotten_tool_takes_its_data_along():
    tool, value = AsyncioToolBase(), set()
    tool.set_thread_data("k", value)
    reference = weakref.ref(value)
    del tool, value
    gc.collect()
    assert reference() is None


def test_after_an_error_every_tool_is_cleaned_up_and_the_loop_closed(caplog):
    cleaned = []

    class Tool(AsyncioToolBase):
        def __init__(self, name):
            self.name = name

        def cleanup(self):
            cleaned.append(self.run_async(asyncio.sleep(0, self.name)))
            if self.name == "broken":
                raise OSError("cannot close")

    async def start():
        return asyncio.create_task(asyncio.Event().wait())

    earlier, _unused = Tool("earlier"), Tool("unused")
    earlier.set_thread_data("k", 1)
    with pytest.raises(KeyError), automation_run(Tool("listed")) as loop:
        with automation_run():
            task = Tool("broken").run_async(start())
        assert cleaned == [] and not loop.is_closed()
        raise KeyError
    assert cleaned == ["broken", "listed", "earlier"]
    assert loop.is_closed() and task.cancelled() and "cannot close" in caplog.text


def test_the_loop_is_still_good_after_an_error_a_timeout_or_an_interrupt():
    loop, unwound = get_or_create_event_loop(), []

    def interrupt():
        raise KeyboardInterrupt

    async def hang(then=lambda: None):
        try:
            loop.call_soon(then)
            await asyncio.Event().wait()
        finally:
            unwound.append(True)

    with pytest.raises(TimeoutError):
        run_coroutine(hang(), timeout=0.001)
    with pytest.raises(KeyboardInterrupt):
        run_coroutine(hang(interrupt))
    assert unwound == [True, True]
    asyncio.run(asyncio.sleep(0))
    assert run_coroutine(asyncio.sleep(0, 1)) == 1 and get_or_create_event_loop() is loop


@pytest.mark.filterwarnings("error")
def test_misuse_is_refused_and_never_hangs():
    async def nested():
        with pytest.raises(RuntimeError, match="while it is running"):
            close_event_loop()
        run_coroutine(asyncio.sleep(0))

    with pytest.raises(RuntimeError, match="await the coroutine"):
        run_coroutine(nested())
    with pytest.raises(ValueError, match="calling an async function"):
        run_coroutine(nested)


def test_a_cleanup_that_awaits_a_cancelled_task_stops_no_other(caplog):
    cleaned = []

    class Poller(AsyncioToolBase):
        async def cleanup(self):
            cleaned.append(self)
            polling = asyncio.create_task(asyncio.Event().wait())
            polling.cancel()
            await polling

    first, second = Poller(), Poller()
    with automation_run(first, second):
        pass
    assert cleaned == [second, first] and "could not clean up Poller" in caplog.text
