"""`manifest.json`: what a run set out to measure, and with which settings."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evalkit.core.digest import digest_value
from evalkit.core.errors import UsageError
from evalkit.core.results import Deviation, DeviationKind
from evalkit.core.secrets import redact_bytes
from evalkit.store.disk import write_atomically

FORMAT = 1
_MINOR = 1
FILE_NAME = "manifest.json"


class PlannedTask(Struct, frozen=True, array_like=True, gc=False):
    digest: str
    repeats: int
    group: str = ""
    weight: float = 1


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a row's definition and data were found, so that `regrade` can find them again."""

    file: str | None = None
    """`None` for a bundled row."""
    data: str | None = None
    harness: str = ""
    own_prompts: bool = False
    hub: str | None = None
    revision: str | None = None


class Correction(Struct, frozen=True, omit_defaults=True):
    """A change to a row's definition that a run may go on under, with a footnote."""

    changed: list[str]
    """The parts of its fingerprints, such as `prompt` or `harness.options`."""
    attempts: str = ""
    """What attempts lacked before it."""
    grades: str = ""
    lifts: list[str] = []
    """The settings of earlier declared deviations that no longer hold after a regrade."""


class Settled(Struct, frozen=True):
    """What it takes to reach the verdict of a row that ended early again."""

    seed: int
    """It gave the order of the tasks."""
    rows: int
    """How many shared the error rate."""


class Digests(NamedTuple):
    """Of a row's two fingerprints."""

    attempt: str
    grade: str


class RowRecord(Struct, kw_only=True):
    id: str
    name: str
    section: str = ""
    lower_is_better: bool = False
    ungraded: Literal["worst", "excluded"] = "worst"
    metrics: list[dict[str, Any]] = []
    beside: list[dict[str, Any]] = []
    """Metrics that are not in the table's cell."""
    stand_in: str = ""
    """What was measured in place of the benchmark that the row is named for."""
    text_only: bool = False
    confidential: bool = False
    official_repeats: int = 1
    data: str = ""
    """The source and its pin."""
    source: str = ""
    """A digest of its tables, or of where its task folders lie."""
    columns: tuple[str, ...] = ()
    """Those of the data that its tasks' digests cover. One that came later need not count."""
    origin: Origin = Origin()
    available_tasks: int = 0
    reason: str = ""
    """Why the row as a whole could not run."""
    has_bad_data: bool = False
    """Whether that reason is a fault in its data, and not an unmet need."""
    unpublished: bool = False
    deviations: list[Deviation] = []
    attempt_fingerprint: dict[str, Any] = {}
    grade_fingerprint: dict[str, Any] = {}
    attempt_options: dict[str, Any] = {}
    grade_options: dict[str, Any] = {}
    """The options of its plug-ins by their dotted names, with the defaults that were in force."""
    corrections: list[Correction] = []
    """Oldest first. A fingerprint counts those that it was made after."""
    went_on_under: dict[str, dict[str, Any]] = {}
    """The fingerprints of `attempts` and `grades` at its last resume. It keeps its first ones."""
    plugins: dict[str, str] = {}
    """The version of each installed package whose plug-ins it uses."""
    regrades: list[dict[str, Any]] = []
    """The grade fingerprints that `regrade` has replaced, oldest first."""
    task_judges: dict[str, Any] = {}
    """Apart from the fingerprint, so that one can be added for the tasks that were left out."""
    unmet: dict[str, str] = {}
    """The planned tasks that could not run, with the reason."""
    settled: Settled | None = None
    """Set if `run --against` reached its verdict before its last trial."""
    tasks: dict[str, PlannedTask] = {}

    def add_deviations(self, found: Sequence[Deviation]) -> None:
        """Each replaces an earlier one of its kind and setting, except where both stay true."""
        replaced = {(it.kind, it.setting) for it in found if it.kind not in ("host", "plugin")}
        kept = [it for it in self.deviations if (it.kind, it.setting) not in replaced]
        self.deviations = list(dict.fromkeys([*kept, *found]))

    @property
    def best_grade(self) -> float:
        return 0.0 if self.lower_is_better else 1.0

    @property
    def digests(self) -> Digests:
        return Digests(self.attempt_digest, self.grade_digest)

    @property
    def attempt_digest(self) -> str:
        return digest_value(self.attempt_fingerprint)

    @property
    def grade_digest(self) -> str:
        """A regrade has its own even under the same settings, so that it replaces no grade."""
        settings = self.grade_fingerprint
        return digest_value([settings, len(self.regrades)] if self.regrades else settings)


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    minor: int = 0
    """Counts the additions to the format, so that a folder from before one can be migrated."""
    label: str
    model: str | None
    host: str | None = None
    created: float
    versions: list[str] = []
    """Each version of evalkit that has written to the folder."""
    seconds: float = 0.0
    """Time spent running, over all commands."""
    shards: list[tuple[int, int]] = []
    """The parts, each as I of N, that it holds of a run that was split."""
    rows: list[RowRecord] = []


class _Header(Struct):
    format: int


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / FILE_NAME)  # noqa: PTH113 - it never raises


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    try:
        content = path.read_bytes()
        if (found := msgspec.json.decode(content, type=_Header).format) > FORMAT:
            raise UsageError(
                f"{folder} has format {found}, and this evalkit reads up to {FORMAT}. Upgrade it."
            )
        return _migrated(msgspec.json.decode(content, type=Manifest))
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder} is not a run folder: it has no {FILE_NAME}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(
            f"{path} is damaged ({error}). Restore it, or delete it and repeat the run's command: "
            "the trials are kept in other files."
        ) from None


def _migrated(manifest: Manifest) -> Manifest:
    """Give a manifest of minor 0 its deviations' kinds, and name the figures that it implied."""
    if manifest.minor:
        return manifest
    kinds: dict[str, DeviationKind] = {
        **dict.fromkeys(("reasoning_effort", "temperature", "top_p", "max_tokens"), "endpoint"),
        **dict.fromkeys(("context_window", "extra_body"), "endpoint"),
        **dict.fromkeys(("resources", "gpu"), "host"),
        **dict.fromkeys(("time limit", "allow-lists", "agent's tools"), "trial"),
        **dict.fromkeys(("processes", "prebuilt images"), "trial"),
        "judge": "judge",
        "earlier harness": "earlier_harness",
        "earlier grader": "earlier_grader",
    }
    for row in manifest.rows:
        row.deviations = [replace(it, kind=kinds.get(it.setting, it.kind)) for it in row.deviations]
        grader = row.grade_fingerprint.get("grader", {})
        if grader.get("type") == "judge" and grader.get("confidence"):
            row.beside = [*row.beside, {"type": "calibration"}]
        elif grader.get("type") == "claims":
            row.beside = [*row.beside, {"type": "claim-count"}]
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    text = msgspec.json.format(msgspec.json.encode(replace(manifest, minor=_MINOR)), indent=1)
    write_atomically(folder / FILE_NAME, redact_bytes(text) + b"\n")
