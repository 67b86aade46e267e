"""Official runners' own code, and result files that they wrote."""

import json
import os
import shutil
import subprocess

import pytest

from tests.real.material import checkout
from tests.support.server import Call, Reply

pytestmark = pytest.mark.real
EXPORTS = "Hert4/automationbench-opera-gemma4"
EXAM = "rdi-berkeley/agents-last-exam"


def read(cli, row, folder, tasks, status=0):
    ids = cli.write("ids.txt", "\n".join(tasks))
    given = ("--results", f"{row}={folder}", "--data", f"{row}={ids}")
    return cli("run", "-b", row, *given, "-o", "run", "--json", status=status)


def installed(repository):
    if not ((folder := checkout(repository)) / ".venv").is_dir():
        pytest.skip(f"needs {repository} installed in its .venv")
    return folder


def head(folder):
    return subprocess.check_output(["git", "-C", folder, "rev-parse", "HEAD"], text=True).strip()


# The partial credit and the pass rate that the exports' README publishes.
@pytest.mark.parametrize(
    ("model", "mean", "passes"),
    [
        ("base", 46.00, 9.67),
        ("gemma", 41.64, 10.17),
        ("opera", 44.20, 8.50),
        ("opsi", 45.54, 10.17),
    ],
)
def test_automation_bench_exports_give_their_published_means(cli, model, mean, passes):
    export = checkout(EXPORTS) / f"data/{model}_ab600.slim.json"
    cli.write("elsewhere/export.json", export.read_bytes())
    shutil.copy(export.with_name("manifest.json"), cli.folder / "elsewhere")
    tasks = [task["name"] for task in json.loads(export.read_text())["tasks"]]
    row = read(cli, "automation-bench", "elsewhere", tasks).row
    assert row["graded"] == 600
    assert [round(it, 2) for it in (row["score"], *row["figures"].values())] == [mean, passes]


def test_the_four_exports_together_are_refused(cli):
    said = read(cli, "automation-bench", checkout(EXPORTS) / "data", ["a"], status=2).err
    assert "results of 4 models" in " ".join(said.split())


def test_the_exam_s_sample_of_a_crashed_agent_is_an_error_and_not_a_zero(cli):
    for name in ("run.json", "eval_result.json"):
        show = ["git", "-C", checkout(EXAM), "show", f"b2c48dd:sample_run/{name}"]
        cli.write(f"elsewhere/agent/model/demo__note/v0/1/{name}", subprocess.check_output(show))
    result = read(cli, "agents-last-exam", "elsewhere", ["demo/note"], status=3)
    assert result.row["graded"] == 0 and "its agent failed" in result.err


def test_an_exam_runner_from_before_kimi_code_is_refused_in_the_plan(cli, serve):
    folder = installed(EXAM)
    if not head(folder).startswith("6b7f1b9"):
        pytest.skip("needs the runner at 6b7f1b9")
    entry = {"folder": str(folder), "version": "6b7f1b9", "listen": "127.0.0.1"}
    entry |= {"variables": ["UV_NO_SYNC", "CUA_TELEMETRY_ENABLED"]}
    cli.write("evalkit.yaml", {"runners": {"agents-last-exam": entry}})
    ids = cli.write("ids.txt", "demo/hello")
    options = ("-b", "agents-last-exam", "--data", f"agents-last-exam={ids}", "--judge-model", "j")
    variables = {
        "PATH": f"{os.environ['PATH']}:{folder}/.venv/bin",
        "ALE_REFERENCE_ARCHIVE_PASSWORD": "unused",
        "UV_NO_SYNC": "1",
        "CUA_TELEMETRY_ENABLED": "false",
    }
    plan = cli.run("agentic", serve(str), *options, "--dry-run", status=4, **variables)
    [reason] = plan.row["missing"]
    assert "unrecognized arguments: --disable-resume" in reason
    assert "it lacks kimi_code, MOONSHOT_API_KEY" in reason


def test_the_finance_agent_answers_at_the_query_s_date(cli, serve):
    folder = str(installed("vals-ai/finance-agent-v2"))

    def model(asked):
        if not asked.turn:
            return Reply(reasoning="Multiply.", calls=[Call("calculator", {"expression": "6 * 7"})])
        return Reply(calls=[Call("submit_final_result", {"final_result": asked.results[0]})])

    cli.write("evalkit.yaml", {"runners": {"finance-agent": folder}})
    query = {"query_id": "q", "query": "Six sevens?", "query_date": "2025-07-04"}
    row = {"name": "Row", "data": {"path": cli.write("queries.jsonl", [query]).name}}
    row |= {
        "harness": "finance-agent",
        "prompt": "{{ query }}",
        "target": "42",
        "grader": "numeric",
    }
    keys = dict.fromkeys(("TAVILY_API_KEY", "SEC_EDGAR_API_KEY", "PRICING_DATA_API_KEY"), "unused")
    server = serve(model)
    assert cli.run(cli.write("row.yaml", row), server, **keys).row["score"] == 100
    first, second = server.requests
    assert "July 4, 2025" in first.messages[0]["content"] and "2026" not in str(first.tools)
    assert second.messages[2]["reasoning_content"] == "Multiply."
