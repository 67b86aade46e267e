"""The table on the README's first screen is what its command prints."""

import re
import shlex
import shutil

import pytest

from tests.e2e.test_first_run import on_terminal
from tests.support.cli import ROOT
from tests.support.server import bash
from tests.support.tasks import write_task

ROWS = ("terminal-bench", "terminal-bench-science", "swe-marathon")
COLUMNS = 90
MEASURED_SCORE = r"50\.0(?= \[[\d,]+\])"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_the_excerpt_is_what_the_command_prints(cli, serve):
    readme = (ROOT / "README.md").read_text()
    command = re.search(r"(?m)^evalkit (run --suite coding .*)", readme)[1]
    excerpt = re.search(r"(?ms)^```text\n(.*?)^```", readme)[1]

    def solves_the_easy_task(asked):
        return bash("touch /tmp/done") if "easy" in asked.prompt and not asked.turn else "Done."

    server = serve(solves_the_easy_task)
    arguments = shlex.split(command.replace("http://localhost:8000/v1", server.url))
    # Made-up tasks and the built-in agent need no download.
    write_task(cli, "easy")
    write_task(cli, "hard")
    arguments += ["-a", "tool-loop", "--sandbox", "bubblewrap", "-k", 1]
    for row in ROWS:
        arguments += ["-b", row, "--data", f"{row}=tasks"]

    printed = "\n".join(on_terminal(cli, COLUMNS, *arguments))
    masked, scores = re.subn(MEASURED_SCORE, "xx.x", printed)
    masked = re.sub(r"\d{4}-\d\d-\d\d", "YYYY-MM-DD", masked)
    assert scores == len(ROWS), printed
    top, legend, _ = excerpt.split("...\n")
    assert top.count("xx.x") == len(ROWS)
    assert top in masked and legend in masked, masked
