"""A judge model compares the reply with the target."""

import re
from collections.abc import Sequence

from evalkit.core.context import Context, Model
from evalkit.core.errors import JudgeOverflow, UsageError
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import one_line, quoted
from evalkit.graders.extraction import last_box
from evalkit.graders.judged import AS_DATA, Judged, asking_for, grade_runaway
from evalkit.graders.verdicts import Verdict

_PROMPT = """\
Decide whether a reply answers a question correctly, going by the reference answer alone.

{as_data}

Question: {question}

Reference answer: {target}

Reply: {reply}

The reply is correct if the final answer that it commits to means the same as the reference \
answer. Wording and format do not matter. A reply that gives no final answer, or several that \
conflict, is not correct.{rules}

{asking}"""
_CONFIDENCE = re.compile(
    r"""(?i)\bconfidence(?: score| level)?[*"\] ]*+:[\s*]*+[^\d\n]{0,20}?"""
    r"(\d{1,3}(?:\.\d+)?)(?!\d)( ?\\?%)?"
)


def built_in_prompt(question: str, target: str, reply: str, rules: str = "") -> str:
    texts = {"question": quoted(question), "target": quoted(target), "reply": quoted(reply)}
    return _PROMPT.format(
        as_data=AS_DATA, rules=rules and f" {rules}", asking=asking_for("correct"), **texts
    )


class Judge(Judged):
    boxed: bool = False
    """The judge sees only the reply's last box."""
    confidence: bool = False
    """Keep the confidence that the reply states, for the calibration error."""

    def metrics_beside(self) -> Sequence[str]:
        return ["calibration"] if self.confidence else []

    def check(self, task: Task) -> None:
        if task.target is None and not self.prompt:
            raise UsageError("the grader 'judge' needs a `target`, or a `prompt` of its own.")
        if self.prompt or self.question:
            self._prompt(task, "")
        self.system_of(task)

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        reply = last_box(attempt.reply) if self.boxed else attempt.reply
        if not reply.strip():
            return NO_ANSWER
        prompt = self._prompt(task, reply)

        async def verdicts_of(judge: Model) -> list[Verdict]:
            return [await self.ask_one(judge, task, prompt)]

        try:
            [verdict] = await self.vote(verdicts_of, context)
        except JudgeOverflow as overflow:
            if self.boxed:  # A box is short, however long the reply.
                raise
            return grade_runaway(attempt, overflow)
        extras = {"confidence": _confidence(reply, verdict.reasoning)} if self.confidence else {}
        answer = one_line(reply) if self.boxed else None
        return Grade(float(verdict.correct), verdict.reasoning, extras, answer=answer)

    def _prompt(self, task: Task, reply: str) -> str:
        question = self.question_of(task)
        own = self.own_prompt(task, question=question, reply=reply, target=task.target)
        return own or built_in_prompt(question, str(task.target), reply, self.rules)


def _confidence(reply: str, verdict: str) -> float:
    """As the judge read it, else as the reply states it. HLE takes silence for certainty."""
    shares = (
        float(number) / (1 if not percent and re.fullmatch(r"0\.\d+|1\.0+", number) else 100)
        for number, percent in _CONFIDENCE.findall(f"{reply}\n{verdict}")
    )
    return [1.0, *(share for share in shares if share <= 1)][-1]
