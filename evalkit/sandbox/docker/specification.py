"""What the engine is asked for, from a task's environment and its image."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from evalkit.core.environment import Environment, HealthCheck
from evalkit.sandbox import limits
from evalkit.sandbox.base import DEFAULT_WORKDIR, KEEP_ALIVE
from evalkit.sandbox.owner import ownership

# Docker's profiles forbid making a user namespace, and its masks mounting a /proc in one.
_NO_PROFILES = ["seccomp=unconfined", "apparmor=unconfined"]
_UNCONFINED = {"SecurityOpt": _NO_PROFILES, "MaskedPaths": [], "ReadonlyPaths": []}
UNCONFINED_OPTIONS = (*_NO_PROFILES, "systempaths=unconfined")
"""The same, as a compose file says it."""


def container_config(
    environment: Environment,
    image: Mapping[str, Any],
    *,
    network: str,
    memory_mb: int,
    gpus: Sequence[str],
    variables: Mapping[str, str],
    keep: bool,
) -> dict[str, Any]:
    """The image's ENTRYPOINT stays, since it may start the task's services."""
    devices = {"DeviceIDs": list(gpus), "Capabilities": [["gpu"]]}
    mounts = [
        {"Type": "bind", "Source": str(m.source.resolve()), "Target": m.target, "ReadOnly": True}
        for m in environment.mounts
    ]
    return {
        "Image": image["Id"],
        "Cmd": ["sh", "-c", KEEP_ALIVE],
        "Env": [
            f"{name}={value}" for name, value in {**variables, **environment.variables}.items()
        ],
        "Labels": {**environment.labels, **ownership(keep=keep)},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Init": needs_init(image),
            "LogConfig": {"Type": "none"},
            "NetworkMode": network,
            "Memory": memory_mb << 20,
            "NanoCpus": int(environment.resources.cpus * 1e9),
            "PidsLimit": limits.MOST_PROCESSES,
            "Mounts": mounts,
            **(_UNCONFINED if environment.user_namespaces else {}),
            "DeviceRequests": [devices] if gpus else [],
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
