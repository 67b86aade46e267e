"""Finds benchmark files: in bundled suites, in a user's folder, or one by one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt, model_validator

from evalkit.catalog.benchmark import RowFile
from evalkit.catalog.document import Document, read_document
from evalkit.core.definition import Definition
from evalkit.core.errors import UsageError, suggest
from evalkit.core.paths import bundled

CARD_SUITES = ("coding", "agentic", "reasoning", "cyber")
_OTHER_SUITES = ("smoke", "extra")
_SUFFIXES = (".yaml", ".yml")
_NOT_ROWS = ("suite", "evalkit")


class SuiteEntry(Definition):
    """A row of a suite, and how much of it to run. A bare id stands for `{id: ID}`."""

    id: str
    """A benchmark file beside `suite.yaml`, or else a bundled row."""
    limit: PositiveInt | None = None
    repeats: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, given: Any) -> Any:
        if isinstance(given, dict) and "id" not in given:
            raise ValueError("write a row as its id, or as `{id: ID, limit: N, repeats: N}`")
        return {"id": given} if isinstance(given, str) else given


class SuiteFile(Definition):
    title: str | None = None
    description: str = ""
    rows: tuple[SuiteEntry, ...] | None = None
    """In the table's order. Without it, every benchmark file in the folder, by name."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """For the folder's own files. A bundled row keeps its definition, and so its fingerprint."""


def bundled_suites() -> list[str]:
    return [name for name in CARD_SUITES + _OTHER_SUITES if (bundled("suites") / name).is_dir()]


def bundled_rows() -> list[RowFile]:
    return [row for name in bundled_suites() for row in find_suite(name)]


def find_suite(name: str) -> list[RowFile]:
    """A bundled name outranks a folder of that name, which `./NAME` still reaches."""
    if name == "all":
        return [row for row in bundled_rows() if row.suite in CARD_SUITES]
    if name in bundled_suites():
        return _read_folder(bundled("suites") / name)
    path = Path(name).expanduser()
    if path.is_dir():
        return _read_folder(path)
    if path.is_file():
        return _read_folder(path.parent) if path.stem == "suite" else [_lone_row(path)]
    hint = suggest(name, [*bundled_suites(), "all"])
    raise UsageError(f"There is no suite, folder or file '{name}'. {hint}")


def select_rows(
    suites: Sequence[str], included: Sequence[str], excluded: Sequence[str]
) -> list[RowFile]:
    if not (suites or included):
        raise UsageError("Say what to run, as in `--suite smoke`. `evalkit list` shows every row.")
    found = [row for name in suites for row in find_suite(name)] if suites else bundled_rows()
    rows: dict[str, RowFile] = {}
    for row in found:
        first = rows.setdefault(row.id, row)
        if first.path.resolve() != row.path.resolve():
            raise UsageError(f"{first.path} and {row.path} have the same id. Rename one of them.")
        is_wanted = row.id in (included or rows) and row.id not in excluded
        if is_wanted and (first.limit, first.repeats) != (row.limit, row.repeats):
            raise UsageError(
                f"Two of the suites hold '{row.id}', with different limits or repeats. "
                "Make them agree, or run the suites one after the other."
            )
    for name in (*included, *excluded):
        if name not in rows:
            raise UsageError(f"There is no benchmark '{name}' to choose. {suggest(name, rows)}")
    chosen = [
        row for row in rows.values() if row.id in (included or rows) and row.id not in excluded
    ]
    if not chosen:
        raise UsageError("Every benchmark has been excluded.")
    return chosen


def _read_folder(folder: Path) -> list[RowFile]:
    files = {
        path.stem: path
        for path in sorted(folder.iterdir())
        if path.suffix in _SUFFIXES and path.stem not in _NOT_ROWS and path.stem[0] not in "._"
    }
    document = _suite_document(folder)
    suite = document.parse(SuiteFile)
    entries = suite.rows or [SuiteEntry(id=name) for name in files]
    if not entries:
        raise UsageError(
            f"{folder} holds no benchmark file (NAME.yaml), and no suite.yaml that lists `rows`."
        )
    known = {name: _row(path, document, suite) for name, path in files.items()}
    is_bundled = folder.is_relative_to(bundled("suites"))
    if not is_bundled and any(entry.id not in known for entry in entries):
        known = {row.id: row for row in bundled_rows()} | known
    first: dict[str, SuiteEntry] = {}
    for index, entry in enumerate(entries):
        if entry.id not in known:
            problem = f"there is no file {entry.id}.yaml beside it, and no bundled row of that id."
            raise document.error(("rows", index), f"{problem} {suggest(entry.id, known)}")
        if first.setdefault(entry.id, entry) != entry:
            raise document.error(("rows", index), f"'{entry.id}' is listed twice. Keep one.")
    return [replace(known[it.id], limit=it.limit, repeats=it.repeats) for it in entries]


def _lone_row(path: Path) -> RowFile:
    document = _suite_document(path.parent)
    return _row(path, document, document.parse(SuiteFile))


def _row(path: Path, document: Document, suite: SuiteFile) -> RowFile:
    name = path.parent.resolve().name
    title = suite.title or (name if document.values else "")
    return RowFile(path, name, title, document.section("defaults"))


def _suite_document(folder: Path) -> Document:
    for suffix in _SUFFIXES:
        if (path := folder / f"suite{suffix}").is_file():
            return read_document(path)
    return Document(folder, {})
