import pytest

from tests.chaos.checkers.queue import check
from tests.chaos.histories import acknowledged, assert_verdict, event, failover, history
from tests.chaos.history import Ack, Claim

MARK, QUEUED = acknowledged("a", 0, 1, 1, marks=True), event(1, "item_promoted", "i")


def claim(attempts, start):
    """With a lease of 10 s."""
    return Claim("c", "i", "a", attempts, 10, start, start + 1)


def ack(start, answered=True):
    return Ack("c", "i", start, start + 1, answered)


@pytest.mark.parametrize(
    ("claims", "acks", "failovers", "expected"),
    [
        pytest.param([claim(1, 2)], [ack(4)], [], None, id="once"),
        pytest.param([claim(1, 2), claim(2, 12)], [ack(14)], [], None, id="again after its lease"),
        pytest.param([claim(1, 2), claim(2, 12)], [ack(4, False), ack(14)], [], None, id="an ack in doubt"),
        pytest.param([], [], [], "queued, and never offered", id="never"),
        pytest.param([claim(1, 2)], [], [], "never offered again", id="gone with its consumer"),
        pytest.param([claim(1, 2), claim(2, 5)], [ack(14)], [], "within the lease", id="two live claims"),
        pytest.param([claim(1, 2), claim(1, 2)], [ack(14)], [], "twice as attempt 1", id="one claim twice"),
        pytest.param([claim(1, 2), claim(2, 12)], [ack(4)], [], "after it was acknowledged", id="undead"),
        pytest.param([claim(1, 2), claim(1, 5)], [ack(14)], [failover(2, 4)], None, id="a lost claim"),
        pytest.param([claim(1, 2), claim(2, 12)], [ack(4)], [failover(4, 6)], None, id="a lost ack"),
        pytest.param([claim(1, 2), claim(2, 6)], [ack(9)], [failover(4, 5)], "the lease", id="a kept claim"),
        pytest.param([claim(1, 2)], [], [failover(2, 4)], "never offered again", id="a lost survivor"),
    ],
)
def test_an_entry(claims, acks, failovers, expected):
    judged = history("a1", writes=[MARK], log=[QUEUED], claims=claims, acks=acks, failovers=failovers)
    assert_verdict(check, judged, expected)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "marked, and never offered"),
        ({"failovers": [failover(0, 2)]}, None),
        ({"claims": [claim(1, 2)], "acks": [ack(4)]}, "never queued"),
        ({"claims": [claim(1, 2)], "failovers": [failover(0, 4)]}, None),
        ({"claims": [claim(1, 2)], "acks": [ack(4)], "log": [QUEUED, QUEUED]}, "queued 2 times"),
    ],
)
def test_a_mark(fields, expected):
    assert_verdict(check, history("a1", writes=[MARK], **fields), expected)
