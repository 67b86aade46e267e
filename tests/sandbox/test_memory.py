"""Memory is reserved unless a setting says otherwise, and the host's kill is never the agent's."""

import asyncio
import os
import secrets
from contextlib import suppress
from pathlib import Path

import pytest

from evalkit.core.environment import Environment, Resources
from evalkit.core.errors import HostOutOfMemory
from evalkit.execution.sandboxes import SandboxPool
from evalkit.sandbox.docker import specification
from evalkit.sandbox.memory import memory_used_mb
from evalkit.sandbox.settings import SandboxSettings
from evalkit.sandbox.snapshot import Snapshots
from tests.support.docker import unavailable
from tests.support.server import bash
from tests.support.tasks import write_task

pytestmark = pytest.mark.parametrize("system", ["docker"], indirect=True)
ALLOCATE = "python3 -c 'b\"x\" * (400 << 20)'"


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


@pytest.mark.anyio
async def test_work_that_the_host_has_killed_is_neither_saved_nor_settled(
    open_sandbox, small_host, monkeypatch, tmp_path
):
    def below_small_host(*arguments, **options):
        config = container_config(*arguments, **options)
        config["HostConfig"]["CgroupParent"] = small_host
        return config

    container_config = specification.container_config
    monkeypatch.setattr(specification, "container_config", below_small_host)
    async with open_sandbox(resources=Resources(memory_mb=1000)) as sandbox:
        snapshots = await Snapshots.begin(sandbox, tmp_path)
        assert (await sandbox.run(ALLOCATE)).exit_code == 137
        for step in (snapshots.save, sandbox.settle):
            with pytest.raises(HostOutOfMemory):
                await step()


@pytest.mark.parametrize("victim", ["the agent", "the tests"])
def test_a_process_that_the_host_kills_is_an_error(cli, serve, system, compose, small_host, victim):
    cli.write("evalkit.yaml", {"sandbox": system | {"memory": "measured", "trust_compose": True}})
    image = system["default_image"]
    services = {"services": {"main": {"image": image, "cgroup_parent": small_host}}}
    suite = write_task(
        cli,
        "a",
        ALLOCATE if victim == "the tests" else "false",
        "environment.memory_mb = 1000",
        **{"environment/docker-compose.yaml": services},
    )
    command = ALLOCATE if victim == "the agent" else "true"
    server = serve(lambda asked: "Done." if asked.turn else bash(command))
    result = cli.run(suite, server, "--trial-retries", 0, status=3)
    [trial] = cli("export", "run").lines
    assert (trial["grade"], trial["error_source"]) == (None, "sandbox")
    assert "the host ran out of memory" in result.err and "reserved from now on" in result.err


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
