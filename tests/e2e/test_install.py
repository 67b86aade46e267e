"""What a user gets who installs evalkit outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import ROOT
from tests.support.slow import slow_after


@pytest.mark.parametrize("origin", slow_after(1, ["wheel", "git"]))
def test_the_bundled_files_ship(tmp_path, origin):
    def run(*command, **variables):
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
        [source] = (tmp_path / "dist").iterdir()
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
        source,
    )

    installed = {"PYTHONPATH": str(tmp_path / "site")}
    where = run(
        sys.executable,
        "-c",
        "from evalkit.core.paths import *; print(bundled('suites'))",
        **installed,
    )
    assert where.startswith(str(tmp_path))
    assert "| GPQA-Diamond | 94.2 |" in run("site/bin/evalkit", "table", **installed)
    smoke = ("run", "--suite", "smoke", "-a", "oracle", "--sandbox", "bubblewrap", "--allow-skips")
    assert "| Arithmetic | 100.0" in run("site/bin/evalkit", *smoke, **installed)
