"""ProgramBench: its task folders with their hidden tests, and its official evaluator."""

import asyncio
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from evalkit.catalog.document import read_document
from evalkit.catalog.source import UNPINNED
from evalkit.core.archives import ArchiveTooLarge
from evalkit.core.context import Context
from evalkit.core.digest import sha256_file
from evalkit.core.environment import Environment, Mount, Resources
from evalkit.core.errors import GraderError, SandboxError, UsageError
from evalkit.core.paths import bundled
from evalkit.core.plugins import Grader, Reader
from evalkit.core.processes import plain_variables, run_on_host
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Task
from evalkit.core.text import count, one_line
from evalkit.data.fetch.programs import install, with_python
from evalkit.data.sources import fetch_hub_files, hub_files_entry
from evalkit.graders.deliverables import keep_file
from evalkit.graders.failing_tests import CTRF_FILE, FailingTest, as_ctrf, each_once, names_of
from evalkit.sandbox.limits import MOST_PROCESSES
from evalkit.sandbox.owner import ownership

_SUBMISSION = "submission.tar.gz"
_CPUS = 10
_DRIVER = bundled("harnesses") / "scripts/evaluate_programbench.py"
_NO_PYTEST = re.compile(r"ERROR: usage:|\S+: No module named pytest")
_UNFIT = re.compile("command not found|dubious ownership")
_ENGINE_FAILED = re.compile(r"Cannot connect to the Docker|is not running|No such container: \w+$")
EVALUATOR = with_python("programbench==1.2.5")
WORKSPACE = "/workspace"
_TESTS = "programbench/ProgramBench-Tests"
_FIXTURES = "testorg__"


@dataclass(frozen=True)
class Instance:
    folder: Path
    blobs: Path
    """The folder that holds `tests/BRANCH.tar.gz`: its own if it has them, else the cache's."""

    @classmethod
    def at(cls, folder: Path) -> "Instance":
        if any(folder.glob("tests/*.tar.gz")):
            return cls(folder, folder)
        return cls(folder, hub_files_entry(_TESTS, UNPINNED, _patterns(folder)) / folder.name)


def _patterns(folder: Path) -> list[str]:
    return [f"{folder.name}/tests/*"]


class Instances(Reader):
    def rows(self, data: Path) -> Iterator[dict[str, Any]]:
        files = sorted(data.glob("*/task.yaml"))
        if not files:
            raise UsageError(f"{data} should hold a folder with a task.yaml for each task.")
        for file in [file for file in files if not file.parent.name.startswith(_FIXTURES)] or files:
            tests = sha256_file(file.with_name("tests.json"))
            yield read_document(file).values | {"id": file.parent.name, "tests": tests}

    def finish(self, task: Task, data: Path) -> Task:
        environment = Environment(
            image=f"programbench/{task.id.replace('__', '_1776_')}:task_cleanroom_v6",
            workdir=WORKSPACE,
            resources=Resources(cpus=20, memory_mb=60 << 10, are_caps=True),
            users=("agent",),
        )
        agent = replace(task.agent, user="agent")
        return replace(
            task, target=Instance.at(data / task.id), environment=environment, agent=agent
        )

    def downloads(self, tasks: Sequence[Task], data: Path) -> Sequence[str]:
        lacking = sum(not task.target.blobs.is_dir() for task in tasks)
        return [
            *([] if EVALUATOR.folder.is_dir() else EVALUATOR.pip),
            *([f"the tests of {count(lacking, 'task')}, from {_TESTS}"] if lacking else []),
        ]

    def fetch(self, tasks: Sequence[Task], data: Path) -> Sequence[Mount]:
        install(EVALUATOR)
        for task in tasks:
            if not task.target.blobs.is_dir():
                fetch_hub_files(_TESTS, UNPINNED, _patterns(task.target.folder))
        return ()


class OfficialEvaluator(Grader):
    def needs(self, task: Task) -> Literal["files"]:
        return "files"

    def shown_target(self, task: Task) -> None:
        """Its target only says where the tests are."""

    def environments(self, task: Task) -> Sequence[Environment]:
        resources = Resources(cpus=_CPUS, are_caps=True)
        return [replace(task.environment or Environment(), resources=resources)]

    async def collect(self, task: Task, context: Context) -> None:
        """Packed inside, since the evaluator must get every link and mode as it is."""
        packed = f"/{_SUBMISSION}"
        # The evaluator's git refuses a folder that belongs to another user.
        tar = f"tar --owner=0 --group=0 -czf {packed} ."
        packing = await context.sandbox.run(
            f"rm -rf {packed}; cd {WORKSPACE} || exit 0; {tar}", user="0"
        )
        if packing.exit_code not in (0, 1):  # 1: a file changed while it was read
            raise GraderError(f"cannot pack the workspace: {one_line(packing.output[-300:])}")
        try:
            await keep_file(context, packed, _SUBMISSION)
        except ArchiveTooLarge as error:
            raise GraderError(
                f"the workspace is {error}; raise `sandbox.download_limit_mb`"
            ) from None

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        if (submission := context.kept(_SUBMISSION)) is None:
            return Grade(0.0, "the agent removed its workspace", flag="no_answer")
        async with context.reserve(self.environments(task)[0]) as image:
            counts, report, failed = await _evaluate(task, submission, image, context)
        _refuse_outages(report)
        passed, tests = counts["passed"], counts["tests"]
        if not tests:
            raise GraderError("the evaluator counted no tests")
        said = f"{passed:,} of {tests:,} tests passed"
        steps = {entry["step"]: entry["returncode"] for entry in report["log"]}
        if report["error_code"]:
            said += f": {report['error_code']}, {one_line(report['error_details'] or '', 200)}"
        elif steps.get("install_rerunfailures"):
            said += "; flaky tests had no rerun, as pytest-rerunfailures could not be installed"
        context.keep(f"verifier/{CTRF_FILE}", as_ctrf(failed))
        extras: dict[str, float] = {"passed": passed, "tests": tests}
        return Grade(passed / tests, said, extras, failed_tests=names_of(failed))


async def _evaluate(
    task: Task, submission: Path, image: str | None, context: Context
) -> tuple[dict[str, int], dict[str, Any], list[FailingTest]]:
    """The counts of its tests, the evaluator's report, and the failures among those that count."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / _SUBMISSION).symlink_to(submission.resolve())  # Its name says that it is packed.
        labels = [f"--label={name}={value}" for name, value in ownership().items()]
        job = {
            "task": str(task.target.folder.resolve()),
            "blobs": str(task.target.blobs.resolve()),
            "image": image,
            "submission": _SUBMISSION,
            "report": "eval.json",
            "failures": "failures.json",
            "cpus": _CPUS,
            "flags": [*labels, f"--pids-limit={MOST_PROCESSES}"],
        }
        installed = await asyncio.to_thread(install, EVALUATOR)  # A worker has not fetched it.
        argv: list[str | Path] = [installed / "bin/python", "-I", _DRIVER]
        with (scratch / "log").open("wb") as log:
            status = await run_on_host([*argv, json.dumps(job)], log, plain_variables(), scratch)
        await context.keep_file("evaluator/log.txt", scratch / "log")
        lines = (scratch / "log").read_text(errors="replace").splitlines() or [""]
        if status:
            raise SandboxError(f"the evaluator exited with {status}: {one_line(lines[-1])}")
        await context.keep_file("evaluator/eval.json", scratch / "eval.json")
        counts = json.loads(next(line for line in reversed(lines) if line.startswith("{")))
        failures = json.loads((scratch / "failures.json").read_text())
        failed = each_once(FailingTest(*it) for it in failures.items())
        return counts, json.loads((scratch / "eval.json").read_text()), failed


def _refuse_outages(report: dict[str, Any]) -> None:
    """The evaluator would count the tests that an engine's failure kept from running as failed."""
    for entry in report["log"]:
        words = entry["output"].strip()
        is_engine = words.startswith(("Error", "Cannot")) and _ENGINE_FAILED.search(words[:300])
        if entry["returncode"] and is_engine:
            raise SandboxError(f"the engine failed in the step {entry['step']}: {one_line(words)}")
        if entry["step"] == "run_tests" and _NO_PYTEST.match(words):
            raise GraderError(f"the task's image cannot start its tests: {one_line(words)}")
    if report["error_code"] in ("wipe_workspace_failed", "seed_git_failed"):
        details = one_line(report["error_details"] or "")
        if report["error_code"].startswith("wipe") or _UNFIT.search(details):
            raise GraderError(f"the task's image is unfit: {details}")
