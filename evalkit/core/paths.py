"""Where evalkit's own files are."""

import os
from contextlib import suppress
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED_FOLDERS = ("suites", "images", "harnesses", "results/published")


def bundled(name: str) -> Path:
    """A folder such as `suites` or `results/published`: inside a wheel, or beside the source."""
    shipped = PACKAGE / "_bundled" / name
    return shipped if shipped.is_dir() else PACKAGE.parent / name


def cache_dir() -> Path:
    if chosen := os.environ.get("EVALKIT_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalkit"


def write_cache_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Whole or not at all. A cache that is full or read-only costs only time."""
    partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.touch(mode, exist_ok=False)
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
