"""A judge checks the work against each of a task's criteria. The grade is the share that is met."""

from collections.abc import Iterable, Sequence
from functools import partial

from evalkit.core.concurrency import all_of
from evalkit.core.context import Context
from evalkit.core.errors import JudgeOverflow, UsageError
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.templates import Template, render
from evalkit.core.text import one_line, quoted
from evalkit.graders.judged import AS_DATA, Judged, asking_for, grade_runaway

_CALLS_AT_ONCE = 4
_PROMPT = """\
Decide whether a piece of work meets one criterion.

{as_data}

Task: {question}

Work: {reply}

Criterion: {criterion}

Judge this criterion alone. It is met only if the work itself fully satisfies it.{rules}

{asking}"""


class Rubric(Judged):
    criteria: Template

    def templates(self) -> Sequence[str]:
        return [*super().templates(), self.criteria]

    def check(self, task: Task) -> None:
        self._prompt(task, "", "", self._criteria(task)[0])

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        criteria = self._criteria(task)
        works = await self.work_for_each(len(criteria), task, attempt, context)
        if not any(work.strip() for work in works):
            return NO_ANSWER
        prompts = map(partial(self._prompt, task, self.question_of(task)), works, criteria)
        calls = (partial(self.ask, prompt, context) for prompt in prompts)
        try:
            verdicts = await all_of(calls, _CALLS_AT_ONCE)
        except JudgeOverflow as overflow:
            if self.needs(task) != "reply":  # The judge was shown files.
                raise
            return grade_runaway(attempt, overflow)
        met = sum(verdict.correct for verdict in verdicts)
        reasons = (
            f"{'Met' if verdict.correct else 'Not met'}: {one_line(criterion, 200)} "
            f"({one_line(verdict.reasoning)})"
            for criterion, verdict in zip(criteria, verdicts, strict=True)
        )
        reason = "\n".join([f"{met} of {len(criteria)} criteria are met", *reasons])
        return Grade(met / len(criteria), reason, {"met": met, "criteria": len(criteria)})

    async def work_for_each(
        self, criteria: int, task: Task, attempt: Attempt, context: Context
    ) -> list[str]:
        """What the judge is shown with each criterion."""
        return [attempt.reply] * criteria

    def _criteria(self, task: Task) -> list[str]:
        given = render(self.criteria, task.fields)
        criteria = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if not criteria or not all(isinstance(each, str) and each.strip() for each in criteria):
            raise UsageError(
                "`criteria` must give a list of one or more texts, none of them empty."
            )
        return criteria

    def _prompt(self, task: Task, question: str, reply: str, criterion: str) -> str:
        texts = {"question": question, "reply": reply, "criterion": criterion}
        return self.own_prompt(task, **texts) or _PROMPT.format(
            as_data=AS_DATA,
            rules=self.rules and f" {self.rules}",
            asking=asking_for("correct", "true if the criterion is met and false if it is not"),
            **{name: quoted(text) for name, text in texts.items()},
        )
