"""A judge checks the work against each of a task's criteria. The grade is the share that is met."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

from pydantic import PositiveInt, model_validator

from evalkit.core.concurrency import all_of
from evalkit.core.context import Context, Model
from evalkit.core.errors import JudgeOverflow, UsageError
from evalkit.core.results import NO_ANSWER, Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.templates import Template, render
from evalkit.core.text import one_line, quoted
from evalkit.graders.judged import AS_DATA, Judged, asking_for, grade_runaway
from evalkit.graders.verdicts import Verdict, ask, read_labels

_CALLS_AT_ONCE = 4
_PROMPT = """\
Decide whether a piece of work meets one criterion.

{as_data}

Task: {question}

Work: {reply}

Criterion: {criterion}

Judge this criterion alone. It is met only if the work itself fully satisfies it.{rules}

{asking}"""
_BATCH_PROMPT = """\
Decide which of some criteria a piece of work meets.

{as_data}

Task: {question}

Work: {reply}

Criteria:
{criteria}

Judge each criterion by itself. It is met only if the work itself fully satisfies it.{rules}

Respond with one JSON object and nothing else. Its keys are the criteria's numbers. Each value is \
an object with two keys: "reason", a short explanation, and "label", which is true if the \
criterion is met and false if it is not."""
_REMINDER = "\n\nAnswer with the JSON object alone, and give it an entry for every number."


class _Batch(NamedTuple):
    """The criteria of one call, which are judged on the same work."""

    work: str
    criteria: list[str]
    first: int
    """The place of the first of them among the task's."""


class Rubric(Judged):
    criteria: Template
    batch: PositiveInt | None = None
    """The most criteria of one call, whose reply labels each by its number."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if self.batch and self.verdict != "json":
            raise ValueError("a `batch` is answered with numbered labels, so remove `verdict`")
        return self

    def templates(self) -> Sequence[str]:
        return [*super().templates(), self.criteria]

    def check(self, task: Task) -> None:
        self._prompt(task, "", _Batch("", self.criteria_of(task)[:1], 0))
        self.system_of(task)

    def shown_target(self, task: Task) -> str:
        return "\n".join(f"- {criterion}" for criterion in self.criteria_of(task))

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        criteria = self.criteria_of(task)
        works = await self.work_for_each(len(criteria), task, attempt, context)
        if not any(work.strip() for work in works):
            return NO_ANSWER
        question, batches = self.question_of(task), self._batches(works, criteria)

        async def verdicts_of(judge: Model) -> list[Verdict]:
            calls = (partial(self._judge_batch, judge, task, question, it) for it in batches)
            return list(chain.from_iterable(await all_of(calls, _CALLS_AT_ONCE)))

        try:
            verdicts = await self.vote(verdicts_of, context)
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

    def criteria_of(self, task: Task) -> list[str]:
        given = render(self.criteria, task.fields)
        criteria = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if not criteria or not all(isinstance(each, str) and each.strip() for each in criteria):
            raise UsageError(
                "`criteria` must give a list of one or more texts, none of them empty."
            )
        return criteria

    def _batches(self, works: Sequence[str], criteria: Sequence[str]) -> list[_Batch]:
        batches: list[_Batch] = []
        for place, (work, criterion) in enumerate(zip(works, criteria, strict=True)):
            has_room = batches and len(batches[-1].criteria) < (self.batch or 1)
            if not (has_room and batches[-1].work == work):
                batches.append(_Batch(work, [], place))
            batches[-1].criteria.append(criterion)
        return batches

    async def _judge_batch(
        self, judge: Model, task: Task, question: str, batch: _Batch
    ) -> list[Verdict]:
        prompt = self._prompt(task, question, batch)
        if not self.batch:
            return [await self.ask_one(judge, task, prompt)]
        read = partial(read_labels, criteria=len(batch.criteria))
        options, system = self.sampling_for(judge.name), self.system_of(task)
        return await ask(judge, prompt, read, options, system=system, reminder=_REMINDER)

    def _prompt(self, task: Task, question: str, batch: _Batch) -> str:
        texts, criteria = {"question": question, "reply": batch.work}, batch.criteria
        own = {"batch": criteria} if self.batch else {"criterion": criteria[0]}
        if prompt := self.own_prompt(task, **texts, **own, criterion_index=batch.first):
            return prompt
        return (_BATCH_PROMPT if self.batch else _PROMPT).format(
            as_data=AS_DATA,
            rules=self.rules and f" {self.rules}",
            asking=asking_for("correct", "true if the criterion is met and false if it is not"),
            criterion=quoted(criteria[0]),
            criteria="\n".join(f"{number}. {quoted(it)}" for number, it in enumerate(criteria)),
            **{name: quoted(text) for name, text in texts.items()},
        )
