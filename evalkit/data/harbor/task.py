"""One task folder as a `Task`, with Harbor's rules for what a step inherits."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from evalkit.core.digest import digest_folder
from evalkit.core.environment import MAIN_SERVICE, Environment
from evalkit.core.errors import UsageError
from evalkit.core.messages import Message
from evalkit.core.task import Artifact, Hook, Phase, Solution, Step, Task, Verifier
from evalkit.core.text import read_text
from evalkit.data.harbor import environments
from evalkit.data.harbor.config import StepTable, read_task_file
from evalkit.data.harbor.variables import HostVariables, split_judge_keys

TASK_FILE = "task.toml"
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.I)
_UNSHARE = re.compile(rb"^[^#\n]*\bunshare(?: +-\S+)*? +(?:--user|--map-\w+|-[a-zA-Z]*[Ur])", re.M)
_PUBLISHED = Artifact("/logs/artifacts")
# DeepSWE's early layout makes its patch with this script. Without it, every task would score 0.
_LEGACY_HOOK, _LEGACY_HOOK_SEC = "pre_artifacts.sh", 300


class TaskFolder:
    """A task without steps is read as one step that sets nothing and lives in the task's folder."""

    def __init__(self, folder: Path, allowed_variables: Collection[str]) -> None:
        self._folder = folder
        self._allowed = allowed_variables
        self._host = HostVariables(allowed_variables)
        self._file = read_task_file(folder / TASK_FILE)
        self._judge_keys: tuple[str, ...] = ()
        if not (
            folder / "environment" / environments.COMPOSE_FILE
        ).exists():  # Sidecars have no gateway.
            self._judge_keys, variables = split_judge_keys(self._file.environment.env)
            environment = self._file.environment.model_copy(update={"env": variables})
            self._file = self._file.model_copy(update={"environment": environment})
        timeout_sec = self._file.verifier.timeout_sec
        whole = StepTable.model_validate({"name": "task", "verifier": {"timeout_sec": timeout_sec}})
        self._steps = self._file.steps or (whole,)

    def task(self, task_id: str, group: str) -> Task:
        file = self._file
        agents = [self._agent(step) for step in self._steps]
        verifiers = [self._verifier(step) for step in self._steps]
        phases = agents + [verifier.phase for verifier in verifiers if not verifier.environment]
        hooks = [hook for verifier in verifiers for hook in verifier.hooks]
        phases += [Phase(hook.user) for hook in hooks if hook.service == MAIN_SERVICE]
        table = file.environment
        environment = environments.environment_of(
            table, self._folder / "environment", table.docker_image, self._host
        )
        pairs = zip(self._steps, verifiers, strict=True)
        if any(self._runs_unshare(step) for step, verifier in pairs if not verifier.environment):
            environment = replace(environment, user_namespaces=True)
        whole = Task(
            id=task_id,
            digest=digest_folder(self._folder),
            messages=self._instruction(self._steps[0]).copy,
            fields=file.metadata,
            group=group or str(file.metadata.get("category", "")),
            environment=_fit_for(environment, phases),
            step_score=file.multi_step_reward_strategy,
            unmet="; ".join(filter(None, (*self._unsupported(), self._host.unmet))),
        )
        parts = [
            replace(
                whole,
                messages=self._instruction(step).copy,
                agent=agent,
                verifier=verifier,
                solution=self._solution(step),
            )
            for step, agent, verifier in zip(self._steps, agents, verifiers, strict=True)
        ]
        if not file.steps:
            return parts[0]
        return replace(whole, steps=tuple(map(self._step, file.steps, parts)))

    def _home(self, step: StepTable) -> Path:
        return self._folder / "steps" / step.name if self._file.steps else self._folder

    def _step(self, step: StepTable, task: Task) -> Step:
        files, least = self._home(step) / "workdir", step.min_reward
        return Step(
            name=step.name,
            task=task,
            files=files if files.is_dir() else None,
            healthcheck=environments.healthcheck_of(step.healthcheck),
            minimums=least if isinstance(least, dict) else {"reward": least},
        )

    def _instruction(self, step: StepTable) -> list[Message]:
        path = self._home(step) / "instruction.md"
        lines = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), read_text(path).split("\n"))
        if not (text := "\n".join(dropwhile(lambda line: not line.strip(), lines))):
            raise UsageError(f"{path} is empty. Write the task's instruction there.")
        return [Message("user", text)]

    def _agent(self, step: StepTable) -> Phase:
        own, inherited = step.agent, self._file.agent
        return Phase(
            user=own.user or inherited.user,
            timeout_sec=own.timeout_sec or inherited.timeout_sec,
            network=own.network or inherited.network,
            judge_keys=self._judge_keys,
        )

    def _solution(self, step: StepTable) -> Solution | None:
        if not (self._home(step) / "solution/solve.sh").is_file():
            return None
        host = HostVariables(self._allowed)
        variables = host.expand(self._file.solution.env)
        return Solution(self._home(step) / "solution", variables, host.unmet)

    def _verifier(self, step: StepTable) -> Verifier:
        own, inherited = step.verifier, self._file.verifier
        is_separate = (own.mode or inherited.mode) == "separate"
        table = (own.environment or inherited.environment) if is_separate else None
        judge_keys, variables = split_judge_keys(
            (table.env if table else {}) | inherited.env | own.env
        )
        judge_keys = tuple(dict.fromkeys((*self._judge_keys, *judge_keys)))
        phase = Phase(
            user=own.user or inherited.user,
            # Tests that get no key at all fail, and that would look like the model's failure.
            variables=self._host.expand(variables, needs_keys=not judge_keys),
            timeout_sec=own.timeout_sec,
            network=own.network or inherited.network,
            judge_keys=judge_keys,
        )
        environment, holds_tests = self._own_environment(step) if is_separate else (None, False)
        hooks = [Hook(**hook.model_dump()) for hook in (*inherited.collect, *own.collect)]
        if not hooks and (script := self._folder / _LEGACY_HOOK).is_file():
            hooks = [
                Hook(f"bash -c {shlex.quote(read_text(script))}", timeout_sec=_LEGACY_HOOK_SEC)
            ]
        if environment:
            # Harbor checks only the agent's sandbox, whose services the verifier's lacks.
            environment = replace(_fit_for(environment, [phase]), healthcheck=None)
            environment = replace(environment, user_namespaces=self._runs_unshare(step))
        return Verifier(
            phase=phase,
            tests=() if holds_tests else self._tests(step),
            environment=environment,
            hooks=tuple(hooks),
            artifacts=self._artifacts(step),
            is_last=step is self._steps[-1],
        )

    def _own_environment(self, step: StepTable) -> tuple[Environment, bool]:
        """A separate verifier's sandbox, and whether its image holds the tests."""
        own, inherited = step.verifier.environment, self._file.verifier.environment
        table = own or inherited or self._file.environment
        if own or inherited:
            table = table.model_copy(update={"env": split_judge_keys(table.env)[1]})
        candidates = [(own, self._home(step) / "tests")] if self._file.steps else []
        for stated, folder in [*candidates, (inherited, self._folder / "tests")]:
            image = stated.docker_image if stated else None
            if image or environments.has_build_file(folder):
                return environments.environment_of(table, folder, image, self._host), True
        image = self._file.environment.docker_image
        return environments.environment_of(
            table, self._folder / "environment", image, self._host
        ), False

    def _tests(self, step: StepTable) -> tuple[Path, ...]:
        folders = dict.fromkeys([self._folder / "tests", self._home(step) / "tests"])
        is_linux = self._file.environment.os == "linux"
        if is_linux and not any((folder / "test.sh").is_file() for folder in folders):
            raise UsageError(f"{self._home(step)} has no tests/test.sh to grade it with.")
        return tuple(folder for folder in folders if folder.is_dir())

    def _runs_unshare(self, step: StepTable) -> bool:
        """`task.toml` has no key for that need, so the tests' own scripts are read."""
        folders = {self._folder / "tests", self._home(step) / "tests"}
        scripts = (path for folder in folders for path in folder.glob("*.sh") if path.is_file())
        return any(_UNSHARE.search(script.read_bytes()) for script in scripts)

    def _artifacts(self, step: StepTable) -> tuple[Artifact, ...]:
        stated = [
            Artifact(**item.model_dump()) for item in (*self._file.artifacts, *step.artifacts)
        ]
        places = {(artifact.service, artifact.source) for artifact in stated}
        implied = [] if (MAIN_SERVICE, _PUBLISHED.source) in places else [_PUBLISHED]
        return tuple(dict.fromkeys(implied + stated))

    def _unsupported(self) -> Iterator[str]:
        verifiers = [self._file.verifier, *(step.verifier for step in self._steps)]
        tables = [self._file.environment, *filter(None, (v.environment for v in verifiers))]
        if any(table.os == "windows" for table in tables):
            yield "it needs Windows"
        if any(table.tpu for table in tables):
            yield "it needs a TPU"
        for tests in dict.fromkeys([self._folder / "tests", *self._folder.glob("steps/*/tests")]):
            for link in filter(Path.is_symlink, tests.rglob("*")):
                if not link.resolve().is_relative_to(tests.resolve()):
                    yield f"{link.relative_to(self._folder)} links outside its folder"


def _fit_for(environment: Environment, phases: Sequence[Phase]) -> Environment:
    networks = (p.network for p in phases if p.network and p.network != environment.network)
    return replace(
        environment,
        later_networks=tuple(dict.fromkeys(networks)),
        users=tuple(dict.fromkeys(phase.user for phase in phases if phase.user)),
    )
