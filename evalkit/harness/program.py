"""The `program` harness: an agent program, run in the task's sandbox against the gateway."""

import asyncio
import json
import logging
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from evalkit.core.archives import pack_files
from evalkit.core.concurrency import shielded
from evalkit.core.context import Context, Model
from evalkit.core.definition import Definition, RelativeFile
from evalkit.core.environment import McpServer, Mount
from evalkit.core.errors import CannotResume, EvalkitError, SetupError, UnmetNeed, suggest
from evalkit.core.messages import Message
from evalkit.core.plugins import Harness
from evalkit.core.results import Attempt, Deviation
from evalkit.core.sandbox import Sandbox
from evalkit.core.task import Task
from evalkit.core.templates import Template, field_names, render_command, render_text
from evalkit.core.text import one_line
from evalkit.data.fetch.programs import Packages, install
from evalkit.endpoint.settings import CARD_SAMPLING
from evalkit.gateway.alignment import RESUME_PROMPT
from evalkit.harness.single_turn import attempt_from

_CHECK_SEC = 120
if TYPE_CHECKING:
    from evalkit.gateway.guest import Guest
ROOT = "/opt/evalkit/agent"
HOME = "/logs/agent"
PROMPT, REPLY, OUTPUT = "prompt.md", "reply.md", "output.txt"
SCRIPT, SETTINGS, LATER_PROMPT = "script", "settings.json", "resume.md"
STEP_LIMIT_STATUS = 86
CONSTANTS = {
    "root": ROOT,
    "home": HOME,
    "prompt_file": f"{HOME}/{PROMPT}",
    "reply_file": f"{HOME}/{REPLY}",
    "script": f"{HOME}/{SCRIPT}",
    "settings_file": f"{HOME}/{SETTINGS}",
    "step_limit_status": STEP_LIMIT_STATUS,
}
NAMES = frozenset(
    (
        *CONSTANTS,
        *("url", "token", "model", "effort", "context_window", "max_tokens", "system", "options"),
        *("workdir", "is_online", "mcp_servers", "skills_dir", "is_resumed", "output_file"),
    )
)


def _with_known_names(template: str) -> str:
    for name in field_names(template) - NAMES:
        raise ValueError(f"templates have no value '{name}'. {suggest(name, NAMES)}")
    return template


def _inside_home(name: str) -> str:
    if name.startswith("/") or ".." in Path(name).parts:
        raise ValueError("give a path inside the program's home folder, such as config.toml")
    return name


_Template = Annotated[Template, AfterValidator(_with_known_names)]
_HomePath = Annotated[str, AfterValidator(_inside_home)]
_Text = Annotated[str, StringConstraints(min_length=1)]
_CommandName = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]


class Resume(Definition):
    """How a program goes on with the session that it has stored under its home folder."""

    replace: dict[_Text, _Template] = Field(default_factory=dict)
    """Texts of `command`, each with what stands in its place when the program is resumed."""
    prepare: _Template = ""
    """Lines of shell that come before the command, in the same shell."""
    hide: tuple[_Text, ...] = ()
    """How each message begins that it adds after its prompt, and that the model should not see."""
    lag_sec: float = Field(default=1.0, ge=0)
    """How long after the program calls the model its session may still be incomplete on disk."""

    def adapt(self, command: str) -> str:
        """The template of the command that resumes the program."""
        for old, new in self.replace.items():
            command = command.replace(old, new, 1)
        return f"{self.prepare}\n{command}"


class Program(Harness):
    install: Packages = Field(default_factory=Packages)
    probe: _Template = ""
    """A quick command that fails in an image on which the program cannot work."""
    command: _Template
    variables: dict[str, _Template] = Field(default_factory=dict)
    files: dict[_HomePath, _Template] = Field(default_factory=dict)
    script: RelativeFile | None = None
    takes_system: bool = False
    """Whether it passes `system` on. Otherwise a task's system prompt heads the prompt file."""
    provides: dict[_CommandName, _Template] = Field(default_factory=dict)
    """Commands to add to an image that lacks them, each with the command line that it runs."""
    lacks_online: tuple[str, ...] = ()
    """Its tools that cannot work through the gateway, which matters where there is a network."""
    output: _HomePath = OUTPUT
    """Takes what the program prints. Some verifiers read it, by the name that Harbor gives it."""
    logs: tuple[_HomePath, ...] = ()
    mcp: tuple[Literal["stdio", "sse", "streamable-http"], ...] = ()
    """The transports of the MCP servers that the definition passes on."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Whatever a row may want to set, for the templates."""
    resume: Resume | None = None
    """Without it, the program is not checkpointed."""

    @model_validator(mode="after")
    def _resumes_with_a_template(self) -> Self:
        """A text to replace may also occur between braces, which would show only at a resume."""
        try:
            if self.resume:
                TypeAdapter(_Template).validate_python(self.resume.adapt(self.command))
        except ValidationError:
            raise ValueError(
                "`resume.replace` changes part of a {{ ... }} in `command`. Give it a longer text"
            ) from None
        return self

    def fingerprint(self) -> dict[str, Any]:
        # It has no bearing on an unbroken attempt, and a resumed one is marked as such.
        return {name: value for name, value in super().fingerprint().items() if name != "resume"}

    def can_resume(self, task: Task) -> bool:
        if self.resume is None:
            return False
        # No error, since a row that gives a bundled agent another command may leave the texts out.
        missing = [text for text in self.resume.replace if text not in self.command]
        if missing:
            _warn_of_missing_text(missing[0])
        return not missing

    @property
    def _output_file(self) -> str:
        return shlex.quote(f"{HOME}/{self.output}")

    def needs_sandbox(self, task: Task | None) -> bool:
        return True

    def check(self, task: Task) -> None:
        for server in task.environment.mcp_servers if task.environment else ():
            if server.transport not in self.mcp:
                raise UnmetNeed(f"the agent program takes no {server.transport} MCP server")

    def deviations(self, tasks: Sequence[Task]) -> Sequence[Deviation]:
        networks = (
            part.agent.network or task.environment.network
            for task in tasks
            if task.environment
            for part in task.parts
        )
        if not (self.lacks_online and any(network.mode == "public" for network in networks)):
            return ()
        actual = f"all but {' and '.join(self.lacks_online)}"
        return [Deviation("agent's tools", "all", actual, "trial")]

    def downloads(self) -> Sequence[str]:
        return () if self.install.folder.is_dir() else self.install.all[:1]

    async def fetch(self) -> Sequence[Mount]:
        if not self.install.all:
            return ()
        return [Mount(await asyncio.to_thread(install, self.install), ROOT)]

    async def run(self, task: Task, context: Context) -> Attempt:
        from evalkit.gateway.server import open_gateway

        sandbox = context.sandbox
        async with open_gateway(sandbox) as gateway:
            guest = gateway.admit(context.model)
            is_resumed = self._follow(task, context, guest)
            values = {
                **CONSTANTS,
                **model_values(context.model),
                **sandbox_values(sandbox, task),
                "url": gateway.url,
                "token": guest.token,
                "system": "\n\n".join(m.text for m in task.messages() if m.role == "system"),
                "options": self.options,
                "is_resumed": is_resumed,
                "output_file": f"{HOME}/{self.output}",
            }
            if is_resumed:
                values["prompt_file"] = f"{HOME}/{LATER_PROMPT}"
            await self._furnish(task, context, values)
            await _await_mcp_servers(task, sandbox)
            try:
                exit_code = await guest.watch(self._start(task, sandbox, values))
            finally:
                await shielded(self._keep_logs(context))
        said = await sandbox.administer(f"cat {HOME}/{REPLY} 2>&-")
        output = await sandbox.administer(f"tail -c 600 {self._output_file}")
        if is_resumed and not (guest.last or guest.unresolved):
            raise CannotResume(
                f"the agent program exited with status {exit_code} instead of resuming",
                confidential=f": {one_line(output.output, 600)}",
            )
        return attempt_of(guest, exit_code, said.output if said.ok else "", output.output)

    def _follow(self, task: Task, context: Context, guest: "Guest") -> bool:
        """Let the attempt be checkpointed if it can be, and say whether it goes on from one."""
        from evalkit.gateway.resuming import SERVERS_RESTARTED, Session

        if not (self.resume and self.can_resume(task)):
            return False
        session = Session(context.model, context.checkpoints, self.resume.lag_sec, self.resume.hide)
        guest.join(session, context.transcript() if session.is_resumed else ())
        servers = context.sandbox.environment.mcp_servers
        if session.is_resumed and any(server.transport == "stdio" for server in servers):
            session.tell(SERVERS_RESTARTED)
        return session.is_resumed

    async def _furnish(self, task: Task, context: Context, values: Mapping[str, Any]) -> None:
        sandbox, notice = context.sandbox, context.checkpoints.notice
        # After a resume it would judge the agent's changes, and leave the task out for them.
        if self.probe and not values["is_resumed"]:
            probe = render_command(self.probe, values)
            result = await sandbox.run(probe, user=task.agent.user, timeout_sec=_CHECK_SEC)
            if result.timed_out:
                raise SetupError(f"the agent program did not start within {_CHECK_SEC} s")
            if not result.ok:
                raise UnmetNeed(
                    "the agent program cannot run on its image, which must have glibc 2.28 or "
                    f"later (Alpine has none) and bash: {one_line(result.output[-300:])}"
                )
        messages = [m for m in task.messages() if not (self.takes_system and m.role == "system")]
        if notice and not values["is_resumed"]:  # It was an earlier step's work that lost them.
            messages.append(Message("user", notice))
        files = prompt_files(messages)
        files |= {name: render_text(text, values).encode() for name, text in self.files.items()}
        if values["is_resumed"]:
            files[LATER_PROMPT] = RESUME_PROMPT.text.encode()
        if self.script:
            files[SCRIPT] = self.script.read_bytes()
            files[SETTINGS] = json.dumps(values).encode()
        await sandbox.upload(pack_files(files), HOME)
        await sandbox.administer(f"rm -f {HOME}/{REPLY}; chmod -R a+rwX {HOME}")
        if self.provides:
            await sandbox.administer(_adding_commands(self.provides, values))

    async def _start(self, task: Task, sandbox: Sandbox, values: Mapping[str, Any]) -> int | None:
        own = {name: render_text(text, values) for name, text in self.variables.items()}
        command, redirect = self.command, ">"
        if self.resume and values["is_resumed"]:
            command, redirect = self.resume.adapt(command), ">>"
        result = await sandbox.run(
            f"{{\n{render_command(command, values)}\n}} {redirect}{self._output_file} 2>&1",
            user=task.agent.user,
            variables={**task.agent.variables, **own},
        )
        return result.exit_code

    async def _keep_logs(self, context: Context) -> None:
        """Also after a timeout or an outage, when they are wanted most."""
        with suppress(EvalkitError):
            await context.sandbox.settle()
        with suppress(EvalkitError), tempfile.TemporaryDirectory() as scratch:
            output = await context.sandbox.administer(f"cat {self._output_file}")
            context.keep(f"agent/{OUTPUT}", output.output.encode())
            for name in self.logs:
                if await context.sandbox.download(f"{HOME}/{name}", kept := Path(scratch, "log")):
                    await context.keep_file(f"agent/{name}.tar", kept)


@cache
def _warn_of_missing_text(text: str) -> None:
    logging.getLogger("evalkit").warning(
        f"Warning: the agent gets no checkpoints, since its `command` lacks '{text}', which its "
        "`resume.replace` names."
    )


def _adding_commands(commands: Mapping[str, str], values: Mapping[str, Any]) -> str:
    """A script that puts them in /usr/bin, where the real package replaces one if it is installed.

    They stay for a shared verifier, which may run a solution that calls them.
    """
    lines = []
    for name, template in commands.items():
        script = shlex.quote(f'#!/bin/sh\nexec {render_command(template, values)} "$@"\n')
        add = f"printf %s {script} > /usr/bin/{name} && chmod 755 /usr/bin/{name}"
        lines.append(f"command -v {name} || {{ mkdir -p /usr/bin && {add}; }}")
    return "\n".join(lines)


async def _await_mcp_servers(task: Task, sandbox: Sandbox) -> None:
    """Most programs would go on without a server's tools, and the model would take the blame."""
    for server in sandbox.environment.mcp_servers:
        from evalkit.harness.tools.mcp.connection import Connection
        from evalkit.harness.tools.mcp.transports import Link

        connection = Connection(Link(server, sandbox, task.agent))
        try:
            await connection.tools()
        finally:
            await connection.close()


def attempt_of(guest: "Guest", exit_code: int | None, reply: str, output: str) -> Attempt:
    """Raises if the model had no fair try, and for an overflow, as a built-in harness would."""
    if guest.unresolved:
        raise guest.unresolved
    if guest.last is None:
        raise SetupError(
            f"the agent program exited with status {exit_code} before it called the model",
            confidential=f": {one_line(output, 600)}",
        )
    attempt = attempt_from(guest.last)
    stop = attempt.stop
    if exit_code and stop == "done":
        stop = "step_limit" if exit_code == STEP_LIMIT_STATUS else "gave_up"
    return Attempt(reply.strip() or attempt.reply, stop)


def model_values(model: Model) -> dict[str, Any]:
    sampling = {**CARD_SAMPLING, **model.sampling}
    return {
        "model": model.name,
        "effort": sampling["reasoning_effort"],
        "context_window": model.context_window,
        # Programs set the cap aside from the window, and would be left with no room.
        "max_tokens": min(sampling["max_tokens"], model.context_window // 4),
    }


def sandbox_values(sandbox: Sandbox, task: Task) -> dict[str, Any]:
    environment = sandbox.environment
    return {
        "workdir": sandbox.workdir,
        "is_online": (task.agent.network or environment.network).mode == "public",
        "mcp_servers": {server.name: _mcp_entry(server) for server in environment.mcp_servers},
        "skills_dir": environment.skills_dir or "",
    }


def _mcp_entry(server: McpServer) -> dict[str, Any]:
    """As under `mcpServers` in the configuration that most programs share."""
    kind = dict.fromkeys(("type", "transport"), server.transport.removeprefix("streamable-"))
    if server.transport == "stdio":
        return {**kind, "command": server.command[0], "args": list(server.command[1:])}
    return {**kind, "url": server.url, "headers": dict(server.headers)}


def prompt_files(messages: Sequence[Message]) -> dict[str, bytes]:
    """The prompt, and its images as files that it names."""
    files: dict[str, bytes] = {}
    texts = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, str):
            texts.append(part)
        else:
            name = f"image-{len(files) + 1}.{part.media_type.removeprefix('image/')}"
            files[name] = part.data
            texts.append(f"[Image: {HOME}/{name}]")
    return files | {PROMPT: "\n\n".join(texts).encode()}
