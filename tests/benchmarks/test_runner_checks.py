"""What is checked before an official runner starts, and what it gets of the user's secrets.

The bundled harnesses start stand-ins that do what the makers' programs do with their settings.
`tests/real/test_runners.py` has the programs themselves.
"""

import json
import os
import signal
import sys

import pytest

from evalkit.harness.external.variables import HostVariables
from tests.support.cli import wait_until
from tests.support.server import Refusal
from tests.support.tasks import commit_all

TRY = "Reply with the word OK."
"""What a runner's judge is asked before each trial."""

UV = f"""#!/bin/sh
shift; program=$1; shift
[ "$program" = python ] && exec {sys.executable} -S "$@"
exec {sys.executable} -S "$program" "$@"
"""
ASK = """
import json, urllib.request

def ask(url, token, text):
    body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    headers = {"Authorization": "Bearer " + token}
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url + "/chat/completions", body, headers))
        return json.load(reply)["choices"][0]["message"]["content"]
    except OSError:
        return ""
"""  # noqa: E501


@pytest.fixture
def install(cli):
    """Installs a stand-in for a runner, and the host's programs that it needs."""

    def install(name, files, programs=(), **settings):
        for program, text in ({"uv": UV} | dict.fromkeys(programs, "#!/bin/sh\n")).items():
            cli.write(f"bin/{program}", text).chmod(0o755)
        cli.variables["PATH"] = f"{cli.folder / 'bin'}:{os.environ['PATH']}"
        for path, text in (files | {"asking.py": ASK}).items():
            cli.write(f"runner/{path}", text)
        entry = {"folder": "runner", "version": commit_all(cli.folder / "runner"), **settings}
        cli.write("evalkit.yaml", {"runners": {name: entry}})

    return install


def run(cli, row, tasks, model, *options, **details):
    ids = cli.write("ids.txt", "\n".join(tasks))
    given = ("-b", row, "--data", f"{row}={ids}", "--judge-model", "j", "--trial-retries", 0)
    return cli.run("agentic", model, *given, *options, **details)


EXAM_MAIN = """
import json, os, pathlib, re, sys
from asking import ask
from ale_run.orchestration.lifecycle import _collect_env_passthrough

experiment = pathlib.Path(sys.argv[2])
if "--dry-run" in sys.argv:
    sys.exit(print("environment: static"))
print(os.environ)
assert "--disable-resume" in sys.argv and "secret_file" not in experiment.read_text()
agent = dict(re.findall(r"(\\w+): (.+)", experiment.with_name("agent.yaml").read_text()))
in_vm = _collect_env_passthrough()
work = ask(agent["base_url"], in_vm[agent["api_key_env"]], " ".join(sorted(in_vm)))
judge = dict(os.environ)
for file in pathlib.Path(judge.get("AGENTHLE_EVAL_CREDENTIALS_DIR", "secret/eval_time")).glob("*.env"):
    judge |= dict(line.split("=") for line in file.read_text().split())
verdict = ask(judge["JUDGE_BASE_URL"], judge["JUDGE_API_KEY"], "Grade this.")
is_open = os.environ["ALE_REFERENCE_ARCHIVE_PASSWORD"] == "open sesame 42"
task = experiment.with_name("tasks.txt").read_text().replace("/", "__")
folder = experiment.with_name("output") / "evalkit/kimi_code/m" / task / "v0/1"
folder.mkdir(parents=True)
score = float(is_open and work == verdict == "Done." and os.environ["GCP_PROJECT"] == "my-project")
(folder / "eval_result.json").write_text(json.dumps({"score": score, "note": os.environ["PAT"]}))
(folder / "run.json").write_text(json.dumps({"status": "completed" if work else "failed"}))
"""  # noqa: E501
EXAM = {
    "ale_run/__main__.py": EXAM_MAIN,
    "ale_run/orchestration/factory.py": "AGENT_REGISTRY = ['kimi_code']",
    "ale_run/orchestration/host_preflight.py": "",
    "ale_run/orchestration/lifecycle.py": """import os
def _collect_env_passthrough():
    names = "MOONSHOT_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN"
    return {name: os.environ[name] for name in names if name in os.environ}""",
    "ale_run/orchestration/config_loader.py": """from types import SimpleNamespace as Spec
def load_experiment(path):
    return Spec(environment=Spec(default_kind=None, snapshot_kind={"cpu-free": "qemu"}))""",
    "tasks/law/a/task_card.json": json.dumps({"vm": {"snapshot": "cpu-free"}}),
    "tasks/art/b/task_card.json": json.dumps({"vm": {"snapshot": "gpu-free"}}),
    "secret/eval_time/openai.env": "JUDGE_API_KEY=the-users-judge-key",
    "secret/.env": """
        MOONSHOT_API_KEY=the-users-kimi-key
        OPENAI_API_KEY=the-users-openai-key
        ANTHROPIC_AUTH_TOKEN=the-users-claude-key
        export ALE_REFERENCE_ARCHIVE_PASSWORD="open sesame 42"
        GCP_PROJECT=my-project  # for the VMs
        PAT=the-users-odd-secret
    """,
}


def test_the_exam_s_agent_gets_only_the_token_and_its_grader_the_password(cli, serve, install):
    install("agents-last-exam", EXAM, listen="127.0.0.1")
    server = serve(lambda _: "Done.")
    result = run(cli, "agents-last-exam", ["law/a", "art/b"], server, status=4)
    assert [asked.prompt for asked in server.requests] == [TRY, "MOONSHOT_API_KEY", "Grade this."]
    assert (result.row["graded"], result.row["score"]) == (1, 100)
    assert "has no VM of the kind that it needs" in result.row["reason"]
    kept = cli.stored_bytes() + result.err.encode()
    assert b"JUDGE_MODEL" in kept and b"the-users" not in kept and b"sesame" not in kept
    assert (cli.folder / "runner/secret/.env").read_text() == EXAM["secret/.env"]


def test_an_agent_that_ends_on_an_overflow_is_graded_and_not_drawn_again(cli, serve, install):
    install("agents-last-exam", EXAM, listen="127.0.0.1")
    overflow = Refusal(400, "This model's maximum context length is 4 tokens.")
    server = serve(lambda asked: "Done." if asked.prompt in (TRY, "Grade this.") else overflow)
    run(cli, "agents-last-exam-cli", ["law/a"], server)
    [trial] = cli("export", "run").lines
    assert (trial["grade"], trial["stop"]) == (0, "overflow")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_secrets_are_read_as_people_save_them(tmp_path, monkeypatch, encoding):
    lines = ["export SITES='sites.test'", 'GITLAB="http://git.${SITES}"', "BLANK=' '", ""]
    (file := tmp_path / ".env").write_bytes("\r\n".join(lines).encode(encoding))
    monkeypatch.setenv("SOURCED", "from-a-windows-file\r")
    host = HostVariables.read(["SITES", "GITLAB", "SOURCED", "BLANK"], file, (), ["*"])
    assert [host.given[it] for it in ("SITES", "GITLAB", "SOURCED")] == [
        "sites.test",
        "http://git.sites.test",
        "from-a-windows-file",
    ]
    assert host.missing == ["BLANK"]


def test_a_secret_of_several_lines_is_removed_as_programs_print_it(tmp_path):
    (file := tmp_path / ".env").write_text('PEM="BEGIN\nprivé\nEND"', "utf-8")
    host = HostVariables.read((), file, (), ())
    printed = f"{host.given['PEM']!r} {json.dumps(host.given['PEM'])}"
    assert host.scrub(printed.encode()) == b"'$PEM' \"$PEM\""


DEAF_MAIN = """
import asyncio, pathlib, signal, sys

async def main():
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, print, "Flagging shutdown.")
    try:
        pathlib.Path("vm").touch()
        await asyncio.sleep(10)
        pathlib.Path("not-stopped").touch()
    finally:
        signal.raise_signal(signal.SIGTERM)  # It comes twice, as uv passes on its own.
        await asyncio.sleep(0.1)
        pathlib.Path("vm").rename("removed-vm")

if "--dry-run" not in sys.argv:
    asyncio.run(main())
"""


def test_the_exam_s_runner_removes_its_vm_when_the_run_is_stopped(cli, serve, install):
    install("agents-last-exam", EXAM | {"ale_run/__main__.py": DEAF_MAIN}, listen="127.0.0.1")
    cli.write("bin/uv", UV.replace(" -S", ""))
    data = f"agents-last-exam={cli.write('ids.txt', 'law/a')}"
    options = ("-b", "agents-last-exam", "--data", data, "--judge-model", "j")
    running = cli.start("run", "--base-url", serve(str).url, *options)
    wait_until((cli.folder / "runner/vm").exists)
    running.send_signal(signal.SIGINT)
    cli.finish(running, 130)
    assert (cli.folder / "runner/removed-vm").exists()
    assert not (cli.folder / "runner/not-stopped").exists()


def test_the_plan_names_all_that_the_host_lacks(cli, serve, install):
    install("agents-last-exam", EXAM | {"secret/.env": "ALE_REFERENCE_ARCHIVE_PASSWORD=\n"})
    server = serve(lambda _: "Done.")
    [reason] = run(cli, "agents-last-exam", ["law/a"], server, "--dry-run", status=4).row["missing"]
    assert "ALE_REFERENCE_ARCHIVE_PASSWORD. Set them in the shell, or in " in reason
    assert "runner/secret/.env" in reason and "runners.agents-last-exam.listen" in reason


def test_a_runner_that_would_drop_the_token_is_not_started(cli, serve, install):
    changes = {
        "ale_run/orchestration/lifecycle.py": "_collect_env_passthrough = dict",
        "ale_run/orchestration/host_preflight.py": "import os; raise SystemExit(os.environ['PAT'])",
    }
    install("agents-last-exam", EXAM | changes, listen="127.0.0.1")
    server = serve(lambda _: "Done.")
    reason = run(cli, "agents-last-exam", ["law/a"], server, status=4).row["reason"]
    assert "(it lacks MOONSHOT_API_KEY)" in reason and "($PAT)" in reason
    assert not server.requests


DESKTOP_SCRIPT = """
import argparse, os, pathlib
from asking import ask

parser = argparse.ArgumentParser()
for flag in "model base_url test_all_meta_path provider_name max_steps num_envs result_dir".split():
    parser.add_argument("--" + flag)
given = parser.parse_args()
typed = ask(given.base_url, os.environ["KIMI_API_KEY"], "Open the mail.")
marks = 0.5 * (typed == f"mail.{os.environ['WEBSITE_HOST_SUFFIX']} {os.environ['AWS_REGION']}")
marks += 0.25 * bool(os.environ.get("GITLAB_PRIVATE_TOKEN"))
marks += 0.25 * bool(ask(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"], "A video."))
folder = pathlib.Path(given.result_dir, "pyautogui/screenshot", given.model, "tasks/001")
folder.mkdir(parents=True)
(folder / "result.txt").write_text(f"{marks}\\n")
"""
DESKTOP = {
    "agent.py": DESKTOP_SCRIPT,
    "evaluation_examples/task_class/task_001.py": "",
    "assets/task_001/file": "",
    ".env": "OSWORLD_FILE_BASE_URL=assets\nGITLAB_URL=http://gitlab.test\nAWS_REGION=us-east-1",
}
DESKTOP_PROGRAMS = ("convert", "ffmpeg", "ffprobe", "tesseract", "freecadcmd")
SITES = {"WEBSITE_HOST_SUFFIX": "sites.example.test", "GITLAB_PRIVATE_TOKEN": "glpat-0123456789"}


def test_osworld_gets_its_variables_and_the_model_can_type_its_sites(cli, serve, install):
    install("osworld", DESKTOP, DESKTOP_PROGRAMS, options={"script": "agent.py", "provider": "aws"})
    server = serve(lambda _: "mail.sites.example.test us-east-1")
    refused = run(cli, "osworld", ["tasks/001"], server, status=4, WEBSITE_HOST_SUFFIX="sites.test")
    assert "these variables: GITLAB_PRIVATE_TOKEN." in refused.row["reason"]
    assert run(cli, "osworld", ["tasks/001"], server, **SITES).row["score"] == 100
    assert [asked.body["model"] for asked in server.requests] == ["j", "kimi-k3.1-pro", "j"]


def test_the_plan_names_an_absent_script_and_absent_assets(cli, serve, install):
    install("osworld", DESKTOP, DESKTOP_PROGRAMS, options={"provider": "aws"})
    variables = SITES | {"OSWORLD_FILE_BASE_URL": "typo"}
    plan = run(cli, "osworld", ["tasks/001"], serve(str), "--dry-run", status=4, **variables)
    [reason] = plan.row["missing"]
    assert "run_multienv_kimi_k3.py is absent" in reason
    assert "OSWORLD_FILE_BASE_URL names no folder" in reason


WORKFLOWS = {
    "auto-bench": """print("--model --base-url --api-key-var --toolset --max-steps --tasks")""",
    "automationbench/domains.py": """import json
def get_domain_dataset(domain):
    return [{"info": json.dumps({"task_name": f"{domain}.t{n}"})} for n in range(100)]""",
}


def test_automation_bench_lists_its_tasks_by_name_and_its_flags_are_checked(cli, serve, install):
    install("automation-bench", WORKFLOWS)
    options = ("agentic", serve(str), "-b", "automation-bench", "--task", "hr.t99", "--dry-run")
    assert "(it lacks --api, --export-json)" in cli.run(*options, status=4).row["missing"][0]
    cli.write("runner/auto-bench", WORKFLOWS["auto-bench"] + "\nprint('[--api] --export-json X')")
    assert cli.run(*options).row["planned"] == 1


def test_the_finance_agent_s_keys_may_be_in_its_own_file(cli, serve, install):
    keys = "TAVILY_API_KEY=1\nSEC_EDGAR_API_KEY=2\nPRICING_DATA_API_KEY=3"
    files = {"finance_agent/prompt.py": "March 1, 2026.", "finance_agent/tools.py": "2027-01-01"}
    install("finance-agent", files | {".env": keys})
    row = {"name": "Row", "data": {"path": cli.write("q.jsonl", [{"q": "Why?"}]).name}}
    row |= {"harness": "finance-agent", "prompt": "{{ q }}", "target": "So.", "grader": "exact"}
    reason = cli.run(cli.write("row.yaml", row), serve(str), status=4).row["reason"]
    assert "Run `make install` there" in reason and "(it lacks 2026-03-01)" in reason
