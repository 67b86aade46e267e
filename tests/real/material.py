"""The makers' own repositories, which cannot be part of this one."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.cli import ROOT
from tests.support.prompts import cache_official


def checkout(repository):
    """The clone of `owner/name` under $EVALKIT_REAL. Skips the test where there is none."""
    root = os.environ.get("EVALKIT_REAL")
    if not (root and (folder := Path(root, repository)).is_dir()):
        pytest.skip(f"needs a clone of {repository} in $EVALKIT_REAL/{repository}")
    return folder


def file_at(repository, revision, path):
    command = ["git", "-C", checkout(repository), "show", f"{revision}:{path}"]
    return subprocess.check_output(command, text=True)


def cache_real_prompts(cli, row):
    """Put the files that a row's pointers name where they would be fetched to."""
    pointers = yaml.safe_load((ROOT / f"suites/{row}.yaml").read_text())["official"]["texts"]
    contents = {
        alias: file_at(it["git"].removeprefix("https://github.com/"), it["revision"], it["file"])
        for alias, it in pointers.items()
    }
    cache_official(cli, row, **contents)
