"""The makers' own repositories, which cannot be part of this one."""

import os
from pathlib import Path

import pytest


def checkout(repository):
    """The clone of `owner/name` under $EVALKIT_REAL. Skips the test where there is none."""
    root = os.environ.get("EVALKIT_REAL")
    if not (root and (folder := Path(root, repository)).is_dir()):
        pytest.skip(f"needs a clone of {repository} in $EVALKIT_REAL/{repository}")
    return folder
