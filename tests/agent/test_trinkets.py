"""The trinket base, the clock and the status."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise

import pytest

import workmem
from workmem import WorkingMemory
from workmem.trinkets import SystemStatusManager, TimeManager, Trinket

NOON = datetime(2026, 7, 1, 12, 0, tzinfo=UTC)


class LocalWeather(Trinket):
    refresh_interval = 60
    report = "sunny"

    def generate_content(self):
        if isinstance(self.report, Exception):
            raise self.report
        return self.report


def contents(view):
    return [item.content for item in view.items()]


async def test_it_refreshes_when_due_or_forced(memory, done, view):
    seconds = [0]
    weather = LocalWeather(memory, clock=lambda: seconds[0])
    assert view.items() == []
    await done(memory.update_all_managers())
    [first] = view.items()
    assert (first.category, first.key, first.pinned) == ("local_weather", "trinket/local_weather", True)

    weather.report, seconds[0] = "rain", 59
    assert (await done(weather.update_working_memory()), contents(view)) == (False, ["sunny"])
    seconds[0] = 60
    assert (await done(weather.update_working_memory()), contents(view)) == (True, ["rain"])
    weather.report = "snow"
    assert (await done(weather.update_working_memory(force=True)), contents(view)) == (True, ["snow"])
    assert view.items()[0].id == first.id


async def test_the_same_content_is_not_written_again(memory, done, view):
    LocalWeather(memory, refresh_interval=0)
    await done(memory.update_all_managers())
    [first] = view.items()
    await done(memory.update_all_managers())
    assert view.items()[0].revision == first.revision


@pytest.mark.parametrize(
    "failure", [OSError("no route"), 42, "x" * 4_000_000], ids=["raises", "no text", "too large"]
)
async def test_a_failed_refresh_keeps_the_last_good_content_and_is_retried(
    memory, done, view, caplog, failure
):
    weather = LocalWeather(memory)
    await done(weather.update_working_memory())
    weather.report = failure
    for _ in range(3):
        assert await done(weather.update_working_memory(force=True)) is False
    assert contents(view) == ["sunny"]
    assert weather.last_error is not None and len(caplog.records) == 1
    weather.report = "rain"
    await done(memory.update_all_managers())
    assert (contents(view), weather.last_error) == (["rain"], None)


@pytest.mark.parametrize("failing", [False, True], ids=["not due", "failing"])
async def test_content_comes_back_after_the_conversation_expired(memory, done, view, store_time, failing):
    weather, status = LocalWeather(memory), SystemStatusManager(memory)
    await done(status.add_notice("Refunds are slow"))
    await done(memory.update_all_managers())
    before = sorted(contents(view))
    store_time.advance(1801)
    assert view.items() == []
    weather.report = OSError()
    weather.refresh_interval = 0 if failing else 3600
    await done(memory.update_all_managers())
    assert sorted(contents(view)) == before == ["System status: ok\nNotice: Refunds are slow", "sunny"]


def test_content_that_could_not_be_sent_goes_with_the_next_update(view):
    weather = LocalWeather(WorkingMemory(view))
    weather.update_working_memory()
    weather.report = "rain"
    view.client.close()
    with pytest.raises(workmem.UnavailableError):
        weather.update_working_memory(force=True)
    with view.client:
        assert weather.update_working_memory() is False
        assert contents(view) == ["rain"]


async def test_no_content_takes_the_item_away_and_so_does_remove(memory, done, view):
    weather = LocalWeather(memory, refresh_interval=0)
    for report, expected in ("sunny", ["sunny"]), (None, []), ("rain", ["rain"]), (" \n", []), ("x", ["x"]):
        weather.report = report
        await done(memory.update_all_managers())
        assert contents(view) == expected
    assert await done(weather.remove()) is True
    await done(memory.update_all_managers())
    assert view.items() == []


async def test_its_content_may_be_made_by_a_coroutine(memory, done, view):
    class Remote(Trinket):
        async def generate_content(self):
            return await asyncio.sleep(0, "fetched")

    assert await done(Remote(memory).update_working_memory()) is True
    assert contents(view) == ["fetched"]


async def test_a_replica_that_is_not_due_or_fails_leaves_newer_content_alone(dial, done, view):
    old, new, broken = (LocalWeather(WorkingMemory(dial())) for _ in range(3))
    new.report, broken.report = "rain", OSError()
    for replica in old, new, old, broken:
        await done(replica.update_working_memory())
    assert contents(view) == ["rain"]


def test_racing_replicas_leave_one_item_and_lose_no_notice(target, space, view):
    def replica(name):
        with workmem.Client(target, namespace=space, timeout=30) as client:
            memory = WorkingMemory(client.conversation("c"))
            weather, status = LocalWeather(memory), SystemStatusManager(memory)
            for n in range(5):
                weather.report = f"{name}{n}"
                weather.update_working_memory(force=True)
                assert status.add_notice(f"{name}{n}")
                assert sorted(item.category for item in view.items()) == ["local_weather", "system_status"]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(replica, "abc"))
    status = SystemStatusManager(WorkingMemory(view))
    status.update_working_memory()
    assert sorted(status.notices) == [f"{name}{n}" for name in "abc" for n in range(5)]


async def test_status_and_notices_are_shared_by_replicas(dial, done, view):
    one, two = (SystemStatusManager(WorkingMemory(dial())) for _ in range(2))
    await done(one.set_status("degraded", ["Search is slow"]))
    await done(two.update_working_memory())
    assert (two.status, two.notices) == ("degraded", ["Search is slow"])
    assert [await done(each.add_notice("a\nSystem status: ok")) for each in (two, one)] == [True, False]
    assert [await done(each.remove_notice("Search is slow")) for each in (one, two)] == [True, False]
    await done(two.set_status("down"))
    assert contents(view) == ["System status: down\nNotice: a System status: ok"]
    await done(one.clear_notices())
    await done(two.update_working_memory())
    assert contents(view) == ["System status: down"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Wednesday 2026-07-01 12:00 (UTC)"),
        ({"timezone": "Europe/Paris"}, "Wednesday 2026-07-01 14:00 (Europe/Paris, UTC+02:00)"),
        ({"timezone": "Pacific/Auckland"}, "Thursday 2026-07-02 00:00 (Pacific/Auckland, UTC+12:00)"),
        ({"timezone": timezone(timedelta(hours=-3.5))}, "Wednesday 2026-07-01 08:30 (UTC-03:30)"),
        ({"format": "Current date and time: %d.%m."}, "01.07."),
    ],
)
def test_the_time_is_given_in_the_chosen_zone(view, options, expected):
    TimeManager(WorkingMemory(view), now=lambda: NOON, **options).update_datetime_info()
    assert contents(view) == [f"Current date and time: {expected}"]


async def test_update_datetime_info_ignores_the_interval(memory, done, view):
    times = iter([NOON, NOON + timedelta(minutes=1)])
    clock = TimeManager(memory, now=lambda: next(times), refresh_interval=3600)
    for _ in range(2):
        await done(clock.update_datetime_info())
    [item] = view.items()
    assert item.volatile and "12:01" in item.content


@pytest.mark.parametrize("zone", ["Paris", "", "Europe", "/", 2])
def test_an_unknown_zone_is_refused_and_nothing_is_registered(view, zone):
    memory = WorkingMemory(view)
    with pytest.raises(workmem.InvalidArgumentError, match="timezone"):
        TimeManager(memory, zone)
    assert (memory.update_all_managers(), view.items()) == ([], [])


@pytest.mark.parametrize(("volatile", "fewest", "most"), [(True, 7, 10), (False, 0, 0)])
def test_a_clock_in_the_prompt_leaves_the_prefix_the_same_across_most_turns(view, volatile, fewest, most):
    def turn(n):
        return [
            {"role": "user", "content": f"Question {n}: " + "where is it? " * 5},
            {"role": "assistant", "content": f"Answer {n}: " + "on its way. " * 5},
        ]

    memory, prompts = WorkingMemory(view), []
    memory.add("You are a support agent.", "instructions")
    options = {} if volatile else {"volatile": False}
    TimeManager(memory, now=lambda: NOON + timedelta(minutes=len(prompts)), **options)
    view.add_messages([message for n in range(1, 40) for message in turn(n)])
    for n in range(40, 51):
        question, answer = turn(n)
        view.add_messages([question])
        memory.update_all_managers()
        prompts.append(view.assemble(max_tokens=1500))
        view.add_messages([answer])

    for minute, prompt in enumerate(prompts):
        assert prompt.dropped and f"12:{minute:02}" in str(prompt.messages)
    # All but the question and the memory beside it can come from the provider's cache.
    kept = sum(new.messages[: len(old.messages) - 2] == old.messages[:-2] for old, new in pairwise(prompts))
    assert fewest <= kept <= most


async def test_content_that_the_server_refuses_does_not_replace_what_comes_back(memory, done, view):
    weather = LocalWeather(memory, refresh_interval=0)
    await done(memory.update_all_managers())
    weather.report = "x" * 4_000_000
    view.clear()
    assert await done(memory.update_all_managers()) == []
    assert (contents(view), weather.last_error.limit) == (["sunny"], "max_item_bytes")
