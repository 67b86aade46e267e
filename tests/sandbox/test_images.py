"""Images from a real registry, on a disk that holds few of them."""

import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from evalkit.sandbox.docker.images import Transfer
from tests.support.cli import wait_until
from tests.support.server import bash
from tests.support.slow import slow_after
from tests.support.tasks import write_task

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'


def task_on(cli, name, image, toml="", **files):
    """It passes only in its own image."""
    toml = f'{OFFLINE}docker_image = "{image}"\n{toml}'
    return write_task(cli, name, f'[ "$(cat /name)" = {name} ]', toml, **files)


def present(engine, host):
    names = (name for image in engine.images() for name in image["RepoDigests"] or ())
    return [name for name in names if name.startswith(host)]


@pytest.mark.parametrize("tasks", slow_after(1, [9, 30]))
def test_many_tasks_complete_under_an_allowance_of_five_images(
    cli, serve, registry, docker_engine, tasks
):
    images = {f"t{n}": registry.push(f"t{n}") for n in range(tasks)}
    for name, image in images.items():
        benchmark = task_on(cli, name, image)
    subprocess.run(["docker", "pull", "-q", images["t0"]], check=True)  # The user's own.
    size = docker_engine.inspect_image(images["t0"])["Size"]
    cli.write("evalkit.yaml", {"sandbox": {"image_disk_gb": 5.1 * size / 1e9}})
    held = []

    def model(asked):
        held.append(len(present(docker_engine, registry.host)) - 1)
        return "Done."

    row = cli.run(benchmark, serve(model), "-k", 2, "-n", 2).row
    assert (row["score"], row["graded"]) == (100, 2 * tasks)
    assert 2 <= max(held) <= 5
    assert sorted(registry.pulls()) == sorted(images)
    assert present(docker_engine, registry.host) == [images["t0"].replace(":v1", "")]
    docker_engine.remove_image(images["t0"])


@pytest.mark.slow
def test_a_run_fits_a_disk_that_is_smaller_than_its_images(cli, registry, small_engine):
    """Each task has an image for its agent and one for its tests: 340 MB, on a disk of 150."""
    for name in (f"t{n}" for n in range(10)):
        tests = {"tests/test.sh": f"#!/bin/sh\ngrep -cx {name} /answer > /logs/verifier/reward.txt"}
        toml = (
            f'artifacts = ["/answer"]\n{OFFLINE}docker_image = "{registry.push(name, 15)}"\n'
            '[verifier.environment]\nnetwork_mode = "no-network"\n'
            f'docker_image = "{registry.push(f"{name}-tests", 15, tests)}"\n'
        )
        solution = {"solution/solve.sh": "#!/bin/sh\ncp /name /answer"}
        benchmark = write_task(cli, name, toml=toml, **solution)
    result = cli.run(benchmark, None, "-a", "oracle", "--trial-retries", 0, "-k", 2)
    assert (result.row["score"], result.row["graded"]) == (100, 20)
    assert result.err.count("Pulling") >= 20
    assert shutil.disk_usage(small_engine).used < 10 << 20


def test_an_image_of_the_users_stays_though_a_task_has_another_name_for_it(
    cli, registry, docker_engine
):
    pinned = registry.push("a")
    subprocess.run(["docker", "pull", "-q", pinned], check=True)
    assert cli.run(task_on(cli, "a", pinned.partition("@")[0]), None, "-a", "nop").row["graded"]
    docker_engine.remove_image(docker_engine.inspect_image(pinned)["Id"], force=True)


def test_fetched_images_stay_and_so_do_all_if_asked(cli, registry, docker_engine):
    benchmark = task_on(cli, "a", fetched := registry.push("a"))
    cli("fetch", "--suite", benchmark, "-a", "nop")
    task_on(cli, "b", pulled := registry.push("b"))
    assert cli.run(benchmark, None, "-a", "nop").row["score"] == 100
    assert len(present(docker_engine, registry.host)) == 1
    cli.write("evalkit.yaml", {"sandbox": {"keep_images": True}})
    cli.run(benchmark, None, "-a", "nop", "-k", 2)
    assert registry.pulls() == ["a", "b", "b"]
    docker_engine.remove_image(fetched), docker_engine.remove_image(pulled)


@contextmanager
def refusing_at_first(registry, status, refusals):
    """Stands before the registry, and answers the first requests for manifests with an error."""
    left = iter(range(refusals))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, accept = f"http://{registry.host}{self.path}", self.headers.get_all("Accept", [])
            answer = requests.get(url, headers={"Accept": ", ".join(accept)})
            is_refused = "/manifests/" in self.path and next(left, None) is not None
            self.send_response(status if is_refused else answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(b"" if is_refused else answer.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("status", [429, 503])
def test_pulls_wait_for_a_registry_that_refuses(cli, registry, status):
    with refusing_at_first(registry, status, 3) as host:
        for name in "abc":
            benchmark = task_on(cli, name, registry.push(name).replace(registry.host, host))
        result = cli.run(benchmark, None, "-a", "nop", "--trial-retries", 0)
    assert (result.row["score"], result.row["graded"]) == (100, 3)
    assert f"{host} refuses pulls" in result.err


def test_a_build_waits_for_the_registry_of_its_base(cli, registry):
    with refusing_at_first(registry, 429, 3) as host:
        base = registry.push("a").replace(registry.host, host)
        dockerfile = {"environment/Dockerfile": f"FROM {base}"}
        benchmark = write_task(cli, "a", '[ "$(cat /name)" = a ]', OFFLINE, **dockerfile)
        result = cli.run(benchmark, None, "-a", "nop", "--trial-retries", 0)
    assert result.row["score"] == 100
    assert f"{host} refuses pulls" in result.err


def test_a_registry_that_never_serves_is_an_error_and_no_cause_to_build(cli, registry, tiny_image):
    with refusing_at_first(registry, 429, 1000) as host:
        image = registry.push("a").replace(registry.host, host)
        benchmark = task_on(cli, "a", image, **{"environment/Dockerfile": f"FROM {tiny_image}"})
        row = cli.run(benchmark, None, "-a", "nop", "--trial-retries", 0, status=3).row
    assert (row["score"], row["reason"]) == (None, "1 set-up error")


def test_a_pinned_image_that_cannot_be_pulled_is_built_as_a_deviation(cli, registry, tiny_image):
    dockerfile = {"environment/Dockerfile": f"FROM {tiny_image}\nRUN echo built > /name"}
    benchmark = task_on(cli, "pulled", registry.push("pulled"), **dockerfile)
    row = cli.run(benchmark, None, "-a", "nop").row
    assert (row["score"], [it["setting"] for it in row["deviations"]]) == (100, ["harness"])
    task_on(cli, "built", f"{registry.host}/gone:v1@sha256:{'0' * 64}", **dockerfile)
    for _ in ("the run that builds it", "a resume that need not"):
        row = cli.run(benchmark, None, "-a", "nop").row
        assert (row["score"], row["graded"]) == (100, 2)
        assert [it["setting"] for it in row["deviations"]] == ["harness", "prebuilt images"]


def test_images_that_stand_in_for_pinned_ones_are_built_once(cli, registry, tiny_image):
    gone = f'docker_image = "{registry.host}/gone:v1@sha256:{"0" * 64}"\n'
    for name in "abc":
        start = f"FROM {tiny_image}\nRUN echo {registry.host}\n"
        files = {
            "environment/Dockerfile": f"{start}RUN echo {name} > /name",
            "tests/Dockerfile": f"{start}COPY . /tests",
        }
        toml = f'artifacts = ["/name"]\n{OFFLINE}{gone}[verifier.environment]\n{gone}'
        benchmark = write_task(cli, name, f"grep -qx {name} /name", toml, **files)
    cli.write("evalkit.yaml", {"sandbox": {"image_disk_gb": 0.011}})
    result = cli.run(benchmark, None, "-a", "nop", "--trial-retries", 0)
    assert result.row["score"] == 100
    built = re.findall(r"^Building \S+$", result.err, re.M)
    assert len(built) == len(set(built)) == 6


def test_a_run_leaves_alone_the_images_of_another_that_is_going(cli, serve, registry):
    benchmark = task_on(cli, "a", registry.push("a"))
    task_on(cli, "b", registry.push("b"))
    cli.write("evalkit.yaml", {"sandbox": {"image_disk_gb": 1}})
    server = serve(lambda _: bash("sleep 900"))
    cli.start("run", "--suite", benchmark, "--base-url", server.url, "-n", 1, "-o", "first")
    wait_until(lambda: server.requests and len(list(cli.folder.glob("cache/images/*/*"))) == 2)
    benchmark = task_on(cli, "c", registry.push("c"))
    cli.write("evalkit.yaml", {"sandbox": {"image_disk_gb": 0.001}})
    assert cli.run(benchmark, None, "-a", "nop", "--task", "c").row["score"] == 100
    listed = subprocess.check_output(["docker", "images", "--format={{.Repository}}"], text=True)
    assert set(re.findall(rf"{registry.host}/(\w+)", listed)) == {"a", "b"}


def test_a_full_disk_is_an_error_unless_the_agent_took_more_than_its_share(
    cli, serve, registry, small_engine
):
    image = registry.push("any")
    shares = {"modest": 20, "greedy": 20, "promised": 1_000_000}
    for name, megabytes in shares.items():
        toml = f'{OFFLINE}docker_image = "{image}"\nstorage_mb = {megabytes}\n'
        benchmark = write_task(cli, name, toml=toml)

    def model(asked):
        if asked.turn:
            return "Done."
        if "modest" not in asked.prompt:
            return bash("cat /dev/zero > /tmp/all; sleep 3; rm /tmp/all")
        other.write_bytes(bytes(shutil.disk_usage(small_engine).free - (1 << 20)))
        threading.Timer(0.5, other.unlink).start()
        return bash("head -c 5000000 /dev/zero > /tmp/work && touch /tmp/done; sleep 900")

    server, other, trials = serve(model), small_engine / "another-program", {}
    for name in shares:  # One at a time, or the next would meet the disk that the last one filled.
        cli.run(benchmark, server, "--task", name, "--trial-retries", 0, status=None)
        trials |= {trial["task"]: trial for trial in cli("export", "run").lines}
        wait_until(lambda: not other.exists())
    assert {name: it["grade"] for name, it in trials.items()} == {
        "modest": None,
        "greedy": 0,
        "promised": None,
    }
    assert all("disk filled" in trials[name]["error"] for name in ("modest", "promised"))


@pytest.mark.parametrize(
    ("printed", "state"),
    [
        (b"0123456789ab: Already exists\nba9876543210: Pulling fs layer\n", "1 of 2 layers"),
        (b"Step 2/7 : RUN make\n", "step 2 of 7"),
        (b"#9 [builder  3/12] RUN make\n", "step 3 of 12"),
        (b"#5 [2/4] COPY . .\n", "step 2 of 4"),
    ],
)
def test_progress_is_read_from_dockers_output(printed, state):
    (transfer := Transfer("Getting it")).read(printed)
    assert str(transfer).startswith(f"Getting it: {state}, ")
