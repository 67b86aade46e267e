"""Turns a run of a task's tests into a grade, or into an error if the agent is not to blame."""

from collections.abc import Awaitable, Sequence
from typing import Literal

from evalkit.catalog.judges import DEFAULT_JUDGE
from evalkit.core.context import Context
from evalkit.core.environment import Environment
from evalkit.core.errors import GraderError, SandboxWrecked, UnknownUser, UsageError
from evalkit.core.plugins import Grader
from evalkit.core.results import Attempt, Grade, Stop
from evalkit.core.task import Task, Verifier
from evalkit.graders.verifier import artifacts
from evalkit.graders.verifier.artifacts import Archives, collected
from evalkit.graders.verifier.run import (
    LOGS,
    NotSetUp,
    Outcome,
    TestRun,
    emptying,
    main_reward,
    note_files_of_image,
)
from evalkit.graders.verifier.symptoms import (
    Symptom,
    misses_work,
    reports_failure,
    rewards_only_a_pass,
    setup_failure,
)
from evalkit.sandbox.load import wait_for_cpus

_MOST_RERUNS, _MOST_PATIENCE_SEC = 2, 600
_FORGED = Grade(0.0, "a process that the agent left running writes reward files", flag="wrecked")


class VerifierGrader(Grader):
    reward: str | None = None
    """The key of reward.json that is the grade. By default `reward`, or else the only one."""
    judge: str = DEFAULT_JUDGE
    """For tests that call a model."""
    fail_on: tuple[Stop, ...] = ()
    """The endings that make an attempt a failure, whatever work it has left."""
    trust_zero: bool = False
    """Take a reward of 0 even from tests that could not install or find a program."""

    def task_judge_names(self, task: Task) -> Sequence[str]:
        is_judged = any(_verifier_of(part).phase.judge_keys for part in task.parts)
        return [self.judge] if is_judged else []

    def needs(self, task: Task) -> Literal["files", "sandbox"]:
        return "files" if task.verifier and task.verifier.environment else "sandbox"

    def environments(self, task: Task) -> Sequence[Environment]:
        verifiers = (_verifier_of(part) for part in task.parts)
        return [verifier.environment for verifier in verifiers if verifier.environment]

    def check(self, task: Task) -> None:
        for part in task.parts:
            _verifier_of(part)

    async def before_attempt(self, task: Task, context: Context) -> None:
        if not _verifier_of(task).environment:
            await note_files_of_image(context)

    async def collect(self, task: Task, context: Context) -> None:
        await artifacts.collect(_verifier_of(task), context)

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if attempt.stop in self.fail_on:
            ending = attempt.stop.replace("_", " ")
            return Grade(0.0, f"the benchmark fails an attempt that ends so: {ending}")
        tests = _Tests(_verifier_of(task), context, self.judge)
        outcome = await self._test_fairly(tests)
        if symptom := self._setup_failure(task, outcome):
            outcome = await self._after_setup_failure(symptom, task, tests) or outcome
        if outcome.is_forged:
            return _FORGED
        if outcome.rewards is None:
            control = await tests.without_work()
            if control.rewards is None and not symptom and _is_unwritten_zero(outcome, context):
                reason = "the tests failed, and write a reward only on a pass"
                return Grade(0.0, reason, failed_tests=outcome.failed_tests)
            _check_control(outcome, control)
            reason = f"{outcome.failure}, though they give a reward without the agent's work"
            return Grade(0.0, reason, flag="timed_out" if outcome.timed_out else "wrecked")
        value = main_reward(outcome.rewards, self.reward)
        reason, failed = f"the tests gave a reward of {value:g}", outcome.failed_tests
        return Grade(value, reason, outcome.rewards, failed_tests=failed if value < 1 else ())

    async def _after_setup_failure(
        self, symptom: Symptom, task: Task, tests: "_Tests"
    ) -> Outcome | None:
        """An outcome to count in place of the one with the symptom, if there is a better.

        Raises if the agent cannot be to blame. An error takes a failure out of the score, so a
        case that is in doubt keeps its 0.
        """
        failure = f"the tests failed before they reached the agent's work ({symptom.line!r})"
        control = await tests.without_work()
        shown = self._setup_failure(task, control)
        if shown and shown.is_sure and symptom.is_sure:
            raise _failed(f"{failure}, as they do without it. Check the network and the image")
        if symptom.is_sure and not shown:
            _check_control(Outcome(failure=failure), control)
        tests.context.note_incident("doubtful_setup")
        if shown or control.rewards is None:
            return None
        # Either the agent broke their set-up, or an outage has passed.
        return await self._test_fairly(tests)

    async def _test_fairly(self, tests: "_Tests") -> Outcome:
        """Run the tests, and again on the same work if they fail for want of their CPUs."""
        outcome = await tests.on_work()
        for _ in range(_MOST_RERUNS):
            if not (outcome.was_starved and self._has_failed(outcome)):
                break
            tests.context.note_incident("starved")
            patience_sec = min(2 * (tests.verifier.phase.timeout_sec or 0), _MOST_PATIENCE_SEC)
            outcome = await tests.on_work(patience_sec)
        return outcome

    def _has_failed(self, outcome: Outcome) -> bool:
        rewards = outcome.rewards or {}
        return not rewards.get(self.reward or "reward", any(rewards.values()))

    def _setup_failure(self, task: Task, outcome: Outcome) -> Symptom | None:
        if self.trust_zero or not self._has_failed(outcome):
            return None
        return setup_failure(outcome.output, outcome.script, task.prompt)


class _Tests:
    """A task's tests, to be run on one attempt's work or without it, as often as need be."""

    def __init__(self, verifier: Verifier, context: Context, judge: str) -> None:
        self.verifier, self.context, self._judge = verifier, context, judge
        self._last: Outcome | None = None

    async def on_work(self, patience_sec: float = 0) -> Outcome:
        """`patience_sec` is how long to wait first for the host to have their CPUs free."""
        if self._last:
            self.context.keep("verifier/earlier-test-stdout.txt", self._last.output.encode())
        if environment := self.verifier.environment:
            work = self._apart(environment, "verifier", collected(self.context), patience_sec)
        else:
            work = self._in_place(patience_sec)
        self._last = await _outcome_of(work)
        return self._last

    async def without_work(self) -> Outcome:
        """The control run, in a sandbox that no agent has touched."""
        environment = self.verifier.environment or self.context.sandbox.environment
        return await _outcome_of(self._apart(environment, "control", []))

    async def _in_place(self, patience_sec: float) -> Outcome:
        sandbox = self.context.sandbox
        tests = TestRun(self.verifier, sandbox, self.context, "verifier", self._judge)
        await wait_for_cpus(sandbox, patience_sec)
        # The agent's servers must stay up for the tests, so its processes cannot be killed.
        is_watched = await sandbox.has_background_work()
        if is_watched and await tests.catches_forger():
            return Outcome(is_forged=True)
        await tests.remove_planted_files()
        try:
            outcome = await tests.run(distrust_json=is_watched)
        finally:
            if not self.verifier.is_last:
                await tests.withdraw()
        if is_watched and any((outcome.rewards or {}).values()) and await tests.catches_forger():
            return Outcome(is_forged=True)
        return outcome

    async def _apart(
        self, environment: Environment, name: str, work: Archives, patience_sec: float = 0
    ) -> Outcome:
        async with self.context.open_sandbox(environment) as sandbox:
            await sandbox.administer(emptying(LOGS))
            await artifacts.restore(work, sandbox)
            await wait_for_cpus(sandbox, patience_sec)
            return await TestRun(self.verifier, sandbox, self.context, name, self._judge).run()


async def _outcome_of(run: Awaitable[Outcome]) -> Outcome:
    """The agent or the task may be to blame for each of these errors, so they are outcomes."""
    try:
        return await run
    except NotSetUp as error:
        return Outcome(failure=str(error))
    except (SandboxWrecked, UnknownUser) as error:
        return Outcome(failure=f"the tests' sandbox was unusable ({error})")


def _is_unwritten_zero(outcome: Outcome, context: Context) -> bool:
    """Whether the lack of a reward is the script's way to say no. If in doubt, that is noted."""
    if outcome.timed_out or not rewards_only_a_pass(outcome.script):
        return False
    if reports_failure(outcome.output):
        return True
    may_be_failure = outcome.exit_code == 1 or misses_work(outcome.output)
    if may_be_failure:
        context.note_incident("doubtful_setup")
    return may_be_failure


def _check_control(outcome: Outcome, control: Outcome) -> None:
    """Raise if tests that gave no reward fail without the agent's work too."""
    if control.rewards is None:
        again = "it is the same" if control.failure == outcome.failure else control.failure
        raise _failed(f"{outcome.failure}; without the agent's work, {again}")
    if control.rewards.get("reward", 0) < 0:
        raise _failed(f"{outcome.failure}; without the agent's work they report a crash")


def _failed(how: str) -> GraderError:
    """How they failed quotes what the tests printed, which may be a task's text."""
    return GraderError("the verifier failed", confidential=f": {how}")


def _verifier_of(task: Task) -> Verifier:
    if task.verifier is None:
        raise UsageError("the grader 'verifier' needs task folders: set `data.format: harbor`.")
    return task.verifier
