"""A worker's side: it makes the calls that arrive on a socket, one after another.

It imports only the standard library, so that it starts in milliseconds.
"""

import fcntl
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

HEADER_BYTES = 8


def framed(value: object) -> bytes:
    """A pickle, after its length."""
    pickled = pickle.dumps(value)
    return len(pickled).to_bytes(HEADER_BYTES) + pickled


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Have the kernel end this worker if the block computes for longer.

    That works inside C code too, and a busy host does not shorten the time.
    """
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def start(_function: object, setup: Callable[[], object] | None) -> None:
    """A worker's first call. Unpickling the function has imported its module."""
    if setup:
        setup()


def _described(error: Exception) -> tuple[list[str], str, str, str]:
    """Its classes, message, confidential ending and traceback.

    Pickle would call its `__init__` with the message, which fails or garbles it in many classes.
    """
    classes = [f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__]
    return classes, str(error), str(getattr(error, "confidential", "")), traceback.format_exc()


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process group when the parent's end of a pipe closes."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(lifeline, 1)
        sys.exit()  # It had closed already.


def _serve(channel: socket.socket) -> None:
    requests = channel.makefile("rb")
    while header := requests.read(HEADER_BYTES):
        request = requests.read(int.from_bytes(header))
        try:
            function, arguments = pickle.loads(request)
        except Exception as error:
            channel.sendall(framed(("unsent", repr(error))))
            continue
        try:
            reply = framed(("returned", function(*arguments)))
        except Exception as error:
            reply = framed(("raised", _described(error)))
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        channel.sendall(reply)


if __name__ == "__main__":
    _, channel, lifeline, *sys.path[:] = sys.argv
    del sys.argv[1:]
    _die_with_parent(int(lifeline))
    os.set_inheritable(int(channel), False)
    os.nice(5)  # A grader that spins must not slow the reading of streams.
    _serve(socket.socket(fileno=int(channel)))
