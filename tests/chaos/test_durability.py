import pytest

from tests.chaos.checkers.durability import check
from tests.chaos.histories import acknowledged, assert_verdict, failed, failover, history

A = acknowledged("a", 1, 2, 1)


@pytest.mark.parametrize(
    ("write", "transcript", "expected"),
    [
        (A, "a1", None),
        (A, "", "is lost"),
        (A, "a1 a2", "applied 2 times"),
        (A, "a1 x2", "nobody wrote it"),
        (acknowledged("a", 1, 2, 1, messages=2), "a1 a1", None),
        (acknowledged("a", 1, 2, 1, messages=2), "a1", "1 of its 2 messages"),
        (failed("a", 1, 2, "unknown"), "", None),
        (failed("a", 1, 2, "unknown"), "a1", None),
        (failed("a", 1, 2, "unknown"), "a1 a2", "applied 2 times"),
        (failed("a", 1, 2, "refused"), "", None),
        (failed("a", 1, 2, "refused"), "a1", "though its outcome"),
        (failed("a", 1, 2, "conflict"), "a1", "though its outcome"),
        (failed("a", 1, 2, "fenced"), "a1", "though its outcome"),
    ],
)
def test_a_write_is_there_as_its_outcome_says(write, transcript, expected):
    assert_verdict(check, history(transcript, writes=[write]), expected)


@pytest.mark.parametrize(
    ("fault", "transcript", "expected"),
    [
        pytest.param(failover(1.5, 3), "", None, id="not yet replicated"),
        pytest.param(failover(2.5, 3), "", "is lost", id="replicated"),
        pytest.param(failover(0, 0.5), "", "is lost", id="written to the heir"),
        pytest.param(failover(1.5, 3, "other"), "", "is lost", id="on another shard"),
        pytest.param(failover(1.5, 3, keeps_acknowledged=True), "", "is lost", id="with wait-replicas"),
        pytest.param(failover(1.5, 3), "a1 a2", "applied 2 times", id="doubled"),
    ],
)
def test_a_failover_excuses_only_the_loss_of_its_last_commits(fault, transcript, expected):
    assert_verdict(check, history(transcript, writes=[A], failovers=[fault]), expected)
