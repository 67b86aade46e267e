"""Engines that ignore or refuse what the usual one does."""

import hashlib
import json
import os
import subprocess
from contextlib import closing
from dataclasses import replace
from uuid import uuid4

import pytest

from evalkit.core.archives import pack_files
from evalkit.core.environment import Environment, Mount, Network, Resources
from evalkit.core.errors import SandboxError, SetupError, UnknownUser, UnmetNeed
from evalkit.sandbox import enforcement
from evalkit.sandbox.docker import survey
from evalkit.sandbox.docker.command import run_program
from evalkit.sandbox.docker.dockerfile import bases_of, in_full
from evalkit.sandbox.docker.engine import connect
from evalkit.sandbox.docker.gpus import Gpus
from evalkit.sandbox.docker.registries import is_refusal
from evalkit.sandbox.enforcement import unenforced_limits
from evalkit.sandbox.owner import OWNER_LABEL, this_process
from tests.support.docker import busybox_root
from tests.support.tasks import write_task

pytestmark = pytest.mark.anyio
LIMITED = Environment(resources=Resources(cpus=1, memory_mb=100))
IGNORES_MEMORY = {rb'"Memory":': b'"Unread":'}


@pytest.fixture
def system(tiny_image):
    return {"backend": "docker", "default_image": tiny_image}


@pytest.fixture
def no_notes(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "NOTES", tmp_path)


def settings_of(deviations):
    return [it.setting for it in deviations]


async def test_limits_that_hold_are_no_deviation(system, start_backend, docker_engine):
    assert await unenforced_limits(await start_backend(**system, keep=True)) == []
    ours = {"label": f"{OWNER_LABEL}={this_process()}"}
    assert docker_engine.containers(all=True, filters=ours) == []


async def test_bubblewrap_is_found_to_have_no_limit_on_cpus(start_backend):
    backend = await start_backend(backend="bubblewrap")
    found = settings_of(await unenforced_limits(backend))
    # A busy host may give the try too little time to show anything.
    assert found == ["CPU limit"] or (found == [] and os.getloadavg()[0] > 2 * os.cpu_count())


@pytest.mark.parametrize(
    ("rules", "setting", "concerns_all"),
    [
        (IGNORES_MEMORY, "memory limit", False),
        pytest.param(
            {rb'"PidsLimit":': b'"NotHeeded":'}, "process limit", True, marks=pytest.mark.slow
        ),
    ],
)
async def test_a_limit_that_is_ignored_is_found_once(
    system, start_backend, quirks, no_notes, rules, setting, concerns_all
):
    quirks.update(rules)
    backend = await start_backend(**system)
    await backend.prepare(LIMITED, print)
    assert settings_of(backend.deviations(LIMITED)) == [setting]
    assert settings_of(backend.deviations(Environment())) == [setting] * concerns_all
    quirks[rb'"Cmd":'] = "no container was to be made"
    later = await start_backend(**system)
    await later.prepare(LIMITED, print)
    assert settings_of(later.deviations(LIMITED)) == [setting]


async def test_only_a_limit_whose_try_showed_nothing_is_tried_again(
    system, start_backend, no_notes, monkeypatch
):
    outcomes, tried = {"memory": [False], "cpus": [None, False], "processes": [True]}, []

    async def holds(limit, sandbox):
        tried.append(limit)
        return outcomes[limit].pop(0)

    monkeypatch.setattr(enforcement, "holds", holds)
    both = ["CPU limit", "memory limit"]
    for expected in (["memory limit"], both, both):
        await (backend := await start_backend(**system)).prepare(LIMITED, print)
        assert settings_of(backend.deviations(LIMITED)) == expected
    assert sorted(tried) == ["cpus", "cpus", "memory", "processes"]


@pytest.mark.parametrize(
    ("owner", "mode", "is_believed"), [(0, 0o600, True), (0, 0o666, False), (65534, 0o600, False)]
)
def test_findings_that_another_user_could_have_written_are_not_believed(
    docker_engine, no_notes, owner, mode, is_believed
):
    if owner and os.getuid():
        pytest.skip("Only root can give a file away.")
    with closing(connect()) as engine:
        (note := survey.Survey(engine)._note).write_text('{"refused": ["memory"]}')
        note.chmod(mode)
        os.chown(note, owner or -1, -1)
        assert list(survey.Survey(engine).refused) == ["memory"] * is_believed


def test_a_task_that_exceeds_an_ignored_limit_has_a_footnote(quirks, cli, tiny_image):
    quirks.update(IGNORES_MEMORY)
    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "default_image": tiny_image}})
    toml = '[environment]\nnetwork_mode = "no-network"\nmemory_mb = 100\n'
    benchmark = write_task(cli, "big", "dd if=/dev/zero of=/dev/null bs=300M count=1", toml)
    row = cli.run(benchmark, None, "-a", "nop", DOCKER_HOST=os.environ["DOCKER_HOST"]).row
    footnote = {"setting": "memory limit", "expected": "the task's", "actual": "not enforced"}
    assert (row["score"], row["deviations"][-1]) == (100, footnote)


async def test_an_engine_that_refuses_a_limit_runs_without_it(
    system, start_backend, quirks, no_notes, compose, tmp_path, docker_engine
):
    quirks[rb'"NanoCpus": ?[1-9]'] = "NanoCPUs can not be set, as your kernel does not support it"
    (file := tmp_path / "docker-compose.yaml").write_text("services: {main: {cpus: 0.5}}")
    backend = await start_backend(**system)
    for environment in (LIMITED, replace(LIMITED, compose=file, image=system["default_image"])):
        async with backend.open(environment, print) as sandbox:
            given = docker_engine.inspect_container(sandbox.name)["HostConfig"]
            assert (given["NanoCpus"], given["Memory"]) == (0, 100 << 20)
        assert settings_of(backend.deviations(environment)) == ["CPU limit"]


async def test_a_result_is_not_taken_for_absent_when_a_mounts_source_has_gone(
    open_sandbox, tmp_path
):
    """Docker mounts everything anew to copy a file out. An engine that need not gives the file."""
    (given := tmp_path / "given").mkdir()
    async with open_sandbox(mounts=(Mount(given, "/in"),)) as sandbox:
        await sandbox.run("touch /result")
        assert not await sandbox.download("/absent", tmp_path / "absent.tar")
        given.rmdir()
        try:
            assert await sandbox.download("/result", tmp_path / "result.tar")
        except SandboxError as error:
            assert "removed from outside" in str(error)


async def test_a_user_that_is_refused_when_the_exec_is_made_is_unknown(quirks, open_sandbox):
    """As in https://github.com/moby/moby/pull/49868"""
    quirks[rb'"User": "gone"'] = "unable to find user gone: no matching entries in passwd file"
    async with open_sandbox() as sandbox:
        with pytest.raises(UnknownUser):
            await sandbox.run("true", user="gone")


async def test_without_br_netfilter_each_public_sandbox_has_its_own_network(
    system, start_backend, quirks, docker_engine
):
    quirks[rb"enable_icc"] = "cannot restrict inter-container communication: no br_netfilter"
    backend, public = await start_backend(**system), Environment(network=Network("public"))
    async with backend.open(public, print) as first, backend.open(public, print) as second:
        routes = [(await it.run("ip route | grep default")).output for it in (first, second)]
        assert all(routes) and routes[0] != routes[1]
    assert docker_engine.networks(filters={"label": f"{OWNER_LABEL}={this_process()}"}) == []


@pytest.fixture
def foreign_image(docker_engine, tmp_path):
    """Makes one that is said to be for s390x. Its shell is this machine's, or runs on none."""
    name = f"evalkit-test/foreign:{uuid4().hex}"

    def make(runs):
        busybox_root(root := tmp_path / "root.tar")
        if not runs:
            root.write_bytes(root.read_bytes().replace(b"\x7fELF", b"\x7fELG", 1))
        layer = root.read_bytes()
        layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        config = {"architecture": "s390x", "os": "linux", "author": name, "rootfs": layers}
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        documents = {"config.json": config, "manifest.json": manifest}
        files = {path: json.dumps(it).encode() for path, it in documents.items()}
        list(docker_engine.load_image(pack_files(files | {"layer.tar": layer}).read()))
        assert docker_engine.inspect_image(name)["Architecture"] == "s390x"
        return name

    yield make
    docker_engine.remove_image(name)


async def test_an_image_for_another_processor_is_named_before_the_run(
    system, start_backend, foreign_image
):
    backend, environment = await start_backend(**system), Environment(foreign_image(runs=False))
    with pytest.raises(UnmetNeed, match="an engine that runs s390x images"):
        backend.check(environment)
    with pytest.raises(UnmetNeed, match="s390x"):
        await backend.prepare(environment, print)


async def test_an_emulated_processor_is_a_deviation(system, start_backend, foreign_image):
    backend, environment = await start_backend(**system), Environment(foreign_image(runs=True))
    backend.check(environment)
    await backend.prepare(environment, print)
    assert [(it.setting, it.expected) for it in backend.deviations(environment)] == [
        ("processor", "s390x")
    ]


@pytest.mark.parametrize(
    ("visible", "ids"),
    [
        (None, ["GPU-aa1", "GPU-ab2", "GPU-c3"]),
        ("2, 0", ["GPU-c3", "GPU-aa1"]),
        ("GPU-ab", ["GPU-ab2"]),
        ("1,-1,2", ["GPU-ab2"]),
        ("0,7,1", ["GPU-aa1"]),
        ("GPU-a", []),
        ("", []),
        ("NoDevFiles", []),
        ("MIG-aa1", []),
    ],
)
def test_cuda_visible_devices_is_obeyed(tmp_path, monkeypatch, visible, ids):
    listing = "GPU-aa1, H100\\nGPU-ab2, H100\\nGPU-c3, A100\\n"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert list(Gpus.of_host().names) == ids


async def test_a_rate_limit_is_seen_at_the_end_of_a_long_message():
    source = f"docker://far.test/a@sha256:{'0' * 64}"
    message = f"Error: {f'unable to copy from source {source}: ' * 3}StatusCode: 429, ''"
    outcome = await run_program(["sh", "-c", 'echo "$0"; false', message], 60, os.environ)
    assert is_refusal(outcome) and len(outcome.failure) <= 300


def test_the_bases_of_a_dockerfile_are_found_and_named_in_full():
    dockerfile = (
        "ARG V=3\nFROM python:$V AS one\nFROM one\nCOPY --from=far.test/a/b:1 / /\n"
        "RUN <<END\nFROM text\nEND\nFROM --platform=arm64 other\nFROM scratch\nFROM me/it"
    )
    assert list(map(in_full, bases_of(dockerfile))) == [
        "docker.io/python:3",
        "far.test/a/b:1",
        "docker.io/me/it",
    ]


async def test_a_heredoc_is_built_or_its_need_is_named(
    system, start_backend, tmp_path, docker_engine
):
    word = uuid4().hex
    steps = f"RUN <<END\necho {word} > /a\necho more >> /a\nEND\nCOPY <<END /b\ncopied\nEND\n"
    (tmp_path / "Dockerfile").write_text(f"FROM {system['default_image']}\n{steps}")
    backend, environment = await start_backend(**system), Environment(build=tmp_path)
    if subprocess.run(["docker", "buildx", "version"], capture_output=True).returncode:
        with pytest.raises(SetupError, match=r"heredocs need Docker 23 or later"):
            await backend.prepare(environment, print)
    elif int(docker_engine.version()["Version"].partition(".")[0]) < 23:
        pytest.skip("This engine's BuildKit has no heredocs.")
    else:
        async with backend.open(environment, print) as sandbox:
            assert (await sandbox.run("cat /a /b")).output == f"{word}\nmore\ncopied\n"
        docker_engine.remove_image(await backend.prepare(environment, print), force=True)


async def test_tasks_whose_files_have_one_size_and_time_get_their_own(
    system, start_backend, tmp_path, docker_engine
):
    """BuildKit takes such a file for the one that it has of another folder of that name."""
    backend = await start_backend(**system)
    for word in (uuid4().hex, uuid4().hex):
        (folder := tmp_path / word / "environment").mkdir(parents=True)
        (folder / "Dockerfile").write_text(f"FROM {system['default_image']}\nCOPY word /")
        (folder / "word").write_text(word)
        os.utime(folder / "word", (1e9, 1e9))
        async with backend.open(environment := Environment(build=folder), print) as sandbox:
            assert (await sandbox.run("cat /word")).output == word
        docker_engine.remove_image(await backend.prepare(environment, print), force=True)
