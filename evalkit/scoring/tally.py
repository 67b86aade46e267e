"""Counts what became of a row's planned trials."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from evalkit.core.messages import Usage, total_of
from evalkit.core.results import Grade
from evalkit.endpoint.builds import Build
from evalkit.scoring.causes import Causes, causes_of
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord


@dataclass
class Tally:
    planned: int = 0
    graded: int = 0
    grades: defaultdict[str, list[Grade]] = field(default_factory=lambda: defaultdict(list))
    """By task."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """Graded trials by how they stopped, and by the flag of their grade."""
    incidents: Counter[str] = field(default_factory=Counter)
    """Graded trials by the kind."""
    doubtful: list[tuple[str, Grade]] = field(default_factory=list)
    """The task and the grade of each trial that had an incident."""
    errors: Counter[str] = field(default_factory=Counter)
    """By who failed."""
    failures: list[Causes] = field(default_factory=list)
    """The causes of each trial that did not pass, errors included."""
    unmet: Counter[str] = field(default_factory=Counter)
    """By the need."""
    usage: dict[str, Usage] = field(default_factory=dict)
    redone: dict[str, None] = field(default_factory=dict)
    builds: Counter[Build] = field(default_factory=Counter)
    """Graded trials by the build that made them. A trial may count under two."""
    first_time: float = inf
    last_time: float = 0.0


def tally_row(run: RunFolder, row: RowRecord) -> Tally:
    tally, grader = Tally(), row.grade_digest
    usages, endings = defaultdict[str, list[Usage]](list), list[str]()
    builds: list[Build] = []
    failures: list[Causes | None] = []
    for key, trial in run.planned(row):
        tally.planned += 1
        if trial and (grade := trial.grades.get(grader)):
            tally.graded += 1
            tally.grades[key.task].append(grade)
            endings += {trial.stop or "", grade.flag or ""}
            builds += trial.builds
            failures.append(causes_of(row, trial, grade, reveal=False))
            if trial.incidents:
                tally.incidents.update(set(trial.incidents))
                tally.doubtful.append((key.task, grade))
        elif need := row.unmet.get(key.task, row.reason):
            tally.unmet[need] += 1
        elif trial and trial.error:
            tally.errors[trial.error.source] += 1
            failures.append(causes_of(row, trial, None, reveal=False))
        if trial:
            tally.first_time = min(tally.first_time, trial.time)
            tally.last_time = max(tally.last_time, trial.time)
            for role, usage in trial.usage.items():
                usages[role].append(usage)
            if trial.redone:
                tally.redone[key.task] = None
    tally.outcomes, tally.builds = Counter(endings), Counter(builds)
    tally.failures = list(filter(None, failures))
    tally.usage = {role: total_of(each) for role, each in usages.items()}
    return tally
