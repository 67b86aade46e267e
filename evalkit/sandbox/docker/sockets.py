"""Runs the socket helper in a container's network, without needing to be root on the host.

The helper's own container has an empty image, with the host's Python mounted in it.
"""

import io
import os
import secrets
import socket
import sys
import tarfile
from pathlib import Path

from docker import APIClient

from evalkit.core.concurrency import shielded
from evalkit.sandbox import helper
from evalkit.sandbox.docker.engine import Engine
from evalkit.sandbox.owner import ownership
from evalkit.sandbox.sockets import receive_socket

_EMPTY_IMAGE = "evalkit/empty"
_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache")


async def make_socket(engine: Engine, container: str, *address: object) -> socket.socket:
    async def run_helper(channel: Path) -> str:
        return await shielded(engine.call(_run_helper, engine.api, container, channel, address))

    return await receive_socket(run_helper)


def _run_helper(api: APIClient, container: str, channel: Path, address: tuple[object, ...]) -> str:
    if not api.images(_EMPTY_IMAGE):
        api.import_image_from_data(_empty_archive(), repository=_EMPTY_IMAGE)
    needed = {*_SYSTEM, sys.base_prefix, os.path.realpath(sys.base_prefix), helper.__file__}
    mounts = [
        {"Type": "bind", "Source": path, "Target": path, "ReadOnly": True}
        for path in sorted({*needed, str(channel.parent)})
        if Path(path).exists()
    ]
    name = f"evalkit-helper-{secrets.token_hex(6)}"
    config = {
        "Image": _EMPTY_IMAGE,
        "Cmd": helper.command_line("socket", "", channel, *address),
        "Labels": ownership(),
        "HostConfig": {
            "NetworkMode": f"container:{container}",
            "Mounts": mounts,
            "LogConfig": {"Type": "json-file"},
            "SecurityOpt": ["label=disable"],
        },
    }
    api.create_container_from_config(config, name)  # type: ignore[no-untyped-call]
    try:
        api.start(name)
        failed = api.wait(name)["StatusCode"]
        return api.logs(name).decode(errors="replace") if failed else ""
    finally:
        api.remove_container(name, force=True)


def _empty_archive() -> bytes:
    buffer = io.BytesIO()
    tarfile.open(fileobj=buffer, mode="w").close()
    return buffer.getvalue()
