"""How often tool calls come back unparsed or break their schema, over hundreds of calls."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from evalkit.core import markup
from evalkit.core.errors import ContextOverflow
from evalkit.core.messages import Completion, Message, ToolCall
from evalkit.core.text import count, one_line
from evalkit.diagnosis import exercises
from evalkit.diagnosis.findings import (
    OUT_OF_TOKENS,
    Finding,
    Findings,
    Verdict,
    cut_short,
    fault,
    ok,
)
from evalkit.diagnosis.probe import CALL_FAILURES, Probe, finding_of, is_busy
from evalkit.diagnosis.terms import OF_EARLY_CALLS, OF_LATE_CALLS
from evalkit.endpoint.failures import Failure, Kind
from evalkit.scoring.summary import interval

EARLY_CALLS, LATE_CALLS = 240, 120
_LATE_TOKENS, _LEAST_LATE_TOKENS = 32_000, 1000
_AT_ONCE = 16
_MOST_ERRORS, _HOPELESS_AFTER = 5, 24
_CRASHES = (Kind.BROKEN_STREAM, Kind.TRANSIENT, Kind.DOWN, Kind.SILENT)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.S)
_LEAST_SHARE = 0.9
"""Of the planned replies, how many must be usable for a rate to pass."""
_UNPARSED_FIX = (
    "Start the server with `--tool-call-parser kimi_k3` and `--reasoning-parser kimi_k3` on a "
    "current release. Each such reply ends an agent's task."
)
_INVALID_FIX = (
    "Upgrade the server's tool-call parser, or have it constrain calls to their schemas (vLLM: "
    "`--tool-strict-level parameter`). If that does not help, suspect the quantised weights."
)
_ERROR_FIX = "Look up these requests in the server's log."


def late_tokens(window: int) -> int:
    return min(_LATE_TOKENS, window // 2)


class _Crashed(Exception):
    """It ends the call, since a second draw would hide what became of the first."""


class _FirstDraw(Probe):
    """Tries a request again only if the server did not take it."""

    def on_failure(self, failure: Failure) -> None:
        if failure.discarded and failure.kind not in (Kind.OVERFLOW, Kind.FILTERED):
            raise _Crashed(failure.message)
        if failure.kind in _CRASHES and not is_busy(failure):
            raise _Crashed(failure.message)


@dataclass
class _Tally:
    planned: int
    parsed: int = 0
    """Replies that hold a call."""
    attempted: int = 0
    """Replies that hold a call, or an attempt at one."""
    unparsed: list[str] = field(default_factory=list)
    invalid: list[str] = field(default_factory=list)
    broken_tools: Counter[str] = field(default_factory=Counter)
    declined: int = 0
    truncated: int = 0
    crashed: int = 0
    """Of the unparsed, the requests that failed, as they do when a parser crashes."""
    errors: list[Exception] = field(default_factory=list)
    prompt_tokens: int = 0

    @property
    def is_hopeless(self) -> bool:
        """More calls would cost money and show nothing new."""
        replies = self.attempted + self.declined + self.truncated
        return len(self.errors) >= _MOST_ERRORS or (replies >= _HOPELESS_AFTER and not self.parsed)

    def add(self, reply: Completion) -> None:
        message = reply.message
        self.prompt_tokens = max(self.prompt_tokens, reply.usage.prompt_tokens)
        is_cut = reply.finish_reason == "length"
        if "unparsed_tool_call" in reply.incidents or (not is_cut and _is_lost(reply)):
            self.unparsed.append(_left_of_call(message))
        elif is_cut:
            self.truncated += 1
            return
        elif not message.tool_calls:
            self.declined += 1
            return
        elif marked := [it for it in message.tool_calls if _holds_marker(it)]:
            self.unparsed.append(f"a marker in the arguments {one_line(marked[0].arguments, 80)!r}")
        self.attempted += 1
        calls = () if is_cut else message.tool_calls
        self.parsed += bool(calls)
        for call in calls:
            if problem := _problem_with(call):
                self.invalid.append(problem)
                self.broken_tools[one_line(call.name, 40)] += 1
                break

    def add_crash(self, said: str) -> None:
        self.unparsed.append(f"a request that failed ({said})")
        self.attempted += 1
        self.crashed += 1


def _holds_marker(call: ToolCall) -> bool:
    """Each string is read alone, since JSON's escapes and quotes would hide a marker."""
    try:
        texts = [json.loads(it) for it in _JSON_STRING.findall(call.arguments)]
    except ValueError:
        texts = []
    return any(map(markup.has_call, (call.name, call.arguments, *texts)))


def _is_lost(reply: Completion) -> bool:
    """Whether the server has swallowed the call, or left it in the text without its markers."""
    if reply.message.tool_calls or reply.finish_reason == "content_filter":
        return False
    names = "|".join(tool.name for tool in exercises.tools())
    text = reply.message.text.strip()
    return not text or bool(re.search(rf"""\b({names})(["'>]|:\d|\s*[({{<])""", text))


def _left_of_call(message: Message) -> str:
    if text := message.text.strip():
        return f"the text {one_line(text, 80)!r}"
    return f"no text, and reasoning that ends {one_line(message.reasoning[-80:], 80)!r}"


def _problem_with(call: ToolCall) -> str | None:
    schemas = {tool.name: tool.parameters for tool in exercises.tools()}
    if call.name not in schemas:
        return f"there is no tool {one_line(call.name, 40)!r}"
    return breach_of(schemas[call.name], call.arguments.strip() or "{}")


def breach_of(schema: Mapping[str, object], text: str) -> str | None:
    """How a JSON text breaks a schema, if it does."""
    try:
        value = msgspec.json.decode(text)
        error = best_match(Draft202012Validator(schema).iter_errors(value))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return f"{one_line(text, 80)!r} is not JSON"
    return None if error is None else one_line(f"at {error.json_path}, {error.message}", 120)


async def check_early_calls(probe: Probe, highest: Mapping[str, float]) -> Findings:
    tally = _Tally(EARLY_CALLS)
    await _count(probe, exercises.history(0), range(EARLY_CALLS), tally)
    return _findings(tally, OF_EARLY_CALLS, highest)


async def check_late_calls(probe: Probe, highest: Mapping[str, float]) -> Findings:
    """The first call goes alone: it shows that the history fits, and fills the server's cache."""
    tokens = late_tokens(probe.context_window)
    while tokens >= _LEAST_LATE_TOKENS:
        history, tally = exercises.history(tokens), _Tally(LATE_CALLS)
        await _count(probe, history, range(1), tally)
        if not any(isinstance(error, ContextOverflow) for error in tally.errors):
            break
        tokens = min(tokens // 2, late_tokens(probe.context_window))
    else:
        too_small = cut_short("no long conversation fits the window", "See `context_window`.")
        return dict.fromkeys(OF_LATE_CALLS, too_small)
    await _count(probe, history, range(1, LATE_CALLS), tally)
    where = f"after {sum(message.role == 'assistant' for message in history)} turns"
    if tally.prompt_tokens:
        where += f" and {tally.prompt_tokens:,} tokens"
    return _findings(tally, OF_LATE_CALLS, highest, f"{where}, ")


async def _count(probe: Probe, history: list[Message], indices: range, tally: _Tally) -> None:
    waiting, probe = iter(indices), _FirstDraw(probe.role, probe.client, probe.deadline)

    async def work() -> None:
        while not tally.is_hopeless and (index := next(waiting, None)) is not None:
            messages = [*history, exercises.request(index)]
            try:
                tally.add(await probe.complete(messages, exercises.tools()))
            except _Crashed as crash:
                tally.add_crash(str(crash))
            except CALL_FAILURES as error:
                tally.errors.append(error)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


def _findings(
    tally: _Tally, names: Sequence[str], highest: Mapping[str, float], where: str = ""
) -> Findings:
    unparsed, invalid = names
    tools = ", ".join(f"{name} {times}" for name, times in tally.broken_tools.most_common(3))
    fix = f"{_ERROR_FIX} {_UNPARSED_FIX}" if tally.crashed else _UNPARSED_FIX
    rates = {
        unparsed: _Rate(tally.unparsed, tally.attempted, "are unparsed", fix),
        invalid: _Rate(tally.invalid, tally.parsed, "break their schema", _INVALID_FIX, tools),
    }
    return {name: _judged(rate, tally, highest[name], where) for name, rate in rates.items()}


@dataclass(frozen=True)
class _Rate:
    cases: Sequence[str]
    calls: int
    predicate: str
    fix: str
    commonest: str = ""


def _judged(rate: _Rate, tally: _Tally, highest: float, where: str) -> Finding:
    """A rate is held to the limit as it was measured. The interval says how sure that is."""
    shortfall, bad = _shortfall(tally), len(rate.cases)
    if not rate.calls:
        return shortfall or cut_short("no call was parsed", _UNPARSED_FIX)
    percent = 100 * bad / rate.calls
    values = [1.0] * bad + [0.0] * (rate.calls - bad)
    doubtful = [1.0] * (tally.declined + tally.truncated)  # Each may have been a bad call.
    low, high = 100 * interval(values)[0], 100 * interval(values + doubtful)[1]
    detail = (
        f"{where}{bad} of {count(rate.calls, 'call')} {rate.predicate}: {percent:.1f}% "
        f"(95% interval {low:.1f} to {high:.1f}%), where at most {highest:g}% is expected"
    )
    if rate.commonest:
        detail += f"; most often {rate.commonest}"
    if rate.cases:
        detail += f"; the first: {rate.cases[0]}"
    if left_out := _left_out(tally):
        detail += f"; left out: {left_out}"
    if (low if shortfall else percent) > highest:
        finding = fault(detail, rate.fix)
    elif shortfall:
        finding = shortfall.after(detail)
    else:
        finding = ok(detail)
    return finding.having(count=bad, calls=rate.calls, percent=percent, interval=[low, high])


def _left_out(tally: _Tally) -> str:
    kinds = {"without a call": tally.declined, "cut at the token cap": tally.truncated}
    return ", ".join(f"{number} {kind}" for kind, number in kinds.items() if number)


def _shortfall(tally: _Tally) -> Finding | None:
    """Why the replies that came cannot stand for those that were planned."""
    if tally.errors:
        findings = [finding_of(error, _ERROR_FIX) for error in tally.errors]
        worst = max(findings, key=lambda it: (it.verdict is Verdict.FAULT, it.is_cut_short))
        if worst.verdict is Verdict.FAULT:
            return worst.after(f"{count(len(findings), 'call')} failed")
        return cut_short(worst.detail, worst.fix or _ERROR_FIX)
    if tally.attempted >= _LEAST_SHARE * tally.planned:
        return None
    if tally.truncated > tally.declined:
        return OUT_OF_TOKENS
    return cut_short("too few replies held a call", _UNPARSED_FIX)
