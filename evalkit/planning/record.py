"""A planned row as the manifest records it: with its fingerprints, options and deviations."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from evalkit.catalog.judges import DEFAULT_JUDGE, named_models
from evalkit.catalog.source import UNPINNED
from evalkit.core.definition import REAL_PATHS, Plugin
from evalkit.core.paths import bundled
from evalkit.core.results import Deviation
from evalkit.core.secrets import mask_credentials, redact
from evalkit.core.text import model_key
from evalkit.data.tasks import format_deviations
from evalkit.planning.plan import Panels, Plan, PlannedRow
from evalkit.sandbox.backend import BACKENDS
from evalkit.store.corrections import CORRECTIONS
from evalkit.store.manifest import Correction, Origin, PlannedTask, RowRecord

_ARRANGEMENT = {"images_first", "image_marks", "shuffle"}


def record_of(row: PlannedRow, plan: Plan) -> RowRecord:
    benchmark, file = row.benchmark, row.benchmark.file
    is_bundled = benchmark.path.is_relative_to(bundled("suites"))
    is_pinned = not row.local_data and file.data.revision != UNPINNED
    tasks = {it.id: PlannedTask(it.digest, row.repeats, it.group, it.weight) for it in row.tasks}
    if row.finished:
        tasks = {id: tasks.get(id) or row.finished[id] for id in row.digests}
    attempt_options = (*_options(benchmark.reader, "reader"), *_options(row.harness, "harness"))
    return RowRecord(
        id=row.id,
        name=file.name,
        section=benchmark.section,
        lower_is_better=file.lower_is_better,
        ungraded=file.ungraded,
        metrics=[it.model_dump(mode="json", context=REAL_PATHS) for it in benchmark.metrics],
        beside=[it.model_dump(mode="json", context=REAL_PATHS) for it in benchmark.beside],
        stand_in=row.stand_in,
        text_only=row.is_text_subset,
        confidential=file.confidential,
        official_repeats=file.repeats,
        data="a local copy" if row.local_data else file.data.describe(),
        origin=Origin(
            file=None if is_bundled else str(benchmark.path.resolve()),
            data=str(row.local_data) if row.local_data else None,
            harness=benchmark.harness.name,
            own_prompts=bool(file.official and not benchmark.official),
            hub=file.data.hub,
            revision=file.data.revision if is_pinned else None,
        ),
        available_tasks=len(row.digests),
        reason=row.reason,
        has_bad_data=row.has_bad_data,
        unpublished=row.is_unpublished,
        deviations=deviations_of(row),
        attempt_fingerprint=_as_stored(_attempt_fingerprint(row, plan.label)),
        attempt_options=_encoded(dict(attempt_options)),
        grade_fingerprint=_as_stored(_grade_fingerprint(row)),
        grade_options=_encoded(dict(_options(row.grader, "grader"))),
        corrections=[Correction(**it.model_dump(mode="json")) for it in file.corrections],
        plugins=benchmark.plugin_versions | BACKENDS.versions([plan.backend or ""]),
        task_judges=_as_stored(_judges(row.task_judges)),
        unmet=dict(row.unmet),
        source=row.source,
        columns=row.columns,
        tasks=tasks,
    )


def setting_names(row: PlannedRow) -> set[str]:
    """The dotted names by which a refusal to resume may speak of the row's settings."""
    groups = {"reader": row.benchmark.reader, "harness": row.harness, "grader": row.grader}
    options = (name for key, group in groups.items() for name, _ in _options(group, key))
    fingerprints = _attempt_fingerprint(row, "") | _grade_fingerprint(row)
    return {*_ARRANGEMENT, *options, *_dotted_names(fingerprints)}


def _dotted_names(settings: dict[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{name}" for name in _dotted_names(value))


def _attempt_fingerprint(row: PlannedRow, label: str) -> dict[str, Any]:
    benchmark, file = row.benchmark, row.benchmark.file
    official = benchmark.official
    return {
        "label": label,
        **(row.model.fingerprint() if row.model else {}),
        "system": benchmark.system,
        "prompt": benchmark.prompt,
        "images": file.images,
        **file.model_dump(mode="json", include=_ARRANGEMENT, exclude_defaults=True),
        "text_only": row.is_text_subset or None,
        "search": row.search,
        "files": file.files,
        "reader": benchmark.reader.fingerprint(),
        "official": official and official.model_dump(include={"texts"}, exclude_none=True)["texts"],
        "harness": row.harness.fingerprint(),
        "sandbox": file.sandbox.fingerprint(),
        "timeout": file.timeout,
        "trial_timeout": row.trial_timeout,
        CORRECTIONS: len(file.corrections) or None,
    }


def _grade_fingerprint(row: PlannedRow) -> dict[str, Any]:
    return {
        "grader": row.grader.fingerprint(),
        "target": row.benchmark.file.target,
        "audit": row.benchmark.file.audit and row.benchmark.file.audit.model_dump(),
        "judges": _judges(row.judges),
        CORRECTIONS: len(row.benchmark.file.corrections) or None,
    }


def _options(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each option that shapes results, defaults included, under its dotted name.

    Groups are taken apart, so that a new option in one does not strand older runs.
    """
    parts = dict(enumerate(value)) if isinstance(value, list | tuple) else value
    if isinstance(value, BaseModel):
        parts = {key: it for key, it in value if _shapes_results(value, key)}
        yield name, "a group"
    elif isinstance(parts, dict) and any(isinstance(it, BaseModel) for it in parts.values()):
        yield name, sorted(f"{name}.{key}" for key in parts)
    else:
        parts = {}
        yield name, _plain(value)
    for key, part in parts.items():
        yield from _options(part, f"{name}.{key}")


def _shapes_results(group: BaseModel, key: str) -> bool:
    """Whether another value of this option would change the fingerprint."""
    if not isinstance(group, Plugin) or type(group).fingerprint is Plugin.fingerprint:
        return key in type(group).model_fields and not type(group).model_fields[key].exclude
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return group.fingerprint() != group.model_copy(update={key: "?"}).fingerprint()
    return True  # It tripped over the value, so it reads it.


def _plain(value: Any) -> Any:
    """A value as JSON that holds no key, and is the same on every machine."""
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(_plain, value))
        return items if isinstance(value, list | tuple) else sorted(items, key=str)
    if isinstance(value, PurePath):
        return f".../{value.name}"
    with suppress(ValueError, PydanticSerializationError):
        return mask_credentials(value) if type(value) is str else to_jsonable_python(value)
    return getattr(value, "__qualname__", type(value).__name__)


def _judges(panels: Panels) -> dict[str, Any]:
    return {name: [judge.fingerprint() for judge in panel] for name, panel in panels.items()}


def _as_stored(fingerprint: dict[str, Any]) -> dict[str, Any]:
    """Leave the unset parts out, so that new ones do not strand old runs."""
    return _encoded({name: it for name, it in fingerprint.items() if it not in (None, {})})


def _encoded(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as they will read back from the manifest."""
    return msgspec.json.decode(redact(msgspec.json.encode(settings).decode()), type=dict)


def deviations_of(row: PlannedRow) -> list[Deviation]:
    """How a row departs from its protocol. Its trials may bring more to light."""
    if row.reason:
        return []
    environments = (it for task in row.runnable for it in row.environments(task))
    return [
        *_of_choices(row),
        *row.found,
        *format_deviations(row.benchmark, environments),
        *row.harness.deviations(row.runnable),
        *(row.model.deviations(row.model.limits) if row.model else ()),
        *_of_judges(row),
    ]


def _of_choices(row: PlannedRow) -> Iterator[Deviation]:
    benchmark, file = row.benchmark, row.benchmark.file
    yield from (Deviation(known.setting, known.expected, known.actual) for known in file.deviations)
    if benchmark.harness.name != benchmark.own_harness:
        yield Deviation("harness", benchmark.own_harness, benchmark.harness.name)
    if file.official and not benchmark.official:
        yield Deviation("prompts", "official", "own")
    parts = (part for task in row.tasks for part in task.parts)
    if row.trial_timeout and any(row.time_limit(it) != row.own_time_limit(it) for it in parts):
        yield Deviation("time limit", "the tasks' own", f"at most {row.trial_timeout:g} s", "trial")
    if not row.local_data and file.data.revision == UNPINNED:
        yield Deviation("data", "a pinned revision", "the latest on the day of the fetch")
    if row.is_text_subset:
        yield Deviation("questions", "all", "the text-only subset")


def _of_judges(row: PlannedRow) -> Iterator[Deviation]:
    for name, panel in row.all_judges.items():
        models = [judge.model for judge in panel]
        if name != DEFAULT_JUDGE and sorted(map(model_key, models)) != sorted(named_models(name)):
            end = row.benchmark.file.retired_judges.get(name)
            expected = f"{name}, which {end}" if end and end.is_past else name
            yield Deviation("judge", expected, ", ".join(models), "judge")
