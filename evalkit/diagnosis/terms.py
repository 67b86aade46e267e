"""Which checks are made, and what each must show: the meaning of --skip and --expect."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from evalkit.catalog.options import seconds_in
from evalkit.core.errors import UsageError, suggest
from evalkit.diagnosis.findings import Finding, Verdict, skipped
from evalkit.endpoint.settings import CARD_CONTEXT_WINDOW

OF_FIRST_REPLY = ("model", "streaming", "usage", "effort", "sampling", "reasoning")
OF_TOOLS = ("tool_calls", "tool_ids")
OF_EARLY_CALLS = ("unparsed_calls", "invalid_calls")
OF_LATE_CALLS = ("late_unparsed_calls", "late_invalid_calls")
_OF_MODEL = (
    *OF_FIRST_REPLY,
    "reasoning_replay",
    *OF_TOOLS,
    "user_images",
    "tool_images",
    "context_window",
)
_THOROUGH = (
    *OF_EARLY_CALLS,
    *OF_LATE_CALLS,
    "tool_choice",
    "response_format",
    "long_prompt",
    "long_stream",
)
JUDGE = "judge"
"""It stands for the check of every judge."""
SANDBOX = "sandbox"
"""To skip it is to skip every check of the sandbox."""
_NEEDS = ("mount", "gateway", "no_network", "allowlist", "public", "limits")
OF_SANDBOX = (SANDBOX, *(f"{SANDBOX}:{need}" for need in _NEEDS))
_BEST_TO_WORST = (Verdict.OK, Verdict.WARNING, Verdict.UNKNOWN, Verdict.FAULT)
_LONGEST_STREAM_SEC = 86_400


class _Figure(NamedTuple):
    """A number that a check is held to. `read` gives None for text that is no such number."""

    form: str
    read: Callable[[str], float | None]
    default: float | None


def _tokens(text: str) -> float | None:
    is_number = re.fullmatch(r"\d{4,8}|\d{1,3}([,_]\d{3}){1,2}", text)
    size = int(re.sub("[,_]", "", text)) if is_number else 0
    return size if 1000 <= size <= 20_000_000 else None


def _percent(text: str) -> float | None:
    """The sign is required, since 0.5 could be meant as a half or as half a percent."""
    found = re.fullmatch(r"(\d*\.?\d+) ?%|(0)", text)
    percent = float(found[1] or found[2]) if found else None
    return percent if percent is not None and percent <= 100 else None


def _duration(text: str) -> float | None:
    try:
        seconds = seconds_in(text)
    except ValueError:
        return None
    return seconds if 1 <= seconds <= _LONGEST_STREAM_SEC else None


_SIZE = "a number of tokens from 1,000 to 20,000,000, such as 262144"
_RATE = "the highest rate with its percent sign, such as 0.5%"
_FIGURES = {
    "context_window": _Figure(_SIZE, _tokens, CARD_CONTEXT_WINDOW),
    "long_prompt": _Figure(_SIZE, _tokens, None),
    "long_stream": _Figure("a time from 1s to 24h, such as 90s or 31m", _duration, 180),
    # One unparsed call in 200 turns already ends two in five tasks of 100 turns.
    "unparsed_calls": _Figure(_RATE, _percent, 0),
    "late_unparsed_calls": _Figure(_RATE, _percent, 0),
    # A sound model slips now and then, and is told so by the tool.
    "invalid_calls": _Figure(_RATE, _percent, 2),
    "late_invalid_calls": _Figure(_RATE, _percent, 2),
}


@dataclass(frozen=True)
class Terms:
    of_model: tuple[str, ...]
    """The checks of the model that are shown, skipped or not."""
    skips: frozenset[str]
    figures: Mapping[str, float]
    verdicts: Mapping[str, Verdict]
    """The worst that is accepted of a check."""

    @classmethod
    def read(
        cls, thorough: bool, skip: Iterable[str], expect: Iterable[str], judges: Sequence[str]
    ) -> "Terms":
        """Raises `UsageError` for anything that would leave a gate other than the user means it."""
        of_model, others = _OF_MODEL + (_THOROUGH if thorough else ()), (*OF_SANDBOX, "disk")
        known = (*_OF_MODEL, *_THOROUGH, JUDGE, *judges, *others)

        def named(name: str, flag: str) -> Sequence[str]:
            if name not in known:
                raise UsageError(f"{flag}: there is no check '{name}'. {suggest(name, known)}")
            return (JUDGE, *judges) if name == JUDGE else (name,)

        listed = (name.strip() for names in skip for name in names.split(","))
        skips = frozenset(each for name in listed for each in named(name, "--skip"))
        if SANDBOX in skips:
            skips |= {*OF_SANDBOX}
        if skips >= {*of_model, *judges, *others}:
            raise UsageError("--skip leaves nothing to check. Take a check out of it.")
        figures = {name: it.default for name, it in _FIGURES.items() if it.default is not None}
        verdicts: dict[str, Verdict] = {}
        for pair in expect:
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not equals:
                raise UsageError(f"Write --expect as NAME=VALUE, as in tool_ids=ok, not '{pair}'.")
            names = named(name, "--expect")
            if name in skips:
                raise UsageError(f"'{name}' is in both --skip and --expect. Take it out of one.")
            if name == JUDGE and not judges:
                raise UsageError("--expect: no judge is named. Add --judge-model.")
            if name in _THOROUGH and not thorough:
                raise UsageError(f"--expect: '{name}' is checked only with --thorough. Add that.")
            if value.lower() in _BEST_TO_WORST:
                verdicts |= dict.fromkeys(names, Verdict(value.lower()))
            else:
                figures[name] = _read_figure(name, value)
        return cls(of_model, skips, figures, verdicts)

    def wants(self, *names: str) -> bool:
        """Whether any of these checks is to be made."""
        absent = self.skips | {name for name in _THOROUGH if name not in self.of_model}
        return any(name not in absent for name in names)

    def long_prompt_window(self, known: int | None) -> int:
        """The window to fill: the server's, but no more than is expected of it."""
        expected = self.figures["context_window"]
        return int(self.figures.get("long_prompt", min(expected, known or expected)))

    def applied(self, name: str, finding: Finding | None) -> Finding:
        """The finding as it is reported. A verdict is never changed, only accepted or not."""
        if name in self.skips:
            return skipped("by --skip")
        assert finding is not None, name
        if (worst := self.verdicts.get(name)) is None:
            return finding
        verdict = Verdict.UNKNOWN if finding.verdict is Verdict.SKIPPED else finding.verdict
        is_accepted = _BEST_TO_WORST.index(verdict) <= _BEST_TO_WORST.index(worst)
        return replace(finding, is_accepted=is_accepted)


def _read_figure(name: str, value: str) -> float:
    figure = _FIGURES.get(name)
    if figure and (number := figure.read(value)) is not None:
        return number
    verdict = "the worst verdict to accept (ok, warning, unknown or fault)"
    forms = f"{figure.form}, or {verdict}" if figure else verdict
    raise UsageError(f"--expect: '{name}' takes {forms}, not '{value}'.")
