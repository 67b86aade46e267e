"""Why a trial fell short of full marks, in the labels by which failures are counted."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from evalkit.core.results import Grade
from evalkit.store.manifest import RowRecord
from evalkit.store.trials import Trial

WRONG_ANSWER, FAILED_TESTS, PARTIAL_CREDIT = "wrong answer", "failed tests", "partial credit"
CUT, TIMEOUT, NO_ANSWER = "cut at the cap", "timeout", "no answer"
_RENAMED = {"truncated": CUT, "timed_out": TIMEOUT}
_GRADERS_WITH_TESTS = ("verifier", "code", "programbench")
# These flags set the grade, however the attempt ended.
_DECISIVE_FLAGS = ("disqualified", "wrecked")
_STOPPED = "stopped"


class Causes(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Of one trial that did not pass. It has one main cause, which the others overlap."""

    main: str
    incidents: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    """The names of its failing tests, which are a task's text."""

    @property
    def labels(self) -> list[str]:
        return [self.main, *self.incidents, *map(label_of_test, self.tests)]


def label_of_test(name: str) -> str:
    return f"test: {name}"


def causes_of(row: RowRecord, trial: Trial, grade: Grade | None, reveal: bool) -> Causes | None:
    """`None` for a trial that has passed, or has neither a grade nor an error.

    The tests of a confidential row are named only with `reveal`.
    """
    if grade is None:
        return Causes(f"{trial.error.source} error") if trial.error else None
    if grade.value == row.best_grade:
        return None
    main = _main_cause(row, trial, grade)
    incidents = [_label(kind) for kind in dict.fromkeys(trial.incidents) if kind != main]
    tests = grade.failed_tests if reveal or not row.confidential else ()
    return Causes(main, tuple(incidents), tests)


def _main_cause(row: RowRecord, trial: Trial, grade: Grade) -> str:
    """The earliest thing that went wrong: a reply that was cut has no answer because of that."""
    if grade.flag in _DECISIVE_FLAGS:
        return _label(grade.flag)
    if _STOPPED in trial.incidents:
        return _STOPPED
    if trial.stop and trial.stop != "done":
        return _label(trial.stop)
    if grade.flag:
        return _label(grade.flag)
    if 0 < grade.value < 1:
        return PARTIAL_CREDIT
    grader = row.grade_fingerprint.get("grader", {}).get("type")
    return FAILED_TESTS if grader in _GRADERS_WITH_TESTS else WRONG_ANSWER


def _label(kind: str) -> str:
    return _RENAMED.get(kind) or kind.replace("_", " ")


def count_causes(failures: Iterable[Causes], most_tests: int | None = None) -> dict[str, int]:
    """Trials by cause: the main causes, then incidents, then tests, each the commonest first."""
    every = list(failures)
    main = Counter(it.main for it in every)
    incidents = Counter(kind for it in every for kind in it.incidents)
    tests = Counter(label_of_test(name) for it in every for name in it.tests)
    counts = dict(main.most_common())
    for kind, trials in incidents.most_common():
        counts[kind] = counts.get(kind, 0) + trials
    return counts | dict(tests.most_common(most_tests))
