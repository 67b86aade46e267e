"""Carries the files that a task names out of the agent's sandbox, and into the verifier's."""

import posixpath
import shlex
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from evalkit.core.archives import ArchiveTooLarge, rename_top
from evalkit.core.bulk import in_bulk_thread, scratch_folder
from evalkit.core.context import Context
from evalkit.core.environment import MAIN_SERVICE
from evalkit.core.errors import GraderError, SandboxWrecked
from evalkit.core.sandbox import Sandbox
from evalkit.core.task import Artifact, Hook, Verifier
from evalkit.core.text import one_line
from evalkit.graders.verifier.run import emptying

_MANIFEST = "artifacts/manifest.json"
_HOOK_OUTPUT_LIMIT = 20_000

Archives = list[tuple[str, Path | None]]
"""Each artifact's place in the sandbox, and its archive, or `None` for an empty folder."""


class _Entry(msgspec.Struct, omit_defaults=True):
    source: str
    service: str
    archive: str = ""
    """The kept file's name; none if the agent left nothing there."""
    problem: str = ""
    is_emptied: bool = False
    """It is a folder around an earlier artifact, and the tests find only that one in it."""


class _HookRun(msgspec.Struct):
    command: str
    exit_code: int | None
    output: str


class _Manifest(msgspec.Struct):
    entries: list[_Entry] = []
    hooks: list[_HookRun] = []
    places: list[str] = []
    """Where Harbor would have stored the artifacts so far."""


async def collect(verifier: Verifier, context: Context) -> None:
    """In Harbor's order: the agent is stopped before anything is taken from a sidecar."""
    manifest = _Manifest()
    await _collect_side(verifier, context, manifest, main=True)
    services = {hook.service for hook in verifier.hooks}
    if (services | {artifact.service for artifact in verifier.artifacts}) - {MAIN_SERVICE}:
        if verifier.environment and verifier.is_last:
            await context.sandbox.stop()
        await _collect_side(verifier, context, manifest, main=False)
    context.keep(_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))


async def _collect_side(
    verifier: Verifier, context: Context, manifest: _Manifest, *, main: bool
) -> None:
    # A sidecar that has died loses its own files, and the tests judge what that means.
    passed_over = () if main else (SandboxWrecked,)
    for hook in verifier.hooks:
        if (hook.service == MAIN_SERVICE) == main:
            with suppress(*passed_over):
                manifest.hooks.append(await _run_hook(hook, context.sandbox.service(hook.service)))
    for number, artifact in enumerate(verifier.artifacts):
        if (artifact.service == MAIN_SERVICE) == main:
            if main and not verifier.environment and await _is_empty(artifact, context.sandbox):
                continue
            with suppress(*passed_over):
                manifest.entries.append(await _keep(artifact, number, context, manifest))


async def _run_hook(hook: Hook, sandbox: Sandbox) -> _HookRun:
    """As in Harbor, a hook that fails does not fail the trial."""
    command = hook.command if hook.service == MAIN_SERVICE else f"sh -c {shlex.quote(hook.command)}"
    result = await sandbox.run(
        command, user=hook.user, timeout_sec=hook.timeout_sec, output_limit=_HOOK_OUTPUT_LIMIT
    )
    return _HookRun(hook.command, result.exit_code, result.output)


async def _is_empty(artifact: Artifact, sandbox: Sandbox) -> bool:
    """Most tasks publish nothing, and asking is far quicker than copying."""
    path = shlex.quote(artifact.source)
    test = f'[ -d {path} ] && names=$(ls -A -- {path}) && [ -z "$names" ]'
    return (await sandbox.administer(test)).ok


async def _keep(artifact: Artifact, number: int, context: Context, manifest: _Manifest) -> _Entry:
    sandbox = context.sandbox.service(artifact.service)
    entry = _Entry(await _absolute(artifact.source, sandbox), artifact.service)
    # Harbor stores all artifacts in one tree, and of two that overlap there it keeps the first.
    place = PurePosixPath("/", artifact.destination or entry.source)
    entry.is_emptied = any(place in PurePosixPath(taken).parents for taken in manifest.places)
    if entry.is_emptied or any(place.is_relative_to(taken) for taken in manifest.places):
        return entry
    manifest.places.append(str(place))
    async with scratch_folder() as scratch:
        archive = scratch / "artifact.tar"
        try:
            if await _download(sandbox, entry.source, archive, artifact.exclude):
                name = Path(artifact.destination or artifact.source).name
                entry.archive = f"artifacts/{number}-{name}.tar"
                await context.keep_file(entry.archive, archive)
        except ArchiveTooLarge as error:
            entry.problem = f"the artifact {entry.source} is {error}"
    return entry


async def _absolute(source: str, sandbox: Sandbox) -> str:
    """A relative path starts in the working directory, or else, as in Harbor, at the root."""
    near, far = (posixpath.join(start, source) for start in (sandbox.workdir, "/"))
    only_far = f"[ ! -e {shlex.quote(near)} ] && [ -e {shlex.quote(far)} ]"
    return far if near != far and (await sandbox.administer(only_far)).ok else near


async def _download(sandbox: Sandbox, path: str, archive: Path, exclude: Sequence[str]) -> bool:
    """As in Harbor, a link to a folder stands for that folder."""
    if not await sandbox.download(path, archive, exclude):
        return False
    with tarfile.open(archive) as opened:
        top = next(iter(opened), None)
    if top:
        return True
    # Nothing is left of an archive that held only a link.
    folder = await sandbox.administer(f"cd {shlex.quote(path)} && pwd -P")
    target = archive.with_suffix(".target")
    if not (folder.ok and await sandbox.download(folder.output.rstrip("\n"), target, exclude)):
        return False
    await in_bulk_thread(rename_top, target, archive, posixpath.basename(path))
    return True


def collected(context: Context) -> Archives:
    """Those that only empty a folder come first."""
    if (path := context.kept(_MANIFEST)) is None:
        raise GraderError("no artifacts were collected from this attempt, so it must be run again")
    manifest = msgspec.json.decode(path.read_bytes(), type=_Manifest)
    archives: Archives = [(it.source, None) for it in manifest.entries if it.is_emptied]
    for entry in manifest.entries:
        if entry.problem:
            raise GraderError(
                f"{entry.problem}. To grade it, raise `sandbox.download_limit_mb` and run the "
                "task again with --redo"
            )
        if entry.archive:
            if (archive := context.kept(entry.archive)) is None:
                raise GraderError(f"the artifact {entry.source} is missing from the run folder")
            archives.append((entry.source, archive))
    return archives


async def restore(archives: Archives, sandbox: Sandbox) -> None:
    """Each goes back to the path that it came from, in place of what the image has there.

    As in Harbor, any user may then write to a folder, and to the folder that holds a file.
    """
    for source, archive in archives:
        place, parent = shlex.quote(source), shlex.quote(posixpath.dirname(source))
        if archive is None:
            await _clear(source, emptying(place), sandbox)
            continue
        with tarfile.open(archive) as opened:
            if (top := opened.next()) is None:
                continue
        await _clear(source, emptying(place) if top.isdir() else f"rm -rf {place}", sandbox)
        with archive.open("rb") as file:
            await sandbox.upload(file, posixpath.dirname(source))
        await sandbox.administer(f"chmod 777 {place if top.isdir() else parent}")


async def _clear(source: str, command: str, sandbox: Sandbox) -> None:
    if not (cleared := await sandbox.administer(command)).ok:
        raise GraderError(f"cannot clear {source}: {one_line(cleared.output)}")
