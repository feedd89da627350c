"""Judges a history, says so in words, and keeps the evidence of a failure."""

import textwrap
from itertools import chain

import msgspec

from tests.chaos import coverage
from tests.chaos.checkers import CHECKERS

_SHOWN = 5


class Verdict:
    def __init__(self, history, fault_kinds):
        self.counts = [coverage.of_faults(history, fault_kinds), coverage.of_traffic(history)]
        self.problems = {"no crash or hang": history.errors}
        # A run that broke off has no final state to judge by.
        if history.log:
            self.problems |= {name: list(check(history)) for name, check in CHECKERS.items()}
        else:
            self.problems["ran to its end"] = ["the event log was not read"]
        self.problems["not vacuous"] = coverage.shortfalls(chain(*self.counts))

    @property
    def passed(self):
        return not any(self.problems.values())

    def __str__(self):
        lines = []
        for title, counts in zip(("faults", "traffic"), self.counts, strict=True):
            # No-break spaces keep each count with its name.
            listed = ", ".join(f"{each.seen:,} {each.what}".replace(" ", "\xa0") for each in counts)
            wrapped = textwrap.fill(listed, 100, initial_indent=f"  {title:9}", subsequent_indent=" " * 11)
            lines.append(wrapped.replace("\xa0", " "))
        for name, problems in self.problems.items():
            lines.append(f"  {'FAILED' if problems else 'ok':9}{name}")
            lines += [textwrap.indent(problem, " " * 13) for problem in problems[:_SHOWN]]
            if len(problems) > _SHOWN:
                lines.append(f"{'':13}and {len(problems) - _SHOWN:,} more")
        return "\n".join(lines)


def save(directory, history, logs):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "history.json").write_bytes(msgspec.json.encode(history))
    for number, log in enumerate(logs):
        (directory / f"replica-{number}.log").write_text(log)
