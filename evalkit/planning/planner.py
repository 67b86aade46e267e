"""Makes a plan. Each step takes a row and gives a fuller one."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from evalkit.catalog.benchmark import Benchmark, Choices
from evalkit.catalog.config import Config
from evalkit.catalog.judges import retirement_of
from evalkit.catalog.options import RunOptions
from evalkit.catalog.roles import Roles
from evalkit.catalog.suites import select_rows
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.core.results import Deviation
from evalkit.endpoint.model import Role
from evalkit.endpoint.settings import CARD_SAMPLING, Prices
from evalkit.graders.judged import Judged
from evalkit.graders.reported import Reported
from evalkit.harness.external import checks, install
from evalkit.harness.external.harness import Imported, Runner
from evalkit.planning import misspellings
from evalkit.planning.estimate import estimate_of, size_of
from evalkit.planning.plan import Plan, PlannedRow
from evalkit.planning.tasks import TaskLoader, narrowed
from evalkit.sandbox.backend import SandboxHost
from evalkit.sandbox.limits import fitted
from evalkit.scoring.metrics import value_of
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord

_log = logging.getLogger("evalkit")
FindHost = Callable[[Sequence[Environment]], Awaitable[SandboxHost]]
"""Gives the place that will run these sandboxes, or raises `UnmetNeed`."""


async def plan_run(
    options: RunOptions,
    config: Config,
    find_host: FindHost,
    earlier: RunFolder | None = None,
    *,
    calls_models: bool = True,
    may_download: bool = True,
) -> Plan:
    """Plan a run, whose folder already holds `earlier`.

    A plan that calls no models needs no endpoint, and is good only for fetching. One that may not
    download can be run only if it has no downloads.
    """
    benchmarks, roles = _chosen_benchmarks(options), Roles(options, config)
    rows = [_with_runner(_new_row(it, options, config), options, config) for it in benchmarks]
    if calls_models:
        rows = [_with_roles(row, roles, config) for row in rows]
    for benchmark in benchmarks:
        misspellings.warn_of_config(benchmark, config)
    for row in rows:
        misspellings.warn_of_definition(row)
    loader = TaskLoader(options, config, earlier, may_download)
    rows = [await loader.load(row) for row in rows]
    if all(row.reason for row in rows) and any(row.has_bad_data for row in rows):
        raise UsageError(next(row.reason for row in rows if row.has_bad_data))
    if calls_models:
        rows = [_with_task_judges(row, roles) for row in rows]
    rows = narrowed(rows, options)
    if calls_models:
        rows = [_with_runner_checked(row) for row in rows]
    plan, host = await _placed(rows, options, find_host)
    sizes = {row.id: size_of(row, options, config, host, earlier) for row in plan.rows}
    plan = replace(plan, sizes=sizes, keeps_images=config.sandbox.keep_images)
    backend = options.sandbox_settings(config).backend_name if host else None
    plan = replace(plan, backend=backend, is_resumed=bool(earlier))
    return replace(plan, estimate=estimate_of(plan, earlier))


async def plan_regrade(
    records: Sequence[RowRecord], options: RunOptions, config: Config, find_host: FindHost
) -> Plan:
    """Plan the grading of stored rows. It needs neither the model nor any harness."""
    roles, loader, rows = Roles(options, config), TaskLoader(options, config, None, True), []
    for record in records:
        origin = record.origin
        if not options.suite and origin.file and not Path(origin.file).is_file():
            raise UsageError(f"{origin.file} is gone. Name the file of {record.id} with --suite.")
        [file] = select_rows(options.suite or list(filter(None, [origin.file])), [record.id], ())
        benchmark = file.load(Choices(own_prompts=origin.own_prompts, is_for_grading=True))
        if isinstance(benchmark.grader, Reported):
            raise UsageError(f"{file.id} is scored by its runner. Leave it out with -x {file.id}.")
        data = options.data.get(record.id) or origin.data or config.data.get(record.id)
        row = PlannedRow(benchmark, benchmark.file.repeats, Path(data) if data else None)
        row = await loader.load(_with_roles(row, roles, config), stored=record)
        rows.append(_with_task_judges(row, roles))
    plan, _ = await _placed(rows, options, find_host)
    return plan


def _chosen_benchmarks(options: RunOptions) -> list[Benchmark]:
    choices = Choices(options.harness, own_prompts=options.prompts == "own")
    files = select_rows(options.suite, options.benchmark, options.exclude)
    ids = [file.id for file in files]
    for flag, given in (("--data", options.data), ("--results", options.results)):
        if name := next((name for name in given if name not in ids), None):
            raise UsageError(f"{flag} names '{name}', which is not being run. {suggest(name, ids)}")
    return [file.load(choices) for file in files]


def _new_row(benchmark: Benchmark, options: RunOptions, config: Config) -> PlannedRow:
    file, fewest = benchmark.file, min(metric.fewest_repeats for metric in benchmark.metrics)
    for metric in benchmark.metrics:  # One on another scale should fail now, not after the run.
        value_of(metric, [1.0] * max(metric.fewest_repeats, file.repeats))
    row = PlannedRow(
        benchmark,
        repeats=options.repeats or (fewest if options.quick else benchmark.repeats),
        local_data=options.data.get(benchmark.id) or config.data.get(benchmark.id),
        trial_timeout=options.trial_timeout,
        is_text_subset=options.text_only and file.text_subset,
    )
    if row.is_unpublished:
        return row.left_out(f"its tasks are unpublished. Run your own with --data {row.id}=PATH")
    if options.text_only and (file.images or file.visual) and not row.is_text_subset:
        return row.left_out("its tasks have images, which --text-only rules out")
    return row


def _with_runner(row: PlannedRow, options: RunOptions, config: Config) -> PlannedRow:
    """Give a row its official runner: the user's install of it, or results from elsewhere."""
    runner, name, results = row.harness, row.benchmark.harness.name, options.results.get(row.id)
    if results and not (isinstance(runner, Runner) and runner.results):
        raise UsageError(f"--results is for rows that an official runner scores, not {row.id}.")
    if row.is_unpublished or not isinstance(runner, Runner):
        return row
    listing, hint = None if row.local_data else row.benchmark.file.data.listed_by, ""
    if results and runner.results:
        if not results.is_dir():
            raise UsageError(f"{results} should be the output folder of a run of {row.id}.")
        reader = Imported(folder=results, results=runner.results)
        reader.refuse_mixed_models()
        imported = row.benchmark.with_harness(reader)
        elsewhere = Deviation("results", None, "from a run made elsewhere, with unknown settings")
        row = replace(row, benchmark=imported).deviating(elsewhere)
        if not listing:
            return row
        hint = f" Or list its task ids in a file, for `--data {row.id}=FILE`."
    try:
        runner, deviations = install.bind(name, runner, config.runners.get(name), hint)
        if not results:
            checks.check_host(name, runner)
            row = replace(row, benchmark=row.benchmark.with_harness(runner))
        row = replace(row, listed=install.list_tasks(runner, listing) if listing else None)
    except UnmetNeed as need:
        return row.left_out(need)
    return row.deviating(*deviations)


def _with_runner_checked(row: PlannedRow) -> PlannedRow:
    """Leave out the row, or those of its tasks, that its official runner's checks rule out."""
    if not (isinstance(row.harness, Runner) and row.runnable):
        return row
    try:
        return replace(row, unmet={**row.unmet, **checks.run_checks(row.harness, row.runnable)})
    except UnmetNeed as need:
        return row.left_out(need)


def _with_roles(row: PlannedRow, roles: Roles, config: Config) -> PlannedRow:
    """Give a row its model, its judges and its search service."""
    if row.harness.calls_model:
        row = replace(row, model=roles.model(CARD_SAMPLING | row.benchmark.file.sampling.values()))
    if row.reason:
        return row
    if isinstance(row.grader, Judged):
        grader = row.grader.with_successors(row.benchmark.file.retired_judges)
        row = replace(row, benchmark=replace(row.benchmark, grader=grader))
    try:
        row = replace(row, judges={it: _panel(row, it, roles) for it in row.benchmark.judge_names})
        if any(tool.needs_search for tool in row.benchmark.tools):
            from evalkit.web.search import Search

            row = replace(row, search=Search(config.web).name)
    except UnmetNeed as need:
        return row.left_out(need)
    return row.deviating(Deviation("search", None, row.search)) if row.search else row


def _with_task_judges(row: PlannedRow, roles: Roles) -> PlannedRow:
    panels, unmet = dict(row.task_judges), dict(row.unmet)
    for task in filter(row.grader.task_judge_names, row.runnable):
        try:
            for name in row.grader.task_judge_names(task):
                if name not in row.judges and name not in panels:
                    panels[name] = _panel(row, name, roles)
        except UnmetNeed as need:
            unmet[task.id] = str(need)
    return replace(row, task_judges=panels, unmet=unmet)


def _panel(row: PlannedRow, name: str, roles: Roles) -> tuple[Role, ...]:
    """Those who play a judge. One that is retired is taken, as another host may still serve it."""
    panel = roles.judges(name, row.benchmark.file)
    for judge in panel:
        if advice := retirement_of(judge.model, row.benchmark.file.retired_judges):
            _log.warning(f"Warning: {row.id}: {advice}")
    return panel


async def _placed(
    rows: Sequence[PlannedRow], options: RunOptions, find_host: FindHost
) -> tuple[Plan, SandboxHost | None]:
    """Find where the sandboxes will run, and leave out the tasks that cannot run there."""
    wanted = [
        [(task.id, it) for task in row.runnable for it in row.environments(task)] for row in rows
    ]
    environments, host = [it for pairs in wanted for _, it in pairs], None
    if any(row.downloads and row.benchmark.file.typical_task.cpus for row in rows):
        environments.append(Environment("any"))  # The plan is sized by the host even so.
    if environments:
        try:
            host = await find_host(environments)
        except UnmetNeed as need:
            unmet = zip(rows, [{id: str(need) for id, _ in it} for it in wanted], strict=True)
            rows = [replace(row, unmet={**row.unmet, **tasks}) for row, tasks in unmet]
        else:
            rows = [_on_host(*pair, host, options) for pair in zip(rows, wanted, strict=True)]
    name, capacity = (host.name, host.capacity) if host else (None, Resources())
    return Plan(options, tuple(rows), _prices(rows, options), name, capacity), host


def _on_host(
    row: PlannedRow, wanted: list[tuple[str, Environment]], host: SandboxHost, options: RunOptions
) -> PlannedRow:
    unmet, capacity, is_fitted, has_gpus = dict(row.unmet), host.capacity, False, False
    for task, environment in wanted:
        given = fitted(environment, capacity, fits_all=options.fit_to_host)
        try:
            host.check(given)
        except UnmetNeed as need:
            is_too_large = given != fitted(environment, capacity, fits_all=True)
            can_fit = is_too_large and not environment.resources.gpus
            unmet.setdefault(task, f"{need}{'; --fit-to-host runs it with less' * can_fit}")
        else:
            is_fitted |= given != environment
            has_gpus |= bool(environment.resources.gpus)
    row = replace(row, unmet=unmet)
    kind, gpus = row.benchmark.file.gpu, sorted({*capacity.gpu_types})
    if is_fitted:
        most = f"at most {capacity.cpus:g} CPUs and {capacity.memory_mb:,} MB"
        row = row.deviating(Deviation("resources", "what the tasks declare", most, "host"))
    if kind and has_gpus:
        is_same = all(kind.lower() in name.lower().split() for name in gpus)
        row = row.deviating(Deviation("gpu", None if is_same else kind, ", ".join(gpus), "host"))
    return row


def _prices(rows: Sequence[PlannedRow], options: RunOptions) -> dict[str, Prices]:
    prices = {}
    for role in (role for row in rows for role in row.roles):
        if role.settings.prices:
            prices[role.name] = role.settings.prices
        elif options.budget_cost is not None:
            raise UsageError(
                f"--budget-cost needs the prices of {role.model}. Give its endpoint "
                "`prices: {input: X, output: Y}` in evalkit.yaml, for a million tokens."
            )
    return prices
