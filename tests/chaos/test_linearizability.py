import math
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chaos.checkers.linearizability import check
from tests.chaos.histories import acknowledged, assert_verdict, failed, failover, history, read

A = acknowledged("a", 1, 2, 1, put="k", slots={"s": 1})
AFTER_A = {"slots": {"s": 1}, "values": {"k": "a"}}


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        pytest.param([read(0, 0.5, 0), read(3, 4, 1, 1, "a", **AFTER_A)], None, id="before and after"),
        pytest.param([read(1.2, 1.8, 0), read(1.1, 1.3, 1, 1, "a", **AFTER_A)], None, id="during"),
        pytest.param([read(3, 4, 0)], "takes effect after", id="stale"),
        pytest.param([read(0, 0.5, 1, 1, "a", **AFTER_A)], "takes effect after", id="from the future"),
        pytest.param([read(1.1, 1.2, 1, 1, "a", **AFTER_A), read(1.3, 1.4, 0)], "effect after", id="back"),
        pytest.param([read(3, 4, 1, 1, "a", values={"k": "a"})], "a read of revision 1 gave", id="torn"),
        pytest.param([read(3, 4, 7, 2, "x")], "not in the history", id="never committed"),
    ],
)
def test_reads(reads, expected):
    assert_verdict(check, history("a1", writes=[A], reads=reads), expected)


@pytest.mark.parametrize(
    ("second", "transcript", "expected"),
    [
        (acknowledged("b", 3, 4, 2), "a1 b2", None),
        (acknowledged("b", 0, 4, 2), "a1 b2", None),
        (acknowledged("b", 0, 0.5, 2), "a1 b2", "takes effect after"),
        (acknowledged("b", 3, 4, 1), "a1 b1", "revision is no greater"),
        (acknowledged("b", 3, 4, 1), "a1 b2", "was told revision 1"),
        (acknowledged("b", 3, 4, 2, if_revision=1), "a1 b2", None),
        (acknowledged("b", 3, 4, 2, if_revision=0), "a1 b2", "though its condition"),
        (acknowledged("b", 3, 4, 2, delete="k", deleted=True), "a1 b2", None),
        (acknowledged("b", 3, 4, 2, delete="k", deleted=False), "a1 b2", "was told deleted=False"),
        (failed("b", 3, 4, "conflict", if_revision=0, revision=1), "a1", None),
        (failed("b", 3, 4, "conflict", revision=1), "a1", "no condition that failed"),
        (failed("b", 3, 4, "conflict", if_revision=1, revision=1), "a1", "no condition that failed"),
        (failed("b", 3, 4, "conflict", if_revision=1, revision=0), "a1", "takes effect after"),
    ],
)
def test_writes(second, transcript, expected):
    assert_verdict(check, history(transcript, writes=[A, second]), expected)


@pytest.mark.parametrize(
    ("transcript", "reads", "expected"),
    [
        pytest.param("", [read(3, 4, 0)], None, id="never"),
        pytest.param("a1", [read(3, 4, 0), read(5, 6, 1, 1, "a")], None, id="after its caller gave up"),
        pytest.param("a1", [read(0, 0.5, 1, 1, "a")], "takes effect after", id="before it was sent"),
        pytest.param("a1", [read(3, 4, 1, 1, "a"), read(5, 6, 0)], "takes effect after", id="flickering"),
        pytest.param("", [read(3, 4, 1, 1, "a")], "not in the history", id="seen and then gone"),
    ],
)
def test_a_write_in_doubt(transcript, reads, expected):
    assert_verdict(check, history(transcript, writes=[failed("a", 1, 2, "unknown")], reads=reads), expected)


@pytest.mark.parametrize(
    ("transcript", "writes", "reads", "expected"),
    [
        pytest.param("a1", [], [read(7, 8, 2, 2, "b"), read(11, 12, 1, 1, "a")], None, id="goes back"),
        pytest.param("a1 d3", [acknowledged("d", 9, 12, 3)], [], None, id="retried on the heir"),
        pytest.param("a1", [], [read(11, 12, 2, 2, "b")], "not in the history", id="a cache kept it"),
        pytest.param("a1", [], [read(11, 12, 0)], "takes effect after", id="goes back too far"),
        pytest.param("a1", [], [read(7, 8, 1, 1, "a")], "missed what b had", id="stale before it"),
        pytest.param("a1 d3", [acknowledged("d", 5, 8, 3)], [], "before it was lost", id="a hole"),
    ],
)
def test_a_failover_that_loses_b(transcript, writes, reads, expected):
    writes = [acknowledged("a", 1, 2, 1), acknowledged("b", 5, 6, 2), *writes]
    judged = history(transcript, writes=writes, reads=reads, failovers=[failover(4, 10)])
    assert_verdict(check, judged, expected)


spans = st.tuples(st.integers(0, 9), st.integers(0, 4)).map(lambda pair: (pair[0], sum(pair)))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(spans, st.booleans()), min_size=2, max_size=2),
    st.lists(st.tuples(spans, st.integers(0, 2)), max_size=3),
)
def test_it_agrees_with_a_search_of_every_order(writes, reads):
    calls = [(start, end if sure else math.inf, n + 1, 1) for n, ((start, end), sure) in enumerate(writes)]
    calls += [(start, end, revision, 0) for (start, end), revision in reads]

    def legal(order):
        revision = 0
        for _, _, expected, step in order:
            revision += step
            if revision != expected:
                return False
        return not any(later[1] < earlier[0] for earlier, later in combinations(order, 2))

    judged = history(
        "a1 b2",
        writes=[
            acknowledged("ab"[n], *span, n + 1) if sure else failed("ab"[n], *span, "unknown")
            for n, (span, sure) in enumerate(writes)
        ],
        reads=[read(*span, revision, revision, [None, "a", "b"][revision]) for span, revision in reads],
    )
    assert (not list(check(judged))) == any(map(legal, permutations(calls)))
