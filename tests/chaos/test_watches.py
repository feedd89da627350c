import pytest

from tests.chaos.checkers.watches import check
from tests.chaos.histories import assert_verdict, event, failover, history
from tests.chaos.history import Watch

A, CONTEXT, B = (
    event(1, "item_stored", "a"),
    event(1, "context_updated", index=1),
    event(5, "item_stored", "b"),
)
LOST, TOO_LATE = event(3, "item_stored", "lost"), event(6, "item_stored", "late")
LOG = [A, CONTEXT, B]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (LOG, None),
        ([*LOG, TOO_LATE], None),
        ([A, A, CONTEXT, B], "(1, 0) follows (1, 0)"),
        ([B, A, CONTEXT], "(1, 0) follows (5, 0)"),
        ([A, event(1, "context_updated", index=2), B], "(1, 2) follows (1, 0)"),
        ([B], "no event for a"),
        ([A, CONTEXT], "ends at revision 1"),
        ([A, CONTEXT, LOST, B], "which no write made"),
    ],
)
def test_the_log_is_held_to_the_final_state(log, expected):
    assert_verdict(check, history("a1 b5", log=log), expected)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"events": LOG}, None, id="all"),
        pytest.param({"events": [CONTEXT], "kinds": ["context_updated"]}, None, id="of one kind"),
        pytest.param({"events": [], "conversation": "other"}, None, id="of another conversation"),
        pytest.param({"events": [A, B]}, "where the log has", id="gap"),
        pytest.param({"events": [A, CONTEXT, CONTEXT, B]}, "where the log has", id="repeat"),
        pytest.param({"events": [CONTEXT, A, B]}, "where the log has", id="out of order"),
        pytest.param({"events": [A, CONTEXT]}, "got no more", id="stuck"),
        pytest.param({"events": LOG, "conversation": "other"}, "log has no more", id="unfiltered"),
        pytest.param({"events": [A], "expired": 9}, "with no failover", id="expired"),
    ],
)
def test_a_watcher_is_held_to_the_log(fields, expected):
    assert_verdict(check, history("a1 b5", log=LOG, watches=[Watch("w", 0, **fields)]), expected)


@pytest.mark.parametrize(
    ("start", "events", "expired", "expected"),
    [
        pytest.param(0, [A, CONTEXT, LOST], 9, None, id="told of the loss"),
        pytest.param(0, [A], 9, None, id="told while behind"),
        pytest.param(0, LOG, None, None, id="saw nothing that was lost"),
        pytest.param(0, [A, CONTEXT, LOST, B], None, "where the log has", id="never told"),
        pytest.param(0, [A, CONTEXT, LOST, B], 9, "where the log has", id="told too late"),
        pytest.param(0, [A, CONTEXT, LOST, LOST], 9, "where the log has", id="a lost event twice"),
        pytest.param(0, [A, B], 9, "where the log has", id="a gap before it"),
        pytest.param(5, [A], 9, "with no failover", id="began after it"),
    ],
)
def test_a_watcher_in_a_failover(start, events, expired, expected):
    watch = Watch("w", start, events=events, expired=expired)
    assert_verdict(check, history("a1 b5", log=LOG, watches=[watch], failovers=[failover(2, 4)]), expected)
