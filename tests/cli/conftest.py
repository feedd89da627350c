"""Commands run in this process, against a real server."""

import json

import pytest
from click.testing import CliRunner

from workmem_server import embedded
from workmem_server.cli.main import main


class Command:
    def __init__(self, target):
        self.target = target

    def __call__(self, *arguments, code=0, input=None, env=None):
        variables = {"WORKMEM_TARGET": self.target, "WORKMEM_CLIENT_TIMEOUT": "60", **(env or {})}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input=input, env=variables, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture
def command():
    """Makes the command line of the given server."""
    return lambda server: Command(server.target)


@pytest.fixture
def cli(server):
    return Command(server.target)


@pytest.fixture
def elsewhere(clock):
    """A server with a memory store of its own, on the same clock."""
    with embedded(clock) as other:
        yield other
