"""The public functions. The command line runs benchmarks through the same `drive`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import wraps
from importlib.util import find_spec
from inspect import Parameter, signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

import msgspec
from pydantic import TypeAdapter, ValidationError

from evalkit.catalog.config import Config, read_config
from evalkit.catalog.options import RunOptions, each
from evalkit.catalog.published import CARD, read_all_published
from evalkit.comparison.power import Reach, reaches_of
from evalkit.comparison.runs import compare_with
from evalkit.comparison.signoff import SignOff, refuse_idle_terms
from evalkit.comparison.verdicts import Terms
from evalkit.core.errors import StopRun, UsageError, blaming_plugins, suggest
from evalkit.endpoint.providers import Api
from evalkit.endpoint.settings import Effort
from evalkit.execution.executor import Executor
from evalkit.execution.local import LocalExecutor
from evalkit.execution.run import Run, open_run
from evalkit.planning.estimate import latest_run
from evalkit.planning.plan import Plan
from evalkit.planning.planner import plan_run
from evalkit.report.comparison import as_data as comparison_as_data
from evalkit.report.exports.trials import COLUMNS, trial_rows
from evalkit.report.formats import FORMATS
from evalkit.report.plan import plan_as_data
from evalkit.report.tabulation import table_of
from evalkit.store.folder import RunFolder, read_runs
from evalkit.store.manifest import is_run

if TYPE_CHECKING:
    import pandas

_Place = str | PathLike[str]
_Names = str | Sequence[str]
_Margins = float | str | Mapping[str, float] | Sequence[float | str]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _public(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a misspelt keyword, a value of another type or a plug-in's bug an `EvalkitError`."""
    known = signature(function).parameters

    @wraps(function)
    @blaming_plugins()
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for name in keywords.keys() - known.keys():
            raise UsageError(f"There is no option '{name}'. {suggest(name, known)}")
        given = signature(function).bind(*arguments, **keywords)
        for name in given.arguments.keys() - RunOptions.model_fields.keys():  # It has the others.
            kind, value = known[name].annotation, given.arguments[name]
            if known[name].kind is Parameter.VAR_POSITIONAL:
                kind = Sequence[kind]  # type: ignore[valid-type]
            try:
                given.arguments[name] = TypeAdapter(kind).validate_python(value)
            except ValidationError as invalid:
                problem = invalid.errors()[0]["msg"].replace("Input ", "it ")
                raise UsageError(f"Invalid value for '{name}': {problem}, not {value!r}.") from None
        return function(*given.args, **given.kwargs)

    return checked


@_public
def run(
    suite: _Place | Sequence[_Place] = (),
    *,
    benchmark: _Names = (),
    exclude: _Names = (),
    task: _Names = (),
    exclude_task: _Names = (),
    limit: int | None = None,
    seed: int | None = None,
    shard: str | None = None,
    quick: bool = False,
    text_only: bool = False,
    repeats: int | None = None,
    harness: _Place | None = None,
    prompts: Literal["official", "own"] | None = None,
    data: Mapping[str, _Place] | None = None,
    results: Mapping[str, _Place] | None = None,
    allow_env: _Names = (),
    model: str | None = None,
    base_url: str | Sequence[str] | None = None,
    api: Api | None = None,
    api_key_env: str | None = None,
    endpoint: str | None = None,
    reasoning_effort: Effort | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_tokens: int | None = None,
    judge_model: str | None = None,
    judge_base_url: str | None = None,
    judge_api: Api | None = None,
    judge_api_key_env: str | None = None,
    judge_concurrency: int | None = None,
    sandbox: str | None = None,
    fit_to_host: bool = False,
    output: _Place | None = None,
    config: _Place | None = None,
    keep_sandbox: bool = False,
    concurrency: int | None = None,
    ray: str | None = None,
    retries: int | None = None,
    trial_retries: int | None = None,
    budget_tokens: int | str | None = None,
    budget_cost: float | None = None,
    budget_hours: float | None = None,
    deadline: float | str | None = None,
    trial_timeout: float | str | None = None,
    checkpoint_every: float | str | None = None,
    label: str | None = None,
    redo: _Names = (),
    against: _Place | None = None,
    margin: _Margins | None = None,
    min_coverage: float | None = None,
    allow_differences: bool = False,
    tasks_as_sample: bool = False,
    estimate_from: _Place | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Run or resume benchmarks, and give the summary that `evalkit run --json` prints.

    Each keyword is that command's option of the same name. If the run had to stop, the summary's
    `stopped` says why. With `against`, its `comparison` is what `compare` gives. With `dry_run`, no
    model is called, and the plan is given instead.
    """
    options = RunOptions.of({name: it for name, it in locals().items() if name != "dry_run"})
    if dry_run:
        return plan_as_data(*_wait_for(preview(options)))
    refuse_idle_terms(options)
    return _wait_for(drive(options, _summary_of))


@_public
def doctor(
    *,
    suite: _Place | Sequence[_Place] = (),
    benchmark: _Names = (),
    exclude: _Names = (),
    model: str | None = None,
    base_url: str | Sequence[str] | None = None,
    api: Api | None = None,
    api_key_env: str | None = None,
    endpoint: str | None = None,
    reasoning_effort: Effort | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_tokens: int | None = None,
    judge_model: str | None = None,
    judge_base_url: str | None = None,
    judge_api: Api | None = None,
    judge_api_key_env: str | None = None,
    judge_concurrency: int | None = None,
    sandbox: str | None = None,
    fit_to_host: bool = False,
    output: _Place | None = None,
    config: _Place | None = None,
    time_limit: float | None = None,
    thorough: bool = False,
    skip: _Names = (),
    expect: Mapping[str, str | int | float] | _Names = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Check an endpoint, its judges and this machine. Give what `evalkit doctor --json` prints.

    With `thorough`, the cost is logged first. With `dry_run`, only the cost is given.
    """
    given = {name: it for name, it in locals().items() if name in RunOptions.model_fields}
    from evalkit.diagnosis.examination import Examination
    from evalkit.report.findings import cost_as_data, cost_as_text, findings_as_data

    examination = Examination(RunOptions.of(given), time_limit, thorough, each(skip), each(expect))
    if dry_run:
        return cost_as_data(examination.expenses())
    if thorough:
        logging.getLogger("evalkit").warning(cost_as_text(examination.expenses()))
    return findings_as_data(_wait_for(examination.carry_out()))


@_public
def compare(
    baseline: _Place,
    candidate: _Place,
    *,
    benchmark: _Names = (),
    exclude: _Names = (),
    margin: _Margins | None = None,
    min_coverage: float = 95,
    allow_differences: bool = False,
    tasks_as_sample: bool = False,
    published: _Place | None = None,
    column: str | None = None,
) -> dict[str, Any]:
    """Judge a run against another, or "published". Give what `evalkit compare --json` prints."""
    terms = Terms.of(each(margin), min_coverage, allow_differences, tasks_as_sample)
    rows, cited = (each(benchmark), each(exclude)), (str(published) if published else None, column)
    return comparison_as_data(compare_with(str(baseline), Path(candidate), terms, *rows, *cited))


@_public
def load(run: _Place | Sequence[_Place], *more: _Place, reveal: bool = False) -> "pandas.DataFrame":
    """Read run folders' trials into one frame, with the columns of `evalkit export`.

    Given several runs or a list, it starts with the columns `run` and `label`.
    """
    import pandas

    names = ["run", "label"] if more or isinstance(run, list | tuple) else []
    trials = (
        {"run": str(folder.path), "label": folder.manifest.label, **trial}
        for folder in read_runs(map(Path, [*each(run), *more]))
        for trial in trial_rows(folder, reveal)
    )
    frame = pandas.DataFrame(trials, columns=[*names, *COLUMNS])
    numbers = {"double": "float64", "int64": "Int64"}
    return frame.astype({name: numbers[kind] for name, kind in COLUMNS.items() if kind in numbers})


@_public
def table(
    *runs: _Place,
    format: str = "markdown",
    published: _Place | Sequence[_Place] | None = CARD,
    column: _Names = (),
    intervals: bool = False,
    difference_from: str | None = None,
    by_group: bool = False,
) -> str:
    """Give the table that `evalkit table` prints. A run that is text may be `LABEL=RUN`."""
    if format not in FORMATS:
        raise UsageError(f"There is no format '{format}'. {suggest(format, FORMATS)}")
    cited = read_all_published(list(map(str, each(published))) or ["none"])
    made = table_of(
        runs,
        cited,
        columns=each(column),
        intervals=intervals,
        difference_from=difference_from,
        by_group=by_group,
    )
    return FORMATS[format](made)


async def drive(
    options: RunOptions,
    follow: Callable[[Run, SignOff | None], Awaitable[_Result]],
    confirm: Callable[[Plan], None] | None = None,
) -> _Result:
    """Plan a run, open its folder, and have `follow` execute it.

    `confirm` sees the plan before anything is downloaded, and may raise to call the run off.
    """
    config, earlier = read_config(options.config), _earlier_run(options)
    sign_off = SignOff.of(options)
    async with AsyncExitStack() as resources:
        executor = await resources.enter_async_context(_open_executor(options, config))
        plan = await plan_run(
            options, config, executor.find_host, earlier, may_download=not confirm
        )
        if sign_off and not plan.has_downloads:
            sign_off.check(plan)
        if confirm:
            confirm(plan)
        if not plan.has_downloads:
            with open_run(plan, executor, earlier) as opened:
                async with resources:  # A folder that is free then has no sandbox left.
                    return await follow(opened, sign_off)
    return await drive(options, follow)


async def preview(options: RunOptions) -> tuple[Plan, dict[str, Reach]]:
    """Plan a dry run, which downloads no data, and find the margins that its rows can clear.

    By default it estimates from its own folder, from the baseline, or from the latest run.
    """
    config, earlier = read_config(options.config), _earlier_run(options)
    sign_off = SignOff.of(options)
    if not (options.estimate_from or earlier):
        source = options.against if options.against and is_run(options.against) else latest_run()
        options = options.model_copy(update={"estimate_from": source})
    async with _open_executor(options, config) as executor:
        plan = await plan_run(options, config, executor.find_host, earlier, may_download=False)
    if sign_off:
        sign_off.check(plan)
    return plan, reaches_of(plan)


def _earlier_run(options: RunOptions) -> RunFolder | None:
    return RunFolder(options.output) if options.output and is_run(options.output) else None


def _open_executor(
    options: RunOptions, config: Config
) -> AbstractAsyncContextManager[Executor, Any]:
    if not options.ray:
        return LocalExecutor(options, config)
    if not find_spec("ray"):
        raise UsageError(
            "--ray needs Ray, here and on the workers. In evalkit's checkout, run "
            "`pip install '.[ray]'`."
        )
    from evalkit.cluster.executor import connect

    return connect(options, config)


async def _summary_of(opened: Run, sign_off: SignOff | None) -> dict[str, Any]:
    stopped = None
    try:
        await opened.execute(sign_off.referees(opened) if sign_off else {})
    except StopRun as error:
        stopped = str(error)
    summary = msgspec.json.decode(msgspec.json.encode(opened.summary()), type=dict)
    if sign_off:
        summary["comparison"] = comparison_as_data(sign_off.comparison(opened))
    return summary | {"stopped": stopped}


def _wait_for(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a coroutine on a thread of its own, since a notebook's is running a loop already."""
    started: Future[Any] = Future()

    async def main() -> _Result:
        started.set_result(asyncio.current_task())
        return await work

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(asyncio.run, main())
        try:
            return outcome.result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # It has ended meanwhile.
                started.result().get_loop().call_soon_threadsafe(started.result().cancel)
            raise
