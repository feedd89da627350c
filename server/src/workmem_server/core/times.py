"""Times and durations are whole microseconds; times count from the Unix epoch."""

from datetime import UTC, datetime, timedelta

from workmem_server.core.errors import invalid

SECOND = 1_000_000
# As a duration or a deadline. It is larger than any other, so comparisons need no special case.
NEVER = 2**62
LONGEST = 100 * 365 * 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def deadline(now: int, ttl: int) -> int:
    return NEVER if ttl == NEVER else now + ttl


def check_duration(field: str, duration: int) -> int:
    if duration <= 0:
        raise invalid(field, f"must be positive, not {duration / SECOND:g} s")
    if duration > LONGEST:
        raise invalid(field, "must be at most 100 years")
    return duration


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
