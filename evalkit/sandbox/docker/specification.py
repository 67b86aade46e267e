"""What the engine is asked for, from a task's environment and its image."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.core.environment import Environment, HealthCheck
from evalkit.sandbox import limits
from evalkit.sandbox.base import DEFAULT_WORKDIR, KEEP_ALIVE
from evalkit.sandbox.docker.gpus import gpu_driver
from evalkit.sandbox.owner import ownership

# Docker's profiles forbid making a user namespace, and its masks mounting a /proc in one.
_NO_PROFILES = ("seccomp=unconfined", "apparmor=unconfined")
_NO_MASKS: dict[str, list[str]] = {"MaskedPaths": [], "ReadonlyPaths": []}
_LIMIT_FIELDS = {"memory": "Memory", "cpus": "NanoCpus", "processes": "PidsLimit"}


@dataclass(frozen=True)
class Origin:
    """Where the engine finds a file or folder of ours: at a path of its own, or in a volume."""

    path: Path | None = None
    volume: str = ""
    holder: str = ""
    """The container that keeps it, if it is a copy."""


def unconfined_options(*, is_podman: bool) -> list[str]:
    """Podman ignores Docker's way to lift the masks, and Docker refuses Podman's."""
    return [*_NO_PROFILES, *["unmask=ALL"] * is_podman]


def bind(source: Path, target: str) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": True}


def _mount(origin: Origin, target: str) -> dict[str, Any]:
    if origin.path:
        return bind(origin.path, target)
    options = {"ReadOnly": True, "VolumeOptions": {"NoCopy": True}}
    return {"Type": "volume", "Source": origin.volume, "Target": target, **options}


def container_config(
    environment: Environment,
    image: Mapping[str, Any],
    *,
    network: str,
    memory_mb: int,
    gpus: Sequence[str],
    origins: Mapping[Path, Origin],
    without: Collection[limits.Limit],
    variables: Mapping[str, str],
    keep: bool,
    is_podman: bool,
) -> dict[str, Any]:
    """An ENTRYPOINT that `image` states stays, since it may start the task's services."""
    devices = {"DeviceIDs": list(gpus), "Capabilities": [["gpu"]]}
    named = {"Driver": "cdi"} if gpu_driver(gpus) == "cdi" else {}
    unconfined = {"SecurityOpt": unconfined_options(is_podman=is_podman), **_NO_MASKS}
    command = ["sh", "-c", KEEP_ALIVE]
    wanted: dict[limits.Limit, int] = {
        "memory": memory_mb << 20,
        "cpus": int(environment.resources.cpus * 1e9),
        "processes": limits.MOST_PROCESSES,
    }
    return {
        "Image": image["Id"],
        **(
            {"Entrypoint": command[:1], "Cmd": command[1:]}
            if needs_init(image)
            else {"Cmd": command}
        ),
        "StopTimeout": 0,  # Podman waits this long even when it is told to force a removal.
        "Env": [
            f"{name}={value}" for name, value in {**variables, **environment.variables}.items()
        ],
        "Labels": {**environment.labels, **ownership(keep=keep)},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Init": needs_init(image),
            "LogConfig": {"Type": "none"},
            "NetworkMode": network,
            **{_LIMIT_FIELDS[it]: 0 if it in without else most for it, most in wanted.items()},
            "Mounts": [_mount(origins[it.source], it.target) for it in environment.mounts],
            **(unconfined if environment.user_namespaces else {}),
            "DeviceRequests": [devices | named] if gpus else [],
        },
    }


def needs_init(image: Mapping[str, Any]) -> bool:
    """An ENTRYPOINT is process 1, as in Harbor: supervisors such as s6 run as no other."""
    return not (image["Config"] or {}).get("Entrypoint")


def runs_nothing(environment: Environment, image: Mapping[str, Any]) -> bool:
    """Whether a lone container runs none of its task's programs until the agent does."""
    has_check = environment.healthcheck or image_health_check(image["Config"] or {})
    return needs_init(image) and not has_check


def workdir(environment: Environment, image_config: Mapping[str, Any]) -> str:
    default = "/" if environment.names_image else DEFAULT_WORKDIR
    return environment.workdir or image_config.get("WorkingDir") or default


def image_health_check(image_config: Mapping[str, Any]) -> HealthCheck | None:
    """The Dockerfile's HEALTHCHECK, with Docker's defaults."""
    check = image_config.get("Healthcheck") or {}
    kind, *words = check.get("Test") or ["NONE"]
    if kind == "NONE":
        return None

    def seconds(key: str, default: float) -> float:
        return float(check.get(key, 0)) / 1e9 or default

    return HealthCheck(
        command=words[0] if kind == "CMD-SHELL" else shlex.join(words),
        interval_sec=seconds("Interval", 30),
        timeout_sec=seconds("Timeout", 30),
        # The engine waits one interval before its first try; here that time is a start period.
        start_period_sec=max(seconds("StartPeriod", 0), seconds("Interval", 30)),
        start_interval_sec=seconds("StartInterval", 1),
        retries=check.get("Retries") or 3,
    )
