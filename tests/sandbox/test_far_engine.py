"""An engine that shares no files with evalkit."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from evalkit.core.environment import Environment, Mount
from evalkit.core.errors import SandboxError, SetupError, UnmetNeed
from evalkit.sandbox.docker import survey, volumes
from evalkit.sandbox.docker.address import Address, docker_addresses
from evalkit.sandbox.docker.engine import connect
from evalkit.sandbox.owner import OWNER_LABEL, remove_orphans, this_process
from tests.support.cli import ROOT, wait_until
from tests.support.daemons import far_docker

pytestmark = pytest.mark.anyio
SENDER_THAT_STALLS = """
import asyncio, sys, time
from pathlib import Path
from evalkit.core.environment import Environment, Mount
from evalkit.sandbox.backend import choose_backend
from evalkit.sandbox.docker import volumes
from evalkit.sandbox.settings import SandboxSettings

def half(path, whole=volumes.folder_archive):
    yield from list(whole(path))[:4]
    print("stalled", flush=True)
    time.sleep(120)

async def main():
    volumes.folder_archive = half
    backend = await choose_backend(SandboxSettings(backend="docker"), [])
    mounts = (Mount(Path(sys.argv[2]), "/in"),)
    async with backend.open(Environment(sys.argv[1], mounts=mounts), print):
        pass

asyncio.run(main())
"""


@pytest.fixture
def far(far_daemon, use_daemon, tiny_image):
    """The engine's client. It has no copies yet."""
    use_daemon(far_daemon, tiny_image)
    remove_orphans()
    with closing(connect()) as engine:
        yield engine.api


@pytest.fixture
def system(far, tiny_image):
    return {"backend": "docker", "default_image": tiny_image}


@pytest.fixture
def given(tmp_path):
    (folder := tmp_path / "given").mkdir()
    for name in "ab":
        (folder / name).write_text(f"{name}\n")
    return folder


@pytest.fixture
def read(open_sandbox, given):
    async def read():
        async with open_sandbox(mounts=(Mount(given, "/in"),)) as sandbox:
            return (await sandbox.run("cat /in/*")).output

    return read


def copies(api):
    return sorted(it["Name"] for it in api.volumes()["Volumes"] or ())


async def test_a_folder_is_sent_once_for_each_content(far, far_daemon, given, read):
    theirs = far_daemon.root / given.relative_to("/")
    theirs.mkdir(parents=True)
    (theirs / "a").write_text("the engine's own\n")
    assert await asyncio.gather(read(), read(), read()) == ["a\nb\n"] * 3
    [first] = copies(far)
    assert (await read(), copies(far)) == ("a\nb\n", [first])
    (given / "b").write_text("c\n")
    assert (await read(), len(copies(far))) == ("a\nc\n", 2)


async def test_a_folder_that_the_engine_sees_is_not_sent(open_sandbox, far):
    async with open_sandbox(mounts=(Mount(Path(__file__).parent, "/in"),)) as sandbox:
        assert (await sandbox.run("ls /in/conftest.py")).ok
    assert copies(far) == [] or ROOT.is_relative_to("/tmp")


async def test_a_copy_is_no_change_of_the_sandboxes(open_sandbox, given):
    async with open_sandbox(mounts=(Mount(given, "/in"),)) as sandbox:
        await sandbox.run("touch /new")
        changes = await sandbox.list_file_changes()
    paths = [*changes.added, *changes.modified]
    assert "/new" in paths and not [path for path in paths if path.startswith("/in")]


async def test_a_copy_that_was_cut_off_is_never_used(far, tiny_image, given, read):
    argv = [sys.executable, "-c", SENDER_THAT_STALLS, tiny_image, given]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as sender:
        try:
            assert sender.stdout.readline() == "stalled\n"
            [half] = copies(far)
            assert await read() == "a\nb\n"
            assert half in copies(far)
        finally:
            sender.kill()
    assert await read() == "a\nb\n"
    assert len(copies(far)) == 1 and half not in copies(far)


async def test_a_copy_that_is_given_up_leaves_nothing(far, read, monkeypatch):
    has_begun, is_cancelled, whole = threading.Event(), threading.Event(), volumes.folder_archive

    def stalling(path):
        pieces = list(whole(path))
        yield from pieces[:4]  # The folder and one file, which would pass for an archive.
        has_begun.set()
        is_cancelled.wait(60)
        yield from pieces[4:]

    monkeypatch.setattr(volumes, "folder_archive", stalling)
    reading = asyncio.create_task(read())
    await asyncio.to_thread(has_begun.wait, 60)
    reading.cancel()
    await asyncio.sleep(0.1)
    is_cancelled.set()
    await asyncio.wait([reading])
    assert (reading.cancelled(), copies(far), far.containers(all=True)) == (True, [], [])


async def test_a_copy_that_is_removed_just_before_its_use_is_an_error(far, read, monkeypatch):
    find = volumes.Volumes.origins

    async def then_cleaned(self, paths):
        found = await find(self, paths)
        remove_orphans()
        return found

    monkeypatch.setattr(volumes.Volumes, "origins", then_cleaned)
    with pytest.raises(SandboxError, match="removed from outside"):
        await read()


async def test_copies_go_after_a_week_without_use_or_when_cleaned(
    far, system, start_backend, open_sandbox, given, read, monkeypatch
):
    await read()
    made, today = copies(far), volumes._today()
    for days in (6, 12):
        monkeypatch.setattr(volumes, "_today", lambda days=days: today + days)
        await read()
        far.prune_volumes()
        assert copies(far) == made
    monkeypatch.setattr(volumes, "_today", lambda: today + 19)
    await start_backend(**system)
    assert copies(far) == []
    async with open_sandbox(mounts=(Mount(given, "/in"),)):
        assert remove_orphans() == []
    assert remove_orphans(copies_too=False) == []
    assert copies(far) == remove_orphans() != []
    assert (copies(far), far.containers(all=True)) == ([], [])


async def test_cleaning_spares_the_copy_of_a_lone_file_that_is_mounted(
    open_sandbox, given, tmp_path
):
    """The engine mounts it anew to copy files out, and would find no result."""
    async with open_sandbox(mounts=(Mount(given / "a", "/a"),)) as sandbox:
        await sandbox.run("cp /a /result")
        removed = remove_orphans()
        assert (await sandbox.download("/result", tmp_path / "result.tar"), removed) == (True, [])
    assert len(remove_orphans()) == 1


def test_another_boot_means_a_dead_run_only_on_this_machine(far, tiny_image, monkeypatch):
    """On a far engine, it may be the live run of a CI machine that was made from the same image."""
    machine, _, process = this_process().split("/", 2)
    labels = {OWNER_LABEL: f"{machine}/another-boot/{process}"}
    far.create_container(tiny_image, "true", name="of-a-clone", labels=labels)
    with monkeypatch.context() as patch:
        patch.setattr(Address, "may_be_local", False)
        assert remove_orphans() == []
    assert remove_orphans() == ["of-a-clone"]


async def test_compose_services_get_their_files(open_sandbox, tiny_image, given, compose, tmp_path):
    reader = {
        "image": tiny_image,
        "command": "sleep 99",
        "read_only": True,
        "volumes": ["./given:/folder:ro", "./given/b:/file:ro"],
        "configs": ["setting"],
        "secrets": ["word"],
    }
    files = {"configs": {"setting": {"file": "given/a"}}, "secrets": {"word": {"file": "given/b"}}}
    file = tmp_path / "docker-compose.yaml"
    file.write_text(yaml.safe_dump({"services": {"reader": reader}, **files}))
    async with open_sandbox(compose=file, image=tiny_image, mounts=(Mount(given, "/in"),)) as main:
        look = "cat /folder/* /file /setting /run/secrets/word"
        assert (await main.service("reader").run(look)).output == "a\nb\nb\na\nb\n"
        assert (await main.run("cat /in/a; touch /in/c")).output.startswith("a\ntouch: /in/c: Read")


async def test_a_helper_without_python_is_named(sandbox):
    with pytest.raises(SetupError, match=r"python3.*sandbox\.helper_image"):
        await sandbox.listen()


async def test_a_broken_tunnel_is_an_outage(open_sandbox, far, far_daemon, use_daemon, base_image):
    use_daemon(far_daemon, base_image)
    async with open_sandbox({"helper_image": base_image}) as sandbox:
        watching = asyncio.create_task(sandbox.watch_host())
        with await sandbox.listen():
            await sandbox.settle()
            [helper] = far.containers(filters={"name": "evalkit-helper"})
            far.kill(helper)
            for noticing in (asyncio.wait_for(watching, 60), sandbox.settle()):
                with pytest.raises(SandboxError, match="tunnel into the sandbox broke"):
                    await noticing
    assert far.containers(all=True) == []


async def test_a_full_disk_that_cannot_be_seen_is_an_outage(
    start_backend, use_daemon, tiny_image, tmp_path, monkeypatch
):
    """The engine's folder exists here too, on a disk that has room."""
    monkeypatch.setattr(survey, "NOTES", tmp_path)
    with far_docker(disk_mb=100) as daemon:
        use_daemon(daemon, tiny_image)
        backend = await start_backend(backend="docker", default_image=tiny_image)
        async with backend.open(Environment(), print) as sandbox:
            await sandbox.settle()
            (daemon.root / daemon.folder.relative_to("/") / "data/ballast").write_bytes(
                bytes(88 << 20)
            )
            with pytest.raises(SandboxError, match="disk filled"):
                await asyncio.wait_for(sandbox.watch_host(), 60)
        await backend.close()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"DOCKER_HOST": "tcp://{closed}", "DOCKER_TLS_VERIFY": "1"}, "DOCKER_CERT_PATH"),
        ({"DOCKER_HOST": "ssh://me@{closed}"}, "ssh://me@127.0.0.1:.*without a question"),
        ({"DOCKER_HOST": "ssh://me:se@cret@{closed}"}, "^(?!.*cret).* ssh://me@127.0.0.1:"),
        ({"DOCKER_HOST": "tcp://me:secret@{closed}"}, "^(?!.*cret).* tcp://me@127.0.0.1:"),
        ({"DOCKER_HOST": "nonsense"}, "No Docker engine answers at nonsense"),
    ],
)
def test_an_engine_that_cannot_be_reached_is_named(monkeypatch, tmp_path, variables, message):
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(closed=f"127.0.0.1:{port.getsockname()[1]}"))
        with pytest.raises(UnmetNeed, match=message):
            connect()


def test_a_context_brings_its_certificates(monkeypatch, tmp_path):
    make_certificates(tmp_path)
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"currentContext": "far"}')
    endpoint = "host=tcp://far.test:2376,ca=ca.pem,cert=cert.pem,key=key.pem"
    create = ["docker", "--context=default", "context", "create", "far", f"--docker={endpoint}"]
    subprocess.run(create, cwd=tmp_path, check=True)
    [found] = docker_addresses()
    assert (found.url, found.tls.verifies, found.may_be_local) == (
        "tcp://far.test:2376",
        True,
        False,
    )
    assert (found.tls.folder / "key.pem").read_text() == (tmp_path / "key.pem").read_text()


def make_certificates(keys):
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([*make, *names], cwd=keys, check=True, capture_output=True)
    shutil.copy(keys / "cert.pem", keys / "ca.pem")


def passes_the_contract(daemon, **variables):
    """From the engine's network, with the tests of commands, and a compose task's build."""
    files = [f"tests/sandbox/test_{it}.py" for it in ("contract", "commands", "compose")]
    chosen = [*files, "-k", "docker and not busybox or and_builds", "-p", "no:cacheprovider"]
    argv = ["nsenter", f"--net={daemon.network}", sys.executable, "-m", "pytest", "-q", *chosen]
    variables = os.environ | variables | {"EVALKIT_REQUIRE_DOCKER": "1"}
    result = subprocess.run(argv, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout[-6000:]


@pytest.mark.slow
def test_the_contract_holds_over_tls(use_daemon, base_image, far_daemon):
    keys = far_daemon.folder  # Where another engine can see them.
    make_certificates(keys)
    flags = [f"--tlscacert={keys}/ca.pem", f"--tlscert={keys}/cert.pem", f"--tlskey={keys}/key.pem"]
    with far_docker("--tlsverify", "--host=tcp://127.0.0.1:2376", *flags) as daemon:
        use_daemon(daemon, base_image)
        passes_the_contract(
            daemon,
            DOCKER_HOST="tcp://127.0.0.1:2376",
            DOCKER_TLS_VERIFY="1",
            DOCKER_CERT_PATH=str(keys),
        )


@pytest.fixture(scope="module")
def over_ssh(far_daemon):
    """The variables that lead to the engine through a server in its network."""
    if not (sshd := shutil.which("sshd")):
        pytest.skip("sshd is not installed")
    daemon, folder = far_daemon, far_daemon.folder
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / "id"], check=True)
    (daemon.root / "run/sshd").mkdir()
    options = [f"AuthorizedKeysFile={folder}/id.pub", "StrictModes=no", "ListenAddress=127.0.0.1"]
    daemon.start(sshd, "-De", "-f/dev/null", f"-h{folder}/id", *(f"-o{it}" for it in options))
    wait_until(lambda: "Server listening" in (folder / "log").read_text())
    (folder / "known").write_text(f"127.0.0.1 {(folder / 'id.pub').read_text()}")
    (ssh := folder / "ssh").write_text(
        f"#!/bin/sh\necho $$ > {folder}/pid\n"
        f"exec nsenter --net={daemon.network} {shutil.which('ssh')} -F/dev/null -i{folder}/id "
        f'-oUserKnownHostsFile={folder}/known "$@"'
    )
    ssh.chmod(0o755)
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return {"DOCKER_HOST": f"ssh://root@127.0.0.1{folder}/s", "PATH": path}


@pytest.mark.slow
def test_the_contract_holds_over_ssh(use_daemon, base_image, far_daemon, over_ssh):
    passes_the_contract(use_daemon(far_daemon, base_image), **over_ssh)


@pytest.mark.slow
async def test_a_cut_connection_is_an_outage_and_is_made_anew(
    open_sandbox, far, far_daemon, over_ssh, monkeypatch, eventually
):
    for name, value in over_ssh.items():
        monkeypatch.setenv(name, value)
    async with open_sandbox() as sandbox:
        waiting = asyncio.create_task(sandbox.run("touch /a; until [ -e /b ]; do sleep 0.1; done"))

        async def has_begun():
            return (await sandbox.run("ls /a")).ok

        await eventually(has_begun)
        os.kill(int((far_daemon.folder / "pid").read_text()), signal.SIGKILL)
        far.exec_start(far.exec_create(sandbox.name, "touch /b"))
        with pytest.raises(SandboxError):
            await waiting
        assert (await sandbox.run("echo again")).output == "again\n"
