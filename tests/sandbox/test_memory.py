"""Memory is reserved unless a setting says otherwise, and the host's kill is never the agent's."""

import asyncio
import json
import os
import secrets
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import HostOutOfMemory, SandboxError
from evalkit.execution.sandboxes import SandboxPool
from evalkit.sandbox import limits
from evalkit.sandbox.docker import specification
from evalkit.sandbox.load import Activity
from evalkit.sandbox.memory import memory_used_mb
from evalkit.sandbox.settings import SandboxSettings
from evalkit.sandbox.snapshot import Snapshots
from tests.support.docker import unavailable
from tests.support.server import bash
from tests.support.slow import slow_after
from tests.support.tasks import write_task
from tests.support.watching import never

pytestmark = pytest.mark.parametrize("system", ["docker"], indirect=True)
ALLOCATE = "python3 -c 'b\"x\" * (400 << 20)'"
AWAIT_CALL = "import socket; caller = socket.create_server(('', 9000)).accept()"
CALL_SIDECAR = "bash -c 'cat < /dev/tcp/db/9000'"
GRADER = f"""from evalkit import Grade, Grader

class It(Grader):
    def needs(self, task):
        return "sandbox"

    async def grade(self, task, attempt, context):
        return Grade(float((await context.sandbox.run({ALLOCATE!r})).ok))
"""


@pytest.fixture
def small_host(docker_engine):
    """A cgroup of 200 MB. To a sandbox below it, its limit is as the host's."""
    root, name = Path("/sys/fs/cgroup"), f"evalkit-test-{secrets.token_hex(4)}"
    if os.geteuid() or docker_engine.info()["CgroupDriver"] != "cgroupfs":
        unavailable("A cgroup of the test's own needs root, and Docker's cgroupfs driver.")
    is_v1 = (root / "memory").is_dir()
    (folder := root / "memory" / name if is_v1 else root / name).mkdir()
    (folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(200 << 20))
    yield f"/{name}"
    for made in (folder, *root.glob(f"*/{name}")):
        with suppress(FileNotFoundError):
            made.rmdir()


@pytest.mark.anyio
async def test_a_kill_at_the_sandboxs_own_limit_is_the_agents(open_sandbox):
    async with open_sandbox(resources=Resources(memory_mb=100)) as sandbox:
        for _ in range(2):
            assert (await sandbox.run(ALLOCATE)).exit_code == 137
            await sandbox.settle()


@pytest.fixture
def below_small_host(small_host, monkeypatch):
    def with_parent(*arguments, **options):
        config = container_config(*arguments, **options)
        config["HostConfig"]["CgroupParent"] = small_host
        return config

    container_config = specification.container_config
    monkeypatch.setattr(specification, "container_config", with_parent)


@pytest.mark.anyio
async def test_work_that_the_host_has_killed_is_neither_saved_nor_settled(
    open_sandbox, below_small_host, tmp_path
):
    async with open_sandbox(resources=Resources(memory_mb=1000)) as sandbox:
        snapshots = await Snapshots.begin(sandbox, tmp_path)
        assert (await sandbox.run(ALLOCATE)).exit_code == 137
        for step in (snapshots.save, sandbox.settle):
            with pytest.raises(HostOutOfMemory):
                await step()


@pytest.fixture
def run_on_small_host(cli, system, compose, small_host):
    """Runs a task once, and expects the host's kill to make it an error."""

    def run(server, test="false", toml="", keys=(), sidecar=None, **files):
        settings = {"memory": "measured", "trust_compose": True}
        cli.write("evalkit.yaml", {"sandbox": system | settings})
        service = {"image": system["default_image"], "cgroup_parent": small_host}
        services = {"main": service} | ({"db": service | {"command": sidecar}} if sidecar else {})
        files["environment/docker-compose.yaml"] = {"services": services}
        suite = write_task(cli, "a", test, f"environment.memory_mb = 1000\n{toml}", **files)
        cli.write(suite.name, yaml.safe_load(suite.read_text()) | dict(keys))
        result = cli.run(suite, server, "--trial-retries", 0, status=3)
        [trial] = cli("export", "run").lines
        assert (trial["grade"], trial["error_source"]) == (None, "sandbox")
        assert "the host ran out of memory" in result.err and "reserved from now on" in result.err

    return run


@pytest.mark.parametrize("victim", ["the agent", "the tests"])
def test_a_process_that_the_host_kills_is_an_error(serve, run_on_small_host, victim):
    command = ALLOCATE if victim == "the agent" else "true"
    server = serve(lambda asked: "Done." if asked.turn else bash(command))
    run_on_small_host(server, ALLOCATE if victim == "the tests" else "false")


def test_an_agent_program_that_the_host_kills_in_a_call_is_not_the_endpoints_fault(
    cli, serve, run_on_small_host
):
    program = """python3 - <<'END'
import http.client, json, time
body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]})
gateway = http.client.HTTPConnection("{{ url }}".removeprefix("http://"))
gateway.request("POST", "/v1/chat/completions", body, {"x-api-key": "{{ token }}"})
time.sleep(0.3)
b"x" * (400 << 20)
END"""
    cli.write("own.yaml", {"type": "program", "command": program})
    run_on_small_host(serve(never), keys={"harness": "own.yaml"})


@pytest.mark.parametrize("victim", slow_after(1, ["a grader", "a hook", "a set-up", "a sidecar"]))
def test_the_hosts_kill_after_the_agents_turn_is_an_error_too(
    cli, serve, run_on_small_host, victim
):
    cli.write("site/hungry.py", GRADER)
    cli.write("site/hungry-1.dist-info/METADATA", "Name: hungry\nVersion: 1\n")
    cli.write("site/hungry-1.dist-info/entry_points.txt", "[evalkit.graders]\nhungry = hungry:It\n")
    cli.variables["PYTHONPATH"] = str(cli.folder / "site")
    hook = f"[[verifier.collect]]\ncommand = {json.dumps(ALLOCATE)}\n"
    steps = {f"steps/{step}/instruction.md": step for step in "ab"}
    task = {
        "a grader": {"keys": {"grader": "hungry"}},
        "a hook": {"toml": f'verifier.environment_mode = "separate"\n{hook}'},
        "a set-up": {
            "toml": '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n',
            "steps/b/workdir/setup.sh": ALLOCATE,
            **steps,
        },
        "a sidecar": {
            "test": f"until {CALL_SIDECAR}; do sleep 0.1; done; sleep 2; false",
            "sidecar": ["python3", "-c", f"{AWAIT_CALL}; b'x' * (400 << 20)"],
        },
    }
    run_on_small_host(serve(lambda _: "Done."), **task[victim])


@pytest.mark.anyio
async def test_an_entrypoint_that_the_host_kills_does_not_count_as_wrecked(
    open_sandbox, below_small_host, system, tmp_path
):
    waiting = "import os, time\nwhile not os.path.exists('/tmp/go'): time.sleep(0.05)"
    entrypoint = json.dumps(["python3", "-c", f"{waiting}\nb'x' * (400 << 20)"])
    (build := tmp_path / "build").mkdir()
    (build / "Dockerfile").write_text(f"FROM {system['default_image']}\nENTRYPOINT {entrypoint}")
    async with open_sandbox({"memory": "measured"}, build=build) as sandbox:
        with pytest.raises(HostOutOfMemory, match="the host ran out of memory"):
            await sandbox.run("touch /tmp/go; sleep 60")


@pytest.mark.anyio
async def test_looks_into_a_sandbox_need_no_free_process(
    open_sandbox, monkeypatch, docker_engine, eventually
):
    async def is_full():
        return len(docker_engine.top(sandbox.name)["Processes"]) == 32

    monkeypatch.setattr(limits, "MOST_PROCESSES", 32)
    async with open_sandbox() as sandbox:
        filling = asyncio.create_task(sandbox.run("while :; do sleep 900 & done"))
        await eventually(is_full)
        activity = Activity(sandbox)
        await activity.has_worked()
        await activity.is_running()
        await sandbox.check_host()
        assert activity.is_known and await memory_used_mb(sandbox) is not None
        filling.cancel()


@pytest.mark.anyio
async def test_an_engine_that_fails_to_list_the_services_fails_no_look(sandbox, monkeypatch):
    async def refuse():
        raise SandboxError("Docker did not answer")

    monkeypatch.setattr(sandbox, "sidecars", refuse)
    assert await Activity(sandbox).has_worked()
    assert await memory_used_mb(sandbox) is None


@pytest.mark.anyio
@pytest.mark.parametrize("memory", ["reserved", "measured"])
async def test_a_second_large_sandbox_is_admitted_only_by_measured_use(
    system, start_backend, monkeypatch, memory
):
    monkeypatch.setattr("evalkit.execution.sandboxes._MEASURE_EVERY_SEC", 0.05)
    pool = SandboxPool(9, SandboxSettings(memory=memory), fits_all=False)
    pool.start(backend := await start_backend(**system))
    large = Environment(resources=Resources(memory_mb=backend.capacity.memory_mb * 6 // 10))

    async def enter():
        async with pool.room(large):
            pass

    async with pool.room(large) as room, pool.open(large, print) as sandbox:
        holding = "import time; x = b'x' * (100 << 20); open('/tmp/held', 'w'); time.sleep(900)"
        await sandbox.run(f'python3 -c "{holding}" & until [ -e /tmp/held ]; do sleep 0.05; done')
        assert 100 <= await memory_used_mb(sandbox) < 130
        async with pool.measuring(room, sandbox):
            second = asyncio.create_task(enter())
            await asyncio.wait([second], timeout=60 if memory == "measured" else 0.5)
            assert second.done() == (memory == "measured")
    await second
