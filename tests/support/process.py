"""`workmem serve` as a process of its own."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager

WORKMEM = (sys.executable, "-m", "workmem_server")


def clean_environment(**variables):
    """This process's environment, without settings of the developer's own."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("WORKMEM_", "OTEL_"))
    }
    return inherited | variables


@contextmanager
def serving(*arguments, command=WORKMEM, env=None, cwd=None):
    """Yields the Popen, with `.target`, and `.log()` for its standard error. Kills it at the end."""
    with tempfile.TemporaryFile("a+") as errors:
        process = subprocess.Popen(
            [*command, "serve", "--listen", "127.0.0.1:0", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=clean_environment(**env or {}),
            cwd=cwd,
        )
        process.log = lambda: (errors.seek(0), errors.read())[1]
        with process:
            try:
                banner = re.search(r"gRPC on (\S+)", process.stdout.readline())
                assert banner, f"the server did not start: {process.log()}"
                process.target = banner[1]
                yield process
            finally:
                process.kill()
