"""Starts runs that stay under way, and looks at them as another terminal or another user would."""

import asyncio
import os
import subprocess
import sys

import pytest

from evalkit.store.activity import read_activity
from tests.support.cli import ROOT, Result, wait_until

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
# The interpreter and the checkout may be closed to that user, so the imports come first.
_AS_NOBODY = f"""
import os, evalkit.cli.status, evalkit.cli.stopping, evalkit.nightly.nights, evalkit.cli
from evalkit.report.dashboard import as_text
from evalkit.report.status import RowStatus, Status
as_text(Status(rows=[RowStatus("", 0, 1, 0, None, 0, None)]), 80, is_terminal=False)
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
"""


def never(_=None):
    """A script's answer that does not come."""
    return asyncio.sleep(600)


def start_run(cli, suite, server, *options):
    """With `--json`, into the folder `run`."""
    where = ("--base-url", server.url, "-o", "run", "--json")
    return cli.start("run", "--suite", suite, *where, *options)


def wait_for_running(folder, *expected):
    """Until just these are running, each given as its task, repeat, phase and steps."""

    def running():
        trials = activity.running if (activity := read_activity(folder)) else []
        return sorted((it.task, it.repeat, it.phase, it.steps) for it in trials)

    wait_until(lambda: running() == sorted(expected), 60)


def as_nobody(cli, *arguments, code="evalkit.cli.main()"):
    cli.folder.chmod(0o755)
    done = subprocess.run(
        [sys.executable, "-c", _AS_NOBODY + code, *arguments],
        cwd=cli.folder,
        env=cli.variables | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def words(text):
    """Without the line breaks and the padding, which depend on the width."""
    return " ".join(text.split())
