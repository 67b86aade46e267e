"""The `runner` harness: a definition that says how to start a runner and read its result."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt

from evalkit.catalog.config import InstalledRunner
from evalkit.core.bulk import in_bulk_thread, scratch_folder
from evalkit.core.context import Context
from evalkit.core.definition import Definition, RelativeFile
from evalkit.core.errors import (
    ContentFiltered,
    ContextOverflow,
    EndpointError,
    JudgeError,
    RequestRefused,
    SetupError,
    TrialError,
    UsageError,
)
from evalkit.core.messages import Message
from evalkit.core.plugins import Harness
from evalkit.core.processes import run_on_host
from evalkit.core.results import Attempt, Stop
from evalkit.core.secrets import redact_bytes
from evalkit.core.task import Task
from evalkit.core.templates import Template, render_command, render_text
from evalkit.core.text import one_line
from evalkit.graders.reported import SCORE_FILE
from evalkit.harness.external.results import Outputs, Result, ResultFormat
from evalkit.harness.external.variables import HostVariables
from evalkit.harness.program import model_values

if TYPE_CHECKING:
    from evalkit.gateway.guest import Guest

_LOG_LIMIT = 4 << 20
_STOPS: dict[type, Stop] = {ContextOverflow: "overflow", ContentFiltered: "filtered"}


class Check(Definition):
    """A command that must succeed before the run. It gets a trial's files and variables."""

    run: Template
    prints: tuple[str, ...] = ()
    """Words that its output must hold, such as flags in a help text."""
    lists_tasks: bool = False
    """It prints the ids of the tasks that cannot run, which are then left out."""
    otherwise: Template
    """What is wrong if it fails, or with the tasks that it lists, and how to fix that."""


class Runner(Harness):
    """Starts a benchmark's own program for each trial, behind a gateway.

    The excluded fields shape no result, so a change to them strands no run.
    """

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
    python_startup: RelativeFile | None = Field(default=None, exclude=True)
    """A file that its Python runs first, to mend how it stops without changing its install."""
    judges: dict[str, str] = Field(default_factory=dict)
    """What the templates call each, and its name in evalkit.yaml."""
    reads: tuple[str, ...] = ()
    """The host's variables that it needs, such as the keys of its own tools."""
    secret_file: str = Field(default="", exclude=True)
    """A dotenv file in its folder. It gets those variables, and `reads` may be among them."""
    withheld: tuple[str, ...] = Field(default=(), exclude=True)
    """Patterns for the file's variables that it does not get, as it would hand them to agents."""
    public: tuple[str, ...] = Field(default=(), exclude=True)
    """Patterns for the variables that are no secrets, and that the model may have to repeat."""
    programs: tuple[str, ...] = Field(default=(), exclude=True)
    """The commands that it needs on the host."""
    checks: tuple[Check, ...] = Field(default=(), exclude=True)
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
        # The runner first calls a judge after hours of work, which cannot be graded again.
        for name in dict.fromkeys(self.judge_names()):
            await context.judges(name)[0].complete([Message("user", "Reply with the word OK.")])
        async with AsyncExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evalkit-")))
            address = str(self.installed.listen or "127.0.0.1")
            gateway = await stack.enter_async_context(open_gateway(host=address))
            model = gateway.admit(context.model)
            judges = {
                it: gateway.admit(context.judges(name)[0]) for it, name in self.judges.items()
            }
            values = self.values(task, scratch) | model_values(context.model)
            values |= {
                "repeat": context.repeat,
                "url": gateway.url,
                "token": model.token,
                "judges": {
                    it: {"token": g.token, "model": g.model.name} for it, g in judges.items()
                },
            }
            host = self.host_variables()
            work = self._start(values, host, context)
            for guest in (model, *judges.values()):
                work = guest.watch(work)
            ending = await work
            self._check_calls(model, list(judges.values()), ending)
            if not self.results:
                return _replied(scratch / "reply.md", ending)
            stop = _STOPS.get(type(model.unresolved), "done")
            try:
                outputs = Outputs(scratch / "output", self.results)
                result = await in_bulk_thread(outputs.result, task.id, 0, stop)
            except TrialError as error:
                raise TrialError(host.scrub(f"{error}{ending}".encode()).decode()) from None
            content = await in_bulk_thread(host.scrub, result.content)
            return await _scored(replace(result, content=content), context, stop)

    def host_variables(self) -> HostVariables:
        """What a bound runner gets from the host. Raises `UnmetNeed`."""
        assert self.installed
        file = self.installed.folder / self.secret_file if self.secret_file else None
        needed = dict.fromkeys((*self.reads, *self.installed.variables))
        return HostVariables.read(needed, file, self.withheld, self.public)

    def values(self, task: Task, scratch: Path) -> dict[str, Any]:
        """The templates' values, apart from those of the model and the gateway."""
        assert self.installed
        return {
            "task": task.id,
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

    def prepare(self, values: dict[str, Any], host: HostVariables) -> dict[str, str]:
        """Write a trial's files, and give the variables that it starts with."""
        scratch = Path(values["scratch"])
        (scratch / "output").mkdir()
        (scratch / "settings.json").write_text(json.dumps(values, default=str))
        for name, template in self.files.items():
            (scratch / Path(name).name).write_text(render_text(template, values))
        own = {name: render_text(text, values) for name, text in self.variables.items()}
        variables = host.given | own
        if self.python_startup:
            shutil.copyfile(self.python_startup, scratch / "sitecustomize.py")
            paths = filter(None, (str(scratch), variables.get("PYTHONPATH")))
            variables["PYTHONPATH"] = os.pathsep.join(paths)
        # The gateway is on this machine, where a proxy would not find it.
        direct = [
            variables.get("NO_PROXY") or variables.get("no_proxy"),
            urlsplit(values["url"]).hostname,
        ]
        return variables | dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, direct)))

    async def _start(self, values: dict[str, Any], host: HostVariables, context: Context) -> str:
        """Run the command, and give its last words if it fails."""
        assert self.installed
        variables = self.prepare(values, host)
        argv = ["bash", "-ec", render_command(self.command, values)]
        with tempfile.TemporaryFile() as log:
            try:
                status = await run_on_host(argv, log, variables, self.installed.folder)
            finally:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_LIMIT))
                context.keep("runner/log.txt", printed := host.scrub(log.read()))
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

    def refuse_mixed_models(self) -> None:
        """Raise `UsageError` if the score would be a mix of several models' results."""
        if len(models := self._outputs.models()) > 1:
            listed = ", ".join(f"{model} (in {file})" for model, file in models.items())
            raise UsageError(
                f"{self.folder} holds the results of {len(models)} models: "
                f"{one_line(listed, 600)}. Give --results a folder with those of one."
            )

    async def run(self, task: Task, context: Context) -> Attempt:
        return await _scored(self._outputs.result(task.id, context.repeat), context)


async def _scored(result: Result, context: Context, stop: Stop = "done") -> Attempt:
    name = f"runner/{result.file_name}"
    if len(result.content) <= _LOG_LIMIT:
        context.keep(name, result.content)
    else:
        async with scratch_folder() as scratch:
            file = scratch / "result"
            await in_bulk_thread(lambda: file.write_bytes(redact_bytes(result.content)))
            await context.keep_file(name, file)
    context.keep(SCORE_FILE, repr(result.score).encode())
    return Attempt(stop=stop)


def _replied(file: Path, ending: str) -> Attempt:
    if ending or not file.is_file():
        raise TrialError(f"the runner left no reply{ending}")
    return Attempt(file.read_text("utf-8", "replace").strip())
