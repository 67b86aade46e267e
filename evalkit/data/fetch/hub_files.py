"""Gets a hub repository's files onto this machine, and downloads none that is here already."""

import glob
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, constants, errors, get_cached_repo_tree, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.repocard import metadata_load
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from evalkit.catalog.source import UNPINNED, DataSource
from evalkit.core.errors import UnmetNeed, suggest
from evalkit.data.fetch.hub import SHA1_DIGITS, SHA256_DIGITS, hub_checksum
from evalkit.data.fetch.retries import unreachable
from evalkit.data.formats import SUFFIXES

_CARD = "README.md"
_SHARD = re.compile(r"(?P<series>.*)-\d+-of-(?P<total>\d+)")


class Repository:
    """A data set at one revision. Only a process of its own may make one: it moves the cache."""

    def __init__(self, name: str, revision: str, work: Path, earlier: Path) -> None:
        self._name, self._revision, self._work, self._hub = name, revision, work, HfApi()
        self._users_cache = Path(constants.HF_HUB_CACHE)
        # The first release kept a download that was under way in `files`.
        self._spares = [it for it in (earlier, work / "files") if it.is_dir()]
        # Where no link can be made, a download into the user's cache would be stored twice.
        self._cache = self._users_cache if self._can_share_cache() else work / "HUB"
        constants.HF_HUB_CACHE = str(self._cache)
        self._is_changed: dict[str, bool] = {}

    def files(self, patterns: Sequence[str]) -> dict[str, Path]:
        """Each file that a pattern matches, by its name, with its place on this machine."""
        try:
            names = list(filter_repo_objects(self._listing, allow_patterns=list(patterns)))
        except Exception:
            if not (names := self._named_and_cached(patterns)):
                raise
        if not names:
            raise UnmetNeed(f"it has no {patterns[0]}.")
        return self._bring(names, patterns)

    def split(self, source: DataSource) -> dict[str, Path]:
        """The same for the files of a split, in their order."""
        try:
            self._check_access()
            # Without the scheme, a local folder of the same name would be read instead.
            urls = _files_of_split(f"hf://datasets/{self._name}", self._commit, source)
            names = [url.partition(f"@{self._commit}/")[2] for url in urls]
        except Exception:
            if not (names := self._cached_split(source)):
                raise
        for name in names:
            if (suffix := PurePosixPath(name).suffix.lower()) not in SUFFIXES:
                raise UnmetNeed(
                    f"evalkit does not read its {suffix} files. Name others with `path`."
                )
        return self._bring(names)

    def files_downloaded(self) -> int:
        return sum(1 for _ in self._folder(self._cache).glob("snapshots/*/**/*"))

    def _can_share_cache(self) -> bool:
        """In a team's cache, the folders that another user made may be read-only."""
        cache = self._users_cache
        inner = filter(Path.exists, (cache / ".locks", self._folder(cache)))
        return all(_can_link(folder, self._work) for folder in (cache, *inner))

    @cached_property
    def _commit(self) -> str:
        if self._revision != UNPINNED:
            return self._revision
        last_seen = self._folder(self._users_cache) / "refs/main"
        if constants.HF_HUB_OFFLINE and last_seen.is_file():
            return last_seen.read_text().strip()
        return str(self._hub.dataset_info(self._name).sha)

    @cached_property
    def _listing(self) -> dict[str, RepoFile]:
        """Every file of the commit. A listing from the cache lacks what spares are checked by."""
        if (constants.HF_HUB_OFFLINE or not self._spares) and (cached := self._cached_listing()):
            return cached
        # With no network this fails at once, where the listing would try for half a minute.
        self._hub.dataset_info(self._name, revision=self._commit)
        listed = self._hub.list_repo_tree(
            self._name, recursive=True, revision=self._commit, repo_type="dataset"
        )
        return {it.path: it for it in listed if isinstance(it, RepoFile)}

    def _cached_listing(self) -> dict[str, RepoFile]:
        with suppress(errors.CachedRepoTreeNotFoundError):
            listed = get_cached_repo_tree(
                self._name, repo_type="dataset", revision=self._commit, cache_dir=self._users_cache
            )
            return {it.path: it for it in listed}
        return {}

    def _check_access(self) -> None:
        """Raise the reason why the repository cannot be read, which `datasets` would discard."""
        import datasets

        if datasets.config.HF_HUB_OFFLINE:
            raise errors.OfflineModeIsEnabled
        info = self._hub.dataset_info(self._name, revision=self._commit)
        names = [it.rfilename for it in info.siblings or ()]
        if _CARD in names:
            self._hub.hf_hub_download(self._name, _CARD, repo_type="dataset", revision=self._commit)
        # A gate leaves the card open.
        if name := next((it for it in names if PurePosixPath(it).suffix in SUFFIXES), None):
            url = hf_hub_url(self._name, name, repo_type="dataset", revision=self._commit)
            self._hub.get_hf_file_metadata(url=url)

    def _bring(self, names: Sequence[str], patterns: Sequence[str] = ()) -> dict[str, Path]:
        """`patterns` match the same files. The hub's client is slow to match thousands of names."""
        for name in set(names) - self._is_changed.keys():
            self._is_changed[name] = self._was_changed(name)
        if any(self._is_changed.values()):  # The user's edit is neither used nor overwritten.
            self._cache = self._work / "HUB"
        found = {name: self._cached(name) or self._spare(name) for name in names}
        if absent := [name for name in names if not found[name]]:
            is_elsewhere = any(it and not it.is_relative_to(self._cache) for it in found.values())
            by_name = list(map(glob.escape, absent))
            self._download(by_name if is_elsewhere or not patterns else list(patterns))
            found |= {name: self._cached(name) for name in absent}
        whole = {name: file for name, file in found.items() if file}
        if len(whole) < len(found):
            raise unreachable(f"{len(found) - len(whole)} of its files did not arrive")
        return whole

    def _download(self, patterns: list[str]) -> None:
        # This raises the reason, where a download would return what it has without a word.
        self._hub.dataset_info(self._name, revision=self._commit)
        try:
            self._hub.snapshot_download(
                self._name,
                repo_type="dataset",
                revision=self._commit,
                cache_dir=self._cache,
                allow_patterns=patterns,
            )
        except (RuntimeError, errors.XetDownloadError) as error:  # The storage client's faults.
            raise unreachable(str(error)) from None

    def _cached(self, name: str) -> Path | None:
        caches = [self._cache] if self._is_changed.get(name) else [self._users_cache, self._cache]
        return next(filter(Path.is_file, (self._snapshot(it) / name for it in caches)), None)

    def _was_changed(self, name: str) -> bool:
        """Whether the user's cache holds something else under the name, as after an edit."""
        if not (file := self._snapshot(self._users_cache) / name).is_file():
            return False
        checksum = file.readlink().name if file.is_symlink() else ""
        if len(checksum) in (SHA1_DIGITS, SHA256_DIGITS):
            return hub_checksum(file, len(checksum)) != checksum
        return self._sizes.get(name) not in (None, file.stat().st_size)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        with suppress(Exception):  # Without a listing, the cache is all that there is to go by.
            return {name: it.size for name, it in self._listing.items()}
        return {}

    def _spare(self, name: str) -> Path | None:
        """A file of evalkit's own cache with the same content, such as from before a pin."""
        if not self._spares:
            return None
        wanted = self._listing[name]
        for file in self._spares_by_size[wanted.size]:
            expected = wanted.lfs.sha256 if wanted.lfs else wanted.blob_id
            if hub_checksum(file, len(expected)) == expected:
                return file
        return None

    @cached_property
    def _spares_by_size(self) -> dict[int, list[Path]]:
        files = defaultdict(list)
        for folder in self._spares:
            for file in filter(Path.is_file, folder.rglob("*")):
                files[file.stat().st_size].append(file)
        return files

    def _named_and_cached(self, patterns: Sequence[str]) -> list[str]:
        """Without a listing, only files that are asked for by name are known to be all."""
        as_folders = {f"{it}/**" for it in patterns}  # A file has nothing inside it.
        names = [it for it in patterns if it not in as_folders]
        return names if all(map(self._cached, names)) else []

    def _cached_split(self, source: DataSource) -> list[str]:
        """The split's files, if the user's cache shows which they are."""
        snapshot, listed = self._snapshot(self._users_cache), self._cached_listing()
        card = snapshot / _CARD
        if not card.is_file() and (_CARD in listed or not listed):
            return []
        with tempfile.TemporaryDirectory(dir=self._work) as scratch, suppress(Exception):
            # `datasets` goes by the card and the files' names alone.
            outline, here = Path(scratch).resolve(), filter(Path.is_file, snapshot.rglob("*"))
            for name in listed or [str(it.relative_to(snapshot)) for it in here]:
                (outline / name).parent.mkdir(parents=True, exist_ok=True)
                (outline / name).write_bytes(card.read_bytes() if name == _CARD else b"")
            paths = _files_of_split(str(outline), None, source)
            names = [str(Path(it).relative_to(outline)) for it in paths]
            return names if listed or is_whole_split(names, card, source) else []
        return []

    def _snapshot(self, cache: Path) -> Path:
        return self._folder(cache) / "snapshots" / self._commit

    def _folder(self, cache: Path) -> Path:
        return cache / f"datasets--{self._name.replace('/', '--')}"


def _files_of_split(place: str, commit: str | None, source: DataSource) -> list[str]:
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # It would ask a service that no mirror has.
    builder = datasets.load_dataset_builder(
        place,
        source.config,
        revision=commit,
        data_files={source.split: source.path} if source.path else None,
    )
    splits = {str(name): list(urls) for name, urls in builder.config.data_files.items()}
    if (split := source.split or "") not in splits:
        raise UnmetNeed(f"it has no split '{split}'. {suggest(split, splits)}")
    return splits[split]


def is_whole_split(names: Sequence[str], card: Path, source: DataSource) -> bool:
    """Whether the split is one named file, or one series of N shards that are all among the names.

    A split of several series, such as one for each subject, may lack a whole one without a trace.
    """
    if list(names) == [source.path]:
        return True
    shards = [_SHARD.match(name) for name in names]
    if not (shards and all(it and int(it["total"]) == len(names) for it in shards)):
        return False
    [series, *others] = {f"{it['series']}-*" for it in shards if it}
    if others or source.path:
        return not others and source.path == series
    configs = (metadata_load(card) or {}).get("configs", ())
    wanted = source.config or (configs[0]["config_name"] if len(configs) == 1 else "default")
    entries = [
        it for config in configs if config["config_name"] == wanted for it in config["data_files"]
    ]
    return any({"split": source.split, "path": path} in entries for path in (series, [series]))


def _can_link(cache: Path, work: Path) -> bool:
    """Whether a file can be written in the cache, and linked to from the work folder."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache) as probe:
            link = work / Path(probe.name).name
            link.hardlink_to(probe.name)
            link.unlink()
    except OSError:
        return False
    return True
