"""Runs a GitHub workflow's own commands as a hosted runner would: in a fresh checkout each time.

Its actions for checkout, cache and artifacts are played with git and with folders.
"""

import re
import shutil
import site
import subprocess
import venv
from pathlib import Path

import yaml


def new_python(folder):
    """The `bin` of an environment that has evalkit's dependencies, but not evalkit."""
    venv.create(folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin"


def with_python(variables, folder):
    """Variables under which pip installs only what it is given, into a new environment."""
    pip = dict.fromkeys(("PIP_NO_INDEX", "PIP_NO_DEPS", "PIP_IGNORE_INSTALLED"), "1")
    return variables | pip | {"PATH": f"{new_python(folder)}:{variables['PATH']}"}


class Runners:
    def __init__(self, folder, origin, variables, settings):
        """`settings` has the values of expressions, such as `vars.NAME`. Others are blank."""
        self._folder, self._origin, self._variables = folder, origin, variables
        self._settings, self._cache, self._number = settings, {}, 0

    def run(self, workflow, meanwhile=lambda step, process: None):
        """Gives the names of the steps that failed. `meanwhile` can cancel one."""
        self._number += 1
        home = self._folder / f"runner-{self._number}"
        self.checkout, self.artifact, self.page = home / "work", home / "artifact", home / "page.md"
        subprocess.run(["git", "clone", "-q", "--depth=1", self._origin, self.checkout], check=True)
        variables = with_python(self._variables, home / "python")
        variables |= {"GITHUB_STEP_SUMMARY": str(self.page), "HOME": str(home)}
        [job] = yaml.safe_load(self._filled((self.checkout / workflow).read_text()))[
            "jobs"
        ].values()
        failed = []
        for step in job["steps"]:
            if failed and step.get("if") != "always()":
                continue
            if "uses" in step:
                self._act(step["uses"].partition("@")[0], step.get("with"))
                continue
            own = {name: value or "" for name, value in step.get("env", {}).items()}
            command = ["bash", "-e", "-c", step["run"]]
            with subprocess.Popen(command, cwd=self.checkout, env=variables | own) as process:
                meanwhile(step["name"], process)
            if process.returncode:
                failed.append(step["name"])
        return failed

    def _filled(self, text):
        values = self._settings | {"github.run_id": self._number, "github.run_attempt": 1}
        return re.sub(r"\$\{\{ (.+?) }}", lambda found: str(values.get(found[1], "")), text)

    def _act(self, action, inputs):
        if action == "actions/cache/restore":
            if keys := [key for key in self._cache if key.startswith(inputs["restore-keys"])]:
                shutil.copytree(self._cache[keys[-1]], self.checkout / inputs["path"])
        elif action == "actions/cache/save":
            self._cache.setdefault(inputs["key"], self.checkout / inputs["path"])
        elif action == "actions/upload-artifact":
            self.artifact.mkdir()
            for path in filter(Path.exists, map(self.checkout.joinpath, inputs["path"].split())):
                copy = shutil.copytree if path.is_dir() else shutil.copy
                copy(path, self.artifact / path.name)
        else:
            assert action in ("actions/checkout", "actions/setup-python")
