"""Packs the running evalkit into a wheel, so that a runner gets this very version.

pip cannot do it, since the checkout or file that evalkit was installed from may be gone.
"""

import csv
import io
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.metadata import distribution, version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from evalkit.core.paths import BUNDLED_FOLDERS, PACKAGE, bundled


def wheel_name() -> str:
    return f"evalkit-{version('evalkit')}-py3-none-any.whl"


def packed_wheel() -> bytes:
    files = dict(_files(PACKAGE, "evalkit"))
    for name in BUNDLED_FOLDERS:  # In a checkout, they are beside the package.
        files.update(_files(bundled(name), f"evalkit/_bundled/{name}"))
    installed, record, archive = distribution("evalkit"), io.StringIO(), io.BytesIO()
    about = f"evalkit-{installed.version}.dist-info"
    with ZipFile(archive, "w") as wheel:

        def add(name: str, content: bytes, mode: int = 0o100644) -> None:
            entry = ZipInfo(name)
            entry.external_attr = mode << 16
            wheel.writestr(entry, content, ZIP_DEFLATED)
            digest = urlsafe_b64encode(sha256(content).digest()).decode().rstrip("=")
            csv.writer(record).writerow([name, f"sha256={digest}", len(content)])

        for name, path in files.items():
            add(name, path.read_bytes(), path.stat().st_mode)
        for name in ("METADATA", "WHEEL", "entry_points.txt"):
            add(f"{about}/{name}", (installed.read_text(name) or "").encode())
        add(f"{about}/RECORD", f"{record.getvalue()}{about}/RECORD,,\r\n".encode())
    return archive.getvalue()


def _files(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.relative_to(folder).parts:
            yield f"{name}/{path.relative_to(folder)}", path
