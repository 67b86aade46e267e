"""The calculator that ships in the `programbench` package as a fixture, ready to be run."""

import shlex
import shutil
import subprocess
import tarfile
import zipfile
from unittest.mock import patch

from evalkit.benchmarks.programbench import EVALUATOR
from evalkit.data.fetch.programs import SITE_PACKAGES, install
from tests.support.docker import BASE_IMAGE

ID = "testorg__calculator.abc1234"
IMAGES = {
    "programbench/testorg_1776_calculator.abc1234:task_cleanroom_v6": "evalkit-test/cleanroom"
}
_DOCKERFILE = f"""
FROM {BASE_IMAGE}
RUN apt-get update && apt-get install -y --no-install-recommends git python3-pytest-xdist
RUN python3 -c 'import xdist' || python3 -m pip install pytest-xdist
RUN useradd -m agent && install -d -o agent /workspace
"""


class Calculator:
    """Set the cache's place first."""

    def __init__(self, cli):
        with patch.dict("os.environ", cli.variables):
            self._data = install(EVALUATOR) / SITE_PACKAGES / "programbench/data"
        build = ["docker", "build", "--network=host", "--force-rm", "-t", *IMAGES.values(), "-"]
        subprocess.run(build, input=_DOCKERFILE, text=True, check=True, capture_output=True)
        self.tasks = cli.folder / "programbench"
        task = shutil.copytree(self._data / "tasks" / ID, self.tasks / ID)
        for branch in list((task / "tests").iterdir()):
            with tarfile.open(f"{branch}.tar.gz", "w:gz") as archive:
                archive.add(branch, ".")

    def correct_names(self):
        """The fixture lists its tests under other names than they run by, so half never count."""
        file = self.tasks / ID / "tests.json"
        file.write_text(file.read_text().replace('"tests.', '"eval.tests.'))
        return file

    def command(self, kind):
        """Writes the `correct` or the `incorrect` submission."""
        with zipfile.ZipFile(self._data / "test_runs" / kind / ID / "submission.zip") as files:
            texts = {name: files.read(name).decode() for name in files.namelist()}
        return "; ".join(f"printf %s {shlex.quote(text)} > {name}" for name, text in texts.items())

    def official_report(self, kind):
        return self._data / "test_runs" / kind / ID / f"{ID}.eval.json"
