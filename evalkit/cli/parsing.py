"""What evalkit adds to click: help in sections, completion, and a warning for a dropped value."""

from collections import Counter, defaultdict
from contextlib import suppress

import click

from evalkit.cli.completion import CompletedText
from evalkit.cli.console import say


class Option(click.Option):
    """An option that `--help` can list under a heading of its own."""

    heading = "Options"


class SectionedCommand(click.Command):
    """A command with so many options that `--help` lists them by heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict[str, list[tuple[str, str]]](list)
        for option in self.get_params(ctx):
            if record := option.get_help_record(ctx):
                sections[getattr(option, "heading", Option.heading)].append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class Program(click.Group):
    """The top of the command line, through which every command's arguments pass."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        for parameter in cmd.params:
            if parameter.type is click.STRING:
                parameter.type = CompletedText()
        super().add_command(cmd, name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            with suppress(click.UsageError):  # The command's own parsing reports it.
                _warn_of_repeats(click.Context(command, parent=ctx), arguments)
        return name, command, arguments


def _warn_of_repeats(context: click.Context, arguments: list[str]) -> None:
    """click keeps the last value in silence. No value is shown here, since it may be a key."""
    *_, given = context.command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if is_single and times > 1:
            name = max(option.opts, key=len)
            say(f"Warning: {name} takes one value, but was given {times}. The last one is used.")
