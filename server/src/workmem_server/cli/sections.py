"""A command whose help lists its options under headings."""

from collections.abc import Mapping
from typing import Any

import click


class Sectioned(click.Command):
    """`sections` gives the heading that starts at each named option. The first heading is "Options"."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        heading, rows = "Options", dict[str, list[tuple[str, str]]](Options=[])
        for option in self.get_params(ctx):
            heading = self._sections.get(option.name or "", heading) if option in self.params else "Options"
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows.setdefault(heading, []).append(row)
        for heading, listed in rows.items():
            with formatter.section(heading):
                formatter.write_dl(listed)
