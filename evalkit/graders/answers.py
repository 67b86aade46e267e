"""Graders that compare a reply's final answer with the target."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence, ValuesView
from decimal import Decimal
from fractions import Fraction
from functools import partial
from string import ascii_uppercase
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, NonNegativeFloat

from evalkit.core.context import Context
from evalkit.core.errors import GraderError, UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.templates import Template, render
from evalkit.core.text import one_line
from evalkit.graders.extraction import (
    LONGEST_ANSWER,
    READING,
    Form,
    NoAnswer,
    Statement,
    final_answer,
    grade_answer,
)
from evalkit.graders.isolation.pool import OutOfTime, call_in_worker
from evalkit.graders.markup import strip_markup
from evalkit.graders.numbers import parse_number, read_number
from evalkit.graders.patterns import PATTERN_CPU_SEC, last_group


def _has_group(pattern: str) -> str:
    try:
        if not re.compile(pattern).groups:
            raise ValueError("put the answer's part of the pattern in parentheses")
    except re.error as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_has_group)]


class AnswerGrader(Grader):
    short_labels: ClassVar[bool] = True

    pattern: Pattern | None = None
    """With it, the answer is the first group of the last match."""

    @abstractmethod
    def read(self, statement: Statement, task: Task) -> Any:
        """The answer that a statement gives, or None."""

    @abstractmethod
    def matches(self, answer: Any, task: Task) -> bool: ...

    def check(self, task: Task) -> None:
        if task.target is None:
            raise UsageError(f"the grader '{self.type}' needs a `target`.")

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | READING

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if (answer := await self.answer_in(attempt, task)) is None:
            return NO_ANSWER
        shown = (
            Decimal(answer.numerator) / answer.denominator
            if isinstance(answer, Fraction)
            else answer
        )
        return grade_answer(str(shown), self.matches(answer, task))

    async def answer_in(self, attempt: Attempt, task: Task) -> Any:
        read = partial(self.read, task=task)
        if self.pattern is None:
            return final_answer(attempt.reply, read, short_labels=self.short_labels)
        try:
            statement = await matched_statement(self.pattern, attempt)
            return read(statement) if statement.text else None
        except NoAnswer:
            return None


async def matched_statement(pattern: str, attempt: Attempt) -> Statement:
    """What a user's pattern picks out of a reply."""
    try:
        group = await call_in_worker("pattern", last_group, pattern, attempt.reply)
    except OutOfTime:
        if attempt.stop not in ("truncated", "stopped"):
            raise GraderError(
                f"`pattern` took more than {PATTERN_CPU_SEC} s on this reply. Rewrite it so that "
                "it does not backtrack, for example with `++` for `+`, and run `evalkit regrade`"
            ) from None
        group = ""  # The reply ran away, and an error would take that failure out of the score.
    return Statement(group.strip()[:LONGEST_ANSWER], Form.LABELLED)


class Exact(AnswerGrader):
    """The target may be a list of accepted answers."""

    ignore_case: bool = True

    def read(self, statement: Statement, task: Task) -> str | None:
        text = statement.text
        first_sentence = strip_markup(re.split(r"(?<=[.!])\s", text)[0])
        if self.matches(text, task):
            return text
        if re.search(r"\b[Oo]r\b", text):
            raise NoAnswer
        if statement.form is Form.BARE:
            return text if text and "\n" not in text else None
        return first_sentence

    def matches(self, answer: str, task: Task) -> bool:
        targets = task.target if isinstance(task.target, list) else [task.target]
        return any(self._plain(answer) == self._plain(str(target)) for target in targets)

    def _plain(self, text: str) -> str:
        text = " ".join(strip_markup(unicodedata.normalize("NFC", text)).split())
        return text.casefold() if self.ignore_case else text


class Numeric(AnswerGrader):
    tolerance: NonNegativeFloat = 0
    """The largest difference from the target that still counts."""
    relative_tolerance: NonNegativeFloat = 0
    """The same, as a share of the target."""

    def check(self, task: Task) -> None:
        super().check(task)
        self._target(task)

    def read(self, statement: Statement, task: Task) -> Fraction | None:
        return read_number(statement)

    def matches(self, answer: Fraction, task: Task) -> bool:
        if answer == (target := self._target(task)):
            return True
        relative = Fraction(str(self.relative_tolerance)) * abs(target)
        return abs(answer - target) <= max(Fraction(str(self.tolerance)), relative)

    def _target(self, task: Task) -> Fraction:
        written = str(task.target)
        if (
            number := parse_number(written if written.isdecimal() else strip_markup(written))
        ) is None:
            raise UsageError(f"the target {one_line(str(task.target), 60)!r} is not a number.")
        return number


_LETTER = (
    r"(?:[\s*_`$(\[]|\\[(\[])*+(?:(?i:option|choice|letter)\s++)?[*_`$(\[]*+([A-Za-z])"
    # With a sign after it, a letter begins a formula or a name, as in C^2 and D-glucose.
    r"(?![\w'’^+∞′]|-\w| [+^×] )"
    r"(?:[*_`$)\]]|\\[)\]])*"
)
_FIRST_LETTER = re.compile(_LETTER)
_NEXT_LETTER = re.compile(
    r"\s*+(?:\([^()]*+\)\s*+)?(?:,?\s*+\(?(?i:or|and)\b(?: maybe| possibly| perhaps)?|[,/&])"
    + _LETTER
)


class Choice(AnswerGrader):
    short_labels: ClassVar[bool] = False

    options: Template

    def templates(self) -> Sequence[str]:
        return [self.options]

    def check(self, task: Task) -> None:
        super().check(task)
        if self._target(task) not in (letters := self._options(task)):
            raise UsageError(
                f"the target {one_line(str(task.target), 60)!r} is not one of the options' "
                f"letters ({', '.join(letters)})."
            )

    def read(self, statement: Statement, task: Task) -> str | None:
        options, text = self._options(task), statement.text
        named = [letter for letter, option in options.items() if option == text.casefold()]
        if text[1:2] == "-" and text[2:].casefold().startswith(options.get(text[0]) or "\n"):
            text = text.replace("-", ") ", 1)  # B-Dog, which is no name like D-glucose
        first = _FIRST_LETTER.match(text)
        if not first or first[1].upper() not in options or (named and len(text) > 3):
            return named[0] if len(named) == 1 else None
        letter, rest = first[1].upper(), text[first.end() :]
        beyond = re.sub(rf"(?i)\A[.:)\s]*{re.escape(options[letter])}(?!\w)", "", rest)
        other = _NEXT_LETTER.match(beyond) or re.fullmatch(r"\s++[$(]?([A-Z])[$)]?", beyond)
        if other and other[1] in options and other[1] != letter and not _is_word(other, beyond):
            raise NoAnswer
        if rest.strip(" .:)").casefold() in ("", options[letter]):
            return letter
        if statement.form is Form.BARE or first[1].islower() or _is_word(first, text):
            return None
        return letter

    def matches(self, answer: str, task: Task) -> bool:
        return answer == self._target(task)

    def _target(self, task: Task) -> str:
        return str(task.target).strip(" ()").upper()

    def _options(self, task: Task) -> dict[str, str]:
        options = render(self.options, task.fields)
        options = list(options) if isinstance(options, Iterator | ValuesView) else options
        if not isinstance(options, list | tuple) or not 2 <= len(options) <= len(ascii_uppercase):
            raise UsageError(
                "`options` must give a list of 2 to 26 options, as in {{ [a, b, c] }}."
            )
        texts = (strip_markup(str(option)).casefold() for option in options)
        return dict(zip(ascii_uppercase, texts, strict=False))


def _is_word(letter: re.Match[str], text: str) -> bool:
    """Whether an A or an I opens a phrase, as in "A larger one" and "I think"."""
    phrase = re.match(r" (?!is\b|because\b|since\b|as\b)[a-z]", text[letter.end() :])
    return letter[1] in "AI" and letter[0].endswith(letter[1]) and phrase is not None
