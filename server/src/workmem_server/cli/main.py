"""The entry point of the `workmem` command."""

import click

from workmem_server import __version__
from workmem_server.cli.serve import serve


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="workmem")
def main() -> None:
    """Working memory for LLM agents and dialogue systems."""


main.add_command(serve)
