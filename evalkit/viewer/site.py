"""The viewer's files, each made when it is asked for.

Data comes as scripts, since a page that is opened from disk may load those but may not fetch.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from evalkit.catalog.published import Published
from evalkit.report.advice import advice_on
from evalkit.report.formats import as_html, cell_as_data
from evalkit.report.table import build_table, labelled
from evalkit.report.trials import ShownTrial, shown_trials
from evalkit.scoring.summary import Measurement
from evalkit.store.folder import RunFolder
from evalkit.store.transcripts import Entry, ImageReference

_ASSETS = Path(__file__).with_name("assets")
_TRIALS_A_FILE, _EXCERPT = 25, 160
_DATA_FILE = re.compile(r"data/(?:trials-(\d+)|transcripts-(\d+)-(\d+))\.js")


class Site:
    def __init__(self, runs: Sequence[RunFolder], cited: Sequence[Published], reveal: bool) -> None:
        self._runs, self._cited = sorted(runs, key=lambda run: run.manifest.created), cited
        self._measured = [Measurement.all_of(run) for run in self._runs]
        self._trials = cache(lambda run: list(shown_trials(self._runs[run], reveal)))
        self._files = {path.name: path for path in _ASSETS.iterdir()}
        """An image joins them once a transcript has named it."""

    def names(self) -> Iterator[str]:
        """To be read as they come, for the images at the end to be known."""
        yield "data/overview.js"
        for run in range(len(self._runs)):
            yield f"data/trials-{run}.js"
            for start in range(0, len(self._trials(run)), _TRIALS_A_FILE):
                yield f"data/transcripts-{run}-{start // _TRIALS_A_FILE}.js"
        yield from self._files

    def read(self, name: str) -> bytes | None:
        if name in self._files:
            return self._files[name].read_bytes()
        if (data := self._data(name)) is None:
            return None
        # The browser parses JSON in a string faster than the same as a literal.
        text = msgspec.json.encode(msgspec.json.encode(data).decode())
        return b"receive(%b,%b)" % (msgspec.json.encode(name), text)

    def _data(self, name: str) -> object:
        if name == "data/overview.js":
            return self._overview()
        found = _DATA_FILE.fullmatch(name)
        if not found or (run := int(found[1] or found[2])) >= len(self._runs):
            return None
        if found[1]:
            return list(map(_listed, self._trials(run)))
        start = int(found[3]) * _TRIALS_A_FILE
        return list(map(self._in_full, self._trials(run)[start : start + _TRIALS_A_FILE]))

    def _overview(self) -> dict[str, Any]:
        everything = [it for each in self._measured for it in each]
        table = build_table(everything, self._cited)
        if not any(
            it.kind == "cited" and n in r.cells
            for r in table.rows
            for n, it in enumerate(table.columns)
        ):
            table = build_table(everything, [])
        stand_ins = {it.record.id for it in everything if it.record.stand_in}
        return {
            "table": as_html(table),
            "advice": advice_on(table),
            "trialsPerFile": _TRIALS_A_FILE,
            "runs": list(map(_run, self._runs, self._measured)),
            "rows": [
                {
                    "id": row.id,
                    "name": labelled(row.name, row.lower_is_better),
                    "marks": [
                        {"name": column.name, "kind": column.kind, "cell": cell_as_data(cell)}
                        for column, cell in zip(table.columns, table.cells(row), strict=True)
                        if cell.scores and cell.scores[0] is not None
                        if column.kind == "measured" or row.id not in stand_ins
                    ],
                }
                for row in table.rows
            ],
        }

    def _in_full(self, shown: ShownTrial) -> dict[str, Any]:
        earlier = [it for it in shown.trial.grades.values() if it is not shown.grade]
        return {
            "reason": shown.reason,
            "earlier": [[it.value, "" if shown.is_withheld else it.reason] for it in earlier],
            "files": list(shown.trial.files),
            "messages": [self._message(shown.run, entry) for entry in shown.entries()],
        }

    def _message(self, run: RunFolder, entry: Entry) -> dict[str, Any]:
        return {
            "conversation": entry.conversation,
            "role": entry.role,
            "reasoning": entry.reasoning,
            "calls": entry.tool_calls,
            "parts": [it if isinstance(it, str) else self._image(run, it) for it in entry.parts],
        }

    def _image(self, run: RunFolder, image: ImageReference) -> str | dict[str, str]:
        if (path := run.files.find(image.image)) is None:
            return "[a lost image]"
        self._files[name := f"images/{image.file_name}"] = path
        return {"image": name}


def _run(run: RunFolder, measured: Sequence[Measurement]) -> dict[str, Any]:
    scores = {
        it.record.id: {
            "score": it.summary.score,
            "ci95": it.summary.ci95,
            "status": it.summary.status,
        }
        for it in measured
    }
    return {"name": run.name, "label": run.label, "time": run.manifest.created, "scores": scores}


def _listed(shown: ShownTrial) -> list[Any]:
    key, grade, reply = shown.key, shown.grade and shown.grade.value, shown.reply
    texts = ("…" + reply[-_EXCERPT:] if reply[_EXCERPT:] else reply), shown.reason[:_EXCERPT]
    return [key.row, key.task, key.repeat, [shown.outcome, *shown.marks], grade, *texts]
