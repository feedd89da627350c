"""The integrations cost nothing until they are used, and say what to install."""

import subprocess
import sys
import tomllib

import pytest

WITHOUT = "import sys; sys.modules.update(dict.fromkeys(['agents', 'langgraph', 'langchain_core', 'mcp']));"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize(
    ("extra", "code"),
    [
        ("openai-agents", "from workmem.integrations.openai_agents import WorkmemSession"),
        ("langgraph", "from workmem.integrations.langgraph import WorkmemSaver"),
        ("mcp", "from workmem_server.cli.main import main; main(['mcp'])"),
    ],
)
def test_a_missing_extra_names_its_install_command(extra, code, request):
    result = python(WITHOUT + code)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith(f'pip install ".[{extra}]"')
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    assert extra in project["optional-dependencies"]


def test_both_distributions_ask_for_the_same_frameworks(request):
    full, sdk = (
        tomllib.loads((request.config.rootpath / path).read_text())["project"]["optional-dependencies"]
        for path in ("pyproject.toml", "client/pyproject.toml")
    )
    assert sdk and sdk.items() <= full.items()


def test_the_pytest_plugin_imports_nothing_else():
    code = "import sys, pytest; old = {*sys.modules}; import pytest_workmem; print({*sys.modules} - old)"
    assert python(code).stdout == "{'pytest_workmem'}\n"
