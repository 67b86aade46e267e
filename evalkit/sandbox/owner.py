"""Names the process that owns each container, and removes what killed runs left behind."""

import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from evalkit.sandbox.bubblewrap import kept_folder

OWNER_LABEL = "evalkit.owner"
KEPT_LABEL = "evalkit.kept"


def this_process() -> str:
    return "/".join((*_whereabouts(), str(os.getpid()), _start_time(os.getpid())))


def ownership(*, keep: bool = False) -> dict[str, str]:
    """The labels of all that evalkit makes in an engine."""
    return {OWNER_LABEL: this_process(), **({KEPT_LABEL: "true"} if keep else {})}


def has_died(owner: str, *, is_elsewhere: bool = False) -> bool:
    """False when in doubt, as for a process of another machine that uses the same engine.

    `is_elsewhere` says that what it owns is not on this machine. Another boot may then be that of
    a live clone, since CI machines that are made from one image can share a name and an id.
    """
    parts = owner.split("/")
    if len(parts) != 5 or not parts[3].isdecimal():
        return False
    machine, boot, namespace, pid, started = parts
    our_machine, our_boot, our_namespace = _whereabouts()
    if machine == our_machine and boot != our_boot:
        return not is_elsewhere
    if (machine, namespace) != (our_machine, our_namespace):
        return False
    try:
        with suppress(PermissionError):
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return _start_time(int(pid)) not in (started, "")


def _whereabouts() -> tuple[str, str, str]:
    """The machine, its boot, and the namespace in which process ids mean what they do here."""
    namespace = Path("/proc/self/ns/pid")
    return (
        f"{socket.gethostname()}-{_read('/etc/machine-id')[:8]}",
        _read("/proc/sys/kernel/random/boot_id"),
        str(namespace.stat().st_ino) if namespace.exists() else "",
    )


def _start_time(pid: int) -> str:
    """Tells a process from a later one with the same id. Empty if it cannot be read."""
    fields = _read(f"/proc/{pid}/stat").rpartition(") ")[2].split()
    if not fields:
        return ""
    return "ended" if fields[0] == "Z" else fields[19]


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def remove_orphans(*, kept_too: bool = False, copies_too: bool = True) -> list[str]:
    """The names of what was removed: only evalkit's own, and nothing of a live run."""
    from evalkit.sandbox.docker.engine import running_engines
    from evalkit.sandbox.docker.leftovers import remove_from_engine
    from evalkit.sandbox.docker.volumes import KEPT_DAYS, remove_copies

    removed: list[str] = []
    for engine in running_engines():
        removed += remove_from_engine(engine, kept_too=kept_too)
        removed += remove_copies(engine, idle_days=0 if copies_too else KEPT_DAYS)
    if kept_too:
        for owner in kept_folder().glob("*/owner"):
            if has_died(owner.read_text()):
                shutil.rmtree(owner.parent, ignore_errors=True)
                removed.append(str(owner.parent))
    return removed
