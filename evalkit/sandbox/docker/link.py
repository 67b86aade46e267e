"""A Unix socket that leads to an engine, and the program that serves it: `ssh` or `podman`."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from evalkit.core.text import one_line
from evalkit.sandbox.docker.address import DOCKER_SOCKET, OWN_SERVICE

_START_SEC = 60
# Its input ends when evalkit does, even after `kill -9`.
_WHILE_INPUT_LASTS = 'exec 3<&0; { read -r _ <&3; kill 0; } & exec "$@" </dev/null 3<&-'
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ControlPath=none",
    "ExitOnForwardFailure=yes",
    "ServerAliveInterval=15",
)


class Link:
    """All calls and streams share one SSH connection, where `docker` would make one for each."""

    def __init__(self, url: str) -> None:
        # Not under TMPDIR, which may be too long for a socket's path.
        self._folder = Path(tempfile.mkdtemp(prefix="evalkit-", dir="/tmp"))
        self.path, self._log = self._folder / "engine", self._folder / "log"
        self._url = url
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self.starts = 0

    def serve(self) -> None:
        """Start the program unless it runs, as after a broken connection. Raises `OSError`."""
        with self._starting:
            if self._process and self._process.poll() is None:
                return
            self._stop()
            self.starts += 1
            self.path.unlink(missing_ok=True)
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    ["/bin/sh", "-c", _WHILE_INPUT_LASTS, "sh", *self._command()],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            deadline = time.monotonic() + _START_SEC
            while not self._is_listening():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self._stop()
                    raise OSError(self.last_words() or f"no answer in {_START_SEC} s")
                time.sleep(0.02)

    def last_words(self) -> str:
        return one_line(self._log.read_text(errors="replace").strip().rpartition("\n")[2])

    def close(self) -> None:
        with self._starting:
            self._stop()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _command(self) -> list[str]:
        if self._url == OWN_SERVICE:
            return ["podman", "system", "service", "--time=0", f"unix://{self.path}"]
        parts = urlsplit(self._url)
        options = [f"-o{option}" for option in _SSH_OPTIONS]
        options += [f"-oPort={parts.port}"] if parts.port else []
        options += [f"-oUser={parts.username}"] if parts.username else []
        forward = f"{self.path}:{parts.path.rstrip('/') or DOCKER_SOCKET}"
        return ["ssh", "-N", *options, "-L", forward, "--", parts.hostname or ""]

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.path)) == 0

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
