"""Tasks with compose services."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from ipaddress import ip_network
from uuid import uuid4

import pytest

from evalkit.core.environment import Environment, Network, Resources
from evalkit.core.errors import SandboxError, SandboxWrecked, SetupError, UnmetNeed
from evalkit.sandbox.docker.engine import connect
from evalkit.sandbox.docker.leftovers import remove_labelled
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.owner import OWNER_LABEL, ownership, this_process
from evalkit.sandbox.settings import SandboxSettings
from tests.support.tasks import write_compose

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("compose")]
OURS = {"label": f"{OWNER_LABEL}={this_process()}"}
WEB = {"image": "$MAIN_IMAGE_NAME", "command": "httpd -f -p 80 -h /www", "working_dir": "/www"}


@pytest.fixture
def system(tiny_image, base_image):
    return {"backend": "docker", "default_image": tiny_image, "helper_image": base_image}


@pytest.fixture
def task(tmp_path, tiny_image):
    return partial(write_compose, tmp_path, tiny_image)


@pytest.fixture
def leftovers(docker_engine):
    return lambda: [
        *docker_engine.containers(all=True, filters=OURS),
        *docker_engine.networks(filters=OURS),
        *(docker_engine.volumes(filters=OURS)["Volumes"] or ()),
    ]


async def test_copies_share_nothing(open_sandbox, task, leftovers):
    web = WEB | {"container_name": "site", "ports": ["127.0.0.1:8080:80"]}
    web["volumes"] = ["./www:/www", "${HOST_ARTIFACTS_PATH}:${ENV_ARTIFACTS_PATH}", "data:/data"]
    fields = task({"web": web}, volumes={"data": {"name": "fixed"}})
    async with open_sandbox(**fields) as first, open_sandbox(**fields) as second:
        await first.service("web").run("echo changed > page; touch /logs/artifacts/a /data/b")
        look = "wget -qO- http://site/page; ls /logs/artifacts"
        assert (await first.run(look)).output == "changed\na\n"
        assert (await second.run(look)).output == "served\n"
        assert (await second.service("web").run("ls /data")).output == ""
        with pytest.raises(SandboxError, match="Did you mean 'web'"):
            first.service("webb")
    assert (fields["compose"].parent / "www/page").read_text() == "served\n"
    assert leftovers() == []


async def test_variables_limits_and_builds(open_sandbox, task, tiny_image, monkeypatch, logs):
    monkeypatch.setenv("HOST_ONLY", "secret")
    odd = "a$b ${c} \"d\" 'e' \\n\nf # g"
    told = ["LIMITS=$CPUS $MEMORY", "HOST_ONLY", "ALLOWED", "COPY=${ODD}", "DOLLAR=$$1"]
    recipe = f"FROM {tiny_image}\nARG WORD\nRUN echo $$WORD > /word\n"
    build = {"context": "www", "dockerfile_inline": recipe, "args": {"WORD": "$$built"}}
    fields = task({"main": {"environment": told}, "made": {"build": build, "command": "sleep 99"}})
    async with open_sandbox(
        **fields,
        variables={"ODD": odd},
        compose_variables={"ALLOWED": "yes"},
        resources=Resources(cpus=0.5, memory_mb=64),
    ) as sandbox:
        result = await sandbox.run('printf %s "$LIMITS|$HOST_ONLY|$ALLOWED|$ODD|$COPY|$DOLLAR"')
        assert result.output == f"0.5 64M||yes|{odd}|{odd}|$1"
        assert sandbox.memory_mb == 64
        assert (await sandbox.service("made").run("cat /word")).output == "$built\n"


@pytest.mark.parametrize("modes", [("none", "public", "allowlist"), ("public", "none", "public")])
async def test_the_policy_holds_for_every_service(open_sandbox, task, modes):
    networks = tuple(map(Network, modes))
    fields = task({"web": WEB | {"volumes": ["./www:/www:ro"]}})
    async with open_sandbox(**fields, network=networks[0], later_networks=networks[1:]) as sandbox:
        with await sandbox.listen() as listener:
            for network in networks:
                await sandbox.set_network(network)
                for service in (sandbox, sandbox.service("web")):
                    interfaces = (await service.run("grep -c : /proc/net/dev")).output
                    assert int(interfaces) == (3 if network.mode == "public" else 2)
                assert (await sandbox.run("wget -Y off -qO- web/page")).output == "served\n"
                port = listener.getsockname()[1]
                assert (await sandbox.run(f"grep ':{port:04X} ' /proc/net/tcp")).ok
        (await sandbox.connect("web", 80)).close()
        if network.mode == "allowlist":
            assert ",web" in (await sandbox.run("echo $NO_PROXY")).output


async def test_a_sidecar_may_end_but_not_be_stopped(open_sandbox, task, docker_engine):
    ending = WEB | {"command": "sh -c 'until [ -e /end ]; do sleep 0.1; done; exit 255'"}
    async with open_sandbox(**task({"web": WEB, "job": ending})) as sandbox:
        with suppress(SandboxWrecked):
            await sandbox.service("job").run("touch /end")
        docker_engine.wait(sandbox.service("job").name)
        await sandbox.settle()
        docker_engine.kill(sandbox.service("web").name)
        docker_engine.wait(sandbox.service("web").name)
        with pytest.raises(SandboxError, match=r"'web'.*stopped from outside"):
            await sandbox.settle()


async def test_a_service_that_fails_leaves_its_log(open_sandbox, task, logs, leftovers):
    main = {"depends_on": {"db": {"condition": "service_completed_successfully"}}}
    fields = task({"main": main, "db": WEB | {"command": "sh -c 'echo no tables; exit 3'"}})
    with pytest.raises(SetupError, match=r"did not start.*db"):
        async with open_sandbox(**fields):
            pass
    assert b"no tables" in logs["compose.log"]
    assert leftovers() == []


@pytest.mark.parametrize("delay", [0.3, 2])
async def test_cancelling_the_start_leaves_nothing(open_sandbox, task, leftovers, delay):
    fields = task({"web": WEB | {"healthcheck": {"test": "false", "retries": 99}}})
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(delay), open_sandbox(**fields):
            pass
    assert leftovers() == []


async def test_needs_are_refused_by_name(system, start_backend, task, tmp_path, monkeypatch):
    backend, trusting = (
        await start_backend(**system),
        await start_backend(**system, trust_compose=True),
    )
    for named, web in {
        "`privileged` for web": {"privileged": True},
        "`network_mode: host`": {"network_mode": "host"},
        f"the host's {tmp_path}/tests": {"volumes": ["../tests:/tests"]},
    }.items():
        environment = Environment(**task({"web": WEB | web}))
        with pytest.raises(UnmetNeed, match=f"{named}.*trust_compose"):
            backend.check(environment)
    trusting.check(environment)
    with pytest.raises(UnmetNeed, match=r"Compose cannot read .*imagee"):
        backend.check(Environment(**task({"web": {"imagee": "x"}})))

    (tmp_path / "docker").write_text("#!/bin/sh\necho unknown command >&2; exit 1\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnmetNeed, match="compose plugin"):
        backend.check(environment)


@pytest.mark.slow
async def test_forty_at_once_take_nothing_from_the_engines_pools(
    system, start_backend, task, docker_engine
):
    """Reported elsewhere: trials' networks use up Docker's addresses.

    https://github.com/kachofugetsu09/akashic-agent/pull/252
    """
    backend, environment = await start_backend(**system), Environment(**task({"web": WEB}))
    async with AsyncExitStack() as stack:
        for _ in range(40):
            await stack.enter_async_context(backend.open(environment, print))
        pools = [each["IPAM"]["Config"][0] for each in docker_engine.networks(filters=OURS)]
        subnets = [ip_network(pool["Subnet"]) for pool in pools]
        assert sum(subnet.subnet_of(SandboxSettings().subnets) for subnet in subnets) == 40


async def test_subnets_that_are_taken_are_passed_over(docker_engine):
    engine, name = connect(), f"evalkit-test-{uuid4().hex}"
    networks = Networks(engine, ip_network("10.214.8.0/25"))
    try:
        for number in range(2):
            await networks.make_private(f"{name}-{number}", {}, ownership())
        with pytest.raises(SetupError, match=r"sandbox\.subnets"):
            await networks.make_private(name, {}, ownership())
    finally:
        remove_labelled(docker_engine, OURS["label"], lambda _: True)
        engine.close()
