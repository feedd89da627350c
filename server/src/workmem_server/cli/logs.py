"""The server's log: lines for a terminal, or JSON. Neither form can hold a key or a conversation's content.

An exception's message may quote the data that caused it, so a traceback has types and places only.
"""

import json
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import BufferingHandler

import click

_COLOURS = {"DEBUG": "blue", "INFO": "green", "WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}

# Libraries' loggers that quote what they were given, and what to say instead.
_INSTEAD = {"opentelemetry.util.re": "An OTEL_* variable's headers are not in the form name=value,name=value"}


def configure_logging(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    handler.setFormatter(JsonFormatter() if form == "json" else TextFormatter(colour))
    # Below WARNING, libraries log requests.
    logging.root.setLevel(logging.ERROR if level == "error" else logging.WARNING)
    logging.root.addHandler(handler)
    logging.getLogger("workmem").setLevel(level.upper())
    logging.captureWarnings(True)
    # It complains of each malformed tracestate, so any caller could fill the log.
    logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
    # If a line cannot be written, logging would print its arguments and the exception in hand.
    logging.raiseExceptions = False


@contextmanager
def held_back() -> Iterator[None]:
    """Keeps what is logged while the settings are read, until they have said what form the log has."""
    held = BufferingHandler(sys.maxsize)
    logging.root.addHandler(held)
    try:
        yield
    finally:
        logging.root.removeHandler(held)
        for record in held.buffer:
            if logging.getLogger(record.name).isEnabledFor(record.levelno):
                logging.root.handle(record)


class TextFormatter(logging.Formatter):
    def __init__(self, colour: bool) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname:<7}"
        if self._colour:
            level = click.style(level, fg=_COLOURS.get(record.levelname))
        source = "" if record.name.startswith("workmem") else f"{record.name}: "
        lines = [f"{_time(record)} {level} {source}{_escaped(_message(record))}"]
        return "\n".join(lines + [f"    {_escaped(line)}" for line in _traceback(record)])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        if lines := _traceback(record):
            entry["exception"] = "\n".join(lines)
        return json.dumps(entry)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _message(record: logging.LogRecord) -> str:
    if record.name in _INSTEAD:
        return _INSTEAD[record.name]
    if record.name == "asyncio":
        # The rest shows a callback's arguments, or a future's result.
        return re.split(r"[(\n]", record.getMessage(), maxsplit=1)[0]
    return record.getMessage()


def _escaped(text: str) -> str:
    """So that nobody's text can forge a line, or drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _traceback(record: logging.LogRecord) -> list[str]:
    error = record.exc_info[1] if record.exc_info else None
    lines: list[str] = []
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        lines.append(f"caused by {_kind(error)}" if seen else _kind(error))
        seen.add(id(error))
        for frame in traceback.extract_tb(error.__traceback__):
            lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return lines


def _kind(error: BaseException) -> str:
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    number = error.errno if isinstance(error, OSError) and kind.__module__ == "builtins" else None
    return f"{name}: {os.strerror(number)}" if isinstance(number, int) else name
