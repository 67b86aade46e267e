"""Fixtures for tests that need a Docker engine."""

import fcntl
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from evalkit.core.errors import UnmetNeed

BASE_IMAGE = "evalkit-test/base"
TINY_IMAGE = "evalkit-test/tiny"
SANDBOX = {
    "backend": "docker",
    "default_image": BASE_IMAGE,
    "images": {"python:3.12-slim-bookworm": BASE_IMAGE},
    "build_network": "host",
}
"""For evalkit.yaml, to build evalkit's own images."""


def unavailable(reason):
    if os.environ.get("EVALKIT_REQUIRE_DOCKER") == "1":
        pytest.fail(f"{reason} (EVALKIT_REQUIRE_DOCKER=1)", pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def docker_engine():
    """The SDK's low-level client."""
    from evalkit.sandbox.docker.engine import connect

    try:
        engine = connect()
    except UnmetNeed as reason:
        unavailable(str(reason))
    yield engine.api
    engine.close()


@pytest.fixture(scope="session")
def base_image(docker_engine):
    """Debian with bash and python3."""
    return _provide(docker_engine, BASE_IMAGE, "python:3.12-slim-bookworm", _debian_root)


@pytest.fixture(scope="session")
def tiny_image(docker_engine):
    """busybox and nothing else."""
    return _provide(docker_engine, TINY_IMAGE, "busybox:musl", busybox_root)


@pytest.fixture(scope="session")
def compose(docker_engine):
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        unavailable("Docker's compose plugin is not installed.")


def _provide(api, name, published, pack_root):
    """From the published image if the engine has it, and else made here. Tests pull nothing."""
    lock = Path(tempfile.gettempdir(), f"{name.replace('/', '-')}-{os.getuid()}.lock")
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # One xdist worker makes it, and the others wait.
        if api.images(name):
            return name
        if api.images(published):
            api.tag(published, name)
            return name
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "root.tar")
            pack_root(archive)
            subprocess.run(["docker", "import", archive, name], check=True, capture_output=True)
    return name


def _debian_root(archive):
    if not shutil.which("debootstrap") or os.geteuid():
        unavailable(
            "Making a base image needs debootstrap and root. Or pull python:3.12-slim-bookworm."
        )
    root = archive.with_name("root")
    options = ["--variant=minbase", "--include=python3,python3-pip,ca-certificates"]
    subprocess.run(["debootstrap", *options, "bookworm", root, *_debian_mirror()], check=True)
    # As in the published image, which makes builds on it quicker.
    slim = "force-unsafe-io\npath-exclude /usr/share/man/*\npath-exclude /usr/share/locale/*\n"
    (root / "etc/dpkg/dpkg.cfg.d/slim").write_text(slim)
    for package in (root / "var/cache/apt/archives").glob("*.deb"):
        package.unlink()
    subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)


def _debian_mirror():
    """The one that this machine's apt uses, if any."""
    files = [*Path("/etc/apt").glob("sources.list"), *Path("/etc/apt").glob("sources.list.d/*")]
    text = "\n".join(file.read_text() for file in files)
    return re.findall(r"^[^#\n]*?(https?://\S+/debian)/?(?:\s|$)", text, re.M)[:1]


def busybox_root(archive):
    busybox = shutil.which("busybox")
    if not busybox or subprocess.run(["ldd", busybox], capture_output=True).returncode == 0:
        unavailable("Making a tiny image needs busybox-static. Or pull busybox:musl.")
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True)
    with tarfile.open(archive, "w") as root:

        def add(name, content=b"", **fields):
            member = tarfile.TarInfo(name)
            for field, value in {"size": len(content), "mode": 0o755, **fields}.items():
                setattr(member, field, value)
            root.addfile(member, io.BytesIO(content))

        add("tmp", type=tarfile.DIRTYPE, mode=0o1777)
        add("root", type=tarfile.DIRTYPE)
        add("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
        add("bin/busybox", Path(busybox).read_bytes())
        for applet in set(applets.stdout.split()) - {"busybox"}:
            add(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
