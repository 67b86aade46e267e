"""OfficeQA: its corpus as page images, mounted in every sandbox, and its official matching rule."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pydantic import Field

from evalkit.core.context import Context
from evalkit.core.digest import digest_value
from evalkit.core.environment import Mount
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Grader, Reader
from evalkit.core.results import NO_ANSWER, Attempt, Deviation, Grade
from evalkit.core.task import Task
from evalkit.core.text import count
from evalkit.data.cache import entry_for, filled
from evalkit.data.rendering import render_each
from evalkit.documents.pdf import draw_pages
from evalkit.graders.extraction import grade_answer

_ELEMENT = re.compile(r"<FINAL_ANSWER>(.*?)(</FINAL_ANSWER>|\Z)", re.I | re.S)
_LONGEST_ANSWER = 250
_CURRENCY = "[$£€¥₹¢₩₽]"
_IN_PARENTHESES = re.compile(
    rf"\(\s*({_CURRENCY})?\s*(\d{{1,3}}(?:,\d{{3}})*(?:\.\d+)?|\d+(?:\.\d+)?)\s*\)"
)
_WITH_COMMAS = re.compile(r"(?<![\d.])\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)")
_NUMBER = re.compile(r"(-?\d+\.?\d*)%?")
_ITEM = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?%?")
_SCALES = ("trillions?", "billions?|b", "millions?|m", "thousands?|k")
_UNITS = re.compile(r"\b((tr|b|m)illions?|thousands?|hundreds?|percent(age)?)\b")
_REACH = 20
_DPI = 150  # as the makers' own tool


class Corpus(Reader):
    folder: str
    """Beside the questions."""
    documents: int

    def deviations(self, data: Path) -> Sequence[Deviation]:
        found = len(self._entries(data))
        return [] if found == self.documents else [Deviation("documents", self.documents, found)]

    def downloads(self, tasks: Sequence[Task], data: Path) -> Sequence[str]:
        lacking = sum(not entry.is_dir() for entry in self._entries(data))
        return [f"nothing, but {count(lacking, 'PDF')} to render"] if lacking else []

    def fetch(self, tasks: Sequence[Task], data: Path) -> Sequence[Mount]:
        entries = self._entries(data)
        render_each(entries, partial(draw_pages, size=_DPI, unit="dpi"))
        whole = entry_for("corpus", digest_value(sorted(entry.name for entry in entries)))
        return [Mount(filled(whole, "", partial(_gather, entries)), "/corpus")]

    def _entries(self, data: Path) -> dict[Path, Path]:
        """By name and size, as digests of 13 GB would hold up every run."""
        folder = (data if data.is_dir() else data.parent) / self.folder
        if not (pdfs := sorted(folder.glob("*.pdf"))):
            raise UsageError(f"The corpus is missing: {folder} should hold its PDFs.")
        return {entry_for("scan", pdf.name, str(pdf.stat().st_size)): pdf for pdf in pdfs}


def _gather(entries: dict[Path, Path], work: Path) -> Path:
    for entry, pdf in entries.items():
        (folder := work / pdf.stem).mkdir(exist_ok=True)
        for page in entry.iterdir():
            if not (folder / page.name).exists():
                os.link(page, folder / page.name)
    return work


@dataclass(frozen=True)
class Number:
    value: float
    scale: str | None = None
    """It never rescales the value. Two that differ rule a match out."""

    @property
    def is_year(self) -> bool:
        return 1900 <= self.value <= 2100 and self.value.is_integer()

    def admits(self, other: "Number", tolerance: float) -> bool:
        if self.scale and other.scale and self.scale != other.scale:
            return False
        if not self.value:
            return not other.value
        return abs(self.value - other.value) / abs(self.value) <= tolerance


def numbers_in(text: str) -> list[Number]:
    text = _WITH_COMMAS.sub(lambda found: found[0].replace(",", ""), _signed(text))
    numbers = []
    for found in _NUMBER.finditer(text):
        around = text[max(0, found.start() - _REACH) : found.end() + _REACH].lower()
        scales = (scale for scale in _SCALES if re.search(rf"\b({scale})\b", around))
        numbers.append(Number(float(found[1]), next(scales, None)))
    return numbers


def words_in(text: str) -> str:
    """What is left without numbers, units and punctuation, if that is two characters or more."""
    rest = _UNITS.sub("", _NUMBER.sub("", _tidy(text).lower()).replace(",", ""))
    words = " ".join(re.sub(r"[^\w\s]", " ", rest).split())
    return words if len(words) >= 2 else ""


def as_list(gold: str, numbers: list[Number]) -> bool:
    """Whether it is one bracketed list of two or more numbers, whose order counts."""
    if len(numbers) < 2 or (body := _bracketed(gold)) is None:
        return False
    return regroups_to(body, numbers, lambda wanted, found: wanted.value == found.value)


def regroups_to(text: str, wanted: list[Number], fits: Callable[[Number, Number], bool]) -> bool:
    """Whether its commas can be read, as separators or thousands, to give fitting numbers.

    Only the places where a reading can have got to are kept, as the readings are too many to try.
    """
    pieces = (_bracketed(text) or _tidy(text)).split(",")
    items = cache(partial(_items_from, pieces))
    places = {0}
    for number in wanted:
        places = {end for start in places for end, item in items(start) if fits(number, item)}
    return len(pieces) in places


def _items_from(pieces: list[str], start: int) -> list[tuple[int, Number]]:
    """Each number that can begin with that piece, after the place of the next piece."""
    items = []
    for end in range(start + 1, len(pieces) + 1):
        item = ",".join(pieces[start:end]).strip()
        if re.search(r"\s,|,\s|,,|,\d\d?,", item):  # No longer run can be a number either.
            break
        if _ITEM.fullmatch(plain := _signed(item)):
            items.append((end, Number(float(plain.rstrip("%").replace(",", "")))))
    return items


def _bracketed(text: str) -> str | None:
    before, *inside_and_after = re.split(r"\[([^\[\]]+)\]", _tidy(text))
    if len(inside_and_after) != 2 or re.search(r"\d", before + inside_and_after[1]):
        return None
    return str(inside_and_after[0])


def _tidy(text: str) -> str:
    return " ".join(text.replace("\u2212", "-").split())


def _signed(text: str) -> str:
    """Accountants put a negative number in parentheses, but a year there is a year."""

    def negated(found: re.Match[str]) -> str:
        is_year = not found[1] and Number(float(found[2].replace(",", ""))).is_year
        return found[0] if is_year else f"-{found[2]}"

    return re.sub(_CURRENCY, "", _IN_PARENTHESES.sub(negated, _tidy(text)))


class OfficialMatch(Grader):
    tolerance: float = Field(default=0, ge=0, le=1)
    """As a share of the target."""

    def check(self, task: Task) -> None:
        if task.target is None:
            raise UsageError("the grader 'officeqa' needs a `target`.")

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if not (answer := final_answer(attempt.reply)):
            return NO_ANSWER
        is_right = matches(str(task.target), answer, self.tolerance)
        return grade_answer(answer, is_right)


def final_answer(reply: str) -> str:
    """Empty unless it is one short line."""
    closed = [text for text, end in _ELEMENT.findall(reply) if end]
    answer = (closed[-1] if closed else reply).strip()
    return answer if len(answer.splitlines()) == 1 and len(answer) <= _LONGEST_ANSWER else ""


def matches(gold: str, answer: str, tolerance: float) -> bool:
    if not answer or "unable to determine" in answer.lower():
        return False
    wanted, given = numbers_in(gold), numbers_in(answer)
    if not wanted:
        return not given and _plain(gold) == _plain(answer)
    if re.search(r"<[^>]*>", answer):
        return False
    is_dated = len(wanted) == 1 and words_in(gold)
    if not (is_dated or any(number.is_year for number in wanted)):
        given = [number for number in given if not number.is_year]
    if as_list(gold, wanted):
        fits = partial(Number.admits, tolerance=tolerance)
        is_in_order = len(given) == len(wanted) and all(map(fits, wanted, given))
        return is_in_order or regroups_to(answer, wanted, fits)
    has_each = all(any(number.admits(other, tolerance) for other in given) for number in wanted)
    return len(given) == len(wanted) and has_each and _words_agree(gold, answer)


def _words_agree(gold: str, answer: str) -> bool:
    wanted, given = words_in(gold), words_in(answer)
    return not wanted or bool(given and (wanted in given or given in wanted))


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\([^)]*\)", "", text.strip().lower().strip('"').strip("'")).split())
