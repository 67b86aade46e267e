"""Further engines for tests, each in namespaces of its own that have only a loopback.

Podman is taken from the folders in EVALKIT_PODMAN_PATH, or else from the PATH.
"""

import os
import re
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from tests.support.docker import unavailable

_APART = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=20000:20000"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
tmp_dir = "{folder}/tmp"
helper_binaries_dir = {helpers}
[network]
network_backend = "netavark"
firewall_driver = "none"
default_rootless_network_cmd = "slirp4netns"
network_config_dir = "{folder}/networks"
"""


class Daemon:
    """All that is started in its namespaces ends with it."""

    def __init__(self, folder, pid):
        self.folder, self.host = folder, f"unix://{folder}/s"
        self.network = f"/proc/{pid}/ns/net"
        self.root = Path(f"/proc/{pid}/root")
        """The files as it sees them."""
        self.variables = {}
        self._pid, self._images, self._started = pid, set(), []

    def command(self, *argv):
        return ["nsenter", f"--target={self._pid}", "--net", "--mount", "--pid", *map(str, argv)]

    def start(self, *argv):
        with (self.folder / "log").open("ab") as log:
            variables = os.environ | self.variables
            started = subprocess.Popen(self.command(*argv), env=variables, stdout=log, stderr=log)
        self._started.append(started)

    def wait_for_engine(self):
        def answers():
            assert all(it.poll() is None for it in self._started), (self.folder / "log").read_text()
            return not subprocess.run(self.docker("version"), capture_output=True).returncode

        wait_until(answers, 120)

    def docker(self, *arguments):
        return ["docker", f"--host={self.host}", *arguments]

    def load(self, image, source):
        """Copy an image from another engine's client."""
        if image not in self._images:
            archive = self.folder / "image.tar"
            with archive.open("wb") as file:
                file.writelines(source.get_image(f"{image}:latest"))
            subprocess.run(self.docker("load", "-qi", archive), check=True, capture_output=True)
            self._images.add(image)
        return image

    def reap(self):
        for started in self._started:
            started.wait()


@contextmanager
def _namespaces(set_up=":"):
    if os.geteuid():
        unavailable("A second engine needs root.")
    with ExitStack() as stack:
        # Short, for the paths of sockets, and where another user than root may go.
        folder = Path(tempfile.mkdtemp(prefix="evalkit-", dir="/var/tmp"))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.chmod(0o755)
        # The first process waits for its input to end, and meanwhile for orphans.
        script = f"busybox ip link set lo up; mount -t tmpfs tmpfs /run; {set_up}; echo; cat; :"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        outer = subprocess.Popen([*_APART, "sh", "-ec", script], cwd=folder, **pipes)
        stack.enter_context(outer)
        assert outer.stdout.readline()
        first = subprocess.check_output(["pgrep", "-P", str(outer.pid)], text=True)
        daemon = Daemon(folder, int(first))
        stack.callback(daemon.reap)
        stack.callback(outer.stdin.close)
        yield daemon


@contextmanager
def far_docker(*flags, disk_mb=0):
    """Docker with a /tmp of its own, so that it sees neither a test's files nor its sockets."""
    if not shutil.which("dockerd"):
        unavailable("A second engine needs dockerd.")
    disk = f"mkdir data; mount -t tmpfs -o size={disk_mb}m tmpfs data" if disk_mb else ":"
    with _namespaces(f"mount -t tmpfs tmpfs /tmp; {disk}") as daemon:
        (settings := daemon.folder / "daemon.json").write_text("{}")
        daemon.start(
            *("dockerd", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
            *("--bridge=none", f"--data-root={daemon.folder}/data", f"--host={daemon.host}"),
            *(f"--config-file={settings}", *flags),
        )
        daemon.wait_for_engine()
        yield daemon


@contextmanager
def podman_service(*, is_rootless):
    folders = os.environ.get("EVALKIT_PODMAN_PATH", "").split(os.pathsep)
    path = os.pathsep.join([*filter(None, folders), os.environ["PATH"]])
    if not (program := shutil.which("podman", path=path)):
        (unavailable if any(folders) else pytest.skip)("Podman is not installed.")
    prefix = Path(program).parents[1]
    helpers = [f"{prefix}/lib/podman", f"{prefix}/libexec/podman", *path.split(os.pathsep)]
    own_ids = (
        "echo nobody:200000:65536 > ids; for it in u g; do mount --bind ids /etc/sub${it}id; done"
    )
    with _namespaces(own_ids if is_rootless else ":") as daemon:
        folder = daemon.folder
        storage = f'[storage]\ndriver="overlay"\ngraphroot="{folder}/data"\nrunroot="{folder}/run"'
        (settings := folder / ".config/containers").mkdir(parents=True)
        for name, text in {
            "containers.conf": _CONTAINERS_CONF.format(folder=folder, helpers=helpers),
            "storage.conf": storage,
            "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
            "registries.conf": "",
        }.items():
            (settings / name).write_text(text)
        # conda-forge's build reads only this one.
        if (built_in := prefix / "etc/containers/registries.conf").exists():
            mount = daemon.command("mount", "--bind", settings / "registries.conf", built_in)
            subprocess.run(mount, check=True)
        daemon.variables = {
            "PATH": path,
            "HOME": str(folder),
            "XDG_RUNTIME_DIR": str(folder),
            "CONTAINERS_CONF": f"{settings}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{settings}/storage.conf",
            "CONTAINERS_REGISTRIES_CONF": f"{settings}/registries.conf",
            "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        }
        if is_rootless:
            subprocess.run(["chown", "-R", "65534:65534", folder], check=True)
        daemon.start(*_NOBODY * is_rootless, "podman", "system", "service", "--time=0", daemon.host)
        daemon.wait_for_engine()
        yield daemon


@pytest.fixture(scope="session")
def far_daemon():
    with far_docker() as daemon:
        yield daemon


@pytest.fixture(scope="session")
def podman_daemon():
    with podman_service(is_rootless=False) as daemon:
        yield daemon


@pytest.fixture(scope="session")
def rootless_daemon():
    with podman_service(is_rootless=True) as daemon:
        yield daemon


@pytest.fixture
def use_daemon(monkeypatch, docker_engine):
    """Makes a test use a daemon, to which it copies those images."""

    def use(daemon, *images):
        for image in images:
            daemon.load(image, docker_engine)
        monkeypatch.setenv("DOCKER_HOST", daemon.host)
        return daemon

    return use


@pytest.fixture
def quirks(monkeypatch, docker_engine):
    """Stands before the engine, as one of another version or on another kernel.

    A request that matches a key is changed, if the value is as many bytes, or else refused with it.
    """
    from evalkit.sandbox.docker.address import docker_addresses

    rules, real = {}, docker_addresses()[0].url.removeprefix("unix://")

    def pass_on(source, sink, change=lambda piece: piece):
        with suppress(OSError):
            while piece := change(source.recv(1 << 20)):
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as engine:
                engine.connect(real)
                asking = (self.request, engine, self.change)
                threading.Thread(target=pass_on, args=asking, daemon=True).start()
                pass_on(engine, self.request)

        def change(self, piece):
            for pattern, outcome in rules.items():
                if isinstance(outcome, bytes):
                    piece = re.sub(pattern, outcome, piece)
                elif re.search(pattern, piece):
                    body = f'{{"message": "{outcome}"}}'
                    head = f"HTTP/1.1 400 No\r\nConnection: close\r\nContent-Length: {len(body)}"
                    self.request.sendall(f"{head}\r\n\r\n{body}".encode())
                    return b""
            return piece

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 128

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        Server(f"{folder}/s", Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/s")
        yield rules
        server.shutdown()
