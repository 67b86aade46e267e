"""Finds a sandbox's mount points, which its lists of files leave out."""

import re

LIST_MOUNT_POINTS = (
    """while read -r _ _ _ _ point _; do printf '\\n%s' "$point"; done < /proc/self/mountinfo"""
)


def without_mounts(printed: bytearray) -> list[str]:
    """Read paths that each end in a zero byte, followed by what `LIST_MOUNT_POINTS` prints."""
    *paths, mounts = printed.decode(errors="surrogateescape").split("\0")
    return sorted(set(paths) - mount_points_in(mounts))


def mount_points_in(printed: str) -> set[str]:
    """Read what `LIST_MOUNT_POINTS` prints."""
    return {
        re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), it) for it in printed.split()
    }
