"""What only the bubblewrap backend does, and when it is chosen."""

import asyncio
from pathlib import Path

import pytest

from evalkit.core.archives import read_files
from evalkit.core.environment import Environment, Network, Resources
from evalkit.core.errors import UnmetNeed
from evalkit.sandbox.backend import choose_backend
from evalkit.sandbox.bubblewrap import kept_folder
from evalkit.sandbox.settings import SandboxSettings

pytestmark = pytest.mark.anyio


@pytest.fixture
def system():
    return {"backend": "bubblewrap"}


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


async def test_it_has_none_of_the_hosts_powers(sandbox):
    status = (await sandbox.run("cat /proc/self/status")).output
    assert "CapBnd:\t000000000000000a" in status and "NoNewPrivs:\t1" in status
    inside, outside, _ = (await sandbox.run("cat /proc/self/uid_map")).output.split()
    assert inside == "0" != outside
    assert "Read-only" in (await sandbox.run("touch /usr/evalkit-test")).output
    assert (await sandbox.run("find /root /home -mindepth 1; whoami")).output == "root\n"
    assert (await sandbox.run("ls /proc/self/fd")).output == "0\n1\n2\n3\n"


async def test_its_files_count_against_a_limit(open_sandbox):
    async with open_sandbox(resources=Resources(memory_mb=32)) as sandbox:
        assert "No space" in (await sandbox.run("head -c 40M /dev/zero > big")).output


async def test_a_public_network_is_the_hosts(open_sandbox):
    async with open_sandbox(network=Network("public")) as sandbox:
        with await sandbox.listen() as listener:
            _, writer = await asyncio.open_connection(*listener.getsockname())
            writer.close()
        inside = (await sandbox.run("readlink /proc/self/ns/net")).output
        assert inside == f"{Path('/proc/self/ns/net').readlink()}\n"


async def test_what_needs_docker_is_refused(system, start_backend, sandbox):
    backend = await start_backend(**system)
    for named, environment in {
        "image ubuntu:24.04": Environment(image="ubuntu:24.04"),
        "Dockerfile": Environment(build=Path("environment")),
        "compose": Environment(compose=Path("docker-compose.yaml")),
        "user 'agent'": Environment(users=("root", "agent")),
        "change its network": Environment(later_networks=(Network("public"),)),
    }.items():
        with pytest.raises(UnmetNeed, match=f"Docker .*{named}"):
            backend.check(environment)
    with pytest.raises(UnmetNeed, match="the user 'agent'"):
        await sandbox.run("true", user="agent")


async def test_keeping_it_saves_its_files(open_sandbox):
    async with open_sandbox({"keep": True}) as sandbox:
        await sandbox.run("echo work > made")
    [archive] = kept_folder().glob("*/workdir.tar")
    assert [(name, file.read()) for name, file in read_files(archive)] == [("made", b"work\n")]


async def test_it_is_chosen_where_no_engine_answers(no_engine, start_backend, caplog):
    assert (await start_backend()).name == "bubblewrap"
    assert "No Docker engine answers" in caplog.text
    with pytest.raises(UnmetNeed, match="No Docker engine answers"):
        await choose_backend(SandboxSettings(backend="docker"), [])


async def test_it_is_chosen_if_the_default_image_is_missing(docker_engine, start_backend, caplog):
    unusable = "Not An Image"
    assert (await start_backend(default_image=unusable)).name == "bubblewrap"
    assert f"cannot pull {unusable}" in caplog.text
    backend = await choose_backend(
        SandboxSettings(default_image=unusable), [Environment(image="x")]
    )
    await backend.close()
    assert backend.name == "docker"


async def test_with_neither_backend_the_message_says_what_to_install(no_engine, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnmetNeed, match=r"apt install docker\.io.*apt install bubblewrap"):
        await choose_backend(SandboxSettings(), [])
