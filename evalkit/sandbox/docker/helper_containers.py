"""Containers of evalkit's own, which do for it what the engine's API does not."""

import io
import os
import secrets
import sys
import tarfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from docker import APIClient

from evalkit.core.concurrency import shielded
from evalkit.core.errors import SandboxError, SetupError
from evalkit.core.sandbox import Process
from evalkit.sandbox import helper
from evalkit.sandbox.base import KEEP_ALIVE
from evalkit.sandbox.docker.engine import Engine
from evalkit.sandbox.docker.images import Images
from evalkit.sandbox.docker.process import ExecProcess
from evalkit.sandbox.docker.specification import bind
from evalkit.sandbox.owner import ownership

NAME_PREFIX = "evalkit-helper-"
_EMPTY_IMAGE = "evalkit/empty"
_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache")


class Helpers:
    def __init__(self, engine: Engine, images: Images, python_image: str) -> None:
        self._engine, self._images, self._python_image = engine, images, python_image
        self.passes_sockets: bool | None = None
        """Whether `run_script` can hand us a socket. `None` until that has been tried."""

    async def is_running(self, container: str) -> bool:
        found = await self._engine.find(self._engine.api.inspect_container, container)
        return bool(found and found["State"]["Running"])

    async def run_script(
        self, arguments: Sequence[object], mounts: Mapping[str, Path], **host_config: Any
    ) -> str:
        """Run `helper.py` in an empty image with our own Python mounted, and give what it prints.

        It needs no download and no root, but works only if the engine shares our files.
        """
        own = {*_SYSTEM, sys.base_prefix, os.path.realpath(sys.base_prefix), helper.__file__}
        paths = {path: Path(path) for path in sorted(own) if Path(path).exists()} | dict(mounts)
        config = {
            "Cmd": helper.command_line(*arguments),
            "HostConfig": {
                "NetworkMode": "none",
                "Mounts": [bind(source, target) for target, source in paths.items()],
                **host_config,
            },
        }

        def run(api: APIClient) -> str:
            return run_to_end(api, config | {"Image": empty_image(api)})[1]

        return await shielded(self._engine.call(run, self._engine.api))

    @asynccontextmanager
    async def running(self, argv: Sequence[str], network: str = "none") -> AsyncIterator[Process]:
        """A program in a container of the image that has Python, which any engine can run."""
        try:
            image = await self._images.get(self._python_image, 0, lambda name, content: None)
        except SetupError as error:
            raise SetupError(
                f"an engine that does not share this machine's files needs a helper, but {error}. "
                "Set `sandbox.helper_image` to any image with Python 3"
            ) from None
        name, call, api = _new_name(), self._engine.call, self._engine.api
        config = {
            "Image": image["Id"],
            "Entrypoint": ["sh", "-c"],
            "Cmd": [KEEP_ALIVE],
            "Labels": ownership(),
            "Healthcheck": {"Test": ["NONE"]},
            "StopTimeout": 0,
            "HostConfig": {"NetworkMode": network, "LogConfig": {"Type": "none"}},
        }
        try:
            # Or the removal could overtake the creation.
            await shielded(call(api.create_container_from_config, config, name))
            await shielded(call(api.start, name))
            created = await call(api.exec_create, name, list(argv), stdin=True)
            with closing(await ExecProcess.start(self._engine, created["Id"])) as process:
                yield process
        finally:
            with suppress(SandboxError):  # A later run removes it.
                await shielded(call(api.remove_container, name, force=True, v=True))


def run_to_end(api: APIClient, config: Mapping[str, Any]) -> tuple[int, str]:
    """The status and the output of a short-lived container."""
    name, host_config = _new_name(), {**config["HostConfig"], "LogConfig": {"Type": "json-file"}}
    whole = {**config, "Labels": ownership(), "StopTimeout": 0, "HostConfig": host_config}
    api.create_container_from_config(whole, name)  # type: ignore[no-untyped-call]
    try:
        api.start(name)
        return api.wait(name)["StatusCode"], api.logs(name).decode(errors="replace")
    finally:
        api.remove_container(name, force=True, v=True)


def empty_image(api: APIClient) -> str:
    """The name of an image without files, which is made if need be."""
    if not api.images(_EMPTY_IMAGE):
        buffer = io.BytesIO()
        tarfile.open(fileobj=buffer, mode="w").close()
        api.import_image_from_data(buffer.getvalue(), repository=_EMPTY_IMAGE)
    return _EMPTY_IMAGE


def _new_name() -> str:
    return NAME_PREFIX + secrets.token_hex(6)
