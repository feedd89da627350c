"""The fault run: see docs/fault-testing.md."""

import logging
import random
import signal
import sys
import time
from pathlib import Path

import click

from tests.chaos.run import SCENARIOS, run
from tests.chaos.verdict import Verdict, save
from tests.support.programs import find_program


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option(
    "--scenario",
    "names",
    type=click.Choice(list(SCENARIOS)),
    multiple=True,
    help="Repeatable. By default, all.",
)
@click.option("--seed", "seeds", type=int, multiple=True, help="Repeatable. By default, a random one.")
@click.option(
    "--seconds",
    type=click.IntRange(0, 600),
    default=30,
    help="Time after which a scenario starts no further fault, once it has had each.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/chaos",
    help="Where a failed run's history and logs go.",
)
def main(names, seeds, seconds, out):
    """Drive clients through three workmem replicas while things break, and check the guarantees."""
    if not find_program("valkey-server", "redis-server"):
        raise click.ClickException("valkey-server is not installed: run `make tools`")
    # Unwind, so that files are removed too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # The SDK warns of each outage, and here those are the point.
    logging.getLogger("workmem").setLevel(logging.ERROR)
    runs = [(name, seed) for seed in seeds or [random.randrange(10**6)] for name in names or SCENARIOS]
    failed = sum(not _passes(name, seed, seconds, out) for name, seed in runs)
    click.echo(f"{len(runs) - failed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


def _passes(name, seed, seconds, out):
    click.echo(f"{name}, seed {seed}")
    began = time.monotonic()
    history, logs = run(SCENARIOS[name], seed, seconds)
    verdict = Verdict(history, SCENARIOS[name].faults)
    click.echo(f"{verdict}\n  {'took':9}{time.monotonic() - began:.0f} s")
    if not verdict.passed:
        save(out / f"{name}-{seed}", history, logs)
        click.echo(f"  {'saved':9}{out / f'{name}-{seed}'}")
        click.echo(f'  {"again":9}make chaos ARGS="--scenario {name} --seed {seed} --seconds {seconds}"')
    return verdict.passed


if __name__ == "__main__":
    main(prog_name="python -m tests.chaos")
