"""A plan: what a run will do. It never changes and holds no connection, so it can be pickled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from evalkit.catalog.benchmark import Benchmark
from evalkit.catalog.options import RunOptions
from evalkit.catalog.plugins import NO_HARNESS
from evalkit.core.environment import Environment, Mount, Resources
from evalkit.core.plugins import Grader, Harness
from evalkit.core.results import Deviation
from evalkit.core.task import Task
from evalkit.endpoint.model import Role
from evalkit.endpoint.settings import Prices
from evalkit.store.manifest import PlannedTask

Panels = Mapping[str, tuple[Role, ...]]
"""For each judge's name, those who play it."""


@dataclass(frozen=True)
class PlannedRow:
    """One benchmark of a plan: its tasks, and all that running them takes."""

    benchmark: Benchmark
    repeats: int
    local_data: Path | None = None
    trial_timeout: float | None = None
    is_text_subset: bool = False
    listed: Path | None = None
    """The file of task ids that its official runner gave."""

    model: Role | None = None
    judges: Panels = field(default_factory=dict)
    task_judges: Panels = field(default_factory=dict)
    """The judges that only some of its tasks need."""
    search: str | None = None
    """The search service of its tools."""

    tasks: tuple[Task, ...] = ()
    """The tasks that were selected, less the `finished` ones."""
    elsewhere: frozenset[str] = frozenset()
    """Of those, the ones that belong to other shards."""
    unmet: Mapping[str, str] = field(default_factory=dict)
    """Of those, the ones that cannot run here, with the reason."""
    finished: Mapping[str, PlannedTask] = field(default_factory=dict)
    """Those that the run folder has graded, and that were only checked to be unchanged."""
    expected: int = 0
    """How many tasks will be selected, where they have not been read."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """The digest of every task in the data; blank for those that have not been downloaded."""
    columns: tuple[str, ...] = ()
    """The columns of the data that those digests cover."""
    source: str = ""
    """A digest of its tables, or of where its task folders lie."""
    is_other_data: bool = False
    """Whether the user's copy of its data is known to differ from the pin."""
    downloads: tuple[str, ...] = ()
    """What a plan that may not download has found to be missing from the cache."""
    mounts: tuple[Mount, ...] = ()

    reason: str = ""
    """Why the whole row cannot run here."""
    has_bad_data: bool = False
    found: tuple[Deviation, ...] = ()
    """The deviations that came to light as it was planned."""

    def left_out(self, reason: object) -> Self:
        return replace(self, reason=str(reason), tasks=(), finished={}, expected=0)

    def deviating(self, *deviations: Deviation) -> Self:
        return replace(self, found=(*self.found, *deviations))

    @property
    def id(self) -> str:
        return self.benchmark.id

    @property
    def harness(self) -> Harness:
        return self.benchmark.harness.plugin

    @property
    def grader(self) -> Grader:
        return self.benchmark.grader

    @property
    def all_judges(self) -> Panels:
        return {**self.judges, **self.task_judges}

    @property
    def is_unpublished(self) -> bool:
        return bool(self.benchmark.file.data.unpublished) and self.local_data is None

    @property
    def stand_in(self) -> str:
        file = self.benchmark.file
        if file.data.unpublished:
            return "the user's own tasks"
        copy = "a local copy that differs from the pinned data" if self.is_other_data else ""
        return ", in ".join(filter(None, (file.stand_in, copy)))

    @cached_property
    def runnable(self) -> tuple[Task, ...]:
        """The tasks that this run will take up."""
        others = self.unmet.keys() | self.elsewhere
        return tuple(task for task in self.tasks if task.id not in others)

    @property
    def task_count(self) -> int:
        """How many tasks are selected, whether or not they can run here."""
        return self.expected or len(self.tasks) + len(self.finished)

    @property
    def trials(self) -> int:
        """How many of its trials can run."""
        return (self.expected or len(self.runnable) + len(self.finished)) * self.repeats

    @property
    def roles(self) -> list[Role]:
        judges = (judge for panel in self.all_judges.values() for judge in panel)
        return list(filter(None, (self.model, *judges)))

    def own_time_limit(self, part: Task) -> float | None:
        return part.agent.timeout_sec or self.benchmark.file.timeout

    def time_limit(self, part: Task) -> float | None:
        """The agent's seconds for a task, or for one of its steps."""
        return min(filter(None, (self.own_time_limit(part), self.trial_timeout)), default=None)

    def is_timed(self, task: Task) -> bool:
        """Whether the attempt has a time limit, as official runners do unseen."""
        return bool(self.harness.most_at_once or any(map(self.time_limit, task.parts)))

    def longest_time(self, task: Task) -> float:
        """The seconds of an attempt and its live tests, or zero if the agent has no limit."""
        agent = sum(self.time_limit(part) or 0 for part in task.parts)
        if not (agent and self.is_graded_live(task)):
            return agent
        return agent + sum(it.verifier.phase.timeout_sec or 0 for it in task.parts if it.verifier)

    def is_graded_live(self, task: Task) -> bool:
        """Whether grading needs the agent's sandbox, so that a stored attempt is not enough."""
        return bool(task.steps) or self.grader.needs(task) == "sandbox"

    def agent_environment(self, task: Task) -> Environment | None:
        """The sandbox that the attempt works in, if it needs one."""
        is_examined = self.grader.needs(task) != "reply"
        if not (task.steps or self.harness.needs_sandbox(task) or is_examined):
            return None
        own = self.benchmark.file.sandbox
        environment = task.environment or own.environment()
        if not environment.names_image:
            builds = (tool.build for tool in self.harness.offered_tools() if tool.build)
            build = own.build or (None if own.image else next(builds, None))
            environment = replace(environment, image=own.image, build=build)
        if self.mounts:
            environment = replace(environment, mounts=(*environment.mounts, *self.mounts))
        return environment

    def environments(self, task: Task) -> Iterator[Environment]:
        """Every sandbox that a trial of the task will open."""
        if self.benchmark.harness is not NO_HARNESS:
            yield from filter(None, [self.agent_environment(task)])
            yield from self.benchmark.reader.environments(task)
        for part in task.parts:
            yield from self.grader.environments(part)


@dataclass(frozen=True)
class Size:
    """What a row takes of the hardware, going by what its tasks declare."""

    trials_left: int
    """Those that the run folder does not hold yet."""
    at_once: float
    """How many of its trials can work together, on average."""
    waiting_at_once: float
    """How many can wait for the model together, with their CPUs lent."""
    longest_seconds: float | None
    """What its agents take in all if each uses its whole time limit; `None` if one has none."""
    images: int
    images_gb: float | None
    """`None` if the row does not say."""


@dataclass(frozen=True)
class RowEstimate:
    trials: int
    tokens: int
    cost: float | None
    seconds: float
    at_once: float


@dataclass(frozen=True)
class Estimate:
    """What the trials that are left will take, if they are like those of an earlier run."""

    source: str
    concurrency: int
    rows: Mapping[str, RowEstimate]
    """Only those of which the earlier run has graded trials."""


@dataclass(frozen=True)
class Plan:
    options: RunOptions
    rows: tuple[PlannedRow, ...]
    prices: Mapping[str, Prices]
    """By role, where they are known."""
    sandbox: str | None
    """What will run the sandboxes, if any are needed."""
    capacity: Resources
    backend: str | None = None
    """The name of the sandbox backend, if one was chosen and is needed."""
    keeps_images: bool = False
    is_resumed: bool = False
    sizes: Mapping[str, Size] = field(default_factory=dict)
    estimate: Estimate | None = None

    @property
    def model(self) -> Role | None:
        """The model under test, or `None` if no row calls it."""
        return next((row.model for row in self.rows if row.model), None)

    @property
    def label(self) -> str:
        default = self.model.model if self.model else self.rows[0].benchmark.harness.name
        return self.options.label or default

    @property
    def has_downloads(self) -> bool:
        return any(row.downloads for row in self.rows)

    @property
    def has_bad_data(self) -> bool:
        """Whether a row's data is bad, which `--allow-skips` does not excuse."""
        return any(row.has_bad_data for row in self.rows)

    @property
    def has_gaps(self) -> bool:
        return any(row.unmet or (row.reason and not row.is_unpublished) for row in self.rows)
