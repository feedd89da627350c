"""Cursors: a position in each partition's log.

A cursor is `v1.SCOPE.MOVES`, where each move sets one partition's position and later moves win. A page's
events share a prefix that lists all the page's moves, and each adds `.N.MOVE`: the first N of them, then this
one. So a cursor for every event costs a few bytes each.
"""

import re
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from hashlib import blake2b

from workmem_server.core.errors import Failure, cursor_expired
from workmem_server.stores.valkey.layout import PARTITIONS

# An entry's id, and how many of its events are done with; 0 for all of them. (0, 0) is the log's beginning.
Position = tuple[int, int]
Move = tuple[int, Position]

# Nine bytes make whole base64 digits: the partition, the count, and seven of the id.
_MOVE = struct.Struct(">BQ")
_ID_BITS = 56
_CURSOR = re.compile(r"v1\.([0-9a-f]{16})\.((?:[\w-]{12}){0,256})(?:\.([0-9]{1,3})\.([\w-]{12}))?", re.ASCII)


def scope(identity: str, namespace: str) -> str:
    return blake2b(f"{identity}:{namespace}".encode(), digest_size=8).hexdigest()


def encode(cursor_scope: str, moves: Iterable[Move]) -> str:
    return f"v1.{cursor_scope}.{_digits(moves)}"


def suffix(taken: int, move: Move) -> str:
    return f".{taken}.{_digits([move])}"


def _digits(moves: Iterable[Move]) -> str:
    packed = [_MOVE.pack(partition, done << _ID_BITS | entry_id) for partition, (entry_id, done) in moves]
    return urlsafe_b64encode(b"".join(packed)).decode()


def decode(cursor_scope: str, cursor: str) -> list[Position]:
    match = _CURSOR.fullmatch(cursor)
    if match is None or match[1] != cursor_scope:
        raise cursor_expired("is not from this store and namespace")
    digits = match[2] if match[3] is None else match[2][: 12 * int(match[3])] + match[4]
    positions = [(0, 0)] * PARTITIONS
    for partition, number in _MOVE.iter_unpack(urlsafe_b64decode(digits)):
        if partition >= PARTITIONS:
            raise cursor_expired("is damaged")
        positions[partition] = (number % 2**_ID_BITS, number >> _ID_BITS)
    return positions


def check_kept(position: Position, floor: int, head: int) -> None:
    """`floor` is the last entry trimmed from the partition's log, and `head` the last one added."""
    entry_id, done = position
    if not floor + bool(done) <= entry_id <= head:
        raise gone()


def gone() -> Failure:
    return cursor_expired("events after it are no longer kept, or were lost in a failover")
