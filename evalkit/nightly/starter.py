"""The files that `evalkit init` gives a repository."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from evalkit.core.errors import UsageError
from evalkit.nightly.wheel import packed_wheel, wheel_name
from evalkit.store.disk import write_atomically

_TEMPLATES = Path(__file__).with_name("templates")
_PLACES = {
    "config.yaml": "evalkit.yaml",
    "suite.yaml": "evals/suite.yaml",
    "questions.yaml": "evals/questions.yaml",
    "questions.jsonl": "evals/questions.jsonl",
    "workflow.yml": ".github/workflows/evalkit-nightly.yml",
    "gitignore": "results/runs/.gitignore",
}
_PACKED_WHEEL = "evals/evalkit-*.whl"
_URL_WITH_KEY = re.compile(r"https?://[^/]*@|://[^/]*:[^/]*@")


def write_starter(folder: Path, source: str | None) -> Iterator[tuple[Path, bool]]:
    """Write the files that the folder lacks. Yields each path, and whether it was written.

    The workflow installs evalkit from `source`, or else from a wheel that is among the files.
    """
    install = (_quoted(source) if source else _PACKED_WHEEL).encode()
    files = {
        place: (_TEMPLATES / name).read_bytes().replace(_PACKED_WHEEL.encode(), install)
        for name, place in _PLACES.items()
    }
    if not source:
        # pip would refuse the two versions that the workflow's pattern then matches.
        earlier = next(folder.glob(_PACKED_WHEEL), None)
        files[f"evals/{earlier.name if earlier else wheel_name()}"] = packed_wheel()
    for place, content in files.items():
        path = folder / place
        is_new = not os.path.lexists(path)
        if is_new:
            _make_folder(path.parent)
            write_atomically(path, content)
        yield path, is_new


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def _quoted(source: str) -> str:
    """The source as a word of the workflow's shell, if it is safe to commit and to install."""
    if _URL_WITH_KEY.search(source):
        raise UsageError("--install-from has a key in its URL, which the workflow would publish.")
    if not source.isprintable() or not ("/" in source or source.endswith(".whl")):
        raise UsageError(
            "--install-from takes a path or a URL, such as ./vendor/evalkit or git+https://HOST/"
            "REPOSITORY@COMMIT. In the package index, the name evalkit is another project's."
        )
    return shlex.quote(source)
