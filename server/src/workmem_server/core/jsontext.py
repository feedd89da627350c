"""JSON text in and out, without loss: big integers, floats, key order and NUL all survive."""

import json
import math
import re
from typing import Any

import msgspec

from workmem_server.core.errors import invalid, over_limit
from workmem_server.core.limits import MAX_INTEGER_DIGITS, Limits

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_SURROGATE = re.compile("[\ud800-\udfff]")
_INTEGER_BOUND = 10**MAX_INTEGER_DIGITS


def dump(value: Any) -> str:
    return _encode(value).decode()


def load(text: str) -> Any:
    """Parse text that `parse` has accepted before. An escaped lone surrogate becomes U+FFFD."""
    try:
        return _decode(text)
    except msgspec.DecodeError:
        # The standard parser takes lone surrogates, and says better where a mistake is.
        value = json.loads(text, parse_constant=_refuse_constant, parse_float=_finite, parse_int=_integer)
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def parse(field: str, text: str, limits: Limits) -> Any:
    """Parse a caller's text, or refuse it. The caller checks its size first."""
    try:
        value = load(text)
    except RecursionError:
        raise _too_deep(field, limits) from None
    except ValueError as error:
        raise invalid(field, f"is not valid JSON: {error}") from None
    if (
        len(text) > MAX_INTEGER_DIGITS
        or len(text) > limits.max_json_values
        or text.count("{") + text.count("[") > limits.max_json_depth
    ):
        check(field, value, limits)
    return value


def parse_object(field: str, text: str, limits: Limits) -> dict[str, Any]:
    value = parse(field, text, limits)
    if not isinstance(value, dict):
        raise invalid(field, f"must be a JSON object, not {type_name(value)}")
    return value


def check(field: str, value: Any, limits: Limits) -> None:
    level, depth, count = [value], 0, 1
    while level:
        depth += 1
        below: list[Any] = []
        for node in level:
            kind = type(node)
            if kind is dict or kind is list:
                if depth > limits.max_json_depth:
                    raise _too_deep(field, limits)
                count += len(node)
                if count > limits.max_json_values:
                    what = f"has at least {count:,} JSON values"
                    raise over_limit(field, what, "max_json_values", limits.max_json_values)
                below.extend(node.values() if kind is dict else node)
            elif kind is int and abs(node) >= _INTEGER_BOUND:
                raise invalid(field, f"has an integer of more than {MAX_INTEGER_DIGITS:,} digits")
        level = below


def type_name(value: Any) -> str:
    names = {dict: "an object", list: "a list", str: "text", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")


def _too_deep(field: str, limits: Limits) -> Exception:
    return over_limit(field, "is nested too deep", "max_json_depth", limits.max_json_depth)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError("a number is too large for a float")
    return number


def _integer(text: str) -> int:
    if len(text.lstrip("-")) > MAX_INTEGER_DIGITS:
        raise ValueError(f"an integer has more than {MAX_INTEGER_DIGITS:,} digits")
    return int(text)
