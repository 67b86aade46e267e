"""What a plan will take: by what its tasks declare, and by what an earlier run measured."""

from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import fmean, harmonic_mean

from evalkit.catalog.config import Config
from evalkit.catalog.options import DEFAULT_CONCURRENCY, RUNS_FOLDER, RunOptions
from evalkit.core.environment import Environment, Resources
from evalkit.core.messages import MODEL_ROLE, Usage
from evalkit.planning.plan import Estimate, Plan, PlannedRow, RowEstimate, Size
from evalkit.sandbox.backend import SandboxHost
from evalkit.sandbox.limits import fitted
from evalkit.store import manifest
from evalkit.store.folder import RunFolder
from evalkit.store.trials import Trial


def size_of(
    row: PlannedRow,
    options: RunOptions,
    config: Config,
    host: SandboxHost | None,
    earlier: RunFolder | None,
) -> Size:
    """Size a row by its tasks, or by its typical task while they have not been read."""
    most = min(options.concurrency or DEFAULT_CONCURRENCY, row.harness.most_at_once or inf)
    most_sandboxes = inf if options.ray else config.sandbox.concurrency or inf

    def at_once(environment: Environment | None, *, is_waiting: bool = False) -> float:
        if not (environment and host):
            return most
        needs = fitted(environment, host.capacity, fits_all=options.fit_to_host).resources
        if is_waiting and row.model and config.sandbox.lend_cpus and not host.schedules:
            needs = replace(needs, cpus=0)
        return min(most, most_sandboxes, host.places_for(needs))

    typical, tasks = row.benchmark.file.typical_task, row.runnable
    if tasks:
        environments = [row.agent_environment(task) for task in tasks]
        limits = [sum(row.time_limit(part) or 0 for part in task.parts) for task in tasks]
    else:
        resources = Resources(typical.cpus, typical.memory_mb, gpus=typical.gpus)
        environments = [Environment(resources=resources) if typical.cpus else None]
        limits = [min(typical.hours * 3600, row.trial_timeout or inf)]
    trials, places = _trials_left(row, earlier), list(map(at_once, environments))
    mean_seconds = fmean(limit / each for limit, each in zip(limits, places, strict=True))
    longest = max(trials * mean_seconds, *limits) if trials else 0
    sources = {it.image_source for task in tasks for it in row.environments(task) if it.names_image}
    tasks_left = min(trials, row.expected or len(tasks))
    return Size(
        trials_left=trials,
        at_once=harmonic_mean(places),
        waiting_at_once=harmonic_mean([at_once(it, is_waiting=True) for it in environments]),
        longest_seconds=longest if all(limits) or not trials else None,
        images=len(sources),
        images_gb=typical.images_gb * tasks_left if typical.images_gb else None,
    )


def _trials_left(row: PlannedRow, earlier: RunFolder | None) -> int:
    if not earlier:
        return row.trials
    if row.finished and not row.runnable:
        return 0
    # The folder may hold other tasks and repeats than the plan asks for.
    wanted = {(task.id, task.digest) for task in row.runnable}
    done = sum(
        key.row == row.id and key.repeat < row.repeats and bool(trial.grades)
        for key, trial in earlier.trials.items()
        if row.expected or (key.task, key.digest) in wanted
    )
    return max(row.trials - len(row.finished) * row.repeats - done, 0)


def estimate_of(plan: Plan, earlier: RunFolder | None) -> Estimate | None:
    """Scale up the trials of the run that the options name, or else of the plan's own folder."""
    measured = RunFolder(plan.options.estimate_from) if plan.options.estimate_from else earlier
    if measured is None:
        return None
    left = {row.id: plan.sizes[row.id].trials_left for row in plan.rows if row.trials}
    rows = {id: it for id, n in left.items() if (it := estimate_of_trials(plan, measured, id, n))}
    return Estimate(str(measured.path), plan.options.concurrency or DEFAULT_CONCURRENCY, rows)


def latest_run() -> Path | None:
    manifests = RUNS_FOLDER.glob(f"*/{manifest.FILE_NAME}")
    latest = max(manifests, key=lambda path: path.stat().st_mtime, default=None)
    return latest and latest.parent


def _graded(run: RunFolder, row: str) -> list[Trial]:
    graded = [trial for key, trial in run.trials.items() if key.row == row and trial.grades]
    # A trial's usage covers its abandoned tries too.
    return [trial for trial in graded if trial.tries == 1] or graded


def estimate_of_trials(
    plan: Plan, measured: RunFolder, row: str, trials: int
) -> RowEstimate | None:
    """What that many trials of a row take, if the measured run has graded any."""
    if not (sample := _graded(measured, row)):
        return None
    prices, size = plan.prices, plan.sizes[row]
    roles = {role for trial in sample for role in trial.usage}
    used = {role: sum((it.usage.get(role, Usage()) for it in sample), Usage()) for role in roles}
    # What the earlier run paid may have been for another model.
    costs = [prices[role].cost_of(it) if role in prices else None for role, it in used.items()]
    scale, seconds = trials / len(sample), fmean(trial.seconds for trial in sample)
    working = seconds - used.get(MODEL_ROLE, Usage()).seconds / len(sample)
    # The CPUs bound only the part of each trial that is not a wait for the model.
    by_cpus = size.at_once * seconds / working if working > 0 else inf
    at_once = min(size.waiting_at_once, by_cpus)
    return RowEstimate(
        trials=trials,
        tokens=round(scale * sum(usage.tokens for usage in used.values())),
        cost=None if None in costs else scale * sum(filter(None, costs)),
        seconds=seconds * trials / min(at_once, max(trials, 1)),
        at_once=at_once,
    )
