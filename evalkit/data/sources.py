"""Finds a benchmark's data on this machine, fetching it if need be."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from evalkit.catalog.source import ARCHIVES, UNPINNED, DataSource, public_url
from evalkit.core.digest import sha256_file
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.data.cache import entry_for, filled
from evalkit.data.fetch import git, hub, programs, url
from evalkit.data.fetch.retries import Unavailable
from evalkit.data.fetch.url import unpack

_OTHERWISE = "A local copy can be given with `--data ID=PATH`."


def locate(source: DataSource, base: Path, local_copy: Path | None) -> Path:
    """The file or folder that holds the data. `base` is the benchmark file's folder."""
    if local_copy is not None:
        copy = _existing(local_copy.expanduser())
        if copy.is_file() and copy.name.endswith(ARCHIVES) and _is_folder(source):
            copy = filled(entry_for("archive", sha256_file(copy)), "", partial(unpack, copy))
        # A clone of the whole repository holds more than the benchmark's part of it.
        inside = copy / source.path if source.is_remote and source.path else copy
        return inside if inside.exists() else copy
    if source.unpublished:
        raise UnmetNeed(f"{source.unpublished.rstrip('.')}. {_OTHERWISE}")
    if not (source.is_remote or source.path):
        raise UnmetNeed(source.access)
    if not source.is_remote:
        return _existing(base / Path(source.path or "").expanduser())
    try:
        return _fetch(source)
    except UnmetNeed as unmet:
        access = "" if isinstance(unmet, Unavailable) else source.access
        raise UnmetNeed(" ".join(filter(None, (str(unmet), access, _OTHERWISE)))) from None


def is_cached(source: DataSource) -> bool:
    """Whether `locate` would download nothing."""
    return not source.is_remote or _entry(source).is_dir()


def fetch_git_file(repo: str, revision: str, path: str, beside: Sequence[str] = ()) -> Path:
    """A file or folder of a repository, at a commit or tag."""
    entry = entry_for("git", public_url(repo), revision, path, *beside)
    title = f"{path or 'every file'} of {public_url(repo)}"
    return filled(entry, title, partial(git.check_out, repo, revision, path, beside=beside)) / path


def hub_files_entry(repo: str, revision: str, patterns: Sequence[str]) -> Path:
    return entry_for("hub-files", repo, revision, *patterns)


def fetch_hub_files(repo: str, revision: str, patterns: Sequence[str]) -> Path:
    """A copy of a data set's repository that holds only what the patterns match."""
    before_pin = hub_files_entry(repo, UNPINNED, patterns)
    download = partial(hub.download_files, repo, revision, patterns, before_pin)
    return filled(hub_files_entry(repo, revision, patterns), f"{patterns[0]} of {repo}", download)


def _patterns(source: DataSource) -> list[str]:
    return [f"{source.path}", f"{source.path}/**", *source.beside]


def _fetch(source: DataSource) -> Path:
    if source.pip:
        root = programs.install(programs.with_python(source.pip))
        return _existing(root / programs.SITE_PACKAGES / (source.path or ""))
    if source.hub and not source.split:
        copy = fetch_hub_files(source.hub, source.revision or "", _patterns(source))
        return _existing(copy / (source.path or ""))
    if source.git:
        return fetch_git_file(source.git, source.revision or "", source.path or "", source.beside)
    if source.is_archive:
        tree = filled(_entry(source), public_url(source.url or ""), partial(_unpacked, source))
        if not (tree / (source.path or "")).exists():
            hint = suggest(source.path or "", (it.name for it in tree.iterdir()))
            raise UsageError(f"The archive has no '{source.path}', which `data.path` names. {hint}")
        return tree / (source.path or "")
    if source.url:
        download = partial(url.download, source.url, source.sha256 or "", _file_name(source.url))
        return filled(_entry(source), public_url(source.url), download) / _file_name(source.url)
    before_pin = _entry(source.model_copy(update={"revision": UNPINNED}))
    return filled(_entry(source), source.describe(), partial(hub.download, source, before_pin))


def _unpacked(source: DataSource, work: Path) -> Path:
    name = _file_name(source.url or "")
    return unpack(url.download(source.url or "", source.sha256 or "", name, work) / name, work)


def _is_folder(source: DataSource) -> bool:
    return source.is_archive or source.is_task_folders


def _entry(source: DataSource) -> Path:
    if source.pip:
        return programs.with_python(source.pip).folder
    if source.hub and not source.split:
        return hub_files_entry(source.hub, source.revision or "", _patterns(source))
    if source.git:
        return entry_for(
            "git", public_url(source.git), source.revision, source.path or "", *source.beside
        )
    if source.is_archive:
        return entry_for("archive", source.sha256)
    if source.url:
        return entry_for("url", source.sha256, _file_name(source.url))
    return entry_for("hub", source.hub, source.revision, source.config, source.split, source.path)


def _file_name(address: str) -> str:
    return PurePosixPath(unquote(urlsplit(address).path)).name.lstrip(".") or "data"


def _existing(path: Path) -> Path:
    if not path.exists():
        raise UsageError(f"There is no data at {path}. Check the path.")
    return path
