"""Kinds of argument that several commands take."""

import json
import sys
from typing import Any, get_args

import click

import workmem
from workmem.textfile import decode_text
from workmem_server.core.times import parse_seconds

LANE = click.Choice(get_args(workmem.Lane))


class _Duration(click.ParamType):
    name = "duration"

    def __init__(self, may_be_never: bool) -> None:
        self._may_be_never = may_be_never

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self._may_be_never and str(value).strip().lower() == "never":
            return workmem.NEVER
        try:
            return parse_seconds(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _Json(click.ParamType):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return parse_json(text_or_stdin(value))


DURATION, LIFETIME, JSON = _Duration(False), _Duration(True), _Json()


def text_or_stdin(argument: str) -> str:
    """The argument, or for "-" all of standard input, without the line end that closes it."""
    if argument != "-":
        return argument
    try:
        return decode_text(sys.stdin.buffer.read()).removesuffix("\n")
    except ValueError as error:
        raise click.BadParameter(f"standard input: {error}") from None


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"is not valid JSON: {error}") from None
