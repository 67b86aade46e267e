"""Checks a user's copy of a benchmark's data against the row's pin, without the network."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evalkit.catalog.benchmark import Benchmark
from evalkit.catalog.source import UNPINNED, DataSource
from evalkit.core.digest import digest_value, sha256_file
from evalkit.core.errors import UnmetNeed, UsageError
from evalkit.data.fetch.hub import hub_checksum
from evalkit.data.sources import is_cached, locate
from evalkit.data.tasks import load_tasks

_HUB_NOTES = ".cache/huggingface/download"
# A partial clone would fetch what it lacks, and a file's mode is no part of a task.
_GIT_OPTIONS = ("-c", "protocol.allow=never", "-c", "core.fileMode=false", "--literal-pathspecs")
_LITTER = ("__pycache__", ".DS_Store")


def digest_of_tasks(digests: Mapping[str, str]) -> str:
    """What `data.digest` holds, from each task's id and digest."""
    return digest_value(digests)


def matches_pin(
    benchmark: Benchmark, given: Path, digests: Mapping[str, str], allowed: Collection[str]
) -> bool | None:
    """Whether the copy whose tasks have those digests is the pinned data; `None` if nothing tells.

    The tasks themselves are the best evidence, since one set of them can be saved in many ways.
    """
    source = benchmark.file.data
    if source.expected_tasks not in (None, len(digests)):
        return False
    if source.digest:
        return source.digest == digest_of_tasks(digests)
    if not source.is_remote or source.revision == UNPINNED:
        return None
    if is_cached(source):
        with suppress(UsageError, UnmetNeed):
            pinned = load_tasks(benchmark, locate(source, benchmark.data_folder, None), allowed)
            return digests == {task.id: task.digest for task in pinned}
    copy = locate(source, benchmark.data_folder, given).absolute()
    if source.url:
        file = given.expanduser()
        if file.is_file() and sha256_file(file) == source.sha256:
            return True
        # The same files can be packed in many ways.
        return False if file.is_file() and not source.is_archive else None
    if source.git:
        return _matches_commit(source, copy)
    return _is_from_hub(source, copy) or None


def _matches_commit(source: DataSource, copy: Path) -> bool | None:
    """Git can tell if the copy lies in a clone that has the pinned commit."""
    folder, name = (copy, ".") if copy.is_dir() else (copy.parent, copy.name)
    with tempfile.TemporaryDirectory() as scratch:
        # An index of its own, since the clone's may be told to overlook a file.
        variables = os.environ | {"GIT_INDEX_FILE": f"{scratch}/index"}

        def git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
            command = ["git", "-C", str(folder), *_GIT_OPTIONS, *arguments]
            return subprocess.run(command, capture_output=True, check=False, env=variables)

        if not shutil.which("git") or git("read-tree", f"{source.revision}^{{commit}}").returncode:
            return None
        prefix = git("rev-parse", "--show-prefix").stdout.decode(errors="replace").strip()
        if PurePosixPath(prefix, name) != PurePosixPath(source.path or ""):
            return None
        changed = git("diff", "--quiet", "--no-ext-diff", "--", name).returncode
        added = git("ls-files", "--others", *(f"--exclude={it}" for it in _LITTER), "--", name)
    return not (changed or added.stdout) if changed in (0, 1) else None


def _is_from_hub(source: DataSource, copy: Path) -> bool:
    """Whether the hub's client brought each file at the pinned commit, and none has changed."""
    inside = (it for it in copy.rglob("*") if ".cache" not in it.relative_to(copy).parts)
    files = [copy] if copy.is_file() else list(filter(Path.is_file, inside))
    if not (source.hub and files):
        return False
    for file in files:
        commit, checksum = _hub_origin(file)
        if commit != source.revision or checksum != hub_checksum(file, len(checksum)):
            return False
    return True


def _hub_origin(file: Path) -> tuple[str, str]:
    """The commit and the checksum that the hub's client noted, in its cache or a local folder."""
    for folder in file.parents:
        if folder.parent.name == "snapshots" and file.is_symlink():
            return folder.name, file.readlink().name
        with suppress(OSError, ValueError):
            note = folder / _HUB_NOTES / f"{file.relative_to(folder)}.metadata"
            commit, checksum, *_ = note.read_text().split()
            return commit, checksum
    return "", ""
