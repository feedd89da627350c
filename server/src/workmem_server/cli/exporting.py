"""`workmem export`."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import click

import workmem
from workmem_server.cli import exportfile, output
from workmem_server.cli.connection import client_command, no_such_conversation
from workmem_server.cli.progress import progress


@client_command(timeout=120)
@click.argument("conversations", nargs=-1, metavar="[CONVERSATION]...")
@click.option("--prefix", help="The conversations whose id starts with this.")
@click.option("-o", "--output", "path", metavar="FILE", default="-", help="By default, standard output.")
def export(
    client: workmem.Client, as_json: bool, conversations: tuple[str, ...], prefix: str | None, path: str
) -> None:
    """Write the namespace's conversations, or the given ones, as JSON Lines.

    Each comes from one snapshot. FILE is replaced only once the export is whole.
    """
    if conversations and prefix is not None:
        raise click.UsageError("give either conversations or --prefix")
    ids = list(dict.fromkeys(conversations)) or client.conversations(prefix)
    queued, exported, items = client.stats().queue_depth, 0, 0
    with (
        nullcontext(sys.stdout.buffer) if path == "-" else _replacing(Path(path)) as file,
        progress("Exporting", len(ids), shown=not file.isatty()) as advance,
    ):
        output.write_all(file, exportfile.header())
        for each in ids:
            count = _export_one(client.conversation(each), file)
            if count is not None:
                exported, items = exported + 1, items + count
            elif conversations:  # One that was only listed has expired since, which is no fault.
                raise no_such_conversation(each)
            advance(1)
        output.write_all(file, exportfile.footer(exported))
        file.flush()
    if queued:
        output.remark(
            f"Note: the consolidation queue is not exported, and holds {output.counted(queued, 'item')}."
        )
    if as_json and path != "-":
        output.say_json({"conversations": exported, "items": items})
    else:
        output.remark(
            f"Exported {output.counted(exported, 'conversation')}, {output.counted(items, 'item')}."
        )


def _export_one(chat: workmem.Conversation, file: BinaryIO) -> int | None:
    if (snapshot := chat.snapshot()) is None:
        return None
    for line in exportfile.conversation_lines(chat.id, snapshot):
        output.write_all(file, line)
    return len(snapshot.items)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well, and leaves no trace if it does not."""
    if path.exists() and not path.is_file():  # A device or a pipe, which cannot be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    try:
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".workmem-", suffix=".partial")
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        with _exiting_on_sigterm(), open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends the process with no chance to clean up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
