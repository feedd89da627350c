"""Each method's type follows the kind of handle."""

import subprocess
import sys
from pathlib import Path


def test_user_code_is_precisely_typed():
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        "tests/agent/typed_usage.py",
    ]
    checked = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
