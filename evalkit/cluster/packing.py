"""A job as bytes for a worker, and the files that must go with it."""

import io
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, cast

from ray import cloudpickle

from evalkit.core.definition import Definition
from evalkit.core.messages import Message
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.execution.executor import Checkpointing, Job
from evalkit.planning.plan import PlannedRow


@dataclass(frozen=True)
class Order:
    """Asks a worker to attempt a job, or with `attempt` to grade it."""

    job: Job
    checkpointing: Checkpointing
    attempt: Attempt | None = None
    messages: Sequence[Message] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    has_slot: bool = False
    """Whether the driver has taken the attempt's slot already."""


def _bare(row: PlannedRow) -> PlannedRow:
    """Keep only what a try reads. The other tasks, and the row's own folders, stay behind."""
    nowhere = cast(Path, PurePath())
    benchmark = replace(row.benchmark, path=nowhere, data_folder=nowhere)
    bare = PlannedRow(benchmark, row.repeats, trial_timeout=row.trial_timeout, mounts=row.mounts)
    return replace(bare, model=row.model, judges=row.all_judges)


def _loaded(task: Task) -> Task:
    return replace(
        task,
        messages=task.messages().copy,
        inputs=dict(task.inputs()).copy,
        fields=dict(task.fields),
        steps=tuple(replace(step, task=_loaded(step.task)) for step in task.steps),
        variant=None,
    )


def pack(order: Order) -> tuple[bytes, set[Path]]:
    """Give an order's bytes, and every path in it: the worker will need a copy of each."""
    job = replace(order.job, row=_bare(order.job.row), task=_loaded(order.job.task))
    composed = {it.compose for it in job.row.environments(job.task) if it.compose}
    buffer = io.BytesIO()
    packer = _Packer(buffer, composed)
    packer.dump(replace(order, job=job))
    return buffer.getvalue(), packer.paths


def unpack(packed: bytes, copies: Mapping[Path, Path]) -> Order:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: tuple[str, str]) -> Path:
            return copies[Path(place[0])] / place[1]

    return cast(Order, Unpacker(io.BytesIO(packed)).load())


class _Packer(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, with_folder: Collection[Path]) -> None:
        super().__init__(file)
        self._with_folder = with_folder
        self.paths: set[Path] = set()

    def persistent_id(self, value: object) -> tuple[str, str] | None:
        if not (isinstance(value, Path) and value.exists()):
            return None
        whole, inside = (value.parent, value.name) if value in self._with_folder else (value, "")
        self.paths.add(whole.absolute())
        return str(whole.absolute()), inside

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Definition):  # Without what it has cached, such as a user's module.
            given = {name: getattr(value, name) for name in type(value).model_fields}
            return _definition, (type(value), given)
        return super().reducer_override(value)


def _definition(kind: type[Definition], values: dict[str, Any]) -> Definition:
    return kind.model_construct(**values)
