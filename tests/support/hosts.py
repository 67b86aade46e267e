"""Machines on one kernel: network namespaces, joined by bridges in a namespace of their own."""

import ctypes
import os
import secrets
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

NETWORKS = {"cluster": "10.77.0", "models": "10.77.1"}
ENDPOINT_HOST = f"{NETWORKS['models']}.254"


def enter(namespace):
    """Move the calling thread, and all that it starts afterwards, to that network."""
    with Path(namespace).open() as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


def inside(namespace, function, *arguments, **keywords):
    with ThreadPoolExecutor(1, initializer=enter, initargs=[namespace]) as thread:
        return thread.submit(function, *arguments, **keywords).result()


class Hosts:
    """Each has a link to both networks, and none has a route to anything else."""

    def __init__(self):
        if os.geteuid():
            pytest.skip("only root can make network namespaces")
        if not shutil.which("ip"):
            pytest.skip("`ip` of iproute2 is not installed")
        self._prefix, self._made = f"evalkit-test-{secrets.token_hex(4)}", []
        try:
            self._make("switch")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces are denied here: {error.stderr.strip()}")
        self.switch = self.namespace("switch")
        """The namespace that has `ENDPOINT_HOST`."""

    def namespace(self, host):
        return f"/run/netns/{self._prefix}-{host}"

    def add(self, number):
        """Give the host's address in the cluster."""
        if len(self._made) == 1:
            for network in NETWORKS:
                self._ip("switch", f"link add {network} up type bridge")
            self._ip("switch", f"address add {ENDPOINT_HOST}/24 dev models")
        name = self._make(number)
        for network, prefix in NETWORKS.items():
            peer = f"peer name {network} netns {name}"
            self._ip("switch", f"link add {network}{number} up master {network} type veth {peer}")
            self._ip(number, f"address add {prefix}.{number + 1}/24 dev {network}")
            self._ip(number, f"link set {network} up")
        return f"{NETWORKS['cluster']}.{number + 1}"

    def set_link(self, number, network, state):
        """While it is `down` at the switch, packets vanish and no connection is reset."""
        self._ip("switch", f"link set {network}{number} {state}")

    def close(self):
        for name in self._made:
            _run("ip", "netns", "delete", name)

    def _make(self, host):
        _run("ip", "netns", "add", name := f"{self._prefix}-{host}")
        self._made.append(name)
        self._ip(host, "link set lo up")
        return name

    def _ip(self, host, command):
        _run("ip", "-netns", f"{self._prefix}-{host}", *command.split())


def _run(*argv):
    subprocess.run(argv, check=True, capture_output=True, text=True)
