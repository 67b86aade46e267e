import re
import tomllib

import pytest

from evalkit.core.environment import Network, Resources
from evalkit.core.errors import UnmetNeed, UsageError
from evalkit.core.secrets import redact
from evalkit.core.task import Phase
from evalkit.data.harbor import load_tasks
from evalkit.data.harbor.environments import ComposeFile
from evalkit.data.harbor.variables import HostVariables
from evalkit.harness.baselines import Oracle
from evalkit.harness.tool_loop import ToolLoop
from tests.data.task_folders import write_task
from tests.support.cli import shared

DOCKERFILE = {"environment/Dockerfile": "FROM scratch"}
NONE, PUBLIC = Network("none"), Network("public")


@pytest.fixture
def load(tmp_path):
    def load(toml="", files=None, allowed=(), name="task"):
        return load_tasks(write_task(tmp_path / name, toml, files), allowed)[0]

    return load


def steps(*names):
    return {f"steps/{name}/instruction.md": name for name in names}


def test_real_task_files_load(load):
    tasks = {}
    for path in shared("data/task-toml").glob("*.toml"):
        names = [step["name"] for step in tomllib.loads(path.read_text()).get("steps", [])]
        tasks[path.stem] = load(path.read_text(), DOCKERFILE | steps(*names), name=path.stem)
    assert [task.unmet for task in tasks.values()] == [""] * 7
    assert tasks["handbook"].environment.variables["INPUTDIR"] == "/data"
    minimums = [step.minimums for step in tasks["cookbook-multi-step"].steps]
    assert minimums == [{"reward": 1}, {"reward": 0.5}, {}]
    assert ToolLoop(tools=()).needs_sandbox(tasks["cookbook-mcp-tools"])


def test_deepswes_early_layout_still_makes_its_patch(load, tmp_path):
    files = {"pre_artifacts.sh": "git diff", "tests/Dockerfile": "FROM scratch"}
    task = load(shared("data/task-toml/deepswe-early.toml").read_text(), files)
    assert [hook.command for hook in task.verifier.hooks] == ["bash -c 'git diff'"]
    own = task.verifier.environment
    assert (own.build, own.image, own.network) == (tmp_path / "task/tests", None, NONE)
    assert (task.verifier.tests, task.environment.network) == ((), NONE)


def test_phases_switch_the_network_as_in_deepswes_later_layout(load):
    toml = """
        agent = {network_mode = "no-network"}
        environment = {docker_image = "repo:1", memory = "2G", cpus = 0.5}
        [verifier]
        network_mode = "no-network"
        environment_mode = "separate"
        collect = [{command = "git diff"}]"""
    task = load(toml, {"pre_artifacts.sh": "old"})
    assert [hook.command for hook in task.verifier.hooks] == ["git diff"]
    assert task.agent.network == task.verifier.phase.network == NONE
    for environment in (task.environment, task.verifier.environment):
        assert (environment.image, environment.resources) == ("repo:1", Resources(0.5, 2048))
        assert (environment.network, environment.later_networks) == (PUBLIC, (NONE,))
    assert task.verifier.tests


@pytest.mark.parametrize(
    ("settings", "files", "network"),
    [
        ("", DOCKERFILE, PUBLIC),
        ("", {}, NONE),
        ("allow_internet = true", {}, PUBLIC),
        ("allow_internet = false", DOCKERFILE, NONE),
        ('allow_internet = true\nnetwork_mode = "no-network"', DOCKERFILE, NONE),
        ('network_mode = "allowlist"', DOCKERFILE, NONE),
        (
            'network_mode = "allowlist"\nallowed_hosts = ["*.Example.org."]',
            {},
            Network("allowlist", ("*.example.org",)),
        ),
    ],
)
def test_the_network_that_a_task_gets(load, settings, files, network):
    assert load(f"[environment]\n{settings}", files).environment.network == network


def test_what_a_step_inherits(load, tmp_path):
    toml = """
        artifacts = ["/app/a/"]
        agent = {timeout_sec = 9, user = 0}
        verifier = {timeout_sec = 5, user = "judge", env = {A = "1", B = "1"}}
        [[steps]]
        name = "one"
        [[steps]]
        name = "two"
        artifacts = [{source = "/b", service = "db"}]
        verifier = {timeout_sec = 7, env = {B = "2"}, environment = {docker_image = "tests:1"}}"""
    one, two = load(toml, steps("one", "two") | {"steps/one/tests/more.sh": ""}).parts
    assert (one.prompt, two.agent) == ("one", Phase("0", timeout_sec=9))
    assert one.verifier.phase == Phase("judge", {"A": "1", "B": "1"}, 600)
    assert two.verifier.phase == Phase("judge", {"A": "1", "B": "2"}, 7)
    assert one.verifier.tests == (tmp_path / "task/tests", tmp_path / "task/steps/one/tests")
    assert (one.verifier.environment, two.verifier.environment.image) == (None, "tests:1")
    assert [a.source for a in two.verifier.artifacts] == ["/logs/artifacts", "/app/a", "/b"]
    assert (one.verifier.is_last, two.verifier.is_last) == (False, True)


def test_only_leading_canary_lines_are_dropped(load):
    text = "<!-- CANARY 1 -->\n# canary 2\n\n# Title\n# canary care\n"
    assert load(files={"instruction.md": text}).prompt == "# Title\n# canary care\n"


def test_a_host_variable_is_read_only_if_allowed(load, monkeypatch):
    monkeypatch.setenv("QUIZ_KEY", "made-up-for-this-test")
    monkeypatch.setenv("QUIZ_MODE", "host")
    toml = 'verifier.env = {KEY = "${QUIZ_KEY:-}", MODE = "${QUIZ_MODE:-own}", TEXT = "a ${B}"}'
    refused = load(toml)
    assert refused.unmet.endswith("`--allow-env QUIZ_KEY`")
    assert refused.verifier.phase.variables == {"KEY": "", "MODE": "own", "TEXT": "a ${B}"}
    allowed = load(toml, allowed=["QUIZ_KEY"])
    assert (allowed.unmet, allowed.verifier.phase.variables["KEY"]) == ("", "made-up-for-this-test")
    assert redact("made-up-for-this-test") == "[redacted]"


def test_a_variable_that_the_solution_lacks_stops_only_the_oracle(load):
    task = load('solution.env = {A = "${QUIZ_A}"}', {"solution/solve.sh": ""})
    assert not task.unmet
    with pytest.raises(UnmetNeed, match="--allow-env QUIZ_A"):
        Oracle().check(task)


def test_what_no_backend_gives_is_named(load):
    task = load('environment = {os = "Windows", tpu = {type = "v4", topology = "2x2"}}')
    assert task.unmet == "it needs Windows; it needs a TPU"


def test_tasks_are_found_at_any_depth_and_digested_by_content(tmp_path):
    for name in ("life/cells/sort", "earth/sort", "earth/rocks", ".hidden/task"):
        write_task(tmp_path / name)
    write_task(tmp_path / "earth/rocks/tests/fixture")
    tasks = load_tasks(tmp_path, ())
    expected = [("rocks", "earth"), ("earth/sort", "earth"), ("life/cells/sort", "life")]
    assert [(task.id, task.group) for task in tasks] == expected
    assert tasks[0].digest != tasks[1].digest == tasks[2].digest


@pytest.mark.parametrize(
    ("toml", "files", "message"),
    [
        ("a = ", {}, "not valid TOML"),
        ("a =\u00a01", {}, "no-break space"),
        ('environment.cpus = "many"', {}, "'environment.cpus': it should be a valid number"),
        ('environment = {memory = "1G", memory_mb = 5}', {}, "disagree"),
        ('agent.allowed_hosts = ["example.org"]', {}, "needs network_mode"),
        ('agent.allowed_hosts = ["example.org:80"]', {}, "without a port"),
        ('artifacts = ["/app/../etc"]', {}, "without '..'"),
        ('steps = [{name = "../x"}]', {}, "steps.0.name"),
        ("", {"tests/test.sh": None}, "no tests/test.sh"),
        ("", {"instruction.md": None}, "Cannot read .*instruction.md"),
        ("", {"task.toml": None}, "looks like a task"),
    ],
)
def test_a_faulty_task_is_refused_with_the_cause(load, toml, files, message):
    with pytest.raises(UsageError, match=message):
        load(toml, files)


def test_a_compose_file_reads_only_allowed_variables(tmp_path, monkeypatch):
    for name in ("REGION", "HOME", "A_KEY", "B_KEY", "C_KEY"):
        monkeypatch.setenv(name, "the host's")
    (tmp_path / ".env").write_text("OWN_KEY=1\n")
    (file := tmp_path / "docker-compose.yaml").write_text("""
        services:
          a:
            command: echo $REGION ${HOME} $$SHELL_KEY ${OWN_KEY} ${DB_KEY:-x} $SET_KEY  # $NOTE_KEY
            environment: [A_KEY, "X=${B_KEY}"]
            ports: !reset []
          b: {environment: {C_KEY: }}
    """)
    host = HostVariables(["REGION"])
    assert ComposeFile(file).variables(host, ["SET_KEY"]) == {"REGION": "the host's"}
    assert sorted(re.findall(r"--allow-env (\w+)", host.unmet)) == ["A_KEY", "B_KEY", "C_KEY"]


def test_optional_keys_are_blank_if_the_tests_have_a_judge(load, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "of-the-host")
    compose = "services: {main: {environment: {A: '${OTHER_KEY:-}', B: '${THIRD_KEY-}'}}}"
    toml = """
    environment.env.OTHER_KEY = "${OTHER_KEY:-}"
    [verifier.environment.env]
    OTHER_KEY = "${OTHER_KEY:-}"
    """
    files = {"environment/docker-compose.yaml": compose, "tests/Dockerfile": "FROM scratch"}
    assert load(toml, files).unmet.endswith("`--allow-env OTHER_KEY`")
    task = load(toml + 'LITELLM_PROXY_API_KEY = "${LITELLM_PROXY_API_KEY:-}"', files)
    assert (task.unmet, task.verifier.phase.judge_keys) == ("", ("LITELLM_PROXY_API_KEY",))
    assert task.environment.variables == task.verifier.environment.variables == {"OTHER_KEY": ""}
    required = {"environment/docker-compose.yaml": compose.replace("THIRD_KEY-", "THIRD_KEY")}
    assert load("", required).unmet.endswith("`--allow-env THIRD_KEY`")
