"""One try of a trial as text: its outcome, then its numbered steps, then its kept files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from evalkit.core.messages import MODEL_ROLE
from evalkit.core.text import count, one_line, some_of
from evalkit.report.kept import DAMAGED, is_archive, members_of
from evalkit.report.page import INDENT, Page, fold
from evalkit.report.steps import Action, Boilerplate, Part, Step, conversations_of
from evalkit.report.trials import ShownTrial

_MOST_TESTS, _MOST_FILES, _MOST_MEMBERS, _SHORT_LINE = 10, 40, 5, 160
# Listing a compressed archive reads all of it.
_LARGEST_LISTED = 50 << 20


class Position(NamedTuple):
    """Of a passage in a transcript. It keeps its meaning as the transcript grows."""

    conversation: str
    step: int
    call: int | None = None
    is_output: bool = False


def title_of(shown: ShownTrial) -> str:
    tries = f", try {shown.trial.tries} of {len(shown.siblings)}" if shown.siblings[1:] else ""
    return f"{one_line(str(shown.name))}, repeat {shown.key.repeat}{tries}"


@dataclass(frozen=True)
class TryText:
    shown: ShownTrial
    page: Page

    def lines(self) -> Iterator[str]:
        conversations = conversations_of(self.shown.entries())
        yield from self.outcome()
        actions = (
            (it.number, act) for it in conversations.get(MODEL_ROLE, ()) for act in it.actions
        )
        if failed := dict.fromkeys(str(number) for number, act in actions if act.has_failed):
            yield ""
            yield from self.page.labelled("Steps with a failed call", some_of(list(failed), 20))
        for _, passage in self.passages(conversations):
            yield from passage()
        yield from self.files()

    def outcome(self) -> Iterator[str]:
        shown, page = self.shown, self.page
        grade = f", grade {shown.grade.value:g}" if shown.grade else ""
        yield from page.line(f"=== {title_of(shown)}: {shown.outcome}{grade} ===")
        cause, running = shown.failure and shown.failure.main, shown.running
        facts = {
            "Phase": running and running.phase,
            "Cause": cause,
            "Marks": ", ".join(mark for mark in shown.marks if mark != cause),
            "Target": shown.target,
            "Answer": shown.answer,
            "Grader" if shown.grade else "Error": shown.reason,
        }
        for label, fact in facts.items():
            if fact:
                yield from page.labelled(label, fact)
        yield from self._tests()

    def _tests(self) -> Iterator[str]:
        tests = self.shown.failing_tests()
        most = len(tests) if self.page.is_unfolded else _MOST_TESTS
        for test in tests[:most]:
            yield ""
            yield from self.page.labelled("Failing test", one_line(test.name))
            yield from self.page.block(test.words)
        if others := [it.name for it in tests[most:]]:
            yield ""
            yield from self.page.labelled(count(len(others), "more failing test"), some_of(others))
        if not tests and self.shown.failure and (output := self.shown.tests_output()):
            yield from ("", "The tests printed:", *self.page.block(output))

    def passages(
        self, conversations: Mapping[str, Sequence[Step]]
    ) -> Iterator[tuple[Position, Callable[[], Iterable[str]]]]:
        """Each message, call and result, the model's first. Each is laid out when it is called."""
        for role in sorted(conversations, key=lambda it: it != MODEL_ROLE):
            for index, step in enumerate(conversations[role]):
                yield Position(role, index), partial(self._message, role, step)
                for number, action in enumerate(step.actions):
                    yield Position(role, index, number), partial(self._call, action)
                    if action.output is not None:
                        yield (
                            Position(role, index, number, True),
                            partial(self._output, action.output),
                        )

    def _message(self, conversation: str, step: Step) -> Iterator[str]:
        who = f"step {step.number}" if step.number else step.role
        who = who if conversation == MODEL_ROLE else f"{one_line(conversation)}, {who}"
        yield ""
        if step.reasoning:
            yield from (*self.page.line(f"[{who}, reasoning]"), *self.page.block(step.reasoning))
        if step.parts or not step.reasoning:
            yield from (*self.page.line(f"[{who}]"), *self._parts(step.parts))

    def _call(self, action: Action) -> Iterator[str]:
        if action.command:
            yield from self.page.block(action.command, "$ ", "> ")
        else:
            yield from self.page.line(f"-> {one_line(action.tool)}")
        # A command's other arguments are the likes of a time limit and a caption.
        if self.page.is_unfolded or not action.command:
            for name, value in action.arguments.items():
                label = f"{one_line(name, 40)}: " if name else ""
                yield from self.page.block(f"{label}{value}", ">  ", ">    ")

    def _output(self, parts: Sequence[Part]) -> Iterator[str]:
        yield from list(self._parts(parts)) or ["... no output"]

    def _parts(self, parts: Sequence[Part]) -> Iterator[str]:
        for part in parts:
            if isinstance(part, str):
                yield from self.page.block(part)
            elif not isinstance(part, Boilerplate):
                yield f"{INDENT}(image: {self.shown.run.files.find(part.image) or 'lost'})"
            elif self.page.is_unfolded or _is_one_short_line(part.text):
                yield from self.page.block(part.text)
            else:
                yield fold(f"{count(len(part.text.splitlines()), 'line')} of boilerplate")

    def files(self) -> Iterator[str]:
        if not (files := self.shown.files()):
            return
        most = len(files) if self.page.is_unfolded else _MOST_FILES
        yield from ("", "Kept files, which --file NAME opens:")
        for name, path in islice(files.items(), most):
            yield from self._file(name, path.stat().st_size if path else None)
            if path and is_archive(name):
                yield from self.members(name, path)
        if len(files) > most:
            yield fold(count(len(files) - most, "more file"))

    def members(self, name: str, archive: Path) -> Iterator[str]:
        if archive.stat().st_size > _LARGEST_LISTED and not self.page.is_unfolded:
            yield fold("its files")
            return
        try:
            with members_of(name, archive) as members:
                most = len(members) if self.page.is_unfolded else _MOST_MEMBERS
                for member in members[:most]:
                    yield from self._file(f"{name}/{member.name}", member.size)
                if members[most:]:
                    yield fold(count(len(members) - most, "more file"))
        except DAMAGED:
            yield "... it does not open as an archive"

    def _file(self, name: str, size: int | None) -> Iterator[str]:
        shown_size = "lost" if size is None else decimal(size)
        return self.page.block(one_line(name, 1000), f"{shown_size:>11}  ", " " * 13)


def _is_one_short_line(text: str) -> bool:
    """Such as a row's own system prompt, which takes no more room than its fold would."""
    return len(text) <= _SHORT_LINE and "\n" not in text.strip()


def trials_as_lines(trials: Sequence[ShownTrial], page: Page) -> Iterator[str]:
    """Each trial's deciding try, and then its others, the newest first."""
    tries = [
        it
        for shown in trials
        for it in (shown, *(other for other in reversed(shown.tries()) if other is not shown))
    ]
    return tries_as_lines(tries, page)


def tries_as_lines(tries: Sequence[ShownTrial], page: Page) -> Iterator[str]:
    """Several are preceded by a line for each."""
    if tries[1:]:
        for shown in tries:
            yield page.fitted(f"{title_of(shown)}: {shown.why or shown.outcome}")
        yield ""
    for number, shown in enumerate(tries):
        if number:
            yield ""
        yield from TryText(shown, page).lines()
