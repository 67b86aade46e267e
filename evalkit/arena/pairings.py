"""Which matches a set of runs gives, and what a judge is shown of each side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from evalkit.core.errors import GraderError, UsageError, suggest
from evalkit.core.messages import Image
from evalkit.core.text import one_line, quoted
from evalkit.graders.deliverables import INDEX, KEPT_FOLDER, QUESTION, documents_in
from evalkit.scoring.metrics import is_rated
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord
from evalkit.store.trials import Trial, TrialKey

_MOST_PAGES, _MOST_CHARACTERS = 40, 400_000


@dataclass(frozen=True)
class Side:
    run: RunFolder
    trial: Trial

    @property
    def label(self) -> str:
        return self.run.manifest.label

    def work(self) -> Iterator[str | Image]:
        """Nothing in it says which run it is from."""
        if KEPT_FOLDER + INDEX not in self.trial.files:
            attempt = self.run.attempt(self.trial)
            yield f"No files. Its last message: {quoted(attempt.reply if attempt else '')}"
            return
        documents = documents_in(self._kept(INDEX))
        for document in documents:
            text = document.text[: _MOST_CHARACTERS // len(documents)]
            yield f"File {quoted(document.name)}, whose text is: {quoted(text)}"
            if text != document.text:
                yield "The rest of that text is not shown to you."
            for page in document.pages[: max(1, _MOST_PAGES // len(documents))]:
                yield Image("image/jpeg", self._kept(page).read_bytes())

    def _kept(self, name: str) -> Path:
        if (path := self.run.files.find(self.trial.files[KEPT_FOLDER + name])) is None:
            raise GraderError(f"{self.run.path} has lost the file {name}")
        return path


@dataclass(frozen=True)
class Pairing:
    key: TrialKey
    first: Side
    second: Side

    @property
    def question(self) -> str:
        if question := self.first.run.files.find(self.first.trial.files.get(QUESTION, "")):
            return question.read_text("utf-8", "replace")
        raise GraderError(f"{self.first.run.path} has lost the text of {self.key.task}")


def rated_rows(runs: Sequence[RunFolder], chosen: Sequence[str]) -> list[RowRecord]:
    labels = [run.manifest.label for run in runs]
    if len(set(labels)) < max(2, len(labels)):
        raise UsageError("Give two or more runs, each with a --label of its own.")
    rated = [row for run in runs for row in run.manifest.rows if is_rated(row)]
    ids = [row.id for row in rated if row.tasks]
    rows = {row.id: row for row in rated if row.tasks and ids.count(row.id) > 1}
    for name in set(chosen) - rows.keys():
        raise UsageError(f"No two of the runs share the Elo row '{name}'. {suggest(name, rows)}")
    if not rows:
        raise UsageError("No two of the runs share a row whose metric is `elo`.")
    return [row for id, row in rows.items() if id in (chosen or rows)]


def check_tasks(runs: Sequence[RunFolder], row_id: str, anchor: str) -> None:
    """Refuses runs that would quietly give fewer matches than they seem to, or no rating."""
    rows = ((run.manifest.label, row) for run in runs for row in run.manifest.rows)
    plans = {label: row.tasks for label, row in rows if row.id == row_id and row.tasks}
    if anchor not in plans:
        raise UsageError(
            f"The anchor '{anchor}' has not run {row_id}. Name another with --anchor, or choose "
            "rows with -b."
        )
    for label, tasks in plans.items():
        shared = [
            (id, other) for other in plans if other != label for id in tasks if id in plans[other]
        ]
        if not shared:
            raise UsageError(
                f"'{label}' shares no task of {row_id} with another run. Run them with the same "
                "data, --limit and --seed."
            )
        for id, other in shared:
            if tasks[id].digest != plans[other][id].digest:
                raise UsageError(
                    f"The task {row_id}/{one_line(id)} differs between '{label}' and '{other}'. "
                    "Run them with the same data."
                )


def pairings_of(runs: Sequence[RunFolder], row_id: str) -> tuple[list[Pairing], int]:
    """Both orders of each pair, and how many more lack a trial that one run planned."""
    sides: dict[TrialKey, list[Side | None]] = {}
    for run in runs:
        for row in (row for row in run.manifest.rows if row.id == row_id):
            digest = row.grade_digest
            for key, trial in run.planned(row):
                is_ready = trial and digest in trial.grades
                sides.setdefault(key, []).append(Side(run, trial) if trial and is_ready else None)
    pairs = [(key, *pair) for key, each in sides.items() for pair in permutations(each, 2)]
    ready = [Pairing(key, first, second) for key, first, second in pairs if first and second]
    return ready, len(pairs) - len(ready)
