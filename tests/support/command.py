"""`evalkit` in a process of its own, forked from one that has paid for the imports already."""

import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

from tests.support.hosts import enter

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preloaded", __name__])


class Command:
    def __init__(self, arguments, folder, variables, network=None):
        self._streams = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._streams.name, name) for name in ("out", "err"))
        self._out.touch(), self._err.touch()
        details = (list(arguments), folder, variables, self._out, self._err, network)
        self._process = _FORKS.Process(target=_main, args=details)
        self._process.start()
        self.pid = self._process.pid

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        """So far."""
        return self._err.read_text()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self):
        self._process.join(1800)
        return self._process.exitcode, self._out.read_text(), self.err

    def close(self):
        if self._process.is_alive():
            self._process.terminate()
            self._process.join()
        self._streams.cleanup()


def _main(arguments, folder, variables, out, err, network):
    if network:
        enter(network)
    # A shell starts its background jobs deaf to Ctrl-C, and that would be inherited.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # As nohup does to a hang-up.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for number, path, mode in (
        (0, os.devnull, os.O_RDONLY),
        (1, out, os.O_WRONLY),
        (2, err, os.O_WRONLY),
    ):
        os.dup2(os.open(path, mode), number)
    sys.argv = ["evalkit", *arguments]
    sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(":"))
    from evalkit.cli import main

    main()
