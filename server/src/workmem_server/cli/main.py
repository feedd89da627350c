"""The entry point of the `workmem` command."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from workmem_server import __version__

# Each command's "module:function" in this package, and its line in the help. A module is imported only
# when its command runs, so that a client command does not wait for the server's libraries to load.
COMMANDS = {
    "serve": ("serve:serve", "Run the server."),
    "demo": ("demo:demo", "Play a short conversation on a server of its own."),
    "ls": ("reading:ls", "List the conversations."),
    "show": ("reading:show", "Show a conversation, or one of its items."),
    "add": ("writing:add", "Store a note, a value or a message."),
    "search": ("reading:search", "Find items in a conversation."),
    "context": ("writing:context", "Print or change a conversation's context."),
    "prompt": ("reading:prompt", "Show the prompt for a query and a budget."),
    "watch": ("watch:watch", "Print events as they happen."),
    "clear": ("writing:clear", "Remove a conversation's items and context."),
    "export": ("exporting:export", "Write conversations to a file."),
    "import": ("importing:import_", "Read an export or a chat transcript."),
    "stats": ("status:stats", "Count what a namespace or a conversation holds."),
    "health": ("status:health", "Ask whether the server is serving."),
    "mcp": ("mcp:mcp", "Give an assistant memory tools, over MCP."),
}

# What a shell reports for a program that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, function = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"{__package__}.{module}"), function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            # Otherwise Python's last flush of standard output fails again, aloud.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(PIPE_CLOSED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="workmem")
def main() -> None:
    """Working memory for LLM agents and dialogue systems."""
