"""What is particular to pods, on a real cluster. The contract's tests run on it too."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from uuid import uuid4

import pytest

from evalkit.core.environment import Environment, Mount, Network, Resources
from evalkit.core.errors import (
    ContainerOutOfMemory,
    SandboxError,
    SandboxWrecked,
    SetupError,
    UnknownUser,
    UnmetNeed,
)
from evalkit.sandbox.base import finish
from evalkit.sandbox.kubernetes import launch
from evalkit.sandbox.names import trial_labels
from tests.sandbox.test_contract import RUN_THAT_WAITS
from tests.support.kubernetes import kubectl
from tests.support.tasks import write_compose

pytestmark = [pytest.mark.anyio, pytest.mark.kubernetes]
PUBLIC = Network("public")
WEB = {"image": "$MAIN_IMAGE_NAME", "command": "httpd -f -p 80 -h /www", "working_dir": "/www"}


@pytest.fixture
def task(tmp_path, system, compose_command):
    return partial(write_compose, tmp_path, system["default_image"])


@pytest.fixture
def compose_command():
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode:
        pytest.skip("Docker's compose plugin is not installed.")


def enforce(namespace, level):
    kubectl("label", "namespace", namespace.name, f"pod-security.kubernetes.io/enforce={level}")


async def test_a_pod_has_what_its_task_declares_and_no_token(open_sandbox, namespace):
    odd = "$(HOME) $$ 'a\nb'"
    async with open_sandbox(
        resources=Resources(cpus=0.25, memory_mb=200),
        variables={"ODD": odd},
        labels=trial_labels("row", "a_b/é c", 0),
    ) as sandbox:
        [pod] = json.loads(namespace("get", "pods", "-l", "evalkit.task=a_b-c", "-o", "json"))[
            "items"
        ]
        [main] = [it for it in pod["spec"]["containers"] if it["name"] == "main"]
        declared = {"cpu": "250m", "memory": "200Mi"}
        assert main["resources"] == {"requests": declared, "limits": declared}
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert not (await sandbox.run("ls /var/run/secrets/kubernetes.io")).ok
        result = await sandbox.run('printf %s "$ODD|$GIVEN"', variables={"GIVEN": odd})
        assert result.output == f"{odd}|{odd}"
        assert "Read-only" in (await sandbox.run("rm /.evalkit/tar")).output


async def test_commands_run_as_any_user(sandbox):
    await sandbox.run("echo ann:x:1000:100::/home/ann:/bin/sh >> /etc/passwd")
    await sandbox.run("echo audio:x:29:ann > /etc/group")
    result = await sandbox.run("id -u; id -G; echo $HOME > /dev/stdout; touch /etc/x", user="ann")
    assert result.output == "1000\n100 29\n/home/ann\ntouch: /etc/x: Permission denied\n"
    with pytest.raises(UnknownUser):
        await sandbox.run("true", user="bob")


async def test_only_a_public_phase_reaches_another_pod(open_sandbox):
    async with open_sandbox(network=PUBLIC) as other:
        await other.run("echo served > /tmp/page; httpd -p 8080 -h /tmp")
        fetch = f"timeout 5 wget -Y off -qO- {other.pod.address}:8080/page"
        async with open_sandbox() as closed:
            assert "unreachable" in (await closed.run(fetch)).output
            assert not (await closed.run("ip link add x type dummy")).ok
        phases = (Network(), PUBLIC, Network("allowlist", ("example.com",)), PUBLIC, Network())
        async with open_sandbox(later_networks=phases) as sandbox:
            for network in phases:
                await sandbox.set_network(network)
                assert ((await sandbox.run(fetch)).output == "served\n") == (network == PUBLIC)


async def test_a_network_that_cannot_be_closed_is_refused(system, start_backend, namespace):
    enforce(namespace, "baseline")
    backend = await start_backend(**system)
    for network in (Network(), Network("allowlist", ("example.com",))):
        with pytest.raises(UnmetNeed, match=r"closed network.*NET_ADMIN.*reached another"):
            backend.check(Environment(network=network))
    async with backend.open(Environment(network=PUBLIC), print) as sandbox:
        assert (await sandbox.run("true")).ok


async def test_a_policy_is_believed_only_if_it_holds(start_backend, namespace, apply_from_docs):
    apply_from_docs("kind: NetworkPolicy")
    backend = await start_backend(**namespace.tiny_settings(isolation="policy"))
    try:
        backend.check(Environment())
    except UnmetNeed as need:
        assert "a closed pod reached another" in str(need)
        pytest.skip("This cluster ignores NetworkPolicy, and evalkit found that out.")
    with pytest.raises(UnmetNeed, match="between phases"):
        backend.check(Environment(later_networks=(PUBLIC,)))
    namespace("delete", "pods", "--all")  # The pod that closed ones are tried against.
    async with (
        backend.open(Environment(network=PUBLIC), print) as other,
        backend.open(Environment(), print) as closed,
    ):
        await other.run("echo served > /tmp/page; httpd -p 8080 -h /tmp")
        assert not (await closed.run(f"timeout 5 wget -qO- {other.pod.address}:8080/page")).ok
        assert len(namespace.pods()) == 3
    await backend.close()


async def test_a_namespace_that_forbids_root_is_named(system, start_backend, namespace):
    enforce(namespace, "restricted")
    with pytest.raises(UnmetNeed, match=r"`baseline`.*violates PodSecurity"):
        await start_backend(**system)


async def test_a_namespace_that_is_absent_is_named(system, start_backend):
    system["backend"]["namespace"] += "-absent"
    with pytest.raises(UnmetNeed, match=r"Create their namespace.*-absent. not found"):
        await start_backend(**system)


@pytest.mark.parametrize("key", ["cache_claim", "runtime_class", "priority_class"])
async def test_a_setting_that_names_nothing_is_refused_at_once(system, start_backend, key):
    system["backend"][key] = "mistyped"
    with pytest.raises(UnmetNeed, match="mistyped") as refusal:
        await start_backend(**system)
    assert "`sandbox.backend" in str(refusal.value)


async def test_services_have_dockers_powers_on_any_runtime(open_sandbox, task, namespace):
    enforce(namespace, "baseline")
    web = WEB | {"cap_drop": ["ALL"], "cap_add": ["NET_BIND_SERVICE"]}
    services = {
        "main": {"cap_drop": ["mknod"]},
        "web": web | {"security_opt": ["no-new-privileges"]},
    }
    look = "grep -e CapEff -e NoNewPrivs /proc/1/status | cut -f 2"
    async with open_sandbox(**task(services), network=PUBLIC) as sandbox:
        [main] = [it for it in namespace.pods()[0]["spec"]["containers"] if it["name"] == "main"]
        added = main["securityContext"]["capabilities"]["add"]
        assert added == ["AUDIT_WRITE", "SETFCAP", "SYS_CHROOT"]
        assert (await sandbox.run(look)).output.split()[1] == "0"
        assert (await sandbox.service("web").run(look)).output.split() == [f"{1 << 10:016x}", "1"]


async def test_the_documented_rights_suffice_and_a_lack_is_named(
    system, open_sandbox, namespace, apply_from_docs, tmp_path, monkeypatch
):
    apply_from_docs("kind: RoleBinding")
    config = json.loads(kubectl("config", "view", "--flatten", "--minify", "-o", "json"))
    config["users"][0]["user"] = {"token": namespace("create", "token", "evalkit").strip()}
    (tmp_path / "config").write_text(json.dumps(config))

    async def run_with_them():
        with monkeypatch.context() as patch:
            patch.setenv("KUBECONFIG", str(tmp_path / "config"))
            async with open_sandbox() as sandbox:
                assert (await sandbox.run("true")).ok

    await run_with_them()
    kubectl("delete", "clusterrolebinding", f"evalkit-{namespace.name}")
    with pytest.raises(UnmetNeed, match="node_size"):
        await run_with_them()
    system["backend"]["node_size"] = {"cpus": 1, "memory_mb": 1024}
    await run_with_them()
    namespace("patch", "role", "evalkit", "--type=json", '-p=[{"op":"remove","path":"/rules/1"}]')
    with pytest.raises(UnmetNeed, match="may not create pods/exec, get pods/exec"):
        await run_with_them()


async def test_data_reaches_a_node_once_and_whole(
    start_backend, namespace, cluster_nodes, tmp_path, monkeypatch
):
    node = cluster_nodes[-1]["metadata"]["labels"]["kubernetes.io/hostname"]
    settings = namespace.tiny_settings(node_selector={"kubernetes.io/hostname": node})
    (data := tmp_path / "data").mkdir()
    for name in "ab":
        (data / name).write_text(uuid4().hex)
    environment, sent = Environment(mounts=(Mount(data, "/data"),)), []
    backend, whole = await start_backend(**settings), launch.folder_archive

    def archive(source):
        sent.append(source)
        pieces = list(whole(source))
        if len(sent) == 1:
            yield from pieces[:4] + [b""] * 12  # The folder and its first file.
            raise SetupError("the disk has failed")
        yield from pieces

    async def read():
        async with backend.open(environment, print) as sandbox:
            return (await sandbox.run("cat /data/a /data/b")).output

    monkeypatch.setattr(launch, "folder_archive", archive)
    with pytest.raises(SetupError, match="disk has failed"):
        await read()
    expected = (data / "a").read_text() + (data / "b").read_text()
    assert await asyncio.gather(read(), read()) == [expected] * 2
    assert len(sent) == 2


@pytest.fixture
def claim(namespace, tmp_path):
    """It is bound here, since a cluster for tests may have no controller that would do it."""
    namespace.need_node_here()
    name, modes, size = namespace.name, ["ReadWriteMany"], {"storage": "1Gi"}

    def make(kind, metadata, **spec):
        spec |= {"accessModes": modes, "storageClassName": ""}
        made = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}}
        made = json.loads(namespace("create", "-o", "json", "-f", "-", given=made | {"spec": spec}))
        namespace("patch", kind, name, "--subresource=status", '-p={"status":{"phase":"Bound"}}')
        return made["metadata"]

    notes = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    made = make("PersistentVolumeClaim", notes, volumeName=name, resources={"requests": size})
    owner = {key: made[key] for key in ("name", "namespace", "uid")}
    folder = {"path": str(tmp_path / "volume"), "type": "DirectoryOrCreate"}
    make("PersistentVolume", {}, claimRef=owner, capacity=size, hostPath=folder)
    yield name
    kubectl("delete", "persistentvolume", name, "--wait=false")


async def test_a_claim_keeps_data_where_a_nodes_folder_is_refused(
    start_backend, namespace, claim, tmp_path
):
    enforce(namespace, "baseline")
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("as sent")
    environment = Environment(mounts=(Mount(data, "/data"),), network=PUBLIC)

    async def read_in_a_new_run():
        backend = await start_backend(**namespace.tiny_settings(cache_claim=claim))
        async with backend.open(environment, print) as sandbox:
            assert not (await sandbox.run("echo changed > /data/a")).ok
            return (await sandbox.run("cat /data/a")).output

    assert await read_in_a_new_run() == "as sent"
    [kept] = (tmp_path / "volume").glob("*/a")
    kept.write_text("as kept")
    assert await read_in_a_new_run() == "as kept"


async def test_a_pod_that_finds_no_node_says_why(start_backend, namespace):
    size = {"cpus": 9000, "memory_mb": 1024}
    backend = await start_backend(**namespace.tiny_settings(node_size=size, pending_minutes=0.4))
    with pytest.raises(SandboxError, match=r"pending_minutes.*Insufficient cpu"):
        async with backend.open(Environment(resources=Resources(cpus=8000)), print):
            pass


@pytest.mark.parametrize("how", ["delete", "force", "evict"])
async def test_a_pod_that_is_taken_away_is_an_outage(sandbox, namespace, how):
    name, running = sandbox.pod.name, asyncio.create_task(sandbox.run("touch on; sleep 300"))
    watching = asyncio.create_task(sandbox.watch_host())
    await sandbox.run("until [ -e on ]; do sleep 0.1; done")
    if how == "evict":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction"
        kubectl("create", "--raw", path, "-f", "-", given=eviction)
    else:
        namespace("delete", "pod", name, "--wait=false", f"--force={how == 'force'}")
    for work in (watching, running, sandbox.settle()):
        with pytest.raises(SandboxError, match="evicted" if how == "evict" else "deleted"):
            await work


async def test_a_stream_that_breaks_is_an_outage(sandbox):
    running = asyncio.create_task(sandbox.run("touch on; sleep 300"))
    await sandbox.run("until [ -e on ]; do sleep 0.1; done")
    for stream in sandbox.pod.client._streams:
        if not stream.closed:
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    for work in (running, sandbox.settle()):
        with pytest.raises(SandboxError, match="stream broke off"):
            await work


async def test_a_main_that_the_agent_ends_is_wrecked(open_sandbox, task):
    main = {"entrypoint": ["sh", "-c", "until [ -e /end ]; do sleep 0.1; done; exit 3"]}
    async with open_sandbox(**task({"main": main})) as sandbox:
        with pytest.raises(SandboxWrecked):
            await sandbox.run("touch /end; sleep 300")


@pytest.mark.parametrize("status", [3, 137])
async def test_only_a_killed_sidecar_is_an_outage(open_sandbox, task, status):
    """A node reports a killed container by that status alone."""
    ending = {"command": f"sh -c 'until [ -e /end ]; do sleep 0.1; done; exit {status}'"}
    async with open_sandbox(**task({"web": WEB | ending})) as sandbox:
        await sandbox.service("web").run("(sleep 1; touch /end) &")
        await sandbox.pod.until_ended("web")
        with (
            pytest.raises(SandboxError, match="'web' was stopped") if status > 3 else nullcontext()
        ):
            await sandbox.settle()


async def test_a_kill_is_found_before_the_node_reports_it(open_sandbox, task):
    main = {"entrypoint": ["sh", "-c", "until [ -e /end ]; do sleep 0.1; done; exit 137"]}
    async with open_sandbox(**task({"main": main})) as sandbox:
        with suppress(SandboxError):
            await finish(await sandbox.spawn(["sh", "-c", "touch /end; sleep 300"]))
        with pytest.raises(SandboxError, match="'main' was stopped from outside"):
            await sandbox.check_host()


async def test_a_container_that_is_killed_whole_for_memory_gets_no_grade(open_sandbox, task):
    growing = "until [ -e /go ]; do sleep 0.1; done; x=x; while :; do x=$$x$$x; done"
    fields = task({"main": {"entrypoint": ["sh", "-c", growing]}})
    async with open_sandbox(**fields, resources=Resources(memory_mb=64)) as sandbox:
        with pytest.raises(ContainerOutOfMemory, match="singleProcessOOMKill"):
            await sandbox.run("touch /go; sleep 300")


async def test_a_killed_runs_pod_expires_but_a_live_ones_does_not(
    start_backend, namespace, cli, eventually
):
    settings = namespace.tiny_settings(expiry_minutes=0.5)
    backend = await start_backend(**settings)
    argv = [sys.executable, "-c", RUN_THAT_WAITS, json.dumps(settings)]
    async with backend.open(Environment(), print) as live:
        run = await asyncio.create_subprocess_exec(*argv, stdin=-1, stdout=-1)
        try:
            run.stdin.write(b"true\n")
            assert await run.stdout.readline() == b"open\n"
        finally:
            run.kill()
            await run.wait()
        async with asyncio.timeout(300):
            while sorted(it["status"]["phase"] for it in namespace.pods()) != ["Failed", "Running"]:
                await asyncio.sleep(2)
        cli.write("evalkit.yaml", {"sandbox": settings})
        assert "Removed 1 leftover" in (await asyncio.to_thread(cli, "clean")).err
        assert (await live.run("true")).ok


async def test_a_pod_that_has_expired_says_so(start_backend, namespace):
    backend = await start_backend(**namespace.tiny_settings())
    async with backend.open(Environment(), print) as sandbox:
        await sandbox._helper.renew(1)
        with pytest.raises(SandboxError, match=r"expired.*`expiry_minutes`"):
            await asyncio.wait_for(sandbox.watch_host(), 170)


async def test_compose_services_start_in_order_and_share_their_files(open_sandbox, task):
    web = WEB | {
        "command": "sh -c 'sleep 2; exec httpd -f -p 80 -h /www'",
        "container_name": "the_site",
        "volumes": ["./www:/www", "${HOST_ARTIFACTS_PATH}:/out"],
        "healthcheck": {"test": "wget -qO- localhost/page", "interval": "5s"},
    }
    job = {
        "image": WEB["image"],
        "command": "sh -c 'sleep 1; wget -qO- web/page > /data/got'",
        "volumes": ["data:/data"],
        "depends_on": {"web": {"condition": "service_healthy"}},
    }
    main = {
        "entrypoint": ["sh", "-c", 'cp /etc/got /seen; exec "$$@"', "sh"],
        "command": ["sleep", "600"],
        "volumes": ["data:/etc", "./www/page:/page:ro"],
        "configs": ["note"],
        "depends_on": {"job": {"condition": "service_completed_successfully"}},
    }
    sections = {"volumes": {"data": {}}, "configs": {"note": {"content": "noted\n"}}}
    fields = task({"main": main, "web": web, "job": job | {"user": "0"}}, **sections)
    async with open_sandbox(**fields) as sandbox:
        await sandbox.service("web").run("echo changed > page; touch /out/a")
        look = "cat /seen /note; wget -qO- the_site/page; ls /logs/artifacts; grep -c : /etc/passwd"
        assert (await sandbox.run(look)).output == "served\nnoted\nchanged\na\n2\n"
        assert (await sandbox.run("grep -c : /proc/net/dev")).output == "1\n"
        (await sandbox.connect("web", 80)).close()
        await sandbox.settle()
    assert (fields["compose"].parent / "www/page").read_text() == "served\n"


async def test_a_service_that_fails_leaves_its_log(open_sandbox, task, logs):
    main = {"depends_on": {"db": {"condition": "service_completed_successfully"}}}
    fields = task({"main": main, "db": WEB | {"command": "sh -c 'echo no tables; exit 3'"}})
    with pytest.raises(SetupError, match=r"did not start.*db.*status 3"):
        async with open_sandbox(**fields):
            pass
    assert b"no tables" in logs["compose.log"]


async def test_two_services_on_one_port_are_no_score(open_sandbox, task):
    late = WEB | {"command": "sh -c 'until [ -e /go ]; do sleep 0.1; done; exec httpd -f -p 80'"}
    async with open_sandbox(**task({"web": WEB, "other": late})) as sandbox:
        await sandbox.service("other").run("(sleep 1; touch /go) &")
        with pytest.raises(SandboxError, match="'other' wants a port"):
            await asyncio.wait_for(sandbox.watch_host(), 60)


async def test_a_dockerfile_needs_a_registry(system, start_backend, tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/Dockerfile").write_text(f"FROM scratch\nLABEL id={uuid4().hex}\n")
    backend = await start_backend(**system)
    with pytest.raises(UnmetNeed, match=r"sandbox\.backend\.registry.*evalkit/build:"):
        await backend.prepare(Environment(build=tmp_path / "task"), print)


async def test_a_dockerfile_is_pushed_once_and_keeps_its_user(
    start_backend, namespace, registry, tiny_image, tmp_path, monkeypatch
):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/Dockerfile").write_text(
        f"FROM {tiny_image}\nLABEL id={uuid4().hex}\nWORKDIR /tmp\nUSER nobody\n"
        'ENTRYPOINT ["sh", "-c", "(sleep 2; touch up) & exec \\"$@\\"", "sh"]\n'
        "HEALTHCHECK CMD test -e /tmp/up\n"
    )
    environment = Environment(build=tmp_path / "task")
    settings = namespace.tiny_settings(registry=registry)
    await (await start_backend(**settings)).prepare(environment, print)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    backend = await start_backend(**settings)
    async with backend.open(environment, print) as sandbox:
        assert (await sandbox.run("id -un; pwd; ls up")).output == "nobody\n/tmp\nup\n"
        assert (await sandbox.administer("id -u")).output == "0\n"
    assert [it.setting for it in backend.deviations(environment)] == ["ENTRYPOINT"]
    with pytest.raises(SetupError, match=r"cannot pull .*absent.*not found"):
        await backend.prepare(replace(environment, image=f"{registry}/absent"), print)


async def test_a_main_that_ends_with_its_programs_can_be_stopped(open_sandbox, task):
    main = {"entrypoint": ["sh", "-c", "sleep 600; exit $$?"]}
    async with open_sandbox(**task({"main": main, "web": WEB})) as sandbox:
        await sandbox.run("true")
        await sandbox.stop()
        await sandbox.pod.until_ended("main")
        assert (await sandbox.service("web").run("echo up")).output == "up\n"
        await sandbox.check_host()
