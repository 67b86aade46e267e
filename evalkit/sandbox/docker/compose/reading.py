"""A task's compose file in Compose's canonical form, with Harbor's variables filled in."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalkit.core.environment import MAIN_SERVICE, Environment, is_pinned
from evalkit.core.errors import UnmetNeed
from evalkit.core.text import one_line
from evalkit.sandbox.base import KEEP_ALIVE
from evalkit.sandbox.docker.address import docker_settings_folder
from evalkit.sandbox.docker.command import compose_command
from evalkit.sandbox.docker.images import Build, Prebuilt, Source, source_from

Document = dict[str, Any]
"""In its strings, `$$` stands for a dollar sign."""

MAIN_IMAGE = "evalkit-main"
"""Stands for the image of `main`, whose name is known only once its files have been read."""
HOST_LOGS = Path("/evalkit-logs")
"""Stands for the host's folder that Harbor mounts at /logs."""
_LOG_FOLDERS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}
_BUILD_KEYS_LACKED = ("additional_contexts", "secrets", "ssh")
_READ_SEC = 60


def command_variables() -> dict[str, str]:
    """All that Compose sees of the host's variables, since it hands them to any file that asks."""
    settings = docker_settings_folder()
    return {"PATH": os.environ.get("PATH", os.defpath), "DOCKER_CONFIG": str(settings)}


def read_compose(environment: Environment) -> Document:
    """Raises `UnmetNeed`."""
    assert environment.compose
    file = environment.compose.resolve()
    with tempfile.TemporaryDirectory(prefix="evalkit-") as scratch:
        # In a file, where a task's LD_PRELOAD or DOCKER_HOST means nothing to the command itself.
        values, base = Path(scratch, "values.env"), Path(scratch, "base.json")
        values.write_text("".join(_assignments(environment, file.parent)))
        base.write_text(json.dumps(escaped({"services": {MAIN_SERVICE: _main(environment)}})))
        options = [f"--env-file={p}" for p in (file.with_name(".env"), values) if p.is_file()]
        options += ["-p", "task", f"--project-directory={file.parent}", f"--file={base}"]
        result = _compose(*options, f"--file={file}", "config", "--format=json")
    if result.returncode == 0:
        return dict(json.loads(result.stdout))
    if _compose("version").returncode:
        raise UnmetNeed(
            "it needs Docker's compose plugin: install `docker-compose-plugin`, or link the "
            "program `docker-compose` into ~/.docker/cli-plugins"
        )
    reason = one_line(result.stderr.strip().rpartition("\n")[2])
    raise UnmetNeed(f"Compose cannot read {file}: {reason}")


def sources(document: Document, environment: Environment) -> dict[str, Source]:
    """Where each service's image comes from. One may use the image that another builds."""
    services = unescaped(document["services"])
    found = {name: _source(name, service) for name, service in services.items()}
    if environment.image:
        build = Build(environment.build) if environment.build else None
        found[MAIN_SERVICE] = source_from(environment.image, build) or environment.image
    made: dict[Source, Source] = {
        service["image"]: found[name]
        for name, service in services.items()
        if "build" in service and "image" in service
    }
    made[MAIN_IMAGE] = found[MAIN_SERVICE]
    return {name: made.get(source, source) for name, source in found.items()}


def escaped(value: Any) -> Any:
    return json.loads(json.dumps(value).replace("$", "$$"))


def unescaped(value: Any) -> Any:
    return json.loads(json.dumps(value).replace("$$", "$"))


def _compose(*arguments: str) -> subprocess.CompletedProcess[str]:
    argv = [*compose_command(), *arguments]
    try:
        return subprocess.run(
            argv, capture_output=True, text=True, env=command_variables(), timeout=_READ_SEC
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnmetNeed(f"it needs `docker compose` or `docker-compose`: {error}") from None


def _main(environment: Environment) -> dict[str, Any]:
    """What the task's file is laid over."""
    main: dict[str, Any] = {"command": ["sh", "-c", KEEP_ALIVE]}
    if environment.image:
        main["image"] = environment.image
    elif environment.build:
        main["build"] = {"context": str(environment.build.resolve())}
    return main


def _assignments(environment: Environment, folder: Path) -> Iterator[str]:
    cpus, memory_mb = environment.resources.cpus, environment.resources.memory_mb
    harbors = {
        "CONTEXT_DIR": str(folder),
        "MAIN_IMAGE_NAME": MAIN_IMAGE,
        "PREBUILT_IMAGE_NAME": environment.image,
        "CPUS": cpus and f"{cpus:g}",
        "MEMORY": memory_mb and f"{memory_mb}M",
    }
    for name, logs in _LOG_FOLDERS.items():
        harbors |= {f"ENV_{name}_PATH": f"/logs/{logs}", f"HOST_{name}_PATH": str(HOST_LOGS / logs)}
    values = {**environment.compose_variables, **environment.variables}
    for name, value in (values | {k: str(v) for k, v in harbors.items() if v}).items():
        if name.isidentifier():
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$")
            yield f'{name}="{quoted}"\n'


def _source(name: str, service: dict[str, Any]) -> Source:
    if "build" not in service:
        return str(service["image"])
    image, build = service.get("image", ""), _build(name, service["build"])
    return Prebuilt(image, build) if is_pinned(image) else build


def _build(service: str, stated: dict[str, Any]) -> Build:
    for key in filter(stated.get, _BUILD_KEYS_LACKED):
        raise UnmetNeed(f"the build of its service {service} uses `{key}`, which evalkit lacks")
    arguments = {k: v for k, v in stated.get("args", {}).items() if v is not None}
    flags = [f"--build-arg={name}={value}" for name, value in sorted(arguments.items())]
    flags += [f"--target={stated['target']}"] if "target" in stated else []
    return Build(
        Path(stated["context"]),
        stated.get("dockerfile", "Dockerfile"),
        stated.get("dockerfile_inline", ""),
        tuple(flags),
    )
