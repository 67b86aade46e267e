"""What only the Docker backend does."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from docker.errors import APIError

from evalkit.core.environment import Environment, Network
from evalkit.core.errors import SandboxError, SandboxWrecked, SetupError
from evalkit.sandbox.docker.images import Images
from evalkit.sandbox.docker.leftovers import remove_labelled
from evalkit.sandbox.owner import KEPT_LABEL, OWNER_LABEL, remove_orphans, this_process
from tests.support.cli import wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def system(tiny_image):
    return {"backend": "docker", "default_image": tiny_image}


@pytest.fixture
def context(tmp_path, tiny_image, docker_engine):
    """Writes a build folder. Its images are removed afterwards."""
    label = f"evalkit.test={uuid4().hex}"

    def write(steps, base=tiny_image, name="context"):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        (folder / "Dockerfile").write_text(f"FROM {base}\nLABEL {label}\n{steps}\n")
        return folder

    def are_removed():
        images = docker_engine.images(filters={"label": label}, quiet=True)
        for image in images:
            try:
                docker_engine.remove_image(image, force=True)
            except APIError as error:
                # A cancelled build goes on for a while, and may yet start a container or add a
                # layer. An image also goes together with its last child.
                if error.status_code not in (404, 409):
                    raise
        return not images

    yield write
    wait_until(are_removed)


async def test_equal_content_is_built_once(system, start_backend, context, logs, monkeypatch):
    commands, real = [], Images._docker

    def counted(self, arguments, *rest):
        commands.append(arguments[0])
        return real(self, arguments, *rest)

    monkeypatch.setattr(Images, "_docker", counted)
    backend = await start_backend(**system)
    copies = [Environment(build=context("RUN echo built", name=name)) for name in "abc"]
    await asyncio.gather(*(backend.prepare(copy, logs.__setitem__) for copy in copies))
    await (await start_backend(**system)).prepare(copies[0], logs.__setitem__)
    assert commands == ["build"]
    assert b"built" in logs["build.log"]

    (copies[0].build / "new").touch()
    await (await start_backend(**system)).prepare(copies[0], logs.__setitem__)
    assert commands == ["build", "build"]


@pytest.mark.parametrize(
    ("steps", "timeout_sec", "message"),
    [
        ("RUN exit 3", 60, "cannot build .*3"),
        ("RUN sleep 30", 1, "more than 1 s"),
        ('ENTRYPOINT ["false"]', 60, "exited at once, with status 1"),
        ("HEALTHCHECK --interval=1ms --retries=1 CMD exit 1", 60, "health check"),
    ],
)
async def test_a_bad_image_fails_set_up(open_sandbox, context, logs, steps, timeout_sec, message):
    with pytest.raises(SetupError, match=message):
        async with open_sandbox(build=context(steps), build_timeout_sec=timeout_sec):
            pass
    assert "build.log" in logs


async def test_the_image_has_its_say(open_sandbox, context):
    entrypoint = """ENTRYPOINT ["sh", "-c", "touch /tmp/entered; exec \\"$@\\"", "-"]"""
    steps = f"WORKDIR /srv\nUSER nobody\n{entrypoint}\nHEALTHCHECK CMD test -e /tmp/entered"
    async with open_sandbox(build=context(steps)) as sandbox:
        result = await sandbox.run("pwd; whoami; touch /logs/agent/x; ls /tmp")
        assert result.output == "/srv\nnobody\nentered\n"
        assert (await sandbox.run("whoami", user="root")).output == "root\n"
        assert (await sandbox.administer("whoami")).output == "root\n"
        assert (await sandbox.run("sleep 120", timeout_sec=0.2)).timed_out
        with pytest.raises(SandboxError, match="unable to find user ghost"):
            await sandbox.run("true", user="ghost")


async def test_builds_get_renaming_proxy_and_certificates(
    open_sandbox, context, tiny_image, tmp_path
):
    (tmp_path / "ca.pem").write_text("trusted\n")
    folder = context("RUN cat $PIP_CERT > /seen; echo $HTTPS_PROXY >> /seen", base="elsewhere:1")
    (folder / ".dockerignore").write_text("*")
    settings = {
        "images": {"elsewhere:1": tiny_image},
        "proxy": "http://127.0.0.1:9",
        "ca_bundle": tmp_path / "ca.pem",
    }
    async with open_sandbox(settings, build=folder) as sandbox:
        result = await sandbox.run("cat /seen; echo [$HTTPS_PROXY]")
    assert result.output == "trusted\nhttp://127.0.0.1:9\n[]\n"
    assert sorted(path.name for path in folder.iterdir()) == [".dockerignore", "Dockerfile"]


@pytest.mark.parametrize("modes", [("none", "public", "none"), ("public", "none", "public")])
async def test_the_network_changes_between_phases(open_sandbox, modes):
    networks = tuple(map(Network, modes))
    async with open_sandbox(network=networks[0], later_networks=networks[1:]) as sandbox:
        with await sandbox.listen() as listener:
            for network in networks:
                await sandbox.set_network(network)
                has_route = (await sandbox.run("ip route | grep default")).ok
                assert has_route == (network.mode == "public")
                port = listener.getsockname()[1]
                assert (await sandbox.run(f"grep ':{port:04X} ' /proc/net/tcp")).ok


async def test_killing_the_container_from_inside_wrecks_it(sandbox):
    with pytest.raises(SandboxWrecked):
        await sandbox.run("kill -s KILL -1; sleep 60")


@pytest.mark.parametrize("removed", [False, True])
async def test_killing_it_from_outside_is_an_error(sandbox, docker_engine, removed):
    running = asyncio.create_task(sandbox.run("sleep 60"))
    await asyncio.sleep(0.3)
    if removed:
        docker_engine.remove_container(sandbox.name, force=True)
    else:
        docker_engine.kill(sandbox.name)
    with pytest.raises(SandboxError):
        await running


async def test_a_kill_that_the_engine_has_forgotten_is_still_an_error(sandbox, docker_engine):
    """A busy engine forgets it while the model thinks, and a restarted one at once."""
    await sandbox.run("true")
    docker_engine.kill(sandbox.name)
    docker_engine.wait(sandbox.name)
    for _ in range(130):
        docker_engine.rename(sandbox.name, f"{sandbox.name}-aside")
        docker_engine.rename(f"{sandbox.name}-aside", sandbox.name)
    with pytest.raises(SandboxError, match="no record"):
        await sandbox.run("true")


@pytest.mark.parametrize("delay", [0.005, 0.03, 0.1, 0.2])
async def test_cancelling_the_start_leaves_no_container(
    system, start_backend, docker_engine, delay
):
    backend = await start_backend(**system)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(delay), backend.open(Environment(), print):
            await asyncio.sleep(60)
    await asyncio.sleep(0.2)
    ours = {"label": f"{OWNER_LABEL}={this_process()}"}
    assert docker_engine.containers(all=True, filters=ours) == []


async def test_a_kept_container_stays(open_sandbox, docker_engine, caplog):
    async with open_sandbox({"keep": True}) as sandbox:
        pass
    container = docker_engine.inspect_container(sandbox.name)
    docker_engine.remove_container(sandbox.name, force=True)
    assert container["State"]["Running"] and KEPT_LABEL in container["Config"]["Labels"]
    assert f"docker exec -it {sandbox.name}" in caplog.text


def test_only_orphans_are_removed(docker_engine, tiny_image):
    """Reported elsewhere: a killed run leaves its containers.

    https://github.com/Exgentic/exgentic/issues/192
    """
    dead = this_process() + "0"  # The same process id, started at another time.
    labels = {
        "foreign": {},
        "live": {OWNER_LABEL: this_process()},
        "elsewhere": {OWNER_LABEL: "other-" + dead},
        "kept": {OWNER_LABEL: dead, KEPT_LABEL: "true"},
        "orphan": {OWNER_LABEL: dead},
    }
    prefix = f"evalkit-test-{uuid4().hex}-"

    def left():
        found = docker_engine.containers(all=True, filters={"name": prefix})
        return {container["Names"][0].removeprefix(f"/{prefix}") for container in found}

    try:
        for name in labels:
            docker_engine.create_container(
                tiny_image, "true", name=prefix + name, labels=labels[name]
            )
        remove_orphans()
        assert left() - {"orphan"} == {"foreign", "live", "elsewhere", "kept"}
        assert prefix + "kept" in remove_orphans(kept_too=True)
        assert left() == {"foreign", "live", "elsewhere"}
    finally:
        for name in left():
            docker_engine.remove_container(prefix + name)


def test_a_removal_waits_for_one_that_another_has_begun(docker_engine, tiny_image):
    label = f"evalkit.test.{this_process()}"
    container = docker_engine.create_container(tiny_image, "sleep 60", labels={label: ""})
    docker_engine.start(container)

    def left_after_removal(_):
        remove_labelled(docker_engine, label, lambda _: True)
        return docker_engine.containers(all=True, filters={"label": label})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(left_after_removal, range(4))) == [[]] * 4


async def test_a_removal_that_the_engine_missed_is_made_at_the_end(
    system, start_backend, docker_engine, monkeypatch
):
    def away(*_, **__):
        raise ConnectionRefusedError

    backend = await start_backend(**system)
    with monkeypatch.context() as outage:
        async with backend.open(Environment(), print) as sandbox:
            outage.setattr(backend._engine.api, "remove_container", away)
    named = {"name": sandbox.name}
    assert len(docker_engine.containers(all=True, filters=named)) == 1
    await backend.close()
    assert docker_engine.containers(all=True, filters=named) == []
