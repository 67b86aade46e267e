"""One split of a data set on the Hugging Face hub, or some of its files.

`datasets` finds the split's files, but does not parse them: it would turn an answer of `NA` or
`007` in a CSV file into something else. It runs in a process of its own, since it takes its
settings from the environment on import and never gives its memory back.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evalkit.catalog.source import DataSource
from evalkit.core.digest import sha256_file
from evalkit.core.errors import UnmetNeed
from evalkit.core.text import one_line
from evalkit.data.fetch.retries import Unavailable, with_retries

SHA1_DIGITS, SHA256_DIGITS = 40, 64


def download(source: DataSource, earlier: Path, work: Path) -> Path:
    """A folder of the split's files. `earlier` is a folder that may hold some of them already."""
    return _in_child(
        source.hub or "", source.revision or "", earlier, work, source.model_dump_json()
    )


def download_files(
    repo: str, revision: str, patterns: Sequence[str], earlier: Path, work: Path
) -> Path:
    """A copy of the repository that holds what the patterns match. `earlier` is as for a split."""
    return _in_child(repo, revision, earlier, work, "", *patterns)


def hub_checksum(file: Path, digits: int) -> str:
    """A large file is named by its SHA-256, and a small one as git names it."""
    if digits == SHA256_DIGITS:
        return sha256_file(file)
    content = file.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def _in_child(repo: str, revision: str, earlier: Path, work: Path, *wanted: str) -> Path:
    caches = {f"HF_{name}_CACHE": str(work / name) for name in ("DATASETS", "XET")}
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, repo, revision, earlier, work, *wanted],
        env=os.environ | caches,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        errors="replace",
    )
    if child.returncode:
        reason = one_line(child.stdout, 600) or "the download was cut short."
        kind = Unavailable if child.returncode == os.EX_TEMPFAIL else UnmetNeed
        raise kind(f"Cannot fetch {repo} from the hub: {reason}")
    return work / "copy"


def _save(repo: str, revision: str, earlier: str, work: str, split: str, *patterns: str) -> None:
    from evalkit.data.fetch.hub_errors import translated
    from evalkit.data.fetch.hub_files import Repository

    repository = Repository(repo, revision, Path(work), Path(earlier))
    source = DataSource.model_validate_json(split) if split else None

    def attempt() -> dict[str, Path]:
        with translated():
            if source is None:
                return repository.files(patterns)
            return {
                f"{source.split}-{number:05}{PurePosixPath(name).suffix.lower()}": file
                for number, (name, file) in enumerate(repository.split(source).items())
            }

    files, copy = with_retries(attempt, repository.files_downloaded), Path(work, "copy")
    shutil.rmtree(copy, ignore_errors=True)
    with translated():
        for name, file in files.items():
            _link_or_copy(file.resolve(), copy / name)


def _link_or_copy(file: Path, target: Path) -> None:
    """A hard link takes no room, and outlives a clearing of the hub's cache.

    But it shares edits, so the small files that the hub keeps in git, such as tables, are copied.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    if len(file.name) != SHA1_DIGITS:
        with suppress(OSError):
            target.hardlink_to(file)
            return
    shutil.copyfile(file, target)


if __name__ == "__main__":
    try:
        _save(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except UnmetNeed as need:
        print(need)
        sys.exit(os.EX_TEMPFAIL if isinstance(need, Unavailable) else 1)
