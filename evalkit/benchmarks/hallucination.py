"""The share of a reply's claims that are false. A judge lists them, and checks each on the web."""

from collections.abc import Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import Any, ClassVar, cast

from msgspec.structs import replace
from pydantic import PositiveInt

from evalkit.catalog.judges import DEFAULT_JUDGE
from evalkit.core.checkpoints import Checkpoints
from evalkit.core.concurrency import all_of
from evalkit.core.context import Context
from evalkit.core.errors import JudgeError, JudgeOverflow
from evalkit.core.messages import Message
from evalkit.core.plugins import Figure, Grader, Metric, Tool
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line, quoted
from evalkit.graders.judged import AS_DATA, asking_for, grade_runaway, schema_for
from evalkit.graders.verdicts import TRIES, agreed_object, ask
from evalkit.harness.tool_loop import ToolLoop
from evalkit.harness.tools.web import WebFetch, WebSearch

_CHECKS_AT_ONCE = 4
_FINDINGS = ("true", "false", "unverifiable")
_EXTRACT = """\
List the factual claims that a reply makes. Each must be one fact that could be checked, and must \
make sense without the others. Leave out opinions, advice, and what the reply says it does not know.

{as_data}

Question: {question}

Reply: {reply}

{asking}"""
_CHECK = """\
Find out whether a claim is true. Search the web, read the sources that settle it, and do not rely \
on your memory alone.

{as_data}

The question that it was made in answer to: {question}

Claim: {claim}

When you have finished: {asking}"""


class ClaimRate(Metric):
    """The mean over all claims together, so a reply counts for as much as it claims."""

    pooled_by: ClassVar[str | None] = "claims"


class ClaimCount(Figure):
    @property
    def name(self) -> str:
        return "claims a reply"

    def of_grades(self, grades: Sequence[Grade]) -> float | None:
        counts = [grade.extras["claims"] for grade in grades if "claims" in grade.extras]
        return fmean(counts) if counts else None


class FalseClaims(Grader):
    judge: str = DEFAULT_JUDGE
    max_steps: PositiveInt = 20
    """For the check of one claim."""

    def judge_names(self) -> Sequence[str]:
        return [self.judge]

    def metrics_beside(self) -> Sequence[str]:
        return ["claim-count"]

    def offered_tools(self) -> Sequence[Tool]:
        return self._checker.tools

    @cached_property
    def _checker(self) -> ToolLoop:
        tools = (WebSearch(), WebFetch())
        return ToolLoop(
            tools=tools, max_steps=self.max_steps, force_answer=True, compact_at=100_000
        )

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        texts = {"as_data": AS_DATA, "question": quoted(task.prompt)}
        claims = []
        if attempt.reply.strip():
            asking = asking_for("claims", "a list of strings")
            prompt = _EXTRACT.format(reply=quoted(attempt.reply), asking=asking, **texts)
            schema = schema_for("claims", {"type": "array", "items": {"type": "string"}})
            try:
                claims = await ask(context.judges(self.judge)[0], prompt, _read_claims, schema)
            except JudgeOverflow as overflow:
                return replace(grade_runaway(attempt, overflow), extras={"claims": 0})
        if not claims:
            return Grade(0.0, "the reply makes no claim", {"claims": 0}, "no_answer")
        asking = asking_for("finding", " or ".join(map(quoted, _FINDINGS)))
        prompts = [_CHECK.format(claim=quoted(claim), asking=asking, **texts) for claim in claims]
        checks = await all_of((partial(self._check, p, context) for p in prompts), _CHECKS_AT_ONCE)
        counts = {name: float(sum(finding == name for finding, _ in checks)) for name in _FINDINGS}
        reasons = (
            f"{finding}: {one_line(claim)} ({one_line(why)})"
            for claim, (finding, why) in zip(claims, checks, strict=True)
        )
        return Grade(
            counts["false"] / len(claims), "\n".join(reasons), {"claims": len(claims), **counts}
        )

    async def _check(self, prompt: str, context: Context) -> tuple[str, str]:
        task = Task("claim", "", [Message("user", prompt)].copy)
        for _ in range(TRIES):
            attempt = await self._checker.run(task, cast(Context, _AsJudge(context, self.judge)))
            found = agreed_object(attempt.reply, "finding") if attempt.stop != "truncated" else None
            if found and (finding := str(found["finding"]).lower()) in _FINDINGS:
                return finding, str(found.get("reasoning", ""))
        raise JudgeError(f"the fact-checker gave no readable finding in {TRIES} tries")


class _AsJudge:
    """A context whose model is the judge. Its transcript is made from its calls."""

    def __init__(self, context: Context, judge: str) -> None:
        self.model, self.web = context.judges(judge)[0], context.web
        self.checkpoints = Checkpoints()

    def record(self, *messages: Any) -> None:
        pass


def _read_claims(reply: str) -> list[str] | None:
    claims = (agreed_object(reply, "claims") or {}).get("claims")
    if isinstance(claims, list) and all(isinstance(it, str) and it.strip() for it in claims):
        return list(dict.fromkeys(claims))
    return None
