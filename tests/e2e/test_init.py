"""`evalkit init`, and the life of the job that it sets up."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest
import yaml

from evalkit.catalog.config import read_config
from tests.support.cli import ROOT, wait_until
from tests.support.workflow import Runners, with_python

WORKFLOW = ".github/workflows/evalkit-nightly.yml"
MEASURING = "Measure and compare"
TRIALS = 6 * 2 + 12 + 8 * 2 + 8 * 2


class Model:
    """It knows the answers of the starter suite, until it is made worse or made to hang."""

    def __init__(self, *files):
        tasks = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        self._answers = {task["question"]: task["answer"] for task in tasks}
        self.tonight()

    def tonight(self, is_worse=False, hangs_after=TRIALS):
        self._is_worse, self._hangs_after, self.calls = is_worse, hangs_after, 0

    def __call__(self, asked):
        known = [it for question, it in self._answers.items() if asked.prompt.startswith(question)]
        if not known:
            return "A probe of the doctor's."
        self.calls += 1
        if self.calls > self._hangs_after:
            return asyncio.sleep(600)
        return "Answer: -1" if self._is_worse else f"Answer: {known[0]}"


@pytest.mark.slow
def test_from_a_wheel_to_a_regression_on_hosted_runners(cli, serve):
    repository, origin = cli.folder / "repository", cli.folder / "origin.git"
    repository.mkdir()
    variables = with_python(cli.variables, cli.folder / "python")

    def shell(command):
        subprocess.run(["bash", "-ec", command], cwd=repository, env=variables, check=True)

    shell(f"{sys.executable} -m build --wheel --no-isolation --outdir ../dist {ROOT}")
    [built] = (cli.folder / "dist").iterdir()
    shipped = sorted(ZipFile(built).namelist())
    shell(f"""
        python -m pip install --quiet {built} && rm {built}
        git init --quiet && evalkit init
        sed -i 's/^# confidential/confidential/' evals/questions.yaml
        git add . && git -c user.name=A -c user.email=a@example.com commit --quiet -m Start
        git clone --quiet --bare . {origin}
    """)
    cli("init", "from-checkout")
    for folder in (repository, cli.folder / "from-checkout"):
        assert sorted(ZipFile(folder / "evals" / built.name).namelist()) == shipped

    smoke = (ROOT / f"suites/smoke/data/{row}.jsonl" for row in ("arithmetic", "choice", "facts"))
    model = Model(repository / "evals/questions.jsonl", *smoke)
    server = serve(model)
    settings = {"vars.EVALKIT_BASE_URL": server.url, "secrets.EVALKIT_API_KEY": "sk-of-the-job"}
    variables = cli.variables | {"EVALKIT_SANDBOX": "bubblewrap"}
    runners = Runners(cli.folder, origin.as_uri(), variables, settings)

    assert runners.run(WORKFLOW) == [] and runners.page.read_text().startswith("**Pinned in")
    assert server.requests[-1].headers["Authorization"] == "Bearer sk-of-the-job"

    def cancel(step, process):
        def graded():
            logs = runners.checkout.glob("results/runs/nightly/*/trials.jsonl")
            return sum(log.read_text().count('"graded"') for log in logs)

        if step == MEASURING:
            try:
                wait_until(lambda: graded() == TRIALS + 10)
            finally:
                process.terminate()

    model.tonight(hangs_after=10)
    assert runners.run(WORKFLOW, cancel) == [MEASURING]
    assert runners.page.read_text().startswith("**The night is incomplete.**")

    server.drain(), model.tonight()
    assert runners.run(WORKFLOW) == [] and model.calls == TRIALS - 10
    assert runners.page.read_text().startswith("**No regression found.**")

    model.tonight(is_worse=True)
    assert runners.run(WORKFLOW) == [MEASURING] and model.calls == TRIALS
    every_row = "Our questions, Arithmetic, Multiple choice, Facts"
    assert runners.page.read_text().startswith(f"**Worse than the baseline: {every_row}.**")
    published = cli.stored_bytes(runners.artifact)
    assert b"capital of France" in published and b"<failure" in published
    assert b"replica serves" not in published and b"sk-of-the-job" not in published
    status = subprocess.check_output(["git", "status", "--porcelain"], cwd=runners.checkout)
    assert not status


def test_init_overwrites_nothing(cli):
    (
        cli.write("evalkit.yaml", "# Ours.\n"),
        cli.write("evals/evalkit-0.0.9-py3-none-any.whl", "Old."),
    )
    assert "Kept evalkit.yaml" in cli("init").out
    assert (cli.folder / "evalkit.yaml").read_text() == "# Ours.\n"
    assert [wheel.read_text() for wheel in cli.folder.glob("evals/*.whl")] == ["Old."]
    assert "Wrote" not in cli("init").out
    assert "Cannot make the folder" in cli("init", "evalkit.yaml", status=2).err


def test_the_commented_examples_work_once_they_are_switched_on(cli):
    cli("init")
    for name in ("evalkit.yaml", "evals/suite.yaml"):
        lines = (cli.folder / name).read_text().splitlines(keepends=True)
        is_example = re.compile(r" *# +(\w+:|- )").match
        cli.write(name, "".join(it.replace("# ", "", 1) if is_example(it) else it for it in lines))
    assert cli("list", "--suite", "evals", "--json").json[-1]["limit"] == 300
    assert read_config(cli.folder / "evalkit.yaml").judges == {"default": ["referee"]}


def test_the_workflow_can_install_from_elsewhere(cli):
    cli("init", "--install-from", source := "git+ssh://git@example.com/ours/evalkit@v1")
    assert f"pip install --quiet {source}\n" in (cli.folder / WORKFLOW).read_text()
    assert not list(cli.folder.glob("evals/*.whl"))


@pytest.mark.parametrize("source", ["evalkit", "evalkit==0.1", "git+https://secret@example.com/e"])
def test_it_installs_neither_by_name_nor_with_a_key(cli, source):
    assert "secret" not in cli("init", "--install-from", source, status=2).err
    assert not list(cli.folder.iterdir())


@pytest.fixture(params=["starter", "own"])
def workflow(request, cli):
    cli("init")
    return (
        ROOT / ".github/workflows/nightly.yml" if request.param == "own" else cli.folder / WORKFLOW
    )


def test_a_workflow_passes_actionlint(workflow):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    assert subprocess.run(["actionlint", workflow]).returncode == 0


def test_a_workflow_has_the_hub_token_and_ends_in_time_to_report(workflow):
    [job] = yaml.safe_load(workflow.read_text())["jobs"].values()
    [step] = [step for step in job["steps"] if step.get("name") == MEASURING]
    assert step["env"]["HF_TOKEN"] == "${{ secrets.HF_TOKEN }}" and "--allow-skips" not in str(job)
    hours, minutes = map(int, re.search(r"(?i)deadline\W+(\d+)h(\d+)m", str(job)).groups())
    assert 60 * hours + minutes < step["timeout-minutes"] < job["timeout-minutes"] <= 360
