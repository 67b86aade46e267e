"""Removes the sandboxes and copies of a node that Ray has killed.

Ray gives its actor no chance to clean up when the driver dies, or when a machine that was cut off
comes back. A shell outside Ray's tree of processes waits for that, and then runs this module.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalkit.core.paths import cache_dir
from evalkit.sandbox.owner import has_died, remove_orphans

# The input ends without a line only if this process dies. A background job's own is /dev/null.
_WAIT = 'exec 3<&0; (read -r _ <&3 || exec "$@") &'


@contextmanager
def removed_if_killed() -> Iterator[None]:
    """Have what this process leaves removed, if it dies within the block."""
    argv = ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-m", __name__]
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
    ) as shell:
        shell.wait()
        try:
            yield
        finally:
            with suppress(OSError):
                shell.communicate(b"\n")


def remove_orphaned_copies() -> None:
    """Remove the files that drivers sent to nodes which have died."""
    for owner in list(cache_dir().glob("ray-*/owner")):
        with suppress(OSError):
            if has_died(owner.read_text()):
                shutil.rmtree(owner.parent)


if __name__ == "__main__":
    try:
        remove_orphans(copies_too=False)  # Other runs may be about to use an engine's.
    finally:
        remove_orphaned_copies()
