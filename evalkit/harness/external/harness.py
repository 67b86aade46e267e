"""The `runner` harness: a definition that says how to start a runner and read its result."""

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, PositiveInt

from evalkit.catalog.config import InstalledRunner
from evalkit.core.context import Context
from evalkit.core.definition import RelativeFile
from evalkit.core.errors import EndpointError, JudgeError, RequestRefused, SetupError, TrialError
from evalkit.core.plugins import Harness
from evalkit.core.processes import plain_variables, run_on_host
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.core.templates import Template, render_command, render_text
from evalkit.core.text import one_line
from evalkit.graders.reported import SCORE_FILE
from evalkit.harness.external.results import Outputs, ResultFormat
from evalkit.harness.program import model_values

if TYPE_CHECKING:
    from evalkit.gateway.guest import Guest

_LOG_LIMIT = 4 << 20


class Runner(Harness):
    replies_when_cut: ClassVar[bool] = False
    runs_on_workers: ClassVar[bool] = False

    source: str
    """Where its makers say how to install it."""
    version: str = ""
    """How the output of `version_command` must start."""
    version_command: str = "git rev-parse HEAD"
    command: Template
    variables: dict[str, Template] = Field(default_factory=dict)
    files: dict[str, Template] = Field(default_factory=dict)
    script: RelativeFile | None = None
    judges: dict[str, str] = Field(default_factory=dict)
    """What the templates call each, and its name in evalkit.yaml."""
    reads: tuple[str, ...] = ()
    """The host's variables that it needs, such as the keys of its own tools."""
    calls_from_containers: bool = False
    has_time_limit: bool = False
    """It stops its agent by a clock of its own, and so may end in the middle of a call."""
    at_once: PositiveInt = 32
    options: dict[str, str] = Field(default_factory=dict)
    results: ResultFormat | None = None
    """Without it, the runner writes a reply for the row's grader."""
    installed: InstalledRunner | None = Field(default=None, exclude=True)
    """From evalkit.yaml."""

    def judge_names(self) -> Sequence[str]:
        return list(self.judges.values())

    @property
    def most_at_once(self) -> int:
        return (self.installed and self.installed.at_once) or self.at_once

    async def run(self, task: Task, context: Context) -> Attempt:
        from evalkit.gateway.server import open_gateway

        assert self.installed
        async with AsyncExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evalkit-")))
            address = str(self.installed.listen or "127.0.0.1")
            gateway = await stack.enter_async_context(open_gateway(host=address))
            model = gateway.admit(context.model)
            judges = {
                it: gateway.admit(context.judges(name)[0]) for it, name in self.judges.items()
            }
            values = self._values(task, context, scratch) | {
                "url": gateway.url,
                "token": model.token,
                "judges": {
                    it: {"token": g.token, "model": g.model.name} for it, g in judges.items()
                },
            }
            work = self._start(values, scratch, context)
            for guest in (model, *judges.values()):
                work = guest.watch(work)
            ending = await work
            self._check_calls(model, list(judges.values()), ending)
            return self._attempt(task, scratch, context, ending)

    def _values(self, task: Task, context: Context, scratch: Path) -> dict[str, Any]:
        assert self.installed
        return model_values(context.model) | {
            "task": task.id,
            "repeat": context.repeat,
            "prompt": task.prompt,
            "fields": dict(task.fields),
            "options": self.options,
            "folder": str(self.installed.folder),
            "scratch": str(scratch),
            "output": str(scratch / "output"),
            "reply_file": str(scratch / "reply.md"),
            "script": str(self.script),
            "settings_file": str(scratch / "settings.json"),
        }

    async def _start(self, values: dict[str, Any], scratch: Path, context: Context) -> str:
        """Gives its last words if it fails."""
        assert self.installed
        (scratch / "output").mkdir()
        (scratch / "settings.json").write_text(json.dumps(values, default=str))
        for name, template in self.files.items():
            (scratch / Path(name).name).write_text(render_text(template, values))
        variables = plain_variables()
        variables |= {name: os.environ[name] for name in (*self.reads, *self.installed.variables)}
        variables |= {name: render_text(text, values) for name, text in self.variables.items()}
        # The gateway is on this machine, where a proxy would not find it.
        direct = [
            variables.get("NO_PROXY") or variables.get("no_proxy"),
            values["url"][7:].split(":")[0],
        ]
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, direct)))
        argv = ["bash", "-ec", render_command(self.command, values)]
        with tempfile.TemporaryFile() as log:
            try:
                status = await run_on_host(argv, log, variables, self.installed.folder)
            finally:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_LIMIT))
                context.keep("runner/log.txt", printed := log.read())
        last_words = one_line(printed[-400:].decode(errors="replace"), 400)
        return f"; it exited with {status}: {last_words}" if status else ""

    def _check_calls(self, model: "Guest", judges: Sequence["Guest"], ending: str) -> None:
        """Runners turn a failed call into a score of zero, so what the gateway saw comes first."""
        for judge in judges:
            if judge.unanswered or judge.unresolved:
                why = judge.unresolved or "it was refused or given up on, and not made again"
                raise JudgeError(f"a call to the runner's judge had no reply: {why}")
        if isinstance(failure := model.unresolved, RequestRefused):
            raise TrialError(f"a call of the runner's had no reply: {failure}")
        if isinstance(failure, EndpointError) and not self.has_time_limit:
            raise failure
        if model.last is None and not failure:
            raise SetupError(f"the runner never called the model through the gateway{ending}")

    def _attempt(self, task: Task, scratch: Path, context: Context, ending: str) -> Attempt:
        if self.results:
            try:
                return _scored(Outputs(scratch / "output", self.results), task, 0, context)
            except TrialError as error:
                raise TrialError(f"{error}{ending}") from None
        if ending or not (reply := scratch / "reply.md").is_file():
            raise TrialError(f"the runner left no reply{ending}")
        return Attempt(reply.read_text("utf-8", "replace").strip())


class Imported(Harness):
    """Reads the output folder of a run that was made elsewhere."""

    calls_model: ClassVar[bool] = False
    runs_on_workers: ClassVar[bool] = False

    folder: Path
    results: ResultFormat

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(self.folder, self.results)

    def fingerprint(self) -> dict[str, Any]:
        # A file that came later could shift a task's results, so that one was counted twice.
        return super().fingerprint() | {"result_files": self._outputs.digest}

    async def run(self, task: Task, context: Context) -> Attempt:
        return _scored(self._outputs, task, context.repeat, context)


def _scored(outputs: Outputs, task: Task, number: int, context: Context) -> Attempt:
    score, file = outputs.result(task.id, number)
    context.keep(f"runner/{file.name}", file.read_bytes())
    context.keep(SCORE_FILE, repr(score).encode())
    return Attempt()
