"""Names and labels that tell which trial a sandbox belongs to."""

import re
import secrets
import unicodedata

from evalkit.core.environment import Environment
from evalkit.core.text import one_line, well_formed

_ROW_LABEL, _TASK_LABEL, _REPEAT_LABEL = "evalkit.benchmark", "evalkit.task", "evalkit.repeat"
# Docker serves a container's name by DNS, where a label has at most this many characters.
_LONGEST_NAME = 63
_LONGEST_LABEL = 1000


def trial_labels(row: str, task: str, repeat: int) -> dict[str, str]:
    return row_labels(row) | {_TASK_LABEL: _as_label(task), _REPEAT_LABEL: str(repeat)}


def row_labels(row: str) -> dict[str, str]:
    """For a sandbox that serves one task after another."""
    return {_ROW_LABEL: _as_label(row)}


def unique_name(environment: Environment, reserved: int = 0) -> str:
    """As much of its task's id, or else its row's, as a container or a compose project can bear.

    `reserved` characters are left for what will be appended.
    """
    labels, unique = environment.labels, secrets.token_hex(4)
    room = max(_LONGEST_NAME - reserved - len(f"evalkit--{unique}"), 0)
    slug = _slug(labels.get(_TASK_LABEL, "")) or _slug(labels.get(_ROW_LABEL, ""))
    if len(slug) > room:  # Ids tend to differ at either end.
        slug = f"{slug[: room * 2 // 3]}-{slug[len(slug) - room // 3 + 1 :]}"[:room]
    return _slug(f"evalkit-{slug}-{unique}")


def _as_label(id: str) -> str:
    return one_line(well_formed(id), _LONGEST_LABEL)


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+(?:_{1,2}[a-z0-9]+)*", plain.lower()))
