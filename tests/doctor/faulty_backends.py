"""A plug-in's backends: the real ones, with the faults that FAULTS names."""

import os
import socket
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from evalkit.core.environment import Network
from evalkit.core.errors import SandboxError, UnmetNeed
from evalkit.sandbox.bubblewrap.backend import BubblewrapBackend
from evalkit.sandbox.docker.backend import DockerBackend

FAULTS = os.environ.get("FAULTS", "").split()


class Faulty:
    filters_routes = "filters" in FAULTS

    @asynccontextmanager
    async def open(self, environment, keep_log):
        mode, mounts = environment.network.mode, environment.mounts
        if "cannot_isolate" in FAULTS and mode != "public":
            raise UnmetNeed("it needs a cluster that enforces NetworkPolicy")
        if "public_fails" in FAULTS and mode == "public":
            raise SandboxError("no address pool is free")
        networks = {
            ("routes", "none"): Network("public"),
            ("routes", "allowlist"): Network("public"),
            ("admits_all", "allowlist"): Network("allowlist", ("localhost", "127.0.0.1")),
            ("admits_none", "allowlist"): Network("allowlist", ("elsewhere.invalid",)),
            ("no_route", "public"): Network(),
        }
        for fault in FAULTS:
            environment = replace(
                environment, network=networks.get((fault, mode), environment.network)
            )
        if {"no_mount", "copies"} & {*FAULTS}:
            environment = replace(environment, mounts=())
        async with super().open(environment, keep_log) as sandbox:
            for mount in mounts if "copies" in FAULTS else ():
                content = (mount.source / "file").read_text()
                await sandbox.run(
                    f"mkdir -p {mount.target}; printf '{content}' > {mount.target}/file"
                )
            for program in {"bash", "python3"} & {it.removeprefix("no_") for it in FAULTS}:
                await sandbox.administer(
                    f"rm -f /bin/{program} /usr/bin/{program} /usr/local/bin/{program}"
                )
            if "listens_outside" in FAULTS:
                sandbox.listen = _listen_outside
            if "mute" in FAULTS:
                sandbox.spawn = partial(_spawn_no_program, sandbox.spawn)
            if "cannot_connect" in FAULTS:
                sandbox.connect = _refuse
            yield sandbox


class Docker(Faulty, DockerBackend):
    pass


class Bubblewrap(Faulty, BubblewrapBackend):
    pass


async def _listen_outside():
    return socket.create_server(("127.0.0.1", 0))


def _spawn_no_program(spawn, argv, **options):
    return spawn(["/absent"], **options)


async def _refuse(*_):
    raise ConnectionRefusedError("refused")
