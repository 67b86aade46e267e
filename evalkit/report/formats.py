"""A table as markdown, HTML, CSV or JSON, and in its place in a user's file."""

import json
import re
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from evalkit.core.errors import UsageError
from evalkit.report import escaping
from evalkit.report.table import DASH, Cell, Table
from evalkit.scoring.summary import FORMAT
from evalkit.store.disk import replacing

START, END = "<!-- evalkit:start -->", "<!-- evalkit:end -->"


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("evalkit.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["markdown"] = escaping.markdown
    return environment


def as_markdown(table: Table) -> str:
    footnotes = table.footnotes

    def shown(cell: Cell) -> str:
        return escaping.markdown(cell.text) + (f" [{footnotes[cell.note]}]" if cell.note else "")

    lines = [["Benchmark", *(escaping.markdown(column.heading) for column in table.columns)]]
    for title, rows in table.sections.items():
        if title:
            lines.append([f"**{escaping.markdown(title)}**", *[""] * len(table.columns)])
        lines += [[escaping.markdown(row.label), *map(shown, table.cells(row))] for row in rows]
    template = templates().get_template("table.md")
    return template.render(lines=lines, footnotes=footnotes, legend=legend(table))


def as_html(table: Table) -> str:
    return templates().get_template("table.html").render(table=table, legend=legend(table))


def as_csv(table: Table) -> str:
    """Notes have a column of their own, so that scores stay numbers."""
    import pandas as pd

    def notes(cells: list[Cell]) -> str:
        pairs = zip(table.columns, cells, strict=True)
        return " ".join(f"{column.name}: {cell.note}" for column, cell in pairs if cell.note)

    lines = [["Section", "Benchmark", *(column.heading for column in table.columns), "Notes"]]
    for title, rows in table.sections.items():
        for row in rows:
            cells = table.cells(row)
            lines.append([title, row.label, *(cell.text for cell in cells), notes(cells)])
    frame = pd.DataFrame(lines).map(escaping.spreadsheet)
    return frame.to_csv(index=False, header=False, lineterminator="\n")


def as_json(table: Table) -> str:
    columns = [vars(column) for column in table.columns]
    rows = [
        {
            "id": row.id,
            "name": row.label,
            "section": row.section,
            "lower_is_better": row.lower_is_better,
            "cells": [vars(cell) for cell in table.cells(row)],
        }
        for rows in table.sections.values()
        for row in rows
    ]
    document = {"format": FORMAT, "columns": columns, "rows": rows}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def legend(table: Table) -> list[str]:
    """Only what this table calls for."""
    texts = [cell.text for row in table.rows for cell in table.cells(row)]
    measured = [column.name for column in table.columns if column.kind == "measured"]
    lines = {
        f"Measured with evalkit: {', '.join(measured)}.": bool(measured),
        "The other columns are cited.": 0 < len(measured) < len(table.columns),
        "Every score here is cited, not measured.": not measured,
        "Higher is better unless a row says otherwise.": True,
        f"{DASH} stands for no score, which is not zero.": any(DASH in text for text in texts),
        "* marks a score on the text-only subset.": any("*" in text for text in texts),
        "Elo is a rating, not a percentage.": any(row.is_rating for row in table.rows),
    }
    return [line for line, applies in lines.items() if applies]


FORMATS: dict[str, Callable[[Table], str]] = {
    "markdown": as_markdown,
    "html": as_html,
    "csv": as_csv,
    "json": as_json,
}


def update_between_markers(path: Path, content: str) -> None:
    """The rest keeps its bytes, and the new part takes the file's line ends."""
    try:
        raw = path.read_bytes()
        encoding = json.detect_encoding(raw)
        text = raw.decode(encoding, "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    starts, ends = (list(re.finditer(_on_a_line(it), text)) for it in (START, END))
    if not (len(starts) == len(ends) == 1 and starts[0].end() <= ends[0].start()):
        raise UsageError(f"{path} needs the line {START} once, and after it the line {END} once.")
    between = f"\n\n{content}\n".replace("\n", "\r\n" if "\r\n" in text else "\n")
    updated = text[: starts[0].end()] + between + text[ends[0].start() :]
    with replacing(path.resolve()) as draft:
        draft.write_bytes(updated.encode(encoding, "surrogateescape"))
        shutil.copymode(path, draft)


def _on_a_line(marker: str) -> str:
    return rf"(?m)^[\ufeff \t]*{marker.replace(' ', ' *')}(?=[ \t]*\r?$)"
