import pytest

from tests.chaos.checkers.expiry import check
from tests.chaos.histories import acknowledged, assert_verdict, event, failed, failover, history

A = acknowledged("a", 1, 2, 1, ttl=0)
STORED = [event(1, "item_stored", "a"), event(1, "context_updated")]
ITEM = event(2, "item_expired", "a", tag="a", delay=0.1)
CONTEXT, CONVERSATION = event(2, "context_expired"), event(2, "conversation_expired")
COPY = [event(3, "item_stored", "copy"), event(4, "item_expired", "copy", tag="a")]


@pytest.mark.parametrize(
    ("write", "log", "expected"),
    [
        (A, [*STORED, ITEM, CONTEXT, CONVERSATION], None),
        (A, [*STORED, ITEM, ITEM], "item a expired again"),
        (A, [*STORED, ITEM, CONTEXT, CONTEXT], "context expired again"),
        (A, [*STORED, ITEM, CONTEXT, CONVERSATION, CONVERSATION], "conversation expired again"),
        (A, [*STORED, CONTEXT, CONVERSATION], "item a left with no event"),
        (A, [*STORED, ITEM, CONVERSATION], "context left with no event"),
        (A, [*STORED, event(2, "item_expired", "a", tag="a", delay=-0.1)], "0.1 s early"),
        (A, [], "expired 0 times"),
        (A, [*STORED, ITEM, *COPY], "expired 2 times"),
        (failed("a", 1, 2, "unknown", ttl=0), [], None),
        (failed("a", 1, 2, "unknown", ttl=0), [*STORED, ITEM], None),
        (failed("a", 1, 2, "unknown", ttl=0), STORED, "left with no event"),
        (failed("a", 1, 2, "refused", ttl=0), [*STORED, ITEM], "expired 1 times"),
        (acknowledged("a", 1, 2, 1), [*STORED, ITEM], "nothing due"),
    ],
)
def test_each_expiry_is_in_the_log_once(write, log, expected):
    assert_verdict(check, history(closed_at=9, writes=[write], log=log), expected)


def test_a_write_that_applied_just_before_the_close_has_not_expired_yet():
    late = failed("a", 1, 2, "unknown", ttl=0)
    assert_verdict(check, history("a1", writes=[late], log=[*STORED, ITEM]), None)


def test_expiry_must_not_wait_for_a_reader():
    judged = history(closed_at=9, writes=[A], log=[*STORED, ITEM], unswept=["c"])
    assert_verdict(check, judged, "while nobody read it")


@pytest.mark.parametrize(("log", "expected"), [([], None), (STORED, "left with no event")])
def test_a_failover_may_lose_a_write_but_not_a_survivors_expiry(log, expected):
    assert_verdict(check, history(closed_at=9, writes=[A], log=log, failovers=[failover(0, 3)]), expected)
