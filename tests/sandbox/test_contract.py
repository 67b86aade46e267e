"""The contract for files, networks and a sandbox's life, on every backend."""

import asyncio
import json
import subprocess
import sys
import tarfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest

from evalkit.core.archives import ArchiveTooLarge, pack_files, read_files
from evalkit.core.environment import Environment, HealthCheck, Mount, Resources
from evalkit.core.errors import SetupError, UnmetNeed
from evalkit.sandbox.owner import remove_orphans

pytestmark = pytest.mark.anyio

RUN_THAT_WAITS = """
import asyncio, json, sys
from evalkit.core.environment import Environment
from evalkit.sandbox.backend import choose_backend
from evalkit.sandbox.settings import SandboxSettings

async def main():
    backend = await choose_backend(SandboxSettings(**json.loads(sys.argv[1])), [])
    async with backend.open(Environment(), print) as sandbox:
        await sandbox.run(input())
        print("open", flush=True)
        await asyncio.sleep(120)

asyncio.run(main())
"""


class Marker:
    """A process in a sandbox that can be found from the host."""

    def __init__(self):
        self.name = uuid4().hex
        self.command = f"setsid sh -c 'sleep 120; :' {self.name} &"

    async def is_gone(self):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if path.read_bytes().endswith(f"{self.name}\0".encode()):
                    return False
        return True


@pytest.fixture
def marker(request):
    if request.node.get_closest_marker("kubernetes"):
        request.getfixturevalue("namespace").need_node_here()
    return Marker()


def content(archive):
    return {name: file.read() for name, file in read_files(archive)}


async def test_the_environment_is_furnished(open_sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALKIT_API_KEY", "host-secret")
    (tmp_path / "given").mkdir()
    (tmp_path / "given/a.txt").write_text("given\n")
    async with open_sandbox(
        workdir="/work/in it",
        files=tmp_path / "given",
        mounts=(Mount(tmp_path / "given", "/opt/mounted"),),
        variables={"GREETING": "hello"},
    ) as sandbox:
        result = await sandbox.run("pwd; cat a.txt /opt/mounted/a.txt; echo $GREETING; ls /logs")
        assert result.output == "/work/in it\ngiven\ngiven\nhello\nagent\nartifacts\nverifier\n"
        assert "Read-only" in (await sandbox.run("touch /opt/mounted/new")).output
        assert not (await sandbox.run(f"ls {tmp_path} || ls {__file__}")).ok
        assert "host-secret" not in (await sandbox.run("env; cat /proc/*/environ")).output


async def test_files_go_in_and_come_out(sandbox, tmp_path):
    archive = tmp_path / "out.tar"
    await sandbox.upload(pack_files({"a": b"\0\xff", "deep/b": b"b", "c.log": b""}), "/new/-it's")
    assert await sandbox.download("/new/-it's/", archive, exclude=["*.log"])
    assert content(archive) == {"a": b"\0\xff", "deep/b": b"b"}
    assert await sandbox.download("/new/-it's/a", archive)
    assert content(archive) == {"a": b"\0\xff"}
    for absent in ("/new/nothing", "/nothing/at/all", "/new/-it's/a/b"):
        assert not await sandbox.download(absent, archive)
        assert not archive.exists()

    await sandbox.run("touch plain; ln -s plain near; ln -s /etc/passwd far; mkfifo pipe")
    await sandbox.run("sleep 120 &")
    await sandbox.stop()
    assert not await sandbox.has_background_work()
    assert await sandbox.download("/app", archive)
    with tarfile.open(archive) as opened:
        assert sorted(opened.getnames()) == ["app", "app/near", "app/plain"]


async def test_a_path_that_leads_nowhere_is_absent(sandbox, tmp_path):
    assert (await sandbox.run("touch file; ln -s loop loop")).ok
    for path in ("missing/x", "file/x", "loop/x"):
        assert not await sandbox.download(path, tmp_path / "out.tar")


async def test_a_download_has_a_size_limit(open_sandbox, tmp_path):
    async with open_sandbox({"download_limit_mb": 1}) as sandbox:
        await sandbox.run("head -c 20000000 /dev/zero > big")
        with pytest.raises(ArchiveTooLarge):
            await sandbox.download("/app", tmp_path / "out.tar")
        assert not (tmp_path / "out.tar").exists()
        assert (await sandbox.run("rm big")).ok


async def test_the_only_network_is_a_loopback_that_the_host_can_join(sandbox):
    assert (await sandbox.run("grep -c : /proc/net/dev")).output == "1\n"

    async def answer(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    listener = await sandbox.listen()
    port = listener.getsockname()[1]
    async with await asyncio.start_server(answer, sock=listener):
        assert (await sandbox.run(f"grep '0100007F:{port:04X} ' /proc/net/tcp")).ok
        reader, writer = await asyncio.open_connection(
            sock=await sandbox.connect("localhost", port)
        )
        writer.write(b"hello\n")
        assert await reader.read() == b"HELLO\n"
        writer.close()
    with pytest.raises(OSError):
        await sandbox.connect("127.0.0.1", port)


async def test_health_check_counts_failures_past_the_start_period(open_sandbox):
    third_try = "echo >> /tmp/tries; echo starting; [ $(wc -l < /tmp/tries) = 3 ]"
    check = HealthCheck(third_try, 0, 60, start_period_sec=0, start_interval_sec=0, retries=2)
    with pytest.raises(SetupError, match=r"failed 2 times\. It last exited with 1\. starting"):
        async with open_sandbox(healthcheck=check):
            pass
    async with open_sandbox(healthcheck=replace(check, start_period_sec=60)) as sandbox:
        assert (await sandbox.run("wc -l < /tmp/tries")).output == "3\n"


async def test_needs_are_refused_by_name(system, start_backend):
    backend = await start_backend(**system)
    backend.check(Environment(resources=replace(backend.capacity, gpus=0)))
    for named, environment in {
        "4096 CPUs": Environment(resources=Resources(cpus=4096)),
        "99,000,000 MB": Environment(resources=Resources(memory_mb=99_000_000)),
        "99 GPUs of type H100": Environment(resources=Resources(gpus=99, gpu_types=("H100",))),
    }.items():
        with pytest.raises(UnmetNeed, match=named):
            backend.check(environment)


async def test_repeated_cancellation_leaves_nothing(open_sandbox, marker):
    started = asyncio.Event()

    async def trial():
        async with open_sandbox() as sandbox:
            await sandbox.run(marker.command)
            started.set()
            await sandbox.run("sleep 120")

    running = asyncio.create_task(trial())
    await asyncio.wait_for(started.wait(), 60)
    await asyncio.sleep(0.2)
    assert not await marker.is_gone()
    while running.cancel():
        await asyncio.sleep(0.001)
    assert running.cancelled()
    assert await marker.is_gone()


async def test_a_killed_run_is_cleaned_up_but_not_a_live_one(
    system, start_backend, eventually, marker
):
    """Reported elsewhere: a killed run leaves its containers.

    https://github.com/Exgentic/exgentic/issues/192
    """
    await start_backend(**system)
    argv = [sys.executable, "-c", RUN_THAT_WAITS, json.dumps(system)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        try:
            print(marker.command, file=run.stdin, flush=True)
            assert run.stdout.readline() == "open\n"
            remove_orphans()
            assert not await marker.is_gone()
        finally:
            run.kill()
    await start_backend(**system)
    await eventually(marker.is_gone)
