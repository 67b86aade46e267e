"""Downloads one file over HTTP, carrying on where a broken download stopped, and unpacks it."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from functools import partial
from http import HTTPStatus
from pathlib import Path

from evalkit.catalog.source import public_url
from evalkit.core.digest import sha256_file
from evalkit.core.errors import UnmetNeed
from evalkit.core.text import one_line
from evalkit.data.fetch.retries import busy, unreachable, with_retries

_SILENCE_SEC = 60
_REFUSALS = {
    401: "it needs credentials, as ",
    403: "you have no access to it, as ",
    404: "there is no such file, as ",
    410: "it has been removed, as ",
}
# A zip with a password or a rare compression raises `RuntimeError`.
_UNREADABLE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    RuntimeError,
)


def download(url: str, sha256: str, name: str, work: Path) -> Path:
    file = work / name
    resumed = file.exists()
    _complete(url, file)
    if resumed and sha256_file(file) != sha256:
        file.unlink()
        _complete(url, file)
    if (actual := sha256_file(file)) != sha256:
        file.unlink()
        raise UnmetNeed(
            f"{public_url(url)} has the SHA-256 {actual}, not {sha256}. "
            "The file has changed, or the pin is wrong."
        )
    return work


def _complete(url: str, file: Path) -> None:
    try:
        with_retries(partial(_try, url, file), partial(_size, file))
    except UnmetNeed as need:
        raise type(need)(f"Cannot download {public_url(url)}: {need}") from None


def _try(url: str, file: Path) -> None:
    import httpx2

    try:
        _append_rest(url, file)
    except httpx2.HTTPStatusError as error:
        status = error.response.status_code
        refusal = UnmetNeed(f"{_REFUSALS.get(status, '')}the server answered {status}.")
        raise busy(status, error.response.headers) or refusal from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise unreachable(str(error) or type(error).__name__) from None


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _append_rest(url: str, file: Path) -> None:
    import httpx2
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    have = _size(file)
    # Ranges count the bytes as sent, so they must not be compressed.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with httpx2.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=_SILENCE_SEC
    ) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        have = have if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        length = response.headers.get("Content-Length", "")
        columns = (*Progress.get_default_columns(), DownloadColumn())
        progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        with progress, file.open("ab" if have else "wb") as output:
            bar = progress.add_task(
                "", total=have + int(length) if length else None, completed=have
            )
            for chunk in response.iter_bytes():
                output.write(chunk)
                progress.advance(bar, len(chunk))


def unpack(archive: Path, work: Path) -> Path:
    """Give the folder that it fills. Nothing is written outside that."""
    shutil.rmtree(tree := work / "tree", ignore_errors=True)
    tree.mkdir()
    try:
        if archive.suffix == ".zip":
            _unzip(archive, tree)
        else:
            with tarfile.open(archive) as opened:
                # Not the filter "data": a task's files may link to a place in its image.
                opened.extractall(tree, filter="tar")
    except _UNREADABLE as error:
        raise UnmetNeed(f"Cannot unpack {archive.name}: {one_line(str(error))}.") from None
    return tree


def _unzip(archive: Path, tree: Path) -> None:
    """With links and the permission to run a file, which `extractall` would drop."""
    with zipfile.ZipFile(archive) as opened:
        modes = {Path(opened.extract(it, tree)): it.external_attr >> 16 for it in opened.infolist()}
    # Only now, so that nothing is written through a link.
    for path, mode in modes.items():
        if stat.S_ISLNK(mode):
            target = path.read_bytes()
            path.unlink()
            path.symlink_to(os.fsdecode(target))
        elif mode & stat.S_IXUSR:
            path.chmod(0o755)
