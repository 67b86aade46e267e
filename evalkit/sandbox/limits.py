"""What any backend can give a task, and the limits of a task that states none."""

import math
import os
from dataclasses import replace
from typing import Literal

from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import UnmetNeed
from evalkit.core.text import count
from evalkit.sandbox.settings import SandboxSettings

Limit = Literal["memory", "cpus", "processes"]
MOST_PROCESSES = 4096
ROOT_NAMES = (None, "0", "root", "0:0", "root:root")
_DEFAULT_MEMORY_SHARE = 0.75


def capacity_of_this_machine() -> Resources:
    memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Resources(cpus=cpus or 1, memory_mb=memory_mb, storage_mb=memory_mb)


def memory_limit_mb(environment: Environment, capacity: Resources) -> int:
    return environment.resources.memory_mb or int(capacity.memory_mb * _DEFAULT_MEMORY_SHARE)


def network_modes(environment: Environment) -> set[str]:
    return {network.mode for network in (environment.network, *environment.later_networks)}


def lack_of_user_namespaces(environment: Environment, settings: SandboxSettings) -> list[str]:
    """A container is denied them. Its tests would fail, but only after the agent's work."""
    if environment.user_namespaces and not settings.user_namespaces:
        return ["user namespaces (allow them with `sandbox.user_namespaces: true` in evalkit.yaml)"]
    return []


def is_of_type(gpu: str, wanted_types: tuple[str, ...]) -> bool:
    return not wanted_types or any(wanted.lower() in gpu.lower() for wanted in wanted_types)


def how_many_fit(wanted: Resources, capacity: Resources) -> float:
    """At least one, and infinite for a sandbox that declares nothing."""
    pairs = [
        (wanted.cpus, capacity.cpus),
        (wanted.memory_mb, capacity.memory_mb),
        (wanted.gpus, capacity.gpus),
        (wanted.fixed_subnet, 1),
    ]
    return max(min((most // each for each, most in pairs if each), default=math.inf), 1)


def fitted(environment: Environment, capacity: Resources, *, fits_all: bool) -> Environment:
    """Lower caps to the host's size, and with `fits_all` also what a task says that it needs.

    GPUs are not fitted: a task that needs one cannot be solved without it.
    """
    wanted = environment.resources
    if not (fits_all or wanted.are_caps):
        return environment
    cpus, memory_mb = min(wanted.cpus, capacity.cpus), min(wanted.memory_mb, capacity.memory_mb)
    return replace(environment, resources=replace(wanted, cpus=cpus, memory_mb=memory_mb))


def check_needs(environment: Environment, capacity: Resources, *backend_lacks: str) -> None:
    """Raises `UnmetNeed` with all that is lacking. `capacity.gpu_types` names each GPU.

    Disk is not checked, as in Harbor: tasks declare far more than they use.
    """
    needs = environment.resources
    lacks = list(backend_lacks)
    if needs.cpus > capacity.cpus:
        lacks.append(f"{needs.cpus:g} CPUs (there are {capacity.cpus:g})")
    if needs.memory_mb > capacity.memory_mb:
        lacks.append(f"{needs.memory_mb:,} MB of memory (there are {capacity.memory_mb:,})")
    gpus = sum(is_of_type(gpu, needs.gpu_types) for gpu in capacity.gpu_types)
    if needs.gpus > gpus:
        kind = f" of type {' or '.join(needs.gpu_types)}" if needs.gpu_types else ""
        lacks.append(f"{count(needs.gpus, 'GPU')}{kind} (sandboxes here have {gpus})")
    if lacks:
        raise UnmetNeed(f"it needs {' and '.join(lacks)}")
