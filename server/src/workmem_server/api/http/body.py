"""Reads a request's JSON object. Its members stay text, so that a value is stored as it was written."""

import asyncio
import math
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from workmem.textfile import detect_encoding
from workmem_server.api.http.errors import Refusal
from workmem_server.core import jsontext
from workmem_server.core.errors import Failure, invalid, over_limit
from workmem_server.core.limits import Limits

# The longest silence in the middle of a body, in seconds.
STALL_TIMEOUT = 60.0
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_KINDS = {ord("{"): "an object", ord("["): "a list", ord('"'): "text", ord("t"): "true", ord("f"): "false"}


class Body:
    """An optional member that is null counts as absent."""

    def __init__(self, members: dict[str, msgspec.Raw]) -> None:
        self._members = members

    def json(self, name: str) -> str:
        """Only the white space between its tokens is gone."""
        return msgspec.json.format(self._members[name], indent=-1).decode()

    def has(self, name: str) -> bool:
        return name in self._members and self._kind(name) != "null"

    def is_text(self, name: str) -> bool:
        return self._kind(name) == "text"

    def text(self, name: str) -> str:
        return msgspec.json.decode(self._expect(name, "text"), type=str)

    def number(self, name: str) -> float:
        if math.isinf(number := float(bytes(self._expect(name, "a number")))):
            raise invalid(name, "is too large")
        return number

    def _kind(self, name: str) -> str:
        first = memoryview(self._members[name])[0]
        return "null" if first == ord("n") else _KINDS.get(first, "a number")

    def _expect(self, name: str, kind: str) -> msgspec.Raw:
        if self._kind(name) != kind:
            raise invalid(name, f"must be {kind}, not {self._kind(name)}")
        return self._members[name]


async def read_body(
    request: web.BaseRequest, limits: Limits, required: Sequence[str], optional: Sequence[str]
) -> Body:
    # A page from another origin can send a form's content types without asking first, but not this one.
    if request.content_type != "application/json":
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "must be application/json", "Content-Type")
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        message = "is not supported; send the body uncompressed"
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message, "Content-Encoding")
    members = _parse(await _receive(request, limits.max_request_bytes), limits)
    for name in members:
        if name not in required and name not in optional:
            message = f"is not a field; the fields are {', '.join([*required, *optional])}"
            raise Refusal(HTTPStatus.BAD_REQUEST, message, name[:64] or "body")
    for name in required:
        if name not in members:
            raise invalid(name, "is required")
    return Body(members)


async def _receive(request: web.BaseRequest, maximum: int) -> bytearray:
    if (request.content_length or 0) > maximum:
        raise _too_large(f"is {request.content_length:,} bytes", maximum)
    if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        # Or aiohttp would take the response to have begun.
        request.writer.output_size = 0
    data = bytearray()
    try:
        while chunk := await asyncio.wait_for(request.content.readany(), STALL_TIMEOUT):
            data += chunk
            if len(data) > maximum:
                raise _too_large(f"is at least {len(data):,} bytes", maximum)
    except TimeoutError:
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, f"nothing came for {STALL_TIMEOUT:g} s", "body") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise invalid("body", "is cut short, or its chunks are malformed") from None
    return data


def _too_large(what: str, maximum: int) -> Failure:
    return over_limit("body", what, "max_request_bytes", maximum)


def _parse(data: bytearray, limits: Limits) -> dict[str, msgspec.Raw]:
    try:
        # A file that Windows saved may be sent as it is.
        text = data.decode(detect_encoding(bytes(data[:4])))
    except UnicodeError as error:
        raise invalid("body", f"is not valid UTF-8, at byte {getattr(error, 'start', 0):,}") from None
    try:
        return _members(text)
    except (msgspec.DecodeError, RecursionError):
        # This says what is wrong, or mends the one thing that can be: half of a surrogate pair.
        mended: dict[str, Any] = jsontext.parse_object("body", text, limits)
        return _members(jsontext.dump(mended))
