"""Task folders in Harbor's format."""

from evalkit.data.harbor.environments import deviations
from evalkit.data.harbor.folders import load_tasks

__all__ = ["deviations", "load_tasks"]
