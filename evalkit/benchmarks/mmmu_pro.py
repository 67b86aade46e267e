"""MMMU-Pro: its options and images, and its official rule for reading a reply."""

import ast
import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from evalkit.core.context import Context
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Grader, Reader
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.templates import Template, render
from evalkit.graders.extraction import grade_answer

_MARK = re.compile(r"<image\s+(\d+)>")
_FEWEST_WORDS = 6


class Questions(Reader):
    def derive(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        options = _listed(fields["options"])
        lettered = map("{}. {}".format, ascii_uppercase, options)
        text = "\n".join([fields["question"], *lettered])
        marked = [f"image_{number}" for number in _MARK.findall(text)]
        if missing := [name for name in marked if not fields.get(name)]:
            raise UsageError(f"the question marks {missing[0]}, which is empty.")
        return {"text": _MARK.sub("<image>", text), "image_columns": marked}


class OfficialChoice(Grader):
    options: Template

    def templates(self) -> Sequence[str]:
        return [self.options]

    def check(self, task: Task) -> None:
        # Not held to the options: one published item nests them, and so can never be right.
        if not (self._options(task) and re.fullmatch("[A-Z]", str(task.target).strip())):
            raise UsageError("the target must be an option's letter.")

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if (letter := chosen_letter(attempt.reply, self._options(task))) is None:
            return NO_ANSWER
        return grade_answer(letter, letter == str(task.target).strip())

    def _options(self, task: Task) -> dict[str, str]:
        options = _listed(render(self.options, task.fields))
        return dict(zip(ascii_uppercase, map(str, options), strict=False))


def chosen_letter(reply: str, options: Mapping[str, str]) -> str | None:
    """`None` where the official rule would guess."""
    _, label, stated = reply.rpartition("Answer:")
    if label and len(letters := [letter for letter in options if letter in stated]) == 1:
        return letters[0]
    for mark in ",.!?;:'":
        reply = reply.strip(mark)
    text = f" {reply} "
    # Candidates are found in one form and ranked by another, as in the makers' code.
    for found_as, ranked_as in (("({})", "({})"), ("{} ", " {} "), ("{}.", " {} ")):
        if letters := [letter for letter in options if found_as.format(letter) in text]:
            return max(letters, key=lambda letter: text.rfind(ranked_as.format(letter)))
    places = {letter: text.lower().rfind(option.lower()) for letter, option in options.items()}
    latest = max(places, key=places.__getitem__)
    return latest if places[latest] >= 0 and len(text.split()) >= _FEWEST_WORDS else None


def _listed(options: Any) -> list[Any]:
    """The data holds a Python list as text."""
    try:
        listed = ast.literal_eval(options) if isinstance(options, str) else options
    except (ValueError, SyntaxError, RecursionError):
        listed = None
    if not isinstance(listed, list) or not listed:
        raise UsageError("the options must be a list.")
    return listed
