"""The command line. Each command parses, calls and prints, and imports only when it runs."""

import gc
import io
import sys

import click
from click.shell_completion import shell_complete

from evalkit.cli import automating, comparing, measuring, reading, watching
from evalkit.cli.console import Exit, log_to_stderr, prepare_streams, say, with_outlet
from evalkit.cli.parsing import Program
from evalkit.core.errors import EvalkitError, StopRun, blaming_plugins


@click.group(
    cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="evalkit", prog_name="evalkit")
def cli() -> None:
    """Run a model card's benchmarks against your own endpoint, and print the card's table."""


@cli.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion_command(shell: str) -> int:
    """Print the script that gives a shell Tab completion.

    For bash, add this line to ~/.bashrc: eval "$(evalkit completion bash)"
    """
    return shell_complete(cli, {}, "evalkit", "_EVALKIT_COMPLETE", f"{shell}_source")


for _module in (measuring, watching, reading, comparing, automating):
    for _command in _module.commands.commands.values():
        cli.add_command(_command)


def main() -> None:
    # Large runs hold millions of objects and make few cycles. This saves a third of their start.
    gc.set_threshold(50_000, 20, 20)
    log_to_stderr()
    prepare_streams()
    status = with_outlet(_run_command)
    gc.freeze()  # or the exit would walk them all
    sys.exit(status)


def _run_command() -> int:
    try:
        with blaming_plugins():
            status = cli.main(prog_name="evalkit", standalone_mode=False)
    except click.ClickException as error:
        from evalkit.endpoint.address import without_keys

        error.show(shown := io.StringIO())
        say(without_keys(shown.getvalue().rstrip()))
        status = Exit.USAGE
    except click.Abort:
        status = Exit.INTERRUPTED
    except EvalkitError as error:
        say(f"Error: {error}")
        status = Exit.INCOMPLETE if isinstance(error, StopRun) else Exit.USAGE
    return int(status or Exit.OK)
