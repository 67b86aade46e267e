"""The rows of a data file, whatever its format."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalkit.catalog.source import DataSource
from evalkit.core.digest import digest_value, rank
from evalkit.core.errors import UsageError, suggest
from evalkit.core.plugins import Reader
from evalkit.data.formats import SUFFIXES, Records, plain_name
from evalkit.data.formats.csv import read_csv
from evalkit.data.formats.json import read_json
from evalkit.data.formats.lines import read_lines
from evalkit.data.formats.parquet import read_parquet
from evalkit.data.formats.xlsx import read_xlsx
from evalkit.data.spool import Spool


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """The file and the line, for messages."""
    fields: Mapping[str, Any]
    digest: str


def read_rows(
    path: Path,
    source: DataSource,
    wanted: Collection[str],
    reader: Reader | None = None,
    digested: Collection[str] | None = None,
    passes_over: Callable[[Row], bool] = lambda _: False,
) -> Iterator[Row]:
    """`wanted` names the fields that the benchmark reads. They are found in any case or spacing.

    `digested` has the plain names of the fields that a row's digest covers, by default all.
    """
    spool, reader = Spool(), reader or Reader()
    left_out = _beyond_sample(path, source, reader) if source.sample else set()
    for number, (place, fields) in enumerate(_placed(path, source, wanted, reader)):
        if number in left_out:
            continue
        named = fields | _aliases(place, fields, wanted)
        try:
            named |= reader.derive(named)
        except KeyError as missing:
            hint = suggest(str(missing.args[0]), fields)
            raise UsageError(f"{place}: the row has no field {missing}. {hint}") from None
        except (UsageError, ValueError, TypeError) as error:
            raise UsageError(f"{place}: {error}") from None
        row = Row(place, named, _digest(fields, digested))
        if not passes_over(row):
            yield Row(place, spool.lighten(named), row.digest)


def _beyond_sample(path: Path, source: DataSource, reader: Reader) -> set[int]:
    """A pass of its own, so that the rows that are left out are neither digested nor kept."""
    key = source.id or ""
    ranks = [
        rank(0, str((fields | _aliases(place, fields, [key])).get(key, "")).strip())
        for place, fields in _placed(path, source, [key], reader)
    ]
    return set(sorted(range(len(ranks)), key=ranks.__getitem__)[source.sample :])


def _placed(path: Path, source: DataSource, wanted: Collection[str], reader: Reader) -> Records:
    file = path
    try:
        if (own := reader.rows(path)) is not None:
            yield from ((f"{path}, task {number}", row) for number, row in enumerate(own, 1))
            return
        for file in files_in(path, source) if path.is_dir() else [path]:
            yield from ((f"{file}, {at}", row) for at, row in _records(file, source, wanted))
    except OSError as error:
        name = error.filename or file
        raise UsageError(f"Cannot read {name}: {error.strerror or error}.") from None
    except RecursionError:
        raise UsageError(f"{file} has a row that is nested too deeply.") from None


def _records(file: Path, source: DataSource, wanted: Collection[str]) -> Records:
    match source.format or SUFFIXES.get(file.suffix.lower()):
        case "jsonl" | "json":
            return read_json(file, source.encoding, wanted)
        case "csv" | "tsv":
            return read_csv(file, source.encoding, wanted)
        case "lines":
            lines = enumerate(map(str.strip, read_lines(file, source.encoding)), 1)
            return ((f"line {n}", {"id": text}) for n, text in lines if text[:1] not in ("", "#"))
        case "parquet":
            return read_parquet(file)
        case "xlsx":
            return read_xlsx(file, source.sheet, wanted)
    raise UsageError(
        f"The name {file} does not show its format. Save it as one of {', '.join(SUFFIXES)}, "
        "or set `data.format`."
    )


def _aliases(place: str, fields: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    aliases = {}
    for name in wanted:
        if name in fields:
            continue
        alike = [other for other in fields if plain_name(other) == plain_name(name)]
        if len(alike) > 1:
            raise UsageError(
                f"{place}: '{name}' could be '{alike[0]}' or '{alike[1]}'. Rename one."
            )
        if alike:
            aliases[name] = fields[alike[0]]
    return aliases


def _digest(fields: dict[str, Any], digested: Collection[str] | None) -> str:
    """The same whatever the order of the columns and the spelling of their names."""
    return digest_value(
        [
            (plain, fields[name])
            for plain, name in _in_order(tuple(fields))
            if digested is None or plain in digested
        ]
    )


@lru_cache(maxsize=64)
def _in_order(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((plain_name(name), name) for name in names)


def files_in(folder: Path, source: DataSource) -> list[Path]:
    """A folder's shards. A copy of a hub's repository also holds other splits and configs."""
    files = [
        file
        for file in sorted(folder.rglob("*") if source.hub else folder.iterdir())
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
    ]
    if source.split:
        files = _mentioning(source.split, files, folder)
        files = _mentioning(source.config or "default", files, folder) or files
    if not files:
        split = f" of the split '{source.split}'" if source.split else ""
        raise UsageError(
            f"{folder} holds no data file{split}. Name the file, or for task folders set "
            "`data.format: harbor`."
        )
    if len({(file.parent, file.suffix) for file in files}) > 1:
        raise UsageError(f"{folder} holds data files of several kinds. Name the one to read.")
    return files


def _mentioning(word: str, files: list[Path], folder: Path) -> list[Path]:
    pattern = re.compile(rf"(?<![^-_./]){re.escape(word)}[-_./]")
    return [file for file in files if pattern.search(file.relative_to(folder).as_posix())]
