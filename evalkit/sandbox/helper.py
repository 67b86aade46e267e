"""A script for the steps that need a process of their own. It uses the standard library only.

launch BWRAP_ARGV...                     start bubblewrap, never as root
run NAMESPACES MEMORY PROCESSES FILES FOLDER ARGV...    run a program in a bubblewrap sandbox
socket NAMESPACES PATH [HOST PORT]       send a listening or connected socket to a Unix socket
identify PATH [INNER...]                 print what tells these files from all others

NAMESPACES lists open descriptors, the user namespace first.
"""

import ctypes
import os
import resource
import sys

VARIABLE_PREFIX = "SANDBOX_"
"""Hides a task's variables, such as LD_PRELOAD, from this script, which starts on the host."""
STAGED_BIND = "--staged-bind"
"""Like `--ro-bind`, for a folder that may lie where only root can reach it."""

_NOBODY = 65534
_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 24, 38
_KEPT_CAPABILITIES = (1, 3)  # DAC_OVERRIDE and FOWNER: they reach only the sandbox's own files.
_SIGPIPE, _SIGXFSZ = 13, 25
_libc = ctypes.CDLL(None, use_errno=True)


def command_line(*arguments: object) -> list[str]:
    return [os.path.realpath(sys.executable), "-I", "-S", __file__, *map(str, arguments)]


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments):
        error = ctypes.get_errno()
        raise OSError(error, f"{name}: {os.strerror(error)}")


def _give_up_root() -> None:
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)


def _join(namespaces: str) -> None:
    if namespaces:
        _give_up_root()
        for descriptor in map(int, namespaces.split(",")):
            _call("setns", descriptor, 0)
            os.close(descriptor)


def _launch(*given: str) -> None:
    argv = ["--ro-bind" if word == STAGED_BIND else word for word in given]
    places = [place + 1 for place, word in enumerate(given) if word == STAGED_BIND]
    if places and os.geteuid() == 0:
        _call("unshare", _CLONE_NEWNS)
        _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
        sources = {place: os.open(argv[place], os.O_DIRECTORY) for place in places}
        _call("mount", b"tmpfs", b"/tmp", b"tmpfs", 0, None)
        for place, source in sources.items():
            argv[place] = f"/tmp/{place}"
            os.mkdir(argv[place])  # noqa: PTH102 - pathlib is slow to import
            origin = f"/proc/self/fd/{source}".encode()
            _call("mount", origin, argv[place].encode(), None, _MS_BIND | _MS_REC, None)
    _give_up_root()
    os.execve(argv[0], argv, {})


def _run(namespaces: str, memory: str, processes: str, files: str, folder: str, *argv: str) -> None:
    # Nothing may be imported from here on: the files in view will be the sandbox's.
    sys.path.clear()
    variables = {
        name.removeprefix(VARIABLE_PREFIX): value
        for name, value in os.environ.items()
        if name.startswith(VARIABLE_PREFIX)
    }
    if os.geteuid() == 0:
        for pipe in (0, 1, 2):
            os.fchown(pipe, _NOBODY, _NOBODY)  # Or /dev/stdout could not be opened.
    _join(namespaces)
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    if child := os.fork():  # Only children enter the process namespace.
        os.closerange(0, 3)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(status if status >= 0 else 128 - status)
    os.setsid()
    os.chdir(folder)
    os.umask(0o022)
    for kind, wanted in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_NPROC, processes)):
        hard = resource.getrlimit(kind)[1]
        limit = int(wanted) if hard == resource.RLIM_INFINITY else min(int(wanted), hard)
        resource.setrlimit(kind, (limit, limit))
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(int(files), hard), hard))
    for capability in range(64):
        if capability not in _KEPT_CAPABILITIES:
            _drop(capability)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for ignored_by_python in (_SIGPIPE, _SIGXFSZ):
        _libc.signal(ignored_by_python, None)
    os.execve("/usr/bin/env", ["env", "--", *argv], variables)


def _drop(capability: int) -> None:
    try:
        _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    except OSError as error:
        if error.errno != 22:  # EINVAL: this kernel has no such capability.
            raise


def _send_socket(namespaces: str, path: str, host: str = "", port: str = "") -> None:
    import array  # noqa: F401 - as the next, for `socket`, while the library is still readable
    import encodings.idna  # noqa: F401
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.connect(path)
        _join(namespaces)
        try:
            if host:
                made = socket.create_connection((host, int(port)), timeout=30)
            else:
                made = socket.create_server(("127.0.0.1", 0), backlog=1024)
        except OSError as error:
            channel.send(f"{error.errno or 0} {error.strerror or error}".encode())
        else:
            socket.send_fds(channel, [b"made"], [made.fileno()])


def identify(path: str, *inner: str) -> str:
    """Equal only for the same file on the same kernel. Raises `OSError` if it cannot be read."""
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    found = map(os.stat, (path, *(f"{path}/{name}" for name in inner)))
    with open("/proc/sys/kernel/random/boot_id") as boot:  # noqa: PTH123 - as above
        return " ".join([boot.read().strip(), *(f"{it.st_dev}:{it.st_ino}" for it in found)])


if __name__ == "__main__":
    try:
        verb, *arguments = sys.argv[1:]
        if verb == "launch":
            _launch(*arguments)
        elif verb == "run":
            _run(*arguments)
        elif verb == "identify":
            os.write(1, f"{identify(*arguments)}\n".encode())
        else:
            _send_socket(*arguments)
    except OSError as failure:
        os.write(2, f"{failure}\n".encode())
        os._exit(126)
