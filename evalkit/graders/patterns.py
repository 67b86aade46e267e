"""A user's regular expression, whose time on a given reply can be exponential."""

import re

from evalkit.graders.isolation.worker import cpu_limit

PATTERN_CPU_SEC = 10


def last_group(pattern: str, reply: str) -> str:
    """In a worker: the first group of the last match, or nothing."""
    group = ""
    with cpu_limit(PATTERN_CPU_SEC):
        for found in re.finditer(pattern, reply):
            group = found[1] or ""
    return group
