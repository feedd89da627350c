"""Child processes that cannot outlive the tests, `workmem serve` among them."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

WORKMEM = (sys.executable, "-m", "workmem_server")


@cache
def _group_leader():
    """Kills its process group when its input closes, which it does however this process ends."""
    return subprocess.Popen(
        ["sh", "-c", "trap '' HUP; read _; kill -s KILL 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


class _Child(subprocess.Popen):
    def __exit__(self, failure, *details):
        # Popen would wait for a child that the failed test never told to end.
        if failure:
            self.kill()
        return super().__exit__(failure, *details)


def spawn(arguments, stdin=subprocess.DEVNULL, **options):
    """A Popen that is killed if its `with` block fails, and when this process dies, even of SIGKILL."""
    return _Child(arguments, stdin=stdin, process_group=_group_leader().pid, **options)


def clean_environment(**variables):
    """This process's environment, without settings of the developer's own."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("WORKMEM_", "OTEL_"))
    }
    return inherited | variables


@contextmanager
def serving(*arguments, command=WORKMEM, env=None, cwd=None):
    """Yields the Popen, with `.target`, and `.log()` for its standard error. Kills it at the end."""
    with tempfile.NamedTemporaryFile() as errors:
        process = spawn(
            [*command, "serve", "--listen", "127.0.0.1:0", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=clean_environment(**env or {}),
            cwd=cwd,
        )
        # Opened anew, since the child shares this file's position: a seek would make it overwrite its log.
        process.log = Path(errors.name).read_text
        with process:
            try:
                banner = re.search(r"gRPC on (\S+)", process.stdout.readline())
                assert banner, f"the server did not start: {process.log()}"
                process.target = banner[1]
                yield process
            finally:
                process.kill()
