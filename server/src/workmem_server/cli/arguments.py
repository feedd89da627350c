"""Kinds of argument that several commands take."""

import json
import sys
from typing import Any, get_args

import click

import workmem
from workmem.textfile import decode_text
from workmem_server.core.times import parse_seconds

LANE = click.Choice(get_args(workmem.Lane))


def duration(text: str) -> float:
    return parse_seconds(text)


def lifetime(text: str) -> float | workmem.Never:
    return workmem.NEVER if text.strip().lower() == "never" else parse_seconds(text)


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
