"""Options that several commands share. They arrive as text, and `RunOptions` validates them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from evalkit.cli.parsing import Option

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path)


def _option(names: str, **details: Any) -> _Decorator:
    return click.option(*names.split(), cls=Option, **details)


def value(names: str, metavar: str, help: str, default: str = "") -> _Decorator:
    """An option that takes one value. `default` is only shown."""
    shown = f"{help}  [default: {default}]" if default else help
    return _option(names, metavar=metavar, help=shown)


def values(names: str, metavar: str, help: str) -> _Decorator:
    """An option that may be repeated."""
    return _option(names, metavar=metavar, help=help, multiple=True)


def flag(names: str, help: str) -> _Decorator:
    return _option(names, is_flag=True, help=help)


def path(names: str, metavar: str, help: str, required: bool = False) -> _Decorator:
    return _option(names, type=PATH, metavar=metavar, help=help, required=required)


def form(*choices: str, default: str | None = None, help: str = "Choose the format.") -> _Decorator:
    kind = click.Choice(choices)
    return _option("--format form", type=kind, default=default, show_default=True, help=help)


def together(*options: _Decorator) -> Callable[[_Function], _Function]:
    def apply(function: _Function) -> _Function:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def section(heading: str, *options: _Decorator) -> _Decorator:
    """Options that a `SectionedCommand` lists under this heading."""

    def apply(function: Any) -> Any:
        earlier = len(getattr(function, "__click_params__", ()))
        for option in together(*options)(function).__click_params__[earlier:]:
            option.heading = heading
        return function

    return apply


rows = together(
    values("-b --benchmark", "ID", "Take only this row."),
    values("-x --exclude", "ID", "Leave this row out."),
)
data = values("--data", "ID=PATH", "Use a local copy of a row's data.")
allow_env = values("--allow-env", "NAME", "Let tasks read this variable of the host.")
_tasks = together(
    values("-s --suite", "NAME|PATH", "Take a bundled suite, `all`, a folder or a benchmark file."),
    rows,
    values("--task", "ID", "Take only this task."),
    values("--exclude-task", "ID", "Leave this task out."),
    value("--limit", "N", "Take N tasks per row, the same ones every time."),
    value("--seed", "N", "Choose which tasks --limit takes.", "0"),
    value("--shard", "I/N", "Take only part I of N. `evalkit merge` joins the parts."),
    flag("--quick", "Take a cheap first look: a few tasks per row, once each."),
    flag("--text-only", "Run a model without vision on the text-only subsets."),
)
_protocol = together(
    value("-a --harness", "NAME|FILE", "Use this harness instead of the row's own."),
    value("--prompts", "official|own", "Use the makers' wording, or evalkit's own.", "official"),
    data,
    values("--results", "ID=FOLDER", "Read what a row's official runner wrote elsewhere."),
    allow_env,
)
selection = together(_tasks, _protocol)
endpoint = together(
    value("-m --model", "NAME", "Name the served model.", "kimi-k3.1-pro"),
    values("--base-url", "URL", "Say where it is served. Calls are shared among several."),
    value("--api", "chat|responses|anthropic", "Call it through this API.", "chat"),
    value("--api-key-env", "NAME", "Read its key from this variable.", "EVALKIT_API_KEY"),
    value("--endpoint", "NAME", "Use this endpoint of evalkit.yaml."),
    value("--reasoning-effort", "EFFORT", "Set how hard the model thinks.", "max"),
    value("--temperature", "X", "Set the sampling temperature.", "1.0"),
    value("--top-p", "X", "Set the nucleus sampling threshold.", "0.95"),
    value("--max-tokens", "N", "Cap each reply at N tokens.", "131072"),
)
judge = together(
    value("--judge-model", "NAME", "Use this one judge for every row."),
    value("--judge-base-url", "URL", "Say where it is served.", "the model's server"),
    value("--judge-api", "API", "Call it through this API.", "that of its server"),
    value("--judge-api-key-env", "NAME", "Read its key from here.", "EVALKIT_JUDGE_API_KEY"),
    value("--judge-concurrency", "N", "Make at most N calls to a judge at once.", "-n, or 64"),
)
sandbox = together(
    value(
        "--sandbox",
        "NAME",
        "Use docker, podman, kubernetes, bubblewrap or a plug-in.",
        "docker, if it answers",
    ),
    flag(
        "--fit-to-host", "Run tasks that ask for more CPUs or memory than there is, as a deviation."
    ),
)
budgets = together(
    value("--budget-tokens", "N", "Stop at N tokens, such as 5M or 500k, judges included."),
    value("--budget-cost", "X", "Stop at this cost, by the prices in evalkit.yaml."),
    value("--budget-hours", "X", "Stop once all commands on the run have taken X hours."),
)
terms = together(
    values("--margin", "N|ID=N", "Pass only if a loss above N points is ruled out."),
    value("--min-coverage", "PERCENT", "Require this share of a row's trials to be paired.", "95"),
    flag("--allow-differences", "Compare even if the data or the protocols differ."),
    flag("--tasks-as-sample", "Ask about other tasks of the same kind, not only the row's own."),
)
allow_skips = flag("--allow-skips", "Exit with 0 if only unmet needs leave gaps.")
config = value("--config", "FILE", "Read the settings from this file.", "evalkit.yaml")
published = values(
    "--published", "NAME|FILE|none", "Show these cited scores.  [default: the model card's]"
)
reveal = flag("--reveal", "Include the text of rows whose makers ask to keep it private.")
as_json = flag("--json as_json", "Print the result as JSON.")

# The options that `run` and `nightly` share.
measurement = together(
    section("Rows and tasks", _tasks),
    section(
        "Protocol and data",
        value("-k --repeats", "N", "Run N trials of each task.", "the suite's or the row's number"),
        _protocol,
    ),
    section("The model", endpoint),
    section("Judges", judge),
    section(
        "Sandboxes",
        sandbox,
        flag("--keep-sandbox", "Leave each sandbox behind, so that you can look into it."),
    ),
    section(
        "Concurrency and retries",
        value("-n --concurrency", "N", "Run N trials at once.", "32, then as the endpoint allows"),
        value("--ray", "ADDRESS", "Run the trials on this Ray cluster."),
        value("--retries", "N", "Retry a failed call N times.", "8; 20 in an outage or mid-task"),
        value("--trial-retries", "N", "Retry a trial N times if its sandbox or set-up fails.", "2"),
        values("--redo", "ROW/TASK", "Run a task again from its start."),
    ),
    section(
        "Cost and time",
        budgets,
        value("--deadline", "5h30m", "Save the agents and end after this time."),
        value("--checkpoint-every", "10m", "Save each agent this often, or never if off.", "10m"),
        value("--trial-timeout", "45m", "Cap each agent's time, as a deviation."),
        flag("--dry-run", "Print the plan and what is missing, and call no model."),
        value("--estimate-from", "RUN", "Estimate cost and time from this run.", "-o, or the last"),
        flag("-y --yes", "Do not ask before a large plan."),
    ),
)
label = value("--label", "TEXT", "Name the table's column.", "the model")
