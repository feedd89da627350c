"""An acknowledged write is there once and whole, a refused one is not, and one in doubt may be either."""

from tests.chaos.history import grouped, must_be_absent


def check(history):
    writes = grouped(history.writes)
    for conversation in sorted(history.lasting()):
        found = grouped(history.commits(conversation), "tag")
        for write in writes.get(conversation, []):
            if problem := _judge(history, write, found.pop(write.tag, [])):
                yield f"{conversation}: {write.tag} {problem}"
        for tag in found:
            yield f"{conversation}: {tag} is there, but nobody wrote it there"


def _judge(history, write, commits):
    if not commits:
        return "was acknowledged, and is lost" if history.must_survive(write) else None
    if len(commits) > 1:
        return f"was applied {len(commits)} times"
    if must_be_absent(write):
        return f"was applied, though its outcome was {write.outcome!r}"
    if commits[0].messages != write.messages:
        return f"has {commits[0].messages} of its {write.messages} messages"
    return None
