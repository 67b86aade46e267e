"""A real image registry on loopback, and a second Docker engine with a small disk."""

import gzip
import hashlib
import io
import json
import os
import random
import re
import shutil
import socket
import subprocess
import tarfile
import uuid
from contextlib import ExitStack, contextmanager, suppress

import pytest
import requests
import yaml

from tests.support.cli import wait_until
from tests.support.docker import busybox_root, unavailable

_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
_CONFIG = "application/vnd.docker.container.image.v1+json"
SMALL_DISK_MB = 150


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@contextmanager
def _running(command, log):
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as it:
        try:
            yield it
        finally:
            it.terminate()


class Registry:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        self.log, self._config = folder / "registry.log", folder / "registry.yaml"
        storage = {"filesystem": {"rootdirectory": str(folder / "storage")}}
        settings = {"version": "0.1", "storage": storage, "http": {"addr": self.host}}
        self._config.write_text(yaml.safe_dump(settings))
        self.command = ["docker-registry", "serve", str(self._config)]
        busybox_root(folder / "root.tar")
        self._root = (folder / "root.tar").read_bytes()
        self._names_by_config = {}

    def is_up(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{self.host}/v2/").ok

    def push(self, name, megabytes=1, files=()):
        """Busybox, /name, some ballast and the files, in one layer. Gives its pinned name."""
        root = io.BytesIO(self._root)
        files = {path: text.encode() for path, text in {"name": name, **dict(files)}.items()}
        files["ballast"] = random.Random(name).randbytes(megabytes << 20)
        with tarfile.open(fileobj=root, mode="a") as archive:
            for path, content in files.items():
                (member := tarfile.TarInfo(path)).size = len(content)
                archive.addfile(member, io.BytesIO(content))
        layer = root.getvalue()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            # Tests share one engine, where an image that is there under any name is kept.
            "config": {"Labels": {"test": uuid.uuid4().hex}},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._upload(name, json.dumps(config).encode(), _CONFIG),
            "layers": [self._upload(name, gzip.compress(layer, 0), _LAYER)],
        }
        self._names_by_config[manifest["config"]["digest"]] = name
        body, url = json.dumps(manifest).encode(), f"http://{self.host}/v2/{name}/manifests/v1"
        requests.put(url, body, headers={"Content-Type": _MANIFEST}).raise_for_status()
        return f"{self.host}/{name}:v1@{_digest(body)}"

    def pulls(self):
        """The names of the images that were pulled, in order.

        Downloads of an image's config are counted. An engine does not ask for a manifest again
        while it still has a removed image's, which it keeps for longer when it is busy.
        """
        blobs = re.findall(r'"GET /v2/[\w-]+/blobs/(\S+)', self.log.read_text())
        return [self._names_by_config[it] for it in blobs if it in self._names_by_config]

    def _upload(self, name, content, kind):
        place = requests.post(f"http://{self.host}/v2/{name}/blobs/uploads/").headers["Location"]
        requests.put(place, content, params={"digest": _digest(content)}).raise_for_status()
        return {"mediaType": kind, "size": len(content), "digest": _digest(content)}


@pytest.fixture
def registry(tmp_path_factory, docker_engine):
    if not shutil.which("docker-registry"):
        unavailable("docker-registry is not installed.")
    registry = Registry(tmp_path_factory.mktemp("registry"))
    with _running(registry.command, registry.log):
        wait_until(registry.is_up)
        yield registry


@pytest.fixture
def small_engine(cli, registry, tmp_path_factory):
    """Makes runs use it, and gives its disk. In its own network it sees the registry's images."""
    if os.geteuid() or not shutil.which("dockerd"):
        unavailable("A second engine needs dockerd and root.")
    folder = tmp_path_factory.mktemp("engine", numbered=True)
    (disk := folder / "disk").mkdir()
    (folder / "daemon.json").write_text("{}")
    host = cli.variables["DOCKER_HOST"] = f"unix://{folder}/s"
    with ExitStack() as stack:
        size = f"size={SMALL_DISK_MB}m"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        # Short, since the paths of the sockets in it are limited to 104 bytes.
        state = f"/run/evalkit-test-{os.getpid()}"
        stack.callback(shutil.rmtree, state, ignore_errors=True)
        flags = [
            *("--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none"),
            *(f"--data-root={disk}", f"--exec-root={state}", f"--pidfile={folder}/pid"),
            *(f"--host={host}", f"--config-file={folder}/daemon.json"),
            f"--containerd-namespace=evalkit-test-{os.getpid()}",
        ]
        apart = ["unshare", "--net", "--mount", "sh", "-c", 'busybox ip link set lo up; exec "$@"']
        engine = stack.enter_context(_running([*apart, "-", "dockerd", *flags], folder / "log"))
        info = ["docker", f"--host={host}", "info"]
        wait_until(lambda: not subprocess.run(info, capture_output=True).returncode, 60)
        beside = ["nsenter", f"--net=/proc/{engine.pid}/ns/net", *registry.command]
        stack.enter_context(_running(beside, log := folder / "registry.log"))
        wait_until(lambda: b"listening on" in log.read_bytes())
        yield disk
