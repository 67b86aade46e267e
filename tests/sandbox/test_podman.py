"""What differs on Podman. The contract is tested on it under `-m slow`."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import closing
from ipaddress import ip_network
from uuid import uuid4

import pytest
import yaml

from evalkit.core.environment import Environment, Network, Resources
from evalkit.core.errors import SandboxError, SandboxWrecked, SetupError, UnmetNeed
from evalkit.diagnosis.disks import check_disks_of_runs
from evalkit.sandbox.docker import address
from evalkit.sandbox.docker.engine import connect, connect_to_podman
from evalkit.sandbox.docker.image_store import ImageStore
from evalkit.sandbox.settings import SandboxSettings
from tests.support.tasks import write_task

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def engine(podman_daemon, use_daemon, tiny_image):
    use_daemon(podman_daemon, tiny_image)
    with closing(connect()) as engine:
        yield engine


@pytest.fixture
def system(engine, tiny_image):
    return {"backend": "podman", "default_image": tiny_image}


@pytest.fixture
def no_sockets(monkeypatch, tmp_path):
    """The usual places have no engine."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST"):
        monkeypatch.delenv(name, raising=False)
    for name in ("DOCKER_SOCKET", "PODMAN_SOCKET"):
        monkeypatch.setattr(address, name, str(tmp_path / "absent"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))


@pytest.fixture
def only_podman(podman_daemon, monkeypatch, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "podman").symlink_to(shutil.which("podman", path=podman_daemon.variables["PATH"]))
    monkeypatch.setenv("PATH", str(folder))


def test_its_socket_is_found_when_no_docker_answers(
    podman_daemon, no_sockets, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnmetNeed, match="Podman is not here: install it"):
        connect_to_podman()
    (tmp_path / "podman").mkdir()
    (tmp_path / "podman/podman.sock").symlink_to(podman_daemon.folder / "s")
    for reach in (connect, connect_to_podman):
        with closing(reach()) as engine:
            assert engine.is_podman


def test_notes_on_images_outlast_its_changing_id(engine):
    with closing(connect()) as again:
        assert again.info["ID"] != engine.info["ID"]
        first, second = (ImageStore(it, SandboxSettings())._notes for it in (engine, again))
    assert first == second


async def test_it_builds_without_docker_and_keeps_the_health_check(
    open_sandbox, only_podman, tiny_image, tmp_path
):
    (folder := tmp_path / "context").mkdir()
    (folder / "given").write_text(word := uuid4().hex)
    start = f"FROM {tiny_image}\nCOPY given /\n"
    (folder / "Dockerfile").write_text(f"{start}RUN <<END\ncp /given /made\nEND\n")
    settings = {"build_network": "none"}
    async with open_sandbox(settings, build=folder) as sandbox:
        assert (await sandbox.run("cat /made")).output == word
    (folder / "Dockerfile").write_text(f"{start}HEALTHCHECK --interval=1ms --retries=1 CMD exit 1")
    with pytest.raises(SetupError, match="health check"):
        async with open_sandbox(settings, build=folder):
            pass


async def test_doctor_names_its_disk(engine, tmp_path):
    finding = await check_disks_of_runs(SandboxSettings(backend="podman"), tmp_path)
    assert "GB for Podman" in finding.detail


async def test_a_sandbox_is_given_no_time_to_stop(sandbox, engine):
    assert engine.api.inspect_container(sandbox.name)["Config"]["StopTimeout"] == 0


@pytest.mark.parametrize("ending", ["stop", "kill", None])
async def test_only_an_end_from_inside_is_the_agents(sandbox, engine, ending):
    running = asyncio.create_task(sandbox.run("sleep 60" if ending else "kill -9 -1; sleep 60"))
    if ending:
        await asyncio.sleep(0.3)
        await engine.call(getattr(engine.api, ending), sandbox.name)
    with pytest.raises(SandboxError if ending else SandboxWrecked):
        await running


async def test_a_sandbox_has_no_route_until_its_policy_is_public(open_sandbox, engine):
    networks = tuple(map(Network, ("none", "public", "none")))
    async with open_sandbox(network=networks[0], later_networks=networks[1:]) as sandbox:
        for network in networks:
            await sandbox.set_network(network)
            interfaces = int((await sandbox.run("grep -c : /proc/net/dev")).output)
            assert interfaces == (2 if network.mode == "public" else 1)
    assert engine.api.networks(filters={"label": "evalkit.owner"}) == []


async def test_a_service_becomes_healthy_without_systemd(
    open_sandbox, tiny_image, tmp_path, compose
):
    second_try = "echo >> /tries; [ $$(wc -l < /tries) -ge 2 ]"
    check = {"test": second_try, "interval": "1s", "retries": 9}
    services = {
        "main": {"depends_on": {"db": {"condition": "service_healthy"}}},
        "db": {"image": tiny_image, "command": "sleep 999", "healthcheck": check},
    }
    (file := tmp_path / "docker-compose.yaml").write_text(yaml.safe_dump({"services": services}))
    async with open_sandbox(compose=file, image=tiny_image, build_timeout_sec=90) as sandbox:
        assert (await sandbox.service("db").run("[ $(wc -l < /tries) -ge 2 ]")).ok


@pytest.mark.parametrize("has_compose", [False, True])
async def test_user_namespaces_can_have_a_proc_of_their_own(
    open_sandbox, tiny_image, tmp_path, compose, has_compose
):
    (file := tmp_path / "docker-compose.yaml").write_text("services: {main: {}}")
    task = {"image": tiny_image, "user_namespaces": True, "compose": file if has_compose else None}
    async with open_sandbox({"user_namespaces": True}, **task) as sandbox:
        result = await sandbox.run("unshare -Urpf --mount-proc true")
    assert result.ok, result.output


async def test_services_that_can_reach_the_host_are_a_deviation(
    system, start_backend, podman_daemon, engine, tiny_image, tmp_path, compose
):
    (tmp_path / "page").write_text("the host's")
    podman_daemon.start("busybox", "httpd", "-f", "-p", 8080, "-h", tmp_path)
    (file := tmp_path / "docker-compose.yaml").write_text("services: {main: {}}")
    backend, environment = await start_backend(**system), Environment(tiny_image, compose=file)
    async with backend.open(environment, print) as sandbox:
        [network] = engine.api.networks(filters={"label": "evalkit.owner"})
        bridge = next(ip_network(network["IPAM"]["Config"][0]["Subnet"]).hosts())
        assert (await sandbox.run(f"wget -qO- {bridge}:8080/page")).output == "the host's"
    assert [it.setting for it in backend.deviations(environment)] == ["network of compose services"]
    assert backend.deviations(Environment()) == []


async def test_without_root_a_limit_holds_or_is_a_deviation(
    rootless_daemon, use_daemon, tiny_image, start_backend
):
    use_daemon(rootless_daemon, tiny_image)
    backend = await start_backend(backend="podman", default_image=tiny_image)
    environment = Environment(resources=Resources(memory_mb=100))
    async with backend.open(environment, print) as sandbox:
        has_exceeded = (await sandbox.run("dd if=/dev/zero of=/dev/null bs=300M count=1")).ok
    assert has_exceeded == (
        "memory limit" in [it.setting for it in backend.deviations(environment)]
    )


def test_a_run_starts_a_service_and_pulls_with_podman_alone(cli, podman_daemon, registry):
    """In the daemon's namespaces, where the usual sockets do not exist."""
    image, folder = registry.push("a"), podman_daemon.folder
    podman_daemon.start(*registry.command)
    trusted = f'[[registry]]\nlocation = "{registry.host}"\ninsecure = true'
    (folder / ".config/containers/registries.conf").write_text(trusted)
    toml = f'[environment]\nnetwork_mode = "no-network"\ndocker_image = "{image}"\n'
    benchmark = write_task(cli, "a", '[ "$(cat /name)" = a ]', toml)
    (only := folder / "bin").mkdir()
    for name in ("podman", "conmon", "runc"):
        (only / name).symlink_to(shutil.which(name, path=podman_daemon.variables["PATH"]))
    variables = podman_daemon.variables | {"PATH": only, "EVALKIT_CACHE_DIR": cli.folder / "cache"}
    assignments = [f"{name}={value}" for name, value in variables.items()]
    run = [sys.executable, "-m", "evalkit", "run", "--suite", cli.folder / benchmark, "-a", "nop"]
    options = ["--sandbox", "podman", "-o", cli.folder / "run", "--json"]
    argv = podman_daemon.command("env", "-i", *assignments, *run, *options)
    result = subprocess.run(argv, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["benchmarks"][0]["score"] == 100
    services = subprocess.check_output(podman_daemon.command("pgrep", "-fc", "system service"))
    assert int(services) == 1  # The test's own.
