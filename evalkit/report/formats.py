"""A table as markdown, HTML, SVG, CSV or JSON, and in its place in a user's file."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from evalkit.core.errors import UsageError
from evalkit.report import escaping
from evalkit.report.chart import chart_of
from evalkit.report.footnotes import Footnotes, legend, on_joined
from evalkit.report.notes import as_prose
from evalkit.report.table import Cell, Row, Table
from evalkit.scoring.summary import FORMAT
from evalkit.store.disk import replacing

START, END = "<!-- evalkit:start -->", "<!-- evalkit:end -->"


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("evalkit.report"),
        autoescape=select_autoescape(["html", "svg"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["markdown"] = escaping.markdown
    return environment


def as_markdown(table: Table, prefix: str = "") -> str:
    """With GitHub's footnotes. A `prefix` keeps their labels apart from a document's own."""
    footnotes = Footnotes(table)

    def cells(row: Row) -> Iterator[str]:
        yield escaping.markdown(row.label)
        for index, cell in enumerate(table.cells(row)):
            links = (f" [^{prefix}{number}]" for number in footnotes.numbers(row, index))
            yield escaping.markdown(cell.shown) + "".join(links)

    lines = [["Benchmark", *(escaping.markdown(column.heading) for column in table.columns)]]
    for title, rows in table.sections.items():
        if title:
            lines.append([f"**{escaping.markdown(title)}**", *[""] * len(table.columns)])
        lines += [list(cells(row)) for row in rows]
    template = templates().get_template("table.md")
    return template.render(lines=lines, notes=footnotes.notes, prefix=prefix, legend=legend(table))


def as_html(table: Table) -> str:
    template = templates().get_template("table.html")
    return template.render(table=table, footnotes=Footnotes(table), legend=legend(table))


def as_svg(table: Table) -> str:
    return templates().get_template("table.svg").render(chart=chart_of(table))


def as_csv(table: Table) -> str:
    """Notes and asides have columns of their own, so that scores stay numbers.

    Programs find a measured column by its label, so its heading is not marked.
    """
    import pandas as pd

    def notes(row: Row) -> str:
        pairs = zip(table.columns, table.cells(row), strict=True)
        own = [f"{it.name}: {as_prose(cell.remarks)}" for it, cell in pairs if cell.remarks]
        return " ".join(own + on_joined(table.columns))

    rows = [row for rows in table.sections.values() for row in rows]
    columns = [["Section", *(row.section for row in rows)]]
    columns.append(["Benchmark", *(row.label for row in rows)])
    for index, column in enumerate(table.columns):
        cells = [row.cells.get(index, Cell()) for row in rows]
        heading = column.heading if column.kind == "cited" else column.name
        columns.append([heading, *(cell.text.replace("+", "") for cell in cells)])
        if any(cell.aside for cell in cells):
            kind = "95% interval" if column.kind == "measured" else "direction"
            columns.append([f"{column.name} ({kind})", *(cell.aside for cell in cells)])
    columns.append(["Notes", *map(notes, rows)])
    frame = pd.DataFrame(columns).transpose().map(escaping.spreadsheet)
    return frame.to_csv(index=False, header=False, lineterminator="\n")


def as_json(table: Table) -> str:
    rows = [
        {
            "id": row.id,
            "name": row.label,
            "group": row.group,
            "section": row.section,
            "lower_is_better": row.lower_is_better,
            "cells": list(map(cell_as_data, table.cells(row))),
        }
        for rows in table.sections.values()
        for row in rows
    ]
    document = {"format": FORMAT, "columns": list(map(vars, table.columns)), "rows": rows}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def cell_as_data(cell: Cell) -> dict[str, Any]:
    return {
        "text": cell.text,
        "scores": cell.scores,
        "ci95": cell.ci95,
        "status": cell.status,
        "note": as_prose(cell.remarks),
        "source": cell.source,
        "aside": cell.aside,
    }


FORMATS: dict[str, Callable[[Table], str]] = {
    "markdown": as_markdown,
    "html": as_html,
    "svg": as_svg,
    "csv": as_csv,
    "json": as_json,
}


def update_between_markers(path: Path, table: Table, form: str) -> None:
    """The rest keeps its bytes, and the new part takes the file's line ends."""
    content = as_markdown(table, "evalkit-") if form == "markdown" else FORMATS[form](table)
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
