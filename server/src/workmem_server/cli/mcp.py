"""`workmem mcp`."""

from contextlib import ExitStack
from typing import Any

import click
from click.core import ParameterSource

import workmem
from workmem.integrations._extras import needs_extra
from workmem_server import embedded
from workmem_server.cli.arguments import lifetime
from workmem_server.cli.connection import Failed, connect, connection_options
from workmem_server.cli.output import one_line, remark


@click.command()
@click.option(
    "--conversation",
    envvar="WORKMEM_CONVERSATION",
    show_envvar=True,
    default="mcp",
    show_default=True,
    metavar="ID",
    help="The conversation of a tool call that names none.",
)
@click.option(
    "--ttl",
    type=lifetime,
    default="7d",
    show_default=True,
    metavar="DURATION",
    help='The ttl and idle_ttl of a conversation that a tool begins, or "never".',
)
@click.option(
    "--max-items",
    type=click.IntRange(min=1),
    default=1000,
    show_default=True,
    help="The most notes in such a conversation.",
)
@click.pass_context
def mcp(
    ctx: click.Context, /, conversation: str, ttl: float | workmem.Never, max_items: int, **given: Any
) -> None:
    """Give an assistant memory tools, over MCP on standard input and output.

    They use the server at --target. Without one they use a server inside this process, and what they
    remember ends with it.
    """
    try:
        with needs_extra("mcp", "mcp"):
            from workmem_server.cli.mcp_tools import make_server
    except ImportError as error:
        raise Failed(str(error)) from None
    with ExitStack() as stack:
        if given["target"] is None:
            _refuse_unused(ctx, given)
            given = dict.fromkeys(given) | {name: given[name] for name in ("namespace", "timeout")}
            given["target"] = stack.enter_context(embedded()).target
            remark("No --target was given, so this memory ends with the process.")
        client = stack.enter_context(connect(given))
        try:
            policy = workmem.Policy(ttl=ttl, idle_ttl=ttl, max_items=max_items)
            server = make_server(client.conversation(conversation, policy), policy)
        except workmem.InvalidArgumentError as error:
            raise click.UsageError(one_line(str(error))) from None
        server.run()


def _refuse_unused(ctx: click.Context, given: dict[str, Any]) -> None:
    """Whoever gives a key or a certificate means a real server, and would lose everything at exit."""
    for name in given:
        typed = ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if typed and name.startswith(("api_key", "tls")):
            raise click.UsageError(f"--{name.replace('_', '-')} needs --target")


mcp.params.extend(connection_options(target=None))
