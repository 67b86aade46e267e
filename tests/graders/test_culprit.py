"""A 0 counts only if the agent's work earned it."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from evalkit.graders.verifier.symptoms import setup_failure
from tests.support.server import Refusal, bash
from tests.support.slow import docker_is_slow, slow_after
from tests.support.tasks import write_task

ZERO = "echo 0 > /logs/verifier/reward.txt"
SEPARATE = 'artifacts = ["/tmp/done"]\nverifier.environment_mode = "separate"\n'


def outcomes(cli):
    return {it["task"]: it["error_source"] or it["grade"] for it in cli("export", "run").lines}


def test_tests_that_never_started_are_an_error(cli, base_image):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "default_image": base_image}})
    pip = "python3 -m pip install --no-index --break-system-packages"
    scripts = {
        "pip": f"{pip} pytest; python3 -m pytest /tests",
        "apt": "apt-get install -y no-such-runner",
        "uv": "source ~/.local/bin/env; uvx pytest /tests",
        "apart": "uvx pytest /tests",
        "deliverable": "deliverable --check",
        "noise": "sudo true; echo Checking; echo one; echo two; echo three",
        "sabotaged": "python3 -c 'print(\"Checked.\")'",
    }
    for name, script in scripts.items():
        files = {
            "tests/test.sh": f"#!/bin/bash\n{script}\n{ZERO}",
            "solution/solve.sh": "rm $(which -a python3)" if name == "sabotaged" else "true",
        }
        benchmark = write_task(cli, name, toml=SEPARATE if name == "apart" else "", **files)
    result = cli.run(benchmark, None, "-a", "oracle", status=3)
    errors = dict.fromkeys(("pip", "apt", "uv", "apart"), "grader")
    assert outcomes(cli) == errors | {"deliverable": 0, "noise": 0, "sabotaged": 0}
    assert "before they reached the agent's work" in result.err


def test_a_zero_that_may_be_the_agents_stands_and_is_marked(cli, backend):
    noise = "echo 'E: Failed to fetch http://mirror.example/extra.deb'"
    scripts = {
        "wrong": f'{noise}; echo "expected yes, got $(cat /tmp/said 2>&-)"',
        "uncompiled": f"{noise}; echo 'FAIL p [build failed]'",
        "uncollected": f"{noise}; echo '1 error in 0.10s'",
        "uninstalled": "database-client --version",
    }
    for name, script in scripts.items():
        files = {"tests/test.sh": f"#!/bin/sh\n{script}\n{ZERO}"}
        benchmark = write_task(cli, name, **files, **{"solution/solve.sh": "echo no > /tmp/said"})
    row = cli.run(benchmark, None, "-a", "oracle").row
    assert outcomes(cli) == dict.fromkeys(scripts, 0)
    assert (row["incidents"], row["incident_bounds"]) == ({"doubtful_setup": 2}, [0, 50])


def test_a_control_run_that_gives_no_reward_clears_nobody(cli, backend):
    script = f"#!/bin/sh\n[ -e /tmp/done ] || exit\nuvx pytest\n{ZERO}"
    cli.run(write_task(cli, "a", **{"tests/test.sh": script}), None, "-a", "oracle", status=3)
    assert outcomes(cli) == {"a": "grader"}


def test_tests_whose_set_up_failed_once_run_again_on_the_same_work(cli, backend):
    """The reference solution stands for the outage: its mark fails the first run alone."""
    script = (
        "#!/bin/sh\nif rm /tmp/outage; then echo 'curl: (6) Could not resolve host: a.example'; "
        f"{ZERO}; else ls /tmp/done | wc -l > /logs/verifier/reward.txt; fi"
    )
    files = {"tests/test.sh": script, "solution/solve.sh": "touch /tmp/done /tmp/outage"}
    row = cli.run(write_task(cli, "a", **files), None, "-a", "oracle").row
    assert (row["score"], row["incidents"]) == (100, {"doubtful_setup": 1})


def test_an_outage_that_spares_only_the_control_run_is_marked(cli, backend):
    script = f"#!/bin/sh\n[ -e /tmp/done ] && uvx pytest\n{ZERO}"
    row = cli.run(write_task(cli, "a", **{"tests/test.sh": script}), None, "-a", "oracle").row
    assert (row["score"], row["incidents"]) == (0, {"doubtful_setup": 1})


def test_a_row_can_trust_a_zero(cli, backend):
    benchmark = write_task(cli, "a", **{"tests/test.sh": f"#!/bin/sh\nbats\n{ZERO}"})
    trusting = "{type: verifier, trust_zero: true}"
    benchmark.write_text(benchmark.read_text().replace("verifier", trusting))
    assert cli.run(benchmark, None, "-a", "oracle").row["score"] == 0


SCRIPT = """apt-get install -y curl
curl https://get.example.org/uv.sh | sh
pip install pytest==8.4.1 \\
    numpy vectors
pip install tabulate || true
pip install -r /app/requirements.txt
"""
NO_PACKAGE = "ERROR: No matching distribution found for"
SURE, DOUBTFUL = True, False


@pytest.mark.parametrize(
    ("printed", "is_sure"),
    [
        ("E: Failed to fetch http://mirror.example/curl.deb  Temporary failure resolving", SURE),
        ("curl: (28) Failed to connect to get.example.org port 443 after 134 ms", SURE),
        ("error: Failed to fetch: `https://index.example/simple/pytest/`\n  Caused by: dns", SURE),
        ("npm error code EAI_AGAIN\nnpm error network request failed\nnpm error See the log", SURE),
        ("/tests/test.sh: 3: bats: not found", SURE),
        ("/usr/bin/python3: No module named pytest", SURE),
        (f"{NO_PACKAGE} pytest==8.4.1\n/tests/test.sh: line 4: pytest: command not found", SURE),
        ("/tests/test.sh: line 2: /root/.local/bin/uv: No such file or directory", SURE),
        ("/tests/test.sh: 2: /tmp/venv/bin/pytest: not found", SURE),
        ("/tests/test.sh: line 2: uvx: command not found\na\nb\nc", SURE),
        (f"{NO_PACKAGE} numpy\nModuleNotFoundError: No module named 'numpy'\nRan 1 test", SURE),
        (f"{NO_PACKAGE} numpy\nE   ModuleNotFoundError: No module named 'numpy'\n1 error in", SURE),
        (
            "fatal: unable to access 'https://a.example/': Could not resolve host: a.example",
            DOUBTFUL,
        ),
        (f"{NO_PACKAGE} vectors==0.1", DOUBTFUL),
        (f"{NO_PACKAGE} tabulate", DOUBTFUL),
        (f"{NO_PACKAGE} reqeusts", DOUBTFUL),
        (f"{NO_PACKAGE} numpy\nFAIL: expected 42, got 41", DOUBTFUL),
        ("ModuleNotFoundError: No module named 'numpy'", DOUBTFUL),
        ("/tests/test.sh: line 2: wordfreq: command not found", DOUBTFUL),
        ("/tests/test.sh: line 2: go: command not found", DOUBTFUL),
        ("/tests/test.sh: line 2: tox: command not found", DOUBTFUL),
        ("curl: (7) Failed to connect to localhost port 8080 after 0 ms", None),
        ("curl: (7) Failed to connect to 127.0.0.1 port 8080 after 0 ms", None),
        ("curl: (6) Could not resolve host: api", None),
        ("/usr/bin/python3: No module named vectors", None),
        ("/tests/test.sh: line 9: /app/run.sh: No such file or directory", None),
        ("E: Unable to locate package curl\n===== 2 failed, 1 passed in 0.1s =====", None),
        ("E: Unable to locate package curl\nFAIL p [build failed]", None),
        ("", None),
    ],
)
def test_what_shows_that_tests_never_started(printed, is_sure):
    instruction = "Go and publish the package vectors. Install Tox. Hidden pytest tests check it."
    symptom = setup_failure(printed, SCRIPT, instruction)
    assert (symptom and symptom.is_sure) is is_sure


@contextmanager
def crowding():
    """Leaves no CPU idle, for two minutes at most, but yields to the other tests."""
    spin = "import os, signal\nsignal.alarm(120)\nos.nice(19)\nwhile True: pass"
    with ExitStack() as stack:
        for _ in range(os.cpu_count()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(process.kill)
        yield


@pytest.mark.parametrize("limit", slow_after(1, ["the task's", "the tests' own"]))
def test_tests_that_time_out_on_a_crowded_host_run_again(cli, backend, limit):
    """They spin only the first time, so that the outcome does not depend on the host's speed."""
    spin = "sh -c 'while :; do :; done'"
    if limit == "the tests' own":
        spin = f"timeout 3 {spin}; echo TimeoutExpired >&2; false"
    test = f"[ -e /tmp/ran ] || {{ touch /tmp/ran; {spin}; }}"
    toml = f"verifier.timeout_sec = 5\nenvironment.cpus = {len(os.sched_getaffinity(0))}"
    benchmark = write_task(cli, "a", test, toml)
    with crowding():
        row = cli.run(benchmark, None, "-a", "oracle").row
    assert (row["score"], row["incidents"], row["incident_bounds"]) == (
        100,
        {"starved": 1},
        [0, 100],
    )
    assert "1 trial ran out of time while the host withheld" in cli("table", "run").out
    assert cli("export", "run").lines[0]["incidents"] == ["starved"]


def test_an_agent_that_runs_out_of_time_on_a_crowded_host_is_an_incident(cli, backend):
    toml = f"agent.timeout_sec = 4\nenvironment.cpus = {len(os.sched_getaffinity(0))}"
    for name, work in {"working": "while :; do :; done", "waiting": "sleep 900"}.items():
        benchmark = write_task(cli, name, toml=toml, **{"solution/solve.sh": work})
    with crowding():
        cli.run(benchmark, None, "-a", "oracle")
    incidents = {trial["task"]: trial["incidents"] for trial in cli("export", "run").lines}
    assert incidents == {"working": ["starved"], "waiting": []}


@docker_is_slow
def test_deepswe_fails_a_timeout_or_an_overflow_whatever_was_committed(cli, backend, serve):
    for name in ("finishes", "dawdles", "overflows"):
        seconds = 4 if name == "dawdles" else 600
        write_task(cli, name, toml=f"{SEPARATE}agent.timeout_sec = {seconds}")

    def model(asked):
        if not asked.turn:
            return bash("touch /tmp/done")
        if "overflows" in asked.prompt:
            return Refusal(400, "This model's maximum context length is 8 tokens.")
        return bash("sleep 900") if "dawdles" in asked.prompt else "Done."

    options = ("--data", "deepswe=tasks", "-a", "tool-loop", "-k", 1, "-o", "run")
    cli("run", "-b", "deepswe", "--base-url", serve(model).url, *options)
    assert outcomes(cli) == {"finishes": 1, "dawdles": 0, "overflows": 0}
