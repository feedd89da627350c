"""One holder at a time, a former holder's writes are refused, and no update under the lock is lost.

Each turn reads the slot "count" and writes it back one higher. A failover may lose a lease, which frees the
lock early. Tokens must rise all the same, and the writes that survive must still count up by one.
"""

from itertools import pairwise

from tests.chaos.checkers.leases import earliest_end
from tests.chaos.history import grouped


def check(history):
    writes = {write.tag: write for write in history.writes}
    for conversation, turns in sorted(grouped(history.turns).items()):
        turns.sort(key=lambda turn: turn.token)
        problems = [*_tokens(turns), *_holders(history, turns, writes), *_updates(history, turns, writes)]
        yield from (f"{conversation}: {problem}" for problem in problems)


def _tokens(turns):
    latest = turns[0]
    for before, turn in pairwise(turns):
        if turn.token == before.token:
            yield f"token {turn.token} was granted twice"
        elif turn.granted < latest.asked:
            yield f"token {latest.token} was granted after the greater {turn.token}"
        latest = max(latest, turn, key=lambda each: each.asked)


def _holders(history, turns, writes):
    lasting = [turn for turn in turns if not history.may_be_lost(turn.conversation, turn.asked, turn.granted)]
    for turn, successor in pairwise(lasting):
        if successor.granted < min(turn.releasing, earliest_end(turn.asked, turn.ttl)):
            yield f"token {successor.token} was granted while {turn.token} held the lock"
        write = writes.get(turn.tag)
        if write and write.outcome == "acknowledged" and write.start > successor.granted:
            yield f"{write.tag} was accepted under token {turn.token}, after {successor.token} was granted"
    for turn in lasting:
        write = writes.get(turn.tag)
        if write and write.outcome == "fenced" and write.end < earliest_end(turn.asked, turn.ttl):
            yield f"{write.tag} was refused within the lease of token {turn.token}"


def _updates(history, turns, writes):
    tokens = {turn.tag: turn.token for turn in turns}
    token = count = 0
    for tag, _, _ in history.commits(turns[0].conversation):
        if tag in tokens:
            if tokens[tag] < token:
                yield f"{tag} was applied under token {tokens[tag]}, after a write under {token}"
            if writes[tag].slots["count"] != count + 1:
                yield f"an update is lost: {tag} wrote {writes[tag].slots['count']} over {count}"
            token, count = tokens[tag], writes[tag].slots["count"]
