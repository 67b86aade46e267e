"""Warm sandboxes that build, draw and voxelise parts, through the CAD image's fork server."""

import asyncio
import re
from dataclasses import dataclass
from typing import Literal, Self

import msgspec

from evalkit.core.context import Context
from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import SandboxError
from evalkit.core.paths import bundled
from evalkit.core.sandbox import Process, Sandbox
from evalkit.core.text import one_line
from evalkit.sandbox.output import ProcessEnded, next_line

IMAGE = bundled("images/cad")
ENVIRONMENT = Environment(
    build=IMAGE,
    variables={"OPENBLAS_NUM_THREADS": "1"},
    resources=Resources(cpus=1, memory_mb=4096),
)
PATIENCE_SEC = 900
"""For all but a model's program, which has the official limit."""

Job = Literal["build", "draw", "voxelise"]
_FENCE = re.compile(r"```(?:python|py|cadquery)?[^\S\n]*+\n")
_OWN_EXPORT = re.compile(r"""\.exportStep\s*+\(["'].{0,500}?["']\s*+\)""")
_EXPORT = '.exportStep("/job/output")'
_PREAMBLE = "def show_object(*shapes, **options): pass"


@dataclass
class JobFailed(Exception):
    """The fault of what the job was given, and not of the sandbox."""

    reason: str
    timed_out: bool = False


class _Answer(msgspec.Struct):
    is_clean: bool
    output: bytes = b""
    failure: str = ""


class Workshop:
    """Each subclass has sandboxes of its own."""

    def __init__(self, server: Process) -> None:
        self._server = server
        self.is_reusable = False

    @classmethod
    async def do(
        cls, job: Job, content: bytes, context: Context, timeout_sec: float = PATIENCE_SEC
    ) -> bytes:
        async with context.borrow(ENVIRONMENT, cls._start) as workshop:
            answer = await workshop._ask(job, content, timeout_sec)
        if answer.failure:
            raise JobFailed(one_line(answer.failure))
        return answer.output

    @classmethod
    async def _start(cls, sandbox: Sandbox) -> Self:
        workshop = cls(await sandbox.spawn(["python3", "/opt/cad/server.py"], user="0"))
        try:
            await asyncio.wait_for(workshop._next_line(), PATIENCE_SEC)
        except TimeoutError:
            workshop.close()
            raise SandboxError(f"the CAD server did not start in {PATIENCE_SEC} s") from None
        return workshop

    def close(self) -> None:
        self._server.close()

    async def _ask(self, job: Job, content: bytes, timeout_sec: float) -> _Answer:
        self.is_reusable = False
        await self._server.write(msgspec.json.encode({"job": job, "content": content}) + b"\n")
        try:
            line = await asyncio.wait_for(self._next_line(), timeout_sec)
        except TimeoutError:
            raise JobFailed(f"it ran for more than {timeout_sec:g} s", timed_out=True) from None
        answer = msgspec.json.decode(line, type=_Answer)
        self.is_reusable = answer.is_clean
        return answer

    async def _next_line(self) -> bytearray:
        try:
            return await next_line(self._server)
        except ProcessEnded as ending:
            raise SandboxError(f"the CAD server stopped. {ending}".strip()) from None


class ReferenceWorkshop(Workshop):
    """Never runs what a model wrote."""


class AnswerWorkshop(Workshop):
    """Never sees a reference."""


def program_in(reply: str) -> str:
    """The first fenced block, or else a whole reply that looks like CadQuery."""
    if (fence := _FENCE.search(reply)) and (end := reply.find("```", fence.end())) >= 0:
        return reply[fence.end() : end].strip()
    return reply.strip() if "import cadquery" in reply or "cq.Workplane" in reply else ""


def exporting(program: str) -> bytes:
    """One that exports to a computed name is left as it is, and so makes nothing."""
    lines = [_PREAMBLE, _OWN_EXPORT.sub(_EXPORT, program)]
    if ".exportStep" not in program:
        lines.append(f'(result.val() if hasattr(result, "val") else result){_EXPORT}')
    return "\n".join(lines).encode(errors="replace")
