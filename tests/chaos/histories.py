"""Small hand-made histories for the checkers' tests."""

from tests.chaos.history import Event, Failover, Final, History, Read, Stored, View, Write


def acknowledged(tag, start, end, revision, **fields):
    return Write("c", tag, start=start, end=end, outcome="acknowledged", revision=revision, **fields)


def failed(tag, start, end, outcome, **fields):
    return Write("c", tag, start=start, end=end, outcome=outcome, **fields)


def read(start, end, revision, *view, **fields):
    return Read("c", start, end, revision, View(*view, **fields))


def event(revision, kind, item_id=None, index=0, **fields):
    return Event("c", revision, index, kind, item_id, **fields)


def failover(synced, killed, conversation="c", **fields):
    return Failover({conversation}, synced, killed, **fields)


def history(transcript="", closed_at=None, **fields):
    """Of the one conversation "c". The transcript "a1 b2" is message a at revision 1, then b at 2."""
    messages = [Stored(word[0], word[0], int(word[1:])) for word in transcript.split()]
    revision = closed_at or (messages[-1].revision if messages else 0)
    return History(finals={"c": Final(revision, messages)}, **fields)


def assert_verdict(check, judged, expected):
    """`expected` is part of the sentence for a violation, or None for a good history."""
    problems = list(check(judged))
    if expected is None:
        assert problems == []
    else:
        assert any(expected in problem for problem in problems), problems
