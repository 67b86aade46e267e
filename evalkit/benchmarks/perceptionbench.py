"""PerceptionBench's judge, who reads each text with its backslashes rewritten."""

import re
from typing import Any

from evalkit.core.task import Task
from evalkit.graders.judge import Judge

_BACKSLASHES = re.compile(r"\\++([ 0-9n-]?)")
_REWRITTEN = {"": "\\", "n": "\n"}


class Teacher(Judge):
    def own_prompt(self, task: Task, **texts: Any) -> str | None:
        return super().own_prompt(task, **{name: rewritten(str(it)) for name, it in texts.items()})


def rewritten(text: str) -> str:
    """The makers' rule, which drops a digit, a hyphen or a space that follows backslashes."""
    return _BACKSLASHES.sub(lambda run: _REWRITTEN.get(run[1], "\\\\ "), text).strip()
