"""Tries what runs need of a sandbox backend, through nothing but its public interface."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from evalkit.core.environment import Environment, Mount, Network
from evalkit.core.errors import UnmetNeed
from evalkit.core.paths import cache_dir
from evalkit.core.sandbox import Sandbox
from evalkit.core.text import one_line
from evalkit.diagnosis import sandbox_network as network
from evalkit.diagnosis.findings import Finding, Findings, Verdict, fault, ok, skipped, warning
from evalkit.diagnosis.probe import CALL_FAILURES, finding_of
from evalkit.diagnosis.terms import OF_SANDBOX, SANDBOX, Terms
from evalkit.sandbox.backend import Backend, choose_backend
from evalkit.sandbox.enforcement import UNENFORCED, try_limits
from evalkit.sandbox.settings import SandboxSettings

_DOCKER_FIX = (
    "Start a Docker engine that can get `sandbox.default_image` (`sandbox.mirror` in evalkit.yaml "
    "names another registry), or install bubblewrap."
)
_BACKEND_FIX = "Mend what this names, or choose another backend with --sandbox."
_UNMET_FIX = "Tasks that need it are left out. Provide it, or choose another --sandbox."
_MOUNT_FIX = (
    "Agent programs and large data need this. Check that the backend may read evalkit's cache "
    "(EVALKIT_CACHE_DIR), and that it mounts folders read-only."
)
_LIMITS_FIX = (
    "A task can then take more than it declares, which may raise its score. Use Docker or Podman "
    "as root, or rootless with the cpu, memory and pids controllers of cgroup v2 delegated. "
    "On Kubernetes, set the kubelet's `podPidsLimit`."
)
_Result = TypeVar("_Result")
_PUBLIC = Environment(network=Network("public"))
_LISTED = Environment(network=Network("allowlist", (network.LISTED_HOST,)))
_MOUNTED, _CONTENT = "/mnt/evalkit-doctor", "from the host"


async def check_sandboxes(settings: SandboxSettings, terms: Terms, deadline: float) -> Findings:
    """Each need is tried in a sandbox of its own, so that one which is unmet hides no other."""
    # The allow-list's test server is on loopback, and only these checks' commands run inside.
    settings = settings.model_copy(update={"allow_host_loopback": True, "keep": False})
    fix = _DOCKER_FIX if settings.backend_name in (None, "docker", "bubblewrap") else _BACKEND_FIX
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout_at(deadline):
                backend = await choose_backend(settings, [Environment()])
                stack.push_async_callback(backend.close)
                plain, output = await _first_command(backend)
            first = _of_command(backend, output, fix)
        except CALL_FAILURES as error:
            first = finding_of(error, fix)
        if first.verdict not in (Verdict.OK, Verdict.WARNING):
            return dict.fromkeys(OF_SANDBOX, skipped("it needs a sandbox")) | {SANDBOX: first}
        return await _Needs(backend, plain, terms, deadline).check() | {SANDBOX: first}


async def _first_command(backend: Backend) -> tuple[Environment, str]:
    """The plainest environment that the backend opens, and what a product comes to in it."""

    async def multiply(sandbox: Sandbox) -> str:
        return (await sandbox.run("echo $((6 * 7))")).output

    try:
        return Environment(), await _inside(backend, Environment(), multiply)
    except UnmetNeed:  # It may be unable to take the network away. That has a check of its own.
        return _PUBLIC, await _inside(backend, _PUBLIC, multiply)


def _of_command(backend: Backend, output: str, fix: str) -> Finding:
    if output.strip() != "42":
        return fault(f"a command in {backend.name} gave {one_line(output)!r}", fix)
    capacity = backend.capacity
    works = (
        f"{backend.name} runs a command; {capacity.cpus:g} CPUs, "
        f"{capacity.memory_mb / 1024:.0f} GiB of memory, {capacity.gpus} GPUs"
    )
    if backend.name != "docker" and not backend.settings.backend:
        return warning(
            f"{works}. Tasks that name an image need Docker",
            "Start a Docker engine that can get `sandbox.default_image`.",
        )
    return ok(works)


async def _inside(
    backend: Backend, environment: Environment, work: Callable[[Sandbox], Awaitable[_Result]]
) -> _Result:
    backend.check(environment)
    async with backend.open(environment, lambda name, content: None) as sandbox:
        return await work(sandbox)


class _Needs:
    """The checks of a backend that is known to run a command."""

    def __init__(self, backend: Backend, plain: Environment, terms: Terms, deadline: float) -> None:
        self._backend, self._plain, self._terms, self._deadline = backend, plain, terms, deadline
        self._found: Findings = {}

    async def check(self) -> Findings:
        is_filtered = self._backend.filters_routes
        isolation = partial(network.check_no_network, is_filtered=is_filtered)
        allowlist = partial(network.check_allowlist, is_filtered=is_filtered)
        of_network = (
            ("gateway", self._plain, network.check_gateway, network.GATEWAY_FIX),
            ("no_network", Environment(), isolation, network.ISOLATION_FIX),
            ("allowlist", _LISTED, allowlist, network.ALLOWLIST_FIX),
            ("public", _PUBLIC, network.check_public, network.PUBLIC_FIX),
        )
        await asyncio.gather(
            self._one("mount", self._check_mount, _MOUNT_FIX),
            *(
                self._one(need, partial(_inside, self._backend, environment, check), fix)
                for need, environment, check, fix in of_network
            ),
        )
        # Last, since a limit that does not hold lets its try crowd the others.
        await self._one("limits", self._check_limits, _LIMITS_FIX)
        return self._found

    async def _one(self, need: str, check: Callable[[], Awaitable[Finding]], fix: str) -> None:
        """What a backend says that it lacks is only a warning, since runs leave such tasks out."""
        if not self._terms.wants(name := f"{SANDBOX}:{need}"):
            return
        try:
            async with asyncio.timeout_at(self._deadline):
                self._found[name] = await check()
        except UnmetNeed as lack:
            self._found[name] = warning(str(lack), _UNMET_FIX)
        except (*CALL_FAILURES, OSError) as error:
            self._found[name] = finding_of(error, fix)

    async def _check_mount(self) -> Finding:
        """The folder is in the cache, as real ones are. Its modes would let anybody write."""
        cache_dir().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=cache_dir()) as private:
            (folder := Path(private, "data")).mkdir()
            (folder / "file").write_text(_CONTENT)
            folder.chmod(0o777)
            environment = replace(self._plain, mounts=(Mount(folder, _MOUNTED),))
            return await _inside(self._backend, environment, _check_mounted)

    async def _check_limits(self) -> Finding:
        found = await try_limits(self._backend, self._plain)
        failed, untold = (
            " and the ".join(UNENFORCED[limit].setting for limit in found if found[limit] is it)
            for it in (False, None)
        )
        doubt = f"; the try of the {untold} showed nothing, as on a busy host" if untold else ""
        if failed:
            return warning(f"a sandbox got past the {failed}{doubt}", _LIMITS_FIX)
        return ok(f"no sandbox got past its memory, CPU or process limit{doubt}")


async def _check_mounted(sandbox: Sandbox) -> Finding:
    if (read := (await sandbox.run(f"cat {_MOUNTED}/file")).output) != _CONTENT:
        return fault(f"a mounted file cannot be read: {one_line(read)}", _MOUNT_FIX)
    if (await sandbox.administer(f"echo > {_MOUNTED}/new")).ok:
        return fault("a folder that should be read-only can be written to", _MOUNT_FIX)
    return ok("a folder of this machine can be read inside, and not written to")
