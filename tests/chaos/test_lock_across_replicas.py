"""The turn lock, through three replica processes."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import workmem
from tests.chaos import testbed
from tests.support.process import spawn
from tests.support.valkey import Standalone

HOLDER = """
import sys, workmem
with workmem.Client(sys.argv[1], timeout=30) as client, client.conversation("paused").lock(ttl=1) as held:
    print("holding", flush=True)
    input()
    try:
        held.add("late")
    except workmem.LockLostError:
        print("refused")
"""


@pytest.fixture(scope="module")
def targets():
    with testbed.Testbed(Standalone()) as running:
        yield [replica.address for replica in running.replicas]


def test_eight_workers_read_pause_and_write_and_lose_no_update(targets):
    def work(number):
        with workmem.Client(targets[number % 3], timeout=30) as client:
            for _ in range(5):
                with client.conversation("counter").lock(wait=90) as held:
                    count = held.get_by_key("count")
                    time.sleep(0.01)
                    held.set("count", count.value + 1 if count else 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    with workmem.Client(targets, timeout=30) as client:
        assert client.conversation("counter").get_by_key("count").value == 40


def test_a_paused_holders_late_write_is_refused(targets):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        spawn([sys.executable, "-c", HOLDER, targets[0]], **pipes) as holder,
        workmem.Client(targets[1], timeout=30) as client,
    ):
        try:
            assert holder.stdout.readline() == "holding\n"
            holder.send_signal(signal.SIGSTOP)
            with client.conversation("paused").lock(wait=60) as held:
                held.add("successor")
                holder.send_signal(signal.SIGCONT)
                assert holder.communicate("\n", timeout=60)[0] == "refused\n"
                # The old holder has released by now, which must not free its successor's lease.
                held.add("still holding")
                assert [note.content for note in held.items()] == ["successor", "still holding"]
        finally:
            holder.kill()
