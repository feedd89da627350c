"""Checks a user's program as their type checker would."""

import subprocess
import sys
from pathlib import Path


def assert_well_typed(path):
    """`path` is from the project's root. Each has its own cache, since its flags are not the project's."""
    cache = f"--cache-dir=.mypy_cache/usage-{Path(path).parent.name}"
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", cache, path]
    checked = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
