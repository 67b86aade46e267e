"""What a trial produces."""

from typing import Literal

from msgspec import Struct

Stop = Literal[
    "done",
    "gave_up",
    "truncated",
    "step_limit",
    "timed_out",
    "overflow",
    "filtered",
    "wrecked",
    "stopped",
]
Flag = Literal["no_answer", "timed_out", "wrecked", "disqualified", "fallback"]
Incident = Literal[
    "redrawn",
    "unparsed_tool_call",
    "leaked_markup",
    "reattempted",
    "resumed",
    "stopped",
    "starved",
    "doubtful_setup",
    "judge_dropped",
]
"""Something that happened to a trial, is not the model's doing, and may have moved its grade."""
DeviationKind = Literal[
    "declared",  # It follows from the definition, the data or an option.
    "judge",  # Another judge than the row's gave the grades.
    "judge_settings",  # A judge was called with other settings than the row's.
    "endpoint",  # The model is called with other settings than the row's.
    "host",  # The machine gave tasks other hardware than they declare.
    "trial",  # It holds for some of the trials only.
    "plugin",  # Some trials are from another version of a plug-in.
    "earlier_harness",  # Some attempts are from a definition that has since been corrected.
    "earlier_grader",  # Some grades are.
]


class Deviation(Struct, frozen=True, omit_defaults=True):
    """A departure from a row's own protocol. It becomes a footnote."""

    setting: str
    expected: str | int | float | None
    actual: str | int | float | None
    kind: DeviationKind = "declared"
    """What evalkit goes by. The other fields are only shown."""

    def without_kind(self) -> "Deviation":
        """The form that summaries and plans print."""
        return Deviation(self.setting, self.expected, self.actual)

    def of_judge(self, judge: str) -> "Deviation":
        """The same difference in a setting, said of a judge's calls."""
        setting = f"{self.setting} of the judge {judge}"
        return Deviation(setting, self.expected, self.actual, "judge_settings")

    def __str__(self) -> str:
        expected, actual = (
            f"{value:,}" if isinstance(value, int) else value
            for value in (self.expected, self.actual)
        )
        return f"{self.setting}: {actual}" + ("" if expected is None else f" instead of {expected}")


class Attempt(Struct, frozen=True, omit_defaults=True):
    """What the model made of a task."""

    reply: str = ""
    """The final message, without its reasoning."""
    stop: Stop = "done"
    files: dict[str, str] = {}
    """Each kept file's name and its digest in the run folder."""


class Grade(Struct, frozen=True, omit_defaults=True):
    """How good an attempt is, and why."""

    value: float
    """From 0 to 1."""
    reason: str = ""
    extras: dict[str, float] = {}
    flag: Flag | None = None
    """Set when the work could not be examined, or broke the rules. It is counted apart.

    `fallback` marks a value that a benchmark's own script wrote in place of a measurement.
    """
    answer: str | None = None
    """What the grader took for the answer. It is shown beside the target."""
    failed_tests: tuple[str, ...] = ()
    """The names of the tests that failed. Failures are counted by them."""

    def __post_init__(self) -> None:
        if not 0 <= self.value <= 1:
            raise ValueError(f"a grade must be from 0 to 1, not {self.value}")

    def plain(self) -> "Grade":
        """A copy in built-in types, since a user's own would not be stored or read back."""
        extras = {str(name): float(value) for name, value in self.extras.items()}
        answer = None if self.answer is None else str(self.answer)
        tests = [self.failed_tests] if isinstance(self.failed_tests, str) else self.failed_tests
        names = tuple(dict.fromkeys(map(str, tests or ())))
        return Grade(float(self.value), str(self.reason or ""), extras, self.flag, answer, names)


NO_ANSWER = Grade(0.0, "the reply states no answer", flag="no_answer")
