"""BioMysteryBench: each problem has an archive of up to 27 GB, and the hosts that it may reach."""

import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pip._internal.models.index import PyPI

from evalkit.core.environment import Environment, Mount, Network
from evalkit.core.errors import UnmetNeed, UsageError
from evalkit.core.plugins import Reader
from evalkit.core.task import Task
from evalkit.core.text import count
from evalkit.data.cache import entry_for, filled
from evalkit.data.sources import fetch_hub_files
from evalkit.sandbox.allowlist import admits

_REPOSITORY = "Anthropic/BioMysteryBench-full"
_REVISION = "b5a889c4757214ec9a6ade876b734f920a7799db"


class Problems(Reader):
    def finish(self, task: Task, data: Path) -> Task:
        if "allowed_domains" not in task.fields:
            raise UsageError("the row has no field 'allowed_domains'.")
        domains = filter(None, map(str.strip, task.fields["allowed_domains"].lower().split(",")))
        hosts = tuple(host for domain in domains for host in (domain, f"*.{domain}"))
        environment = Environment(
            network=Network("allowlist", _with_downloads(hosts)) if hosts else Network(),
            mounts=(Mount(_unpacked(task, data), "/data"),),
        )
        return replace(task, environment=environment)

    def downloads(self, tasks: Sequence[Task], data: Path) -> Sequence[str]:
        lacking = sum(not _unpacked(task, data).is_dir() for task in tasks)
        return [f"the data of {count(lacking, 'problem')}; 155 GB for all"] if lacking else []

    def fetch(self, tasks: Sequence[Task], data: Path) -> Sequence[Mount]:
        for task in tasks:
            filled(_unpacked(task, data), f"the data of {task.id}", partial(_unpack, task, data))
        return ()


def _with_downloads(hosts: tuple[str, ...]) -> tuple[str, ...]:
    """pip's index is of no use without the host that it links its files to, which pip knows."""
    has_index = admits(Network("allowlist", hosts), PyPI.netloc)
    return (*hosts, PyPI.file_storage_domain) if has_index else hosts


def _own_archive(task: Task, data: Path) -> Path:
    return (data if data.is_dir() else data.parent) / f"data/{task.id}.zip"


def _unpacked(task: Task, data: Path) -> Path:
    own = _own_archive(task, data)
    return entry_for("biomystery", task.id, task.digest, str(own.is_file() and own.stat().st_size))


def _unpack(task: Task, data: Path, work: Path) -> Path:
    if not (archive := _own_archive(task, data)).is_file():
        name = f"data/{task.id}.zip"
        archive = fetch_hub_files(_REPOSITORY, _REVISION, [name]) / name
    try:
        with zipfile.ZipFile(archive) as opened:
            size = sum(member.file_size for member in opened.infolist())
            if size > shutil.disk_usage(work).free:
                raise UnmetNeed(f"{archive} unpacks to {size >> 30:,} GB, and the cache has less.")
            opened.extractall(work)
    except zipfile.BadZipFile as error:
        raise UnmetNeed(f"{archive} is damaged ({error}). Fetch it again.") from None
    return work
