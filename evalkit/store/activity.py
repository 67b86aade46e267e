"""`activity.json`: what the command that is writing to a run folder is doing now."""

from pathlib import Path

import msgspec
from msgspec import Struct

FILE_NAME = "activity.json"


class RunningTrial(Struct, frozen=True, kw_only=True):
    benchmark: str
    task: str
    repeat: int
    phase: str
    steps: int
    """The model's replies so far."""
    seconds: float
    try_id: str
    transcript: list[int] = []
    """The offsets of its messages so far, which no record of the trial may name yet."""


class Activity(Struct, frozen=True, kw_only=True):
    running: list[RunningTrial] = []


def read_activity(folder: Path) -> Activity | None:
    """`None` unless a command is running trials in the folder."""
    try:
        return msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=Activity)
    except (OSError, msgspec.DecodeError):
        return None
