"""A benchmark file: one row of the table."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from evalkit.catalog.document import Document, read_document
from evalkit.catalog.judges import Retirement
from evalkit.catalog.plugins import NamedHarness, build, build_harness, build_metrics, harness_of
from evalkit.catalog.registry import GRADERS, HARNESSES, METRICS, READERS, TOOLS
from evalkit.catalog.source import DataSource
from evalkit.core.definition import Definition, RelativePath
from evalkit.core.digest import digest_folder
from evalkit.core.environment import Environment, Network, Resources
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Figure, Grader, Harness, Metric, Reader, Tool
from evalkit.core.templates import Template
from evalkit.endpoint.settings import Sampling

_LONGEST_INHERITANCE = 10


class PromptPointer(Definition):
    """Where a benchmark's makers keep a prompt."""

    git: str
    revision: str
    file: str
    name: str | None = None
    """A Python file's constant or `CLASS.NAME`, or a dotted key of YAML or JSON; else all of it."""
    containing: str | None = None
    """For a text that has no name: a few words of it. An f-string's values become `{}`."""


class OfficialPrompts(Definition):
    """Replaces the row's own wording. Its templates see each text as `official.NAME`."""

    texts: dict[str, PromptPointer]
    system: Template | None = None
    prompt: Template | None = None
    grader: dict[str, Any] = Field(default_factory=dict)


class RowSandbox(Definition):
    """The sandbox of tasks that bring none."""

    image: str | None = None
    build: RelativePath | None = None
    """A folder with a Dockerfile."""
    workdir: str | None = None
    network: Literal["none", "public"] = "none"
    allowed_hosts: tuple[str, ...] = ()
    cpus: float = Field(default=0, ge=0)
    memory_mb: int = Field(default=0, ge=0)

    def environment(self) -> Environment:
        hosts = self.allowed_hosts
        return Environment(
            image=self.image,
            build=self.build,
            workdir=self.workdir,
            network=Network("allowlist", hosts) if hosts else Network(self.network),
            resources=Resources(self.cpus, self.memory_mb),
        )

    def fingerprint(self) -> dict[str, Any]:
        build = {"build": digest_folder(self.build)} if self.build else {}
        return self.model_dump(exclude_defaults=True) | build


class KnownDeviation(Definition):
    """A way in which this definition is known to differ from the protocol that it is named for."""

    setting: str
    expected: str | None = None
    actual: str


class KnownCorrection(Definition):
    """A change to this definition, under which a run of the earlier one may go on."""

    changed: tuple[str, ...]
    """The settings, as a refusal to resume would name them."""
    attempts: str = ""
    """What earlier attempts lacked, for the footnote."""
    grades: str = ""
    lifts: tuple[str, ...] = ()
    """The settings of the earlier definition's `deviations` that a regrade ends."""

    @model_validator(mode="after")
    def _has_footnote(self) -> "KnownCorrection":
        if not (self.attempts or self.grades):
            raise ValueError("say what earlier `attempts` or `grades` lacked")
        return self


class Fallback(Definition):
    """Other data, for when the row's own cannot be fetched."""

    data: DataSource
    deviation: KnownDeviation


class TypicalTask(Definition):
    """What one of a row's tasks takes, so that a plan can be sized before anything is fetched."""

    cpus: float = Field(default=0, ge=0)
    memory_mb: int = Field(default=0, ge=0)
    gpus: int = Field(default=0, ge=0)
    hours: float = Field(default=0, ge=0)
    """The agent's time limit."""
    images_gb: float = Field(default=0, ge=0)


class Audit(Definition):
    judge: str = "default"
    rule: str = ""
    """By default, that the reference answer may not be looked up."""

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return {} if str(given).lower() == "true" else given


class BenchmarkFile(Definition):
    extends: str | tuple[str, ...] = ()
    name: str = Field(min_length=1)
    description: str = ""
    data: DataSource
    fallback: Fallback | None = None
    reader: Any = None
    system: Template | None = None
    prompt: Template | None = None
    images: Template | None = None
    images_first: bool = True
    visual: bool = False
    """Every task is about pictures, so a row that leaves `images` or `files` blank is refused."""
    image_marks: re.Pattern[str] | None = None
    """Matches the places in the prompt where images go. Its group is an image's number, from 1."""
    text_subset: bool = False
    """Whether its tasks without images are a benchmark of their own, for `--text-only`."""
    shuffle: Template | None = None
    """Options, the right one first. Each repeat's templates see `shuffled` and `right_letter`."""
    files: dict[str, Template] = Field(default_factory=dict)
    target: Template | None = None
    official: OfficialPrompts | None = None
    harness: Any = None
    tools: tuple[Any, ...] = ()
    sandbox: RowSandbox = Field(default_factory=RowSandbox)
    gpu: str | None = None
    """The kind that the protocol names, where the score depends on it. The actual one is noted."""
    timeout: PositiveFloat | None = None
    sampling: Sampling = Field(default_factory=Sampling)
    grader: Any
    audit: Audit | None = None
    takes_default_judge: bool = False
    """Whether `judges.default` stands in for a judge of the row's that is not set up."""
    retired_judges: dict[str, Retirement] = Field(default_factory=dict)
    repeats: PositiveInt = 1
    metric: Any = None
    beside: Any = None
    """Metrics that are reported, but not in the table's cell."""
    confidential: bool = False
    """Its makers ask that its text is not published, so exports leave that out."""
    lower_is_better: bool = False
    ungraded: Literal["worst", "excluded"] = "worst"
    """How the benchmark's official rule treats trials without a grade."""
    quick: PositiveInt | tuple[str, ...] = 5
    """The tasks that `--quick` runs: a number of them, or their ids."""
    needs: tuple[str, ...] = ()
    """What a user must bring, beyond what the rest of the file shows."""
    typical_task: TypicalTask = Field(default_factory=TypicalTask)
    deviations: tuple[KnownDeviation, ...] = ()
    corrections: tuple[KnownCorrection, ...] = ()
    """Oldest first."""
    stand_in: str = ""
    """What it measures in place of the benchmark that it is named for, such as public tasks."""
    tested: Literal["real data", "made-up data", "not run"] = "not run"
    """What the definition has been run on, for the manual."""
    tested_on: str = ""
    """The same in a sentence or two, where there is more to say."""

    @field_validator("audit", mode="before")
    @classmethod
    def _switched_off(cls, given: Any) -> Any:
        return None if str(given).lower() == "false" else given

    @field_validator("image_marks")
    @classmethod
    def _has_number(cls, marks: re.Pattern[str] | None) -> re.Pattern[str] | None:
        if marks and marks.groups != 1:
            raise ValueError(r"put the image's number in parentheses, as in <image (\d+)>")
        return marks

    @property
    def quick_count(self) -> int:
        """How many tasks `--quick` takes."""
        return self.quick if isinstance(self.quick, int) else len(self.quick)


@dataclass(frozen=True)
class Choices:
    """What the user's flags change in a definition."""

    harness: str | None = None
    own_prompts: bool = False
    is_for_grading: bool = False
    """No attempt will be made, so the harness is not loaded, and need not be at hand."""


@dataclass(frozen=True)
class Benchmark:
    id: str
    path: Path
    suite: str
    section: str
    """The suite's title."""
    file: BenchmarkFile
    data_folder: Path
    reader: Reader
    official: OfficialPrompts | None
    """Set if the official prompts are in use."""
    system: str | None
    prompt: str | None
    harness: NamedHarness
    own_harness: str
    grader: Grader
    metrics: tuple[Metric, ...]
    beside: tuple[Metric, ...]
    limit: int | None
    """How many of its tasks its suite takes, if not all."""
    repeats: int
    """How often its suite runs each task. `file.repeats` stays the protocol's number."""

    def with_harness(self, plugin: Harness) -> "Benchmark":
        return replace(self, harness=replace(self.harness, plugin=plugin))

    def on_fallback(self) -> "Benchmark | None":
        """The same row on its fallback data, with the deviation that this makes."""
        if not (fallback := self.file.fallback):
            return None
        deviations = (*self.file.deviations, fallback.deviation)
        changes = {"data": fallback.data, "fallback": None, "deviations": deviations}
        return replace(self, file=self.file.model_copy(update=changes))

    @property
    def judge_names(self) -> list[str]:
        auditors = [self.file.audit.judge] if self.file.audit else []
        names = [*self.harness.plugin.judge_names(), *self.grader.judge_names(), *auditors]
        return list(dict.fromkeys(names))

    @property
    def tools(self) -> list[Tool]:
        return [*self.harness.plugin.offered_tools(), *self.grader.offered_tools()]

    @property
    def plugin_versions(self) -> dict[str, str]:
        """The version of each installed package whose plug-ins it uses."""
        return (
            READERS.versions([self.reader.type])
            | HARNESSES.versions([self.harness.plugin.type])
            | TOOLS.versions(tool.type for tool in self.tools)
            | GRADERS.versions([self.grader.type])
            | METRICS.versions(metric.type for metric in self.metrics + self.beside)
        )


@dataclass(frozen=True)
class RowFile:
    """A benchmark file that has been found but not yet read."""

    path: Path
    suite: str
    section: str
    defaults: Document
    limit: int | None = None
    repeats: int | None = None
    """Both are what its suite asks for. Like the flags, they are no part of the definition."""

    @property
    def id(self) -> str:
        return self.path.stem

    def load(self, choices: Choices) -> Benchmark:
        document = _with_ancestors(self.path).over(self.defaults)
        if "fallback" in document.values and document.file_of("fallback") != document.file_of(
            "data"
        ):
            document = document.without("fallback")  # It stands in for data that was replaced.
        file = document.parse(BenchmarkFile)
        official = None if choices.own_prompts else file.official
        grading = {"type": file.grader} if isinstance(file.grader, str) else file.grader
        if official and isinstance(grading, dict):
            grading = grading | official.grader
        if not (file.prompt or file.data.is_task_folders or file.data.unpublished):
            raise document.error((), "the key 'prompt' is required.")
        for key in ("prompt", "images", "shuffle", "files", "target"):
            if file.data.is_task_folders and getattr(file, key):
                raise document.error((key,), f"task folders bring their own '{key}'. Remove it.")
        metrics = build_metrics(document, "metric", file.metric or "mean", file.repeats)
        for metric in metrics:
            if metric.fewest_repeats > file.repeats:
                problem = f"{metric.name} needs `repeats: {metric.fewest_repeats}` or more."
                raise document.error(("metric",), problem)
            if isinstance(metric, Figure):
                raise document.error(("metric",), f"{metric.type} is no score. Put it in `beside`.")
        self._check_repeats(metrics)
        grader = build(GRADERS, document, grading, ("grader",))
        beside = build_metrics(document, "beside", file.beside or [], file.repeats)
        beside += build_metrics(document, "grader", list(grader.metrics_beside()), file.repeats)
        return Benchmark(
            id=self.id,
            path=self.path,
            suite=self.suite,
            section=self.section,
            file=file,
            data_folder=document.file_of("data").parent,
            reader=build(READERS, document, file.reader, ("reader",)) if file.reader else Reader(),
            official=official,
            system=official.system if official else file.system,
            prompt=(official and official.prompt) or file.prompt,
            harness=build_harness(document, choices.harness, is_needed=not choices.is_for_grading),
            own_harness=Path(harness_of(document)[0]).stem,
            grader=grader,
            metrics=metrics,
            beside=beside,
            limit=self.limit,
            repeats=self.repeats or file.repeats,
        )

    def _check_repeats(self, metrics: tuple[Metric, ...]) -> None:
        """Refuse a suite that would pay for the row's trials and get no score from them."""
        easiest = min(metrics, key=lambda metric: metric.fewest_repeats)
        if self.repeats and self.repeats < easiest.fewest_repeats:
            raise UsageError(
                f"The suite gives {self.id} `repeats: {self.repeats}`, but its {easiest.name} "
                f"needs {easiest.fewest_repeats} or more. Raise that in suite.yaml, or remove it."
            )


def _with_ancestors(path: Path, depth: int = 0) -> Document:
    document = read_document(path)
    given = document.values.get("extends")
    for parent in reversed(given if isinstance(given, list) else [given]):
        if isinstance(parent, str):
            if depth >= _LONGEST_INHERITANCE:
                raise document.error(("extends",), "'extends' goes round in a circle.")
            inherited = _with_ancestors(path.parent / parent, depth + 1)
            document = document.over(_yielding_to(document.values, inherited))
    return document


def _yielding_to(own: dict[str, Any], parent: Document) -> Document:
    """A parent whose official prompts no longer replace the wording that its child gives."""
    if not isinstance(official := parent.values.get("official"), dict):
        return parent
    official = official | {key: own[key] for key in ("system", "prompt") if key in own}
    grader, inherited = (_grading(it.get("grader")) for it in (own, parent.values))
    if grader and ("prompt" in grader or grader.get("type") != inherited.get("type")):
        official.pop("grader", None)
    return replace(parent, values=parent.values | {"official": official})


def _grading(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) else {"type": given} if given else {}
