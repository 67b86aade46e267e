"""One trial for the browser: each try with its outcome, its steps and its kept files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalkit.report.steps import Action, Boilerplate, Part, Step, conversations_of
from evalkit.report.trials import ShownTrial
from evalkit.scoring.incidents import described
from evalkit.viewer.files import Content, KeptFile
from evalkit.viewer.texts import Form, Text, set_long_ones_aside

MAIN_PIECE = ""
_PATH_ARGUMENTS = ("file_path", "path")
_LEFT_OUT = (
    "This run's transcripts and kept files were left out, as the report would be too large. "
    "To read them, run `evalkit view` or `evalkit show` on its folder."
)


class TrialData:
    """The pieces of one trial. Their texts are rendered only when a piece is asked for."""

    def __init__(self, shown: ShownTrial, repeats: Sequence[ShownTrial], is_brief: bool) -> None:
        self.attachments: dict[str, Path] = {}
        """The images and kept files that it names, by their place in the site."""
        self._shown, self._texts, self._files = shown, list[Text](), list[KeptFile]()
        self._tools, self._is_brief = set[str](), is_brief
        self._main = {
            "row": shown.key.row,
            "task": shown.key.task,
            "repeat": shown.key.repeat,
            "repeats": [(it.key.repeat, it.outcome) for it in repeats],
            "tries": list(map(self._try, shown.tries())),
        }
        self._long = set_long_ones_aside(self._texts)
        # It differs once the pieces hold other texts, so that a page never joins two versions.
        self.stamp = "-".join(
            map(str, (shown.trial.try_id, sum(map(_size, self._texts)), len(self._files)))
        )

    def pieces(self, only: str | None = None) -> Iterator["Piece"]:
        """Each piece, or at least the one of that name."""
        names = [self._shown.key.task, *self._tools, *(it.name for it in self._files)]
        inline = [it for it in self._texts if not it.rest]
        yield Piece(MAIN_PIECE, self._main, self._texts, [*names, *(it.plain for it in inline)])
        for name, texts in self._long.items():
            if only in (None, name):
                yield Piece.of(name, list(map(Content, texts)))
        for file in self._files:
            if only is None or only.partition("-")[0] == file.piece:
                yield from (Piece.of(*it) for it in file.pieces(only))

    def _try(self, shown: ShownTrial) -> dict[str, Any]:
        earlier = [it for it in shown.trial.grades.values() if it is not shown.grade]
        tests = [(it.name, self._text("output", it.words)) for it in shown.failing_tests()]
        is_amiss = shown.outcome != "passed" and not tests
        if self._is_brief:
            conversations, files = {"model": [Step("note", [_LEFT_OUT])]}, {}
        else:
            conversations, files = conversations_of(shown.entries()), shown.files()
        return {
            "counts": shown is self._shown,
            "outcome": shown.outcome,
            "marks": shown.marks,
            "grade": shown.grade and shown.grade.value,
            "why": shown.why,
            "reason": self._text("output", shown.reason),
            # Markdown could hide the very character in which these two differ.
            "target": self._text("output", shown.target),
            "answer": self._text("output", shown.answer),
            "tests": tests,
            "testsOutput": self._text("output", shown.tests_output() if is_amiss else ""),
            "incidents": described(dict.fromkeys(shown.trial.incidents, 1)),
            "earlierGrades": [
                (it.value, self._text("output", "" if shown.is_withheld else it.reason))
                for it in earlier
            ],
            "phase": shown.running.phase if shown.running else None,
            "seconds": None if shown.running else shown.trial.seconds,
            "conversations": [
                (role, list(map(self._step, steps))) for role, steps in conversations.items()
            ],
            "files": [self._file(name, path) for name, path in files.items()],
        }

    def _step(self, step: Step) -> dict[str, Any]:
        form: Form = "output" if step.role in ("tool", "note") else "prose"
        return {
            "role": step.role,
            "number": step.number,
            "reasoning": self._text("prose", step.reasoning),
            "parts": [self._part(it, form) for it in step.parts],
            "actions": list(map(self._action, step.actions)),
        }

    def _action(self, action: Action) -> dict[str, Any]:
        given, output = action.arguments, action.output
        self._tools.add(action.tool)
        # What a tool writes to a file is in that file's language.
        path = next((given[it] for it in _PATH_ARGUMENTS if it in given), "")
        language = path[-100:].rpartition("/")[2]
        return {
            "tool": action.tool,
            "command": self._text("code", action.command, "bash"),
            "arguments": [
                (name, self._text("code", it, language if "\n" in it else ""))
                for name, it in given.items()
            ],
            "output": None if output is None else [self._part(it, "output") for it in output],
            "hasFailed": action.has_failed,
        }

    def _part(self, part: Part, form: Form) -> Text | dict[str, str] | None:
        if isinstance(part, str):
            return self._text(form, part)
        if isinstance(part, Boilerplate):
            return self._text("boilerplate", part.text)
        if (path := self._shown.run.files.find(part.image)) is None:
            return self._text("output", "[a lost image]")
        self.attachments[name := f"images/{part.file_name}"] = path
        return {"image": name}

    def _file(self, name: str, path: Path | None) -> dict[str, Any]:
        if path is None:
            return {"name": name, "size": 0, "piece": None, "url": None}
        self._files.append(file := KeptFile(name, path, f"f{len(self._files)}"))
        # Under its own name, a file could be opened as a page of the site.
        self.attachments[url := f"files/{path.name}.bin"] = path
        return {"name": name, "size": path.stat().st_size, "piece": file.piece, "url": url}

    def _text(self, form: Form, words: str | None, language: str = "") -> Text | None:
        if not words:
            return None
        self._texts.append(text := Text(form, words, language))
        return text


class Piece:
    """One file of a trial's data."""

    def __init__(self, name: str, data: object, texts: Sequence[Text], words: list[str]) -> None:
        self.name, self.words = name, words
        self._data, self._texts = data, texts

    @classmethod
    def of(cls, name: str, contents: list[Content]) -> "Piece":
        texts = [it.text for it in contents if it.text]
        members = [member[0] for it in contents for member in it.members or ()]
        return cls(name, contents, texts, [*members, *(it.plain for it in texts)])

    def rendered(self) -> object:
        """Its data, with the texts changed into their final form. It is for use once."""
        for text in self._texts:
            text.render()
        return self._data


def _size(text: Text) -> int:
    return text.rest.size if text.rest else len(text.text)
