"""The kinds of plug-in that a benchmark file names, and the table that finds them by name."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from math import fsum
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from evalkit.core.context import Context
from evalkit.core.definition import Plugin
from evalkit.core.environment import Environment, Mount
from evalkit.core.errors import PLUGIN_PACKAGES, UsageError
from evalkit.core.messages import Content, ToolSpec
from evalkit.core.results import Attempt, Deviation, Grade
from evalkit.core.task import Task

_Base = TypeVar("_Base")


@dataclass(frozen=True)
class Function:
    """Something that the model can call. `call` gets arguments that fit the spec's top level."""

    spec: ToolSpec
    call: Callable[[dict[str, Any]], Awaitable[Content]]


class Reader(Plugin):
    """Reads data that needs more than templates. Each step does nothing by default."""

    def rows(self, data: Path) -> Iterable[dict[str, Any]] | None:
        """The records of data that is no table. They are digested, so they must hold no path."""
        return None

    def derive(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Further fields for a row's templates."""
        return {}

    def finish(self, task: Task, data: Path) -> Task:
        """Give a task what its row cannot say, such as a sandbox of its own or a weight."""
        return task

    def deviations(self, data: Path) -> Sequence[Deviation]:
        """What this copy of the data, or this machine, makes it do otherwise than the protocol."""
        return ()

    def downloads(self, tasks: Sequence[Task], data: Path) -> Sequence[str]:
        """What `fetch` has yet to bring, in words."""
        return ()

    def fetch(self, tasks: Sequence[Task], data: Path) -> Sequence[Mount]:
        """Bring in what the chosen tasks need, and say what their sandboxes must see."""
        return ()

    def environments(self, task: Task) -> Sequence[Environment]:
        """The sandboxes that `prepare` will open."""
        return ()

    async def prepare(self, task: Task, context: Context) -> Task:
        """Give a task the inputs that take a sandbox to make, just before each attempt."""
        return task


class Tool(Plugin):
    """Offers functions to the model, under a harness such as `tool-loop`."""

    needs_sandbox: ClassVar[bool] = False
    needs_search: ClassVar[bool] = False
    build: ClassVar[Path | None] = None
    """The folder of a Dockerfile that has what it needs, for tasks and rows that name no image."""
    can_resume: ClassVar[bool] = False
    """True if all that it remembers between calls is in the sandbox, where checkpoints see it."""

    @abstractmethod
    def open(self, task: Task, context: Context) -> AbstractAsyncContextManager[Sequence[Function]]:
        """The functions that it offers during one trial."""


class Harness(Plugin):
    """Has the model attempt a task. Only `run` must be written."""

    calls_model: ClassVar[bool] = True
    replies_when_cut: ClassVar[bool] = True
    """Whether the model's last words are graded if the attempt is cut short."""
    runs_on_workers: ClassVar[bool] = True
    """False if it needs the machine that the run was started on, even with a cluster."""

    @property
    def most_at_once(self) -> int | None:
        """Its own limit on concurrent trials, if it has one."""
        return None

    def judge_names(self) -> Sequence[str]:
        """The judges that it will ask its context for."""
        return ()

    def needs_sandbox(self, task: Task | None) -> bool:
        """Whether the attempt needs a sandbox. `None` stands for a task that brings none."""
        return False

    def can_resume(self, task: Task) -> bool:
        """Whether `run` describes itself to `context.checkpoints`, and goes on from one."""
        return False

    def offered_tools(self) -> Sequence[Tool]:
        """The tools that it gives the model, so that their needs can be checked ahead."""
        return ()

    def deviations(self, tasks: Sequence[Task]) -> Sequence[Deviation]:
        """How it departs from the protocol on these tasks."""
        return ()

    def check(self, task: Task) -> None:
        """Raise `UsageError` or `UnmetNeed` now for what would fail after the first paid call."""

    def downloads(self) -> Sequence[str]:
        """What `fetch` has yet to bring, in words."""
        return ()

    async def fetch(self) -> Sequence[Mount]:
        """Bring what it runs into the cache, and say where sandboxes must see it."""
        return ()

    @abstractmethod
    async def run(self, task: Task, context: Context) -> Attempt:
        """Make one attempt. Let the errors of `context` pass: they decide how it is counted."""


class Grader(Plugin):
    """Gives an attempt its grade. Only `grade` must be written."""

    runs_in_subprocess: ClassVar[bool] = False
    """True runs `grade` in a worker process, where it can compute without holding up the run.

    It then works on a pickled copy of the grader, shares no module's variables with the run, and
    has only `repeat` of its context.
    """

    def needs(self, task: Task) -> Literal["reply", "files", "sandbox"]:
        """What it examines. Short of the live sandbox, a stored attempt can be graded again."""
        return "reply"

    def judge_names(self) -> Sequence[str]:
        """The judges that it will ask its context for."""
        return ()

    def offered_tools(self) -> Sequence[Tool]:
        """The tools that it gives a judge that works as an agent."""
        return ()

    def metrics_beside(self) -> Sequence[str]:
        """The names of the metrics that report its grades' extra values beside the score."""
        return ()

    def task_judge_names(self, task: Task) -> Sequence[str]:
        """Judges that only some tasks need. Without one, the other tasks still run."""
        return ()

    def templates(self) -> Sequence[str]:
        """The templates that it renders, so that the fields which they name are read."""
        return ()

    def environments(self, task: Task) -> Sequence[Environment]:
        """The sandboxes that it will open, so that they can be checked and built ahead."""
        return ()

    def check(self, task: Task) -> None:
        """Raise `UsageError` or `UnmetNeed` now for what would fail after the first paid call."""

    def shown_target(self, task: Task) -> Any:
        """What a reader sees beside the answer. It is stored with the run, as text."""
        return task.target

    def floor(self, task: Task) -> float:
        """The grade of work that cannot be examined, where higher is better."""
        return 0.0

    async def before_attempt(self, task: Task, context: Context) -> None:
        """Keep what `grade` must know of the agent's sandbox as it was before any work."""

    async def collect(self, task: Task, context: Context) -> None:
        """Keep the files that `grade` will need, while the agent's sandbox is still open."""

    @abstractmethod
    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        """Grade one attempt. An exception leaves the trial without a grade; it is never a zero."""


class Metric(Plugin):
    """Turns grades into a score: a value for each task, then the mean over tasks."""

    pooled_by: ClassVar[str | None] = None
    """An extra value of each grade that weighs it, such as its number of claims."""
    is_rating: ClassVar[bool] = False
    """Whether the score comes from matches between runs, so that one run alone has none."""

    @property
    def name(self) -> str:
        """What tables and summaries call it."""
        return self.type

    @property
    def fewest_repeats(self) -> int:
        """How many grades a task needs to have a value."""
        return 1

    def of_task(self, grades: Sequence[float]) -> float:
        """One task's value, from 0 to 1 and never lower for a higher grade: by default the mean."""
        return fsum(grades) / len(grades)


class Figure(Metric):
    """A number that is reported beside a score, and is worked out from all the grades at once."""

    @abstractmethod
    def of_grades(self, grades: Sequence[Grade]) -> float | None:
        """The number as it is to be shown, or `None` if these grades give none."""


class PluginTable(Mapping[str, type[_Base]]):
    """The classes of one kind by name: the built-in ones, then those of installed packages.

    Each is imported only when it is named, which keeps the start quick.
    """

    def __init__(self, base: Any, group: str, built_in: Mapping[str, str]) -> None:
        self._base, self._group = base, group
        self._built_in = {name: EntryPoint(name, place, group) for name, place in built_in.items()}

    @cached_property
    def _all(self) -> dict[str, EntryPoint]:
        return {point.name: point for point in entry_points(group=self._group)} | self._built_in

    def __getitem__(self, name: str) -> type[_Base]:
        point = self._built_in.get(name) or self._all[name]
        try:
            loaded: type[_Base] = point.load()
        except Exception as error:
            raise UsageError(f"Cannot load '{name}' from {point.value}: {error!r}") from None
        if not (isinstance(loaded, type) and issubclass(loaded, self._base)):
            raise UsageError(f"{point.value} must be a subclass of evalkit.{self._base.__name__}.")
        if missing := sorted(getattr(loaded, "__abstractmethods__", ())):
            raise UsageError(f"{point.value} must define {' and '.join(missing)}.")
        PLUGIN_PACKAGES.add(point.module.partition(".")[0])
        return loaded

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self._all

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def versions(self, names: Iterable[str]) -> dict[str, str]:
        """The version of each installed package that offers one of these, by the package's name."""
        points = (self._all.get(name) for name in names if name and name not in self._built_in)
        return {it.dist.name: it.dist.version for it in points if it and it.dist}
