"""A real Ray cluster: a head without CPUs, and workers with caches of their own."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cli import ROOT, wait_until

# Ray swaps 127.0.0.1 for the address of the host, so this uses the next one of loopback.
_LOOPBACK = "127.0.0.2"
KEY = "sk-only-on-the-workers"
VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


class RayCluster:
    def __init__(self, hidden, hosts=None):
        """The workers see an empty folder in place of `hidden`, so they share no disk there.

        All nodes are on loopback, unless each is to be one of `hosts`, with a /tmp of its own.
        """
        if not shutil.which("bwrap"):
            pytest.skip("bubblewrap is not installed")
        self._scratch, self._hidden, self._nodes = tempfile.TemporaryDirectory(), hidden, []
        self._hosts = hosts
        with socket.socket() as probe:
            probe.bind((_LOOPBACK, 0))
            port = probe.getsockname()[1]
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--num-cpus=0"]
        host = self._start([], [*head, f"--temp-dir={self._scratch.name}/ray"], {})
        self.address = f"{host}:{port}"

    def add_worker(self, has_key=True, options=(), **variables):
        number = len(self._nodes)
        Path(cache := f"{self._scratch.name}/cache{number}").mkdir()
        hiding = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", self._hidden]
        if self._hosts:
            hiding += ["--tmpfs", "/tmp", "--unshare-uts", "--hostname", f"worker-{number}"]
            for kept in (ROOT, sys.prefix, cache):
                hiding += ["--bind", kept, kept]
        key = f"{KEY}-{number}" if has_key else ""
        variables |= {"EVALKIT_CACHE_DIR": cache, "EVALKIT_API_KEY": key}
        self._start(hiding, [f"--address={self.address}", "--num-cpus=2", *options], variables)

    def _start(self, prefix, options, variables):
        """Give the node's address."""
        number, host = len(self._nodes), _LOOPBACK
        if self._hosts:
            host = self._hosts.add(number)
            prefix = ["nsenter", f"--net={self._hosts.namespace(number)}", *prefix]
        log = Path(self._scratch.name, f"{number}.log")
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
        common = [f"--node-ip-address={host}", "--object-store-memory=100000000"]
        with log.open("w") as output:
            node = subprocess.Popen(
                [*prefix, *ray, *common, *options],
                env=os.environ | VARIABLES | variables | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._nodes.append(node)
        wait_until(lambda: "runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return host

    def has_left(self, number):
        return self._nodes[number].poll() is not None

    def copies(self):
        """The folders in which workers keep what drivers have sent."""
        return list(Path(self._scratch.name).glob("cache*/ray-*"))

    def kill(self, number):
        """With all that it started, as if the machine had lost power."""
        node = self._nodes[number]
        with suppress(psutil.NoSuchProcess):
            for process in [top := psutil.Process(node.pid), *top.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        node.wait()

    def close(self):
        for number, node in enumerate(self._nodes):
            if node.returncode is None:
                self.kill(number)
        self._scratch.cleanup()
