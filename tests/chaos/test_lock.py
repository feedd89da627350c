import pytest

from tests.chaos.checkers.lock import check
from tests.chaos.histories import acknowledged, assert_verdict, failed, failover, history
from tests.chaos.history import Turn


def turn(token, asked, releasing, tag=None):
    """With a lease of 10 s, granted 1 s after it was asked for."""
    return Turn("c", token, 10, asked, asked + 1, releasing, tag)


def counted(tag, start, count):
    return acknowledged(tag, start, start + 0.5, count, slots={"count": count})


@pytest.mark.parametrize(
    ("turns", "failovers", "expected"),
    [
        pytest.param([turn(1, 0, 3), turn(2, 2.5, 6)], [], None, id="after the release"),
        pytest.param([turn(1, 0, 30), turn(2, 10, 13)], [], None, id="after the lease"),
        pytest.param([turn(1, 0, 30), turn(2, 4, 7)], [], "while 1 held", id="two holders"),
        pytest.param([turn(1, 0, 3), turn(1, 4, 7)], [], "granted twice", id="a token reused"),
        pytest.param([turn(2, 0, 3), turn(1, 4, 7)], [], "after the greater", id="a falling token"),
        pytest.param([turn(1, 0, 30), turn(2, 4, 7)], [failover(0, 2)], None, id="a lost lease"),
        pytest.param(
            [turn(1, 0, 30), turn(2, 4, 7)], [failover(2, 3)], "while 1 held", id="a replicated one"
        ),
        pytest.param([turn(1, 0, 3), turn(1, 4, 7)], [failover(0, 2)], "granted twice", id="a rewound token"),
    ],
)
def test_holders(turns, failovers, expected):
    assert_verdict(check, history(turns=turns, failovers=failovers), expected)


@pytest.mark.parametrize(
    ("writes", "transcript", "expected"),
    [
        ([counted("a", 2, 1), counted("b", 12, 2)], "a1 b2", None),
        ([failed("a", 20, 21, "fenced"), counted("b", 12, 1)], "b1", None),
        ([failed("a", 2, 4, "unknown", slots={"count": 1}), counted("b", 12, 2)], "a1 b2", None),
        ([counted("a", 2, 1), counted("b", 12, 1)], "a1 b2", "an update is lost"),
        ([counted("a", 20, 1), counted("b", 25, 2)], "a1 b2", "accepted under token 1"),
        ([failed("a", 2, 4, "unknown", slots={"count": 2}), counted("b", 12, 1)], "b1 a2", "applied under"),
        ([failed("a", 2, 3, "fenced"), counted("b", 12, 1)], "b1", "refused within the lease"),
    ],
)
def test_writes_of_a_stalled_holder_and_of_its_successor(writes, transcript, expected):
    turns = [turn(1, 0, 30, "a"), turn(2, 10, 30, "b")]
    assert_verdict(check, history(transcript, turns=turns, writes=writes), expected)
