"""Gives each container GPUs of its own. Asked only for a number, Docker gives all the first."""

import os
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from evalkit.core.environment import Resources
from evalkit.sandbox.limits import is_of_type

# Podman takes a GPU only by its name in the Container Device Interface, and ignores other requests.
_CDI_PREFIX = "nvidia.com/gpu="


class Gpus:
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names
        """By device id."""
        self._users: Counter[str] = Counter()

    @classmethod
    def of_host(cls, *, by_cdi: bool = False) -> "Gpus":
        """Those that CUDA_VISIBLE_DEVICES leaves: another may be serving the model."""
        query = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]
        try:
            listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
        except (OSError, subprocess.SubprocessError):
            return cls({})
        names = dict(line.partition(", ")[::2] for line in listing.stdout.splitlines())
        return cls({_CDI_PREFIX * by_cdi + id: names[id] for id in _visible(list(names))})

    @contextmanager
    def lend(self, needs: Resources) -> Iterator[list[str]]:
        """The ids of the least used GPUs that will do."""
        fitting = [id for id, name in self.names.items() if is_of_type(name, needs.gpu_types)]
        lent = sorted(fitting, key=lambda id: self._users[id])[: needs.gpus]
        self._users.update(lent)
        try:
            yield lent
        finally:
            self._users.subtract(lent)


def gpu_driver(ids: Sequence[str]) -> str:
    return "cdi" if any(id.startswith(_CDI_PREFIX) for id in ids) else "nvidia"


def _visible(ids: Sequence[str]) -> Iterator[str]:
    """As CUDA reads the variable: numbers or starts of ids, up to the first that names no GPU."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        yield from ids
        return
    for word in map(str.strip, listed.split(",")):
        if word.isdecimal():
            named = ids[int(word) : int(word) + 1]
        else:
            named = [id for id in ids if word.startswith("GPU-") and id.startswith(word)]
        if len(named) != 1:
            return
        yield named[0]
