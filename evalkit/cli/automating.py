"""The commands of a nightly job: the one that sets it up, and the one that it runs."""

from pathlib import Path
from typing import Any

import click

from evalkit.cli import options
from evalkit.cli.console import emit, say
from evalkit.cli.options import flag, path, section, value, values
from evalkit.cli.parsing import Option, SectionedCommand
from evalkit.cli.signals import interruptible

_NIGHTS, _REPORT = "results/runs/nightly", "results/runs/report"
_NEXT_STEPS = """
Next, in that folder:
  1. Choose the rows in evals/suite.yaml, and name your model in evalkit.yaml.
  2. Try them: evalkit run --suite evals --base-url http://HOST:PORT/v1
  3. In the repository's settings on GitHub, set the variable EVALKIT_BASE_URL. Add the secrets
     EVALKIT_API_KEY, EVALKIT_JUDGE_API_KEY and HF_TOKEN if your rows need them.
  4. Commit these files and push. The first night without errors commits evals/baseline.json."""
commands = click.Group()


@commands.command("init")
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
@value("--install-from", "PATH|URL", "Have the job install evalkit from here.", "a wheel in evals")
def init_command(folder: Path, install_from: str | None) -> None:
    """Set up a nightly job in your own repository.

    It writes evalkit.yaml, a suite, and a workflow for GitHub's hosted runners. A file that exists
    is left as it is.
    """
    from evalkit.nightly.starter import write_starter

    for file, is_new in write_starter(folder, install_from):
        emit(f"Wrote {file}\n" if is_new else f"Kept {file}, which exists\n")
    say(_NEXT_STEPS)


@commands.command("nightly", cls=SectionedCommand)
@section(
    "The baseline",
    path("--baseline", "FILE|RUN", "Compare with this, or pin it if it is absent.", required=True),
    click.option(
        "--pin",
        cls=Option,
        type=click.Choice(["first", "missing", "all"]),
        default="first",
        show_default=True,
        help="Pin only a first baseline, also the rows that it is missing, or all rows anew.",
    ),
    values("--compare", "ID", "Judge only this row, though all are measured."),
    values("--no-compare", "ID", "Measure this row, but do not judge it."),
    options.terms,
    flag("--allow-skips", "Pass even if a row is missing, skipped or not pinned."),
    flag("--stop-early", "End each row at its verdict, as `run --against` does."),
)
@section(
    "Nights and reports",
    value("-o --output", "DIR", "Keep a folder for each night here.", _NIGHTS),
    flag("--fresh", "Begin a new night even if the last one was cut off."),
    click.option(
        "--keep",
        cls=Option,
        type=click.IntRange(min=1),
        metavar="N",
        help="Delete all but the last N nights.",
    ),
    value("--report", "DIR", "Write the summary, JUnit and the viewer here.", _REPORT),
    flag("--doctor", "Run `doctor` first, and add its findings to the summary."),
    value("--doctor-options", "TEXT", "Run it with these further options."),
    options.label,
    options.published,
    options.as_json,
)
@options.measurement
@options.config
@interruptible
async def nightly_command(output: str | None, report: str | None, **given: Any) -> int:
    """Measure tonight's model, and hold it to a baseline.

    It resumes a night that was cut off, and exits as `compare` does.
    """
    from evalkit.cli.night import NightCommand

    folders = Path(output or _NIGHTS).expanduser(), Path(report or _REPORT).expanduser()
    return await NightCommand(*folders, given).run()
