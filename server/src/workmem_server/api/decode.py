"""From the parts that many requests share to the core's terms. Checks here are about the wire's shapes."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration

from workmem.v1 import item_pb2, policy_pb2
from workmem_server.core import drafts
from workmem_server.core.errors import invalid
from workmem_server.core.item import Lane, Payload
from workmem_server.core.limits import Limits
from workmem_server.core.policy import Overrides, check_overrides
from workmem_server.core.times import NEVER, SECOND, check_duration

E = TypeVar("E", bound=IntEnum)

# What each field of a `payload` oneof holds, messages aside.
PAYLOADS = {"content": Payload.TEXT, "value_json": Payload.JSON, "value_bytes": Payload.BYTES}


def duration(field: str, value: Duration) -> int:
    # Rounded up, so that a nanosecond is still a positive time.
    return check_duration(field, value.seconds * SECOND - (-value.nanos // 1000))


def optional(request: Any, field: str) -> Any:
    return getattr(request, field) if request.HasField(field) else None


def not_negative(field: str, value: int) -> int:
    if value < 0:
        raise invalid(field, f"must not be negative, not {value}")
    return value


def member(field: str, kind: type[E], number: int) -> E:
    try:
        return kind(number)
    except ValueError:
        raise invalid(field, f"must be one of {', '.join(each.name.lower() for each in kind)}") from None


def members(field: str, kind: type[E], numbers: Iterable[int]) -> frozenset[E]:
    return frozenset(member(field, kind, number) for number in numbers)


def skips_existing(if_exists: int) -> bool:
    if not if_exists:
        return False
    if not 0 < if_exists <= item_pb2.IF_EXISTS_SKIP:
        raise invalid("if_exists", "must be replace or skip")
    return if_exists == item_pb2.IF_EXISTS_SKIP


def item_options(request: Any, limits: Limits) -> drafts.Options:
    if not request.HasField("options"):
        return drafts.NO_OPTIONS
    fields: dict[str, Any] = {}
    consolidate = False
    for descriptor, value in request.options.ListFields():
        match name := descriptor.name:
            case "ttl":
                fields[name] = duration(name, value)
            case "ttl_never":
                if value:
                    fields["ttl"] = NEVER
            case "metadata_json":
                fields["metadata"] = value
            case "embedding":
                fields[name] = drafts.pack_embedding(name, value, limits)
            case "pinned":
                fields["lane"] = Lane.PINNED if value else Lane.NOTES
            case "consolidate":
                consolidate = value
            case _:
                fields[name] = value
    return drafts.check_options(fields, consolidate, limits)


def policy(message: policy_pb2.Policy) -> Overrides:
    overrides: Overrides = {}
    for descriptor, value in message.ListFields():
        match name := descriptor.name:
            case "ttl" | "idle_ttl" | "half_life":
                overrides[name] = duration(name, value)
            case "ttl_never" | "idle_ttl_never":
                if value:
                    overrides[name.removesuffix("_never")] = NEVER
            case "promote_never":
                if value:
                    overrides["promote_threshold"] = None
            case "max_tokens":
                overrides[name] = value or None
            case _:
                overrides[name] = value
    return check_overrides(overrides)
