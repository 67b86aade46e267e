"""`python(code)`: an IPython kernel in the task's sandbox."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from pydantic import PositiveFloat, PositiveInt

from evalkit.core.context import Context
from evalkit.core.errors import SandboxWrecked, SetupError, UsageError
from evalkit.core.images import image_of
from evalkit.core.messages import Content, Image
from evalkit.core.paths import bundled
from evalkit.core.plugins import Function, Tool
from evalkit.core.sandbox import Process, Sandbox
from evalkit.core.task import Phase, Task
from evalkit.harness.calls import spec_of
from evalkit.sandbox.output import ProcessEnded, next_line

_DRIVER = bundled("harnesses") / "scripts/drive_kernel.py"
_START_SEC = 120
_MOST_NAMES = 50


class Python(Tool):
    can_resume: ClassVar[bool] = True
    needs_sandbox: ClassVar[bool] = True
    build: ClassVar[Path | None] = bundled("images/python")

    timeout: PositiveFloat = 300
    output_limit: PositiveInt = 30_000
    most_images: PositiveInt = 8

    @asynccontextmanager
    async def open(self, task: Task, context: Context) -> AsyncIterator[Sequence[Function]]:
        description = (
            "Run Python in an IPython kernel that keeps its state between calls. You get what it "
            "prints, the value of its last line, and the images that it displays, as with "
            f"`plt.show()` or `display(image)`. It is interrupted after {self.timeout:g} seconds."
        )
        if names := list(task.inputs())[:_MOST_NAMES]:
            description += f" The working directory holds the task's files: {', '.join(names)}."
        with closing(_Kernel(context.sandbox, task.agent, self)) as kernel:
            await kernel.start()
            yield [Function(spec_of("python", description, code="The code to run."), kernel.run)]


class _Answer(msgspec.Struct):
    text: str
    images: list[bytes] = []


class _Kernel:
    def __init__(self, sandbox: Sandbox, agent: Phase, tool: Python) -> None:
        self._sandbox, self._agent, self._tool = sandbox, agent, tool
        self._driver: Process | None = None

    async def start(self) -> None:
        self.close()
        argv = ["python3", "-I", "-c", _DRIVER.read_text(), self._tool.model_dump_json()]
        agent = self._agent
        self._driver = await self._sandbox.spawn(argv, user=agent.user, variables=agent.variables)
        try:
            await asyncio.wait_for(next_line(self._driver), _START_SEC)
        except (ProcessEnded, TimeoutError) as error:
            raise SetupError(
                f"no IPython kernel starts; the image needs python3 and ipykernel. {error}".strip()
            ) from None

    async def run(self, arguments: dict[str, Any]) -> Content:
        assert self._driver
        await self._driver.write(msgspec.json.encode(arguments["code"]) + b"\n")
        try:
            line = await asyncio.wait_for(next_line(self._driver), self._tool.timeout + _START_SEC)
            answer = msgspec.json.decode(line, type=_Answer)
        except (ProcessEnded, TimeoutError, msgspec.DecodeError):
            await self._replace()
            return "[The kernel died, and has been restarted. Its variables are lost.]"
        if images := list(map(_shown, answer.images)):
            return tuple(filter(None, (answer.text, *images)))
        return answer.text or "[No output.]"

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    async def _replace(self) -> None:
        await self._sandbox.run(":")  # Raises if the engine failed, or the whole sandbox is gone.
        try:
            await self.start()
        except SetupError as error:
            raise SandboxWrecked(str(error)) from None


def _shown(content: bytes) -> str | Image:
    try:
        return image_of(content)
    except UsageError as error:
        return f"[Not shown: {error}.]"
