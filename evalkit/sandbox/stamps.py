"""A file's stamp is what `stat` says of it. It changes whenever the file does.

It lacks the name, so hard links share one, and a file keeps its own when its folder is renamed.
It can miss a write through a memory map, for which a tmpfs need not change any time.
"""

import re
import stat
from collections.abc import Container
from typing import NamedTuple

# BusyBox cannot end a line with a zero byte, but no path holds two slashes in a row.
FORMAT = "%f %s %Y %y %Z %z %d:%i:%u:%g %n//"
LONGEST = 300
_TIME = rb"(-?\d+) \S+ [\d:]+(?:\.(\d+))?(?: [-+]\d+)?"
_LINE = re.compile(rb"([0-9a-f]+) (\d+) %s %s ([\d:]+) \.(/.*)" % (_TIME, _TIME), re.DOTALL)


class Stamp(NamedTuple):
    mode: int
    size: int
    mtime_sec: int
    mtime_ns: int
    ctime_sec: int
    ctime_ns: int
    identity: bytes
    """The device, inode and owners. Blank if the stamp is never to match another."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_socket(self) -> bool:
        return stat.S_ISSOCK(self.mode)

    @property
    def mtime(self) -> bytes:
        """As tar writes it."""
        return b"%d.%09d" % (self.mtime_sec, self.mtime_ns if self.mtime_sec >= 0 else 0)

    def could_miss_a_write(self, now_sec: int) -> bool:
        """Whether it has only whole seconds, as with an old BusyBox, and is of this very second."""
        return not self.ctime_ns and self.ctime_sec >= now_sec


def parse(printed: bytes, paths: Container[bytes]) -> dict[bytes, Stamp]:
    """The stamps of those paths in what `stat` printed for their names with a dot in front."""
    stamps = {}
    for line in printed.split(b"//\n"):
        if (found := _LINE.fullmatch(line)) and found[8] in paths:
            mode, *numbers, identity, path = found.groups(b"0")
            size, mtime_sec, mtime_ns, ctime_sec, ctime_ns = map(int, numbers)
            stamps[path] = Stamp(
                int(mode, 16), size, mtime_sec, mtime_ns, ctime_sec, ctime_ns, identity
            )
    return stamps
