"""Part of a git repository at one commit, without its history or its other files."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from evalkit.catalog.source import public_url
from evalkit.core.errors import UnmetNeed
from evalkit.core.text import one_line
from evalkit.data.fetch.retries import busy, unreachable, with_retries

_LFS_POINTER = b"version https://git-lfs"
_LARGEST_POINTER = 1024
# The user's own settings must not change a file's bytes, and a stalled transfer must end.
_SETTINGS = ("core.autocrlf=false", "core.eol=lf", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")
_STATUS = re.compile(r"<= Recv header: HTTP/\S+ (\d{3})")
_HEADER = re.compile(r"<= Recv header: ([\w-]+): (.*)")
# git has one exit status for every fault, so only its words tell these apart.
_NO_REVISION = re.compile(r"couldn't find remote ref|not our ref|unadvertised object")
_NO_ACCESS = re.compile(r"Permission denied|Repository not found|not appear to be a git repository")
_NO_NETWORK = re.compile(
    r"unable to access|unable to connect|RPC failed|early EOF|unexpected disconnect"
    r"|hung up unexpectedly|Could not resolve|Connection (refused|reset|closed|timed out)"
)


class _OtherHash(UnmetNeed):
    """The remote repository names its objects by another hash than the local one."""


def check_out(
    repo: str,
    revision: str,
    path: str,
    work: Path,
    only: Sequence[str] = (),
    beside: Sequence[str] = (),
) -> Path:
    """`only` has patterns for what to take from inside `path`, and `beside` from the top.

    The objects stay in `work` until the end, so what has arrived whole is not fetched again.
    """
    if not shutil.which("git"):
        raise UnmetNeed(f"Fetching {public_url(repo)} needs git. Install it.")
    tree, inside = work / "tree", PurePosixPath(path).as_posix()
    top = "" if inside == "." else "/" + literally(inside)
    patterns = [f"{top}/{pattern}" for pattern in only] or [top or "/*"]
    patterns += [f"/{pattern}" for pattern in beside]
    attempt = partial(_try, repo, revision, patterns, work)
    try:
        try:
            with_retries(partial(attempt, "sha1"))
        except _OtherHash:
            with_retries(partial(attempt, "sha256"))
    except UnmetNeed as need:
        reason = str(need).replace(repo, public_url(repo))
        raise type(need)(f"Cannot fetch {public_url(repo)} at {revision}: {reason}") from None
    if not ((tree / path).exists() and (tree / path).resolve().is_relative_to(tree.resolve())):
        raise UnmetNeed(f"{public_url(repo)} has no {path} at {revision}.")
    _refuse_lfs_pointers(tree, repo)
    return tree


def literally(path: str) -> str:
    """The pattern that matches this path alone."""
    return re.sub(r"([][*?\\])", r"\\\1", path)


def _try(repo: str, revision: str, patterns: Sequence[str], work: Path, hash_name: str) -> None:
    shutil.rmtree(work / "tree", ignore_errors=True)
    (work / "tree").mkdir()
    config = work / "git/config"
    if config.exists() and ("objectformat = sha256" in config.read_text()) != (
        hash_name == "sha256"
    ):
        shutil.rmtree(work / "git")
    for leftover in [*work.glob("git/**/*.lock"), *work.glob("git/index")]:
        leftover.unlink()
    git = partial(_git, work, hash_name)
    git("init", "--quiet")
    git("config", "--", "remote.origin.url", repo)
    git("config", "core.sparseCheckout", "true")
    (work / "git/info").mkdir(exist_ok=True)
    (work / "git/info/sparse-checkout").write_text("\n".join(patterns) + "\n")
    git("fetch", "--progress", "--depth=1", "--filter=blob:none", "--", "origin", revision)
    git("checkout", "--progress", "--force", "--detach", "FETCH_HEAD")


def _git(work: Path, hash_name: str, *arguments: str) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "GIT_INDEX_FILE"}
    variables |= {"GIT_DIR": str(work / "git"), "GIT_WORK_TREE": str(work / "tree")}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", "GIT_DEFAULT_HASH": hash_name}
    # Only its trace has a reply's status and Retry-After. Nothing else of that is kept.
    variables |= {"GIT_TRACE_CURL": "1", "GIT_TRACE_CURL_NO_DATA": "1"}
    if bundle := os.environ.get("SSL_CERT_FILE"):
        variables.setdefault("GIT_SSL_CAINFO", bundle)
    command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
    complaints, status, headers = [], 0, dict[str, str]()
    with subprocess.Popen(
        command,
        cwd=work / "tree",
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            if found := _STATUS.search(line):
                status, headers = int(found[1]), {}
            elif found := _HEADER.search(line):
                headers[found[1].lower()] = found[2].strip()
            elif line.startswith(("fatal:", "error:", "ERROR:", "ssh:")):
                complaints.append(one_line(line.partition(":")[2]).rstrip("."))
            elif "Permission denied (" in line:
                complaints.append(one_line(line).rstrip("."))
            elif "% (" in line:
                _show_progress(one_line(line))
    if process.returncode:
        raise _fault(complaints or [f"git exited with {process.returncode}"], status, headers)


def _fault(complaints: Sequence[str], status: int, headers: dict[str, str]) -> Exception:
    """The cause of a failure, from what git said and from the server's last reply."""
    first, said = complaints[0], "\n".join(complaints)
    if "mismatched algorithms" in said:
        return _OtherHash(f"{first}.")
    if _NO_REVISION.search(said):
        return UnmetNeed("the repository has no such revision. Check the pin.")
    if passing := busy(status, headers):
        return passing
    if status in (401, 403, 404) or _NO_ACCESS.search(said):
        return UnmetNeed(
            f"there is no such repository, or you have no access to it ({first}). Check the "
            "address, and git's credentials for it."
        )
    return unreachable(first) if _NO_NETWORK.search(said) else UnmetNeed(f"{first}.")


def _show_progress(line: str) -> None:
    finished = line.endswith("done.")
    if sys.stderr.isatty():
        print(f"\r{line}\033[K", end="\n" if finished else "", file=sys.stderr, flush=True)
    elif finished:
        print(line, file=sys.stderr)


def _refuse_lfs_pointers(tree: Path, repo: str) -> None:
    """Without git-lfs, a large file is checked out as a few lines that stand for it."""
    for file in tree.rglob("*"):
        is_small = file.is_file() and file.stat().st_size < _LARGEST_POINTER
        if is_small and file.read_bytes().startswith(_LFS_POINTER):
            raise UnmetNeed(
                f"{public_url(repo)} keeps {file.relative_to(tree)} in Git LFS. "
                "Install git-lfs and run `git lfs install`."
            )
