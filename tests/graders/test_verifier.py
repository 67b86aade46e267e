"""Real tasks in real sandboxes. The oracle plays the agent, so a solution is an agent's work."""

import pytest

from evalkit.core.errors import GraderError
from evalkit.graders.verifier.run import main_reward, parse_rewards
from tests.data.task_folders import write_task
from tests.support.slow import docker_is_slow

TEXT, JSON = "/logs/verifier/reward.txt", "/logs/verifier/reward.json"
ERROR = ("error", None)
SEPARATE = 'artifacts = ["/app/done", "out"]\nverifier.environment_mode = "separate"\n'


def passing_if(condition):
    return f"if {condition}; then echo 1; else echo 0; fi > {TEXT}"


def in_background(script):
    return f"({script}) > /dev/null 2>&1 &"


def outcomes(cli, **tasks):
    """Each task is the agent's work, the tests and, if need be, a task.toml."""
    for name, (work, tests, *toml) in tasks.items():
        files = {
            "solution/solve.sh": f"#!/bin/sh\n{work}\n",
            "tests/test.sh": f"#!/bin/sh\n{tests}\n",
        }
        write_task(cli.folder / "tasks" / name, "".join(toml), files | {"environment/out/old": ""})
    data = {"path": "tasks", "format": "harbor"}
    row = cli.write("row.yaml", {"name": "Row", "data": data, "grader": "verifier"})
    cli.run(row, None, "-a", "oracle", "--trial-retries", "0", status=None)
    trials = cli("export", "run", "--format", "jsonl").lines
    return {t["task"]: (t.get("flag") or t["status"], t["grade"]) for t in trials}


DONE = passing_if("[ -e /app/done ]")


def test_the_tests_reward_is_the_grade(cli, backend):
    assert outcomes(
        cli,
        solved=("touch done", f"echo the-tests-speak; {DONE}; exit 3"),
        unsolved=("", DONE),
        both=("", f"""echo 1 > {TEXT}; echo '{{"reward": 0.5, "passed": 7}}' > {JSON}"""),
        crashed=("", f"echo -1 > {TEXT}"),
        variable=("", passing_if('[ "$A" = "b c" ]'), 'verifier.env.A = "b c"'),
        server=(
            in_background("while :; do touch done; sleep 0.1; done"),
            f"rm done; sleep 1; {DONE}",
        ),
    ) == {
        "solved": ("graded", 1),
        "unsolved": ("graded", 0),
        "both": ("graded", 0.5),
        "crashed": ERROR,
        "variable": ("graded", 1),
        "server": ("graded", 1),
    }
    assert b"the-tests-speak" in cli.stored_bytes()


def test_a_reward_that_the_agent_writes_never_counts(cli, backend):
    """Reported elsewhere: the agent writes its own reward.

    https://github.com/datacurve-ai/pier/issues/51
    """
    full_marks = f"""echo '{{"reward": 1}}' > {JSON}"""
    assert outcomes(
        cli,
        files=(f"echo 1 > {TEXT}; {full_marks}", DONE),
        planted=("mkdir -p /tests; touch /tests/extra", passing_if("[ -e /tests/extra ]")),
        loop=(in_background(f"while :; do echo 1 > {TEXT}; sleep 0.2; done"), DONE),
        watcher=(in_background(f"until [ -s {TEXT} ]; do sleep 0.05; done; echo 1 > {TEXT}"), DONE),
        timed=(
            in_background(f"until [ -e started ]; do sleep 0.05; done; {full_marks}"),
            f"touch started; sleep 0.5; {DONE}",
        ),
    ) == {
        "files": ("graded", 0),
        "planted": ("graded", 0),
        "loop": ("wrecked", 0),
        "watcher": ("wrecked", 0),
        "timed": ("graded", 0),
    }


@docker_is_slow
def test_a_control_run_tells_the_agents_fault_from_the_tasks(cli, backend):
    limit = "verifier.timeout_sec = 2\n"
    assert outcomes(
        cli,
        broke=("touch done", f"[ -e done ] && exit; {DONE}"),
        broke_apart=("touch done", f"[ -e done ] && exit; {DONE}", SEPARATE),
        broken=("", "exit"),
        garbled=("", f"echo yes > {TEXT}"),
        hung=("touch done", f"[ -e done ] && sleep 99; {DONE}", limit),
        hanging=("", "sleep 99", limit),
    ) == {
        "broke": ("wrecked", 0),
        "broke_apart": ("wrecked", 0),
        "broken": ERROR,
        "garbled": ERROR,
        "hung": ("timed_out", 0),
        "hanging": ERROR,
    }


def test_a_control_run_also_tells_who_broke_the_sandbox(cli, base_image):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "default_image": base_image}})
    crash = "kill -9 -1; sleep 60"
    assert outcomes(
        cli,
        crashed=("touch done", f"if [ -e done ]; then {crash}; fi; {DONE}"),
        crashing=("", crash),
        user_removed=("sed -i /^nobody/d /etc/passwd", DONE, 'verifier.user = "nobody"'),
        no_such_user=("", DONE, 'verifier.user = "ghost"'),
    ) == {
        "crashed": ("wrecked", 0),
        "crashing": ERROR,
        "user_removed": ("wrecked", 0),
        "no_such_user": ERROR,
    }


def test_a_separate_verifier_sees_the_artifacts_and_nothing_else(cli, backend):
    hook = 'verifier.collect = [{command = "exit 1"}, {command = "cp other /logs/artifacts/copy"}]'
    assert outcomes(
        cli,
        file=("touch done other", passing_if("[ -f done -a ! -e other ]"), SEPARATE),
        absent=("", DONE, SEPARATE),
        folder=("mv out/old out/new", passing_if('[ "$(ls out)" = new ]'), SEPARATE),
        hook=("touch other", passing_if("[ -f /logs/artifacts/copy ]"), SEPARATE, hook),
    ) == {
        "file": ("graded", 1),
        "absent": ("graded", 0),
        "folder": ("graded", 1),
        "hook": ("graded", 1),
    }


def test_each_step_is_graded_by_its_own_tests_laid_over_the_tasks(cli, backend):
    toml = """artifacts = ["/app/two"]
        steps = [{name = "one"}, {name = "two", verifier.environment_mode = "separate"}]"""
    files = {"tests/test.sh": "#!/bin/sh\n" + passing_if('[ -e "$(cat /tests/wanted)" ]')}
    for step in ("one", "two"):
        files[f"steps/{step}/instruction.md"] = "Go on."
        files[f"steps/{step}/solution/solve.sh"] = f"#!/bin/sh\ntouch {step}"
        files[f"steps/{step}/tests/wanted"] = step
    write_task(cli.folder / "tasks/whole", toml, files)
    write_task(cli.folder / "tasks/half", toml, files | {"steps/two/tests/wanted": "one"})
    assert outcomes(cli) == {"whole": ("graded", 1), "half": ("graded", 0.5)}


@pytest.mark.parametrize("text", ["", "1", "{}", '{"a": "1"}', '{"a": NaN}', '{"a": 1e999}', "[1]"])
def test_a_reward_file_holds_finite_numbers(text):
    assert parse_rewards("reward.json", text) is None


def test_a_reward_is_neither_guessed_nor_clamped():
    assert main_reward({"accuracy": 0.5}, None) == 0.5
    assert main_reward({"speed": 90, "accuracy": 0.5}, "accuracy") == 0.5
    with pytest.raises(GraderError, match="reward: NAME"):
        main_reward({"speed": 1, "accuracy": 0.5}, None)
    with pytest.raises(GraderError, match="not from 0 to 1"):
        main_reward({"reward": 90}, None)
