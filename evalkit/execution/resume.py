"""Fits a plan to what its run folder already holds."""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from evalkit.core.errors import UsageError, suggest
from evalkit.core.messages import MODEL_ROLE
from evalkit.core.results import Deviation
from evalkit.core.secrets import redact
from evalkit.endpoint.builds import Build
from evalkit.endpoint.model import Clients, Role
from evalkit.planning.plan import Plan, PlannedRow
from evalkit.store.fingerprints import attempt_changes, carry_on, differences, grade_changes
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.trials import Trial, TrialKey
from evalkit.store.writer import RunWriter

_log = logging.getLogger("evalkit")
# Each plan finds these anew. The others still hold for the trials that ran under them.
_REPLANNED = ("declared", "judge")


def reconcile(run: RunFolder, plan: Plan, records: Sequence[RowRecord]) -> None:
    """Add the plan to the manifest, unless that would mix results of different settings."""
    attempted: dict[str, list[Trial]] = {}
    for key, trial in run.trials.items():
        if trial.holds_work:
            attempted.setdefault(key.row, []).append(trial)
    for name, now in (("model", plan.model and plan.model.model), ("label", plan.label)):
        was = getattr(run.manifest, name)
        if attempted and was and now and was != redact(now):
            raise UsageError(
                f"{run.path} holds trials of another {name}: it was '{was}', and is now "
                f"'{now}'. Go back to it to resume, or choose another folder with -o."
            )
        setattr(run.manifest, name, now or was)
    stored = {record.id: record for record in run.manifest.rows}
    for row, record in zip(plan.rows, records, strict=True):
        earlier, trials = stored.get(row.id), attempted.get(row.id, [])
        if not (earlier and trials):
            stored[row.id] = record
            if not row.reason:
                _refuse_changes(run, record, record, trials)  # The manifest may have been lost.
        elif row.reason:
            stored[row.id] = replace(earlier, reason=row.reason, has_bad_data=row.has_bad_data)
        else:
            declared = set(record.deviations)
            lasting = _lasting(earlier, row)
            record.add_deviations([it for it in lasting if it.without_kind() not in declared])
            _refuse_second_change(run, record, earlier, trials)
            own = {"attempts": record.attempt_fingerprint, "grades": record.grade_fingerprint}
            carry_on(record, earlier)
            if record.corrections:
                record.went_on_under = own
            _refuse_changes(run, record, earlier, trials)
            if row.finished:  # Those tasks may have had a sandbox backend that is not needed now.
                record.plugins = earlier.plugins | record.plugins
            record.regrades, record.settled = earlier.regrades, earlier.settled
            stored[row.id] = _grown(earlier, record, row.digests)
    run.manifest.rows = list(stored.values())


def _lasting(earlier: RowRecord, row: PlannedRow) -> Iterator[Deviation]:
    """The stored deviations that still hold, each against what the row asks for now."""
    protocol = row.model.protocol if row.model else {}
    for it in earlier.deviations:
        if it.kind == "endpoint" and it.setting in protocol:
            if it.actual != protocol[it.setting]:
                yield replace(it, expected=protocol[it.setting])
        elif it.kind not in _REPLANNED:
            yield it


async def check_build(run: RunWriter, model: Role | None, clients: Clients) -> None:
    """Say so if the endpoint is not the one that made the stored trials, though none be left."""
    holds_work = any(trial.holds_work for trial in run.trials.values())
    if not (model and holds_work and MODEL_ROLE in run.by_role):
        return
    earlier, current = run.builds(), await current_builds(model, clients)
    for build in current:
        run.note_build(build)
    before, now = ({it.address for it in builds} for builds in (earlier, current))
    if before.isdisjoint(now) and not run.has_changed_build:
        source = ", ".join(sorted(before)) or "a build that it did not record"
        _log.warning(
            f"{run.path} holds trials from {source}, and goes on with {current[0]} at "
            f"{model.address}. If that is another build, choose another folder with -o."
        )


async def current_builds(model: Role, clients: Clients) -> list[Build]:
    """What each of the model's servers says that it runs now."""
    try:
        replicas = clients.of(model).replicas
    except UsageError:  # Only a cluster's workers have the key.
        return [Build(address, model.endpoint) for address in model.address.split(", ")]
    builds = await asyncio.gather(*map(model.build_at, replicas))
    for replica in replicas:
        replica.forget_build()  # It may not be up yet.
    return builds


def _grown(earlier: RowRecord, record: RowRecord, digests: Mapping[str, str]) -> RowRecord:
    """Join both records' tasks. A narrower command takes none out; a change in the data does."""
    judges = earlier.task_judges | record.task_judges
    if earlier.tasks == record.tasks:
        return replace(record, task_judges=judges)
    kept = ((task, plan) for task, plan in earlier.tasks.items() if task in digests)
    tasks = {task: replace(plan, digest=digests[task] or plan.digest) for task, plan in kept}
    unmet = {task: need for task, need in earlier.unmet.items() if task not in record.tasks}
    for task, plan in record.tasks.items():
        tasks[task] = replace(plan, repeats=max(plan.repeats, tasks.get(task, plan).repeats))
    # A task that this command left out keeps its group, which the new source may not give it.
    is_of_one_source = earlier.source == record.source or tasks.keys() == record.tasks.keys()
    source = record.source if is_of_one_source else ""
    unmet |= record.unmet
    return replace(record, tasks=tasks, unmet=unmet, task_judges=judges, source=source)


def _refuse_changes(
    run: RunFolder, record: RowRecord, earlier: RowRecord, trials: Sequence[Trial]
) -> None:
    changes, digests = attempt_changes(earlier, record), record.digests
    if (trials and changes) or any(it.attempt_fingerprint != digests.attempt for it in trials):
        _refuse(run, record, "attempts", changes)
    changes = grade_changes(earlier, record)
    for name in earlier.task_judges.keys() & record.task_judges.keys():
        was, now = earlier.task_judges[name], record.task_judges[name]
        changes += differences(was, now, f"judges.{name}")
    if changes and _hold_grades(trials, earlier):
        _refuse(run, record, "grades", changes)


def _hold_grades(trials: Sequence[Trial], row: RowRecord) -> bool:
    """Those of the steps that are over count too."""
    digest = row.grade_digest
    steps = (it.checkpoint.steps for it in trials if it.checkpoint)
    return any(digest in it.grades for it in trials) or any(it and it.grades for it in steps)


def _refuse_second_change(
    run: RunFolder, record: RowRecord, earlier: RowRecord, trials: Sequence[Trial]
) -> None:
    """A correction excuses the change that it came with, and no later one of the same setting."""
    if not earlier.went_on_under:
        return
    last = replace(
        earlier,
        attempt_fingerprint=earlier.went_on_under["attempts"],
        grade_fingerprint=earlier.went_on_under.get("grades", earlier.grade_fingerprint),
    )
    if changes := attempt_changes(last, record):
        _refuse(run, record, "attempts", changes)
    changes = grade_changes(last, record)
    if changes and _hold_grades(trials, earlier):
        _refuse(run, record, "grades", changes)


def _refuse(run: RunFolder, record: RowRecord, results: str, changes: list[str]) -> None:
    raise UsageError(
        f"{run.path} holds {results} of {record.id} that were made with other settings."
        + "".join(f"\n  {change}" for change in changes)
        + "\nGo back to those settings to resume, or choose another folder with -o."
        + (" `evalkit regrade` grades the stored attempts anew." if results == "grades" else "")
    )


def trials_to_redo(
    run: RunFolder, rows: Sequence[PlannedRow], names: Sequence[str]
) -> list[TrialKey]:
    runnable = {f"{row.id}/{task.id}": (row.id, task.id) for row in rows for task in row.runnable}
    for name in names:
        if name not in runnable:
            hint = suggest(name, runnable)
            raise UsageError(f"--redo takes ROW/TASK, and this run has no '{name}'. {hint}")
    tasks = {runnable[name] for name in names}
    attempted = (key for key, trial in run.trials.items() if trial.holds_work)
    return [key for key in attempted if (key.row, key.task) in tasks]
