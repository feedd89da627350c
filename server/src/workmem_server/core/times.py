"""Times and durations are whole microseconds; times count from the Unix epoch."""

import re
from datetime import UTC, datetime, timedelta

from workmem_server.core.errors import invalid

SECOND = 1_000_000
# As a duration or a deadline. It is larger than any other, so comparisons need no special case.
NEVER = 2**62
LONGEST = 100 * 365 * 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def deadline(now: int, ttl: int) -> int:
    return NEVER if ttl == NEVER else now + ttl


def check_duration(field: str, duration: int) -> int:
    if duration <= 0:
        raise invalid(field, f"must be positive, not {duration / SECOND:g} s")
    if duration > LONGEST:
        raise invalid(field, "must be at most 100 years")
    return duration


def parse_seconds(value: object) -> float:
    """A duration as people type it, in seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    match = re.fullmatch(r"(-?[\d.]+(?:e-?\d+)?)\s*([a-z]*)", str(value).strip().lower())
    if match is None or match[2] not in _UNITS or match[1].count(".") > 1:
        raise ValueError("must be seconds, or a duration such as 500ms, 90s, 10m, 2h or 1d")
    seconds = float(match[1]) * _UNITS[match[2]]
    if not 1 <= seconds * SECOND <= LONGEST:
        raise ValueError("must be positive, and at most 100 years")
    return seconds


def to_iso(time: int) -> str:
    return (EPOCH + time * _MICROSECOND).isoformat(timespec="microseconds")


def from_json(value: object) -> int | None:
    """The time in ISO 8601 text (UTC if it has no offset) or Unix seconds; None if it is neither."""
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            moment = EPOCH + timedelta(seconds=value)
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return (moment - EPOCH) // _MICROSECOND
