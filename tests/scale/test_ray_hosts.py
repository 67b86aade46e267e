"""Ray on machines that share neither a network namespace nor files, and whose links fail."""

import asyncio
import re
import secrets
import signal
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from evalkit.store.folder import RunFolder
from tests.support.cli import number_in, right, wait_until
from tests.support.cluster import KEY, VARIABLES, RayCluster
from tests.support.hosts import ENDPOINT_HOST, Hosts, inside
from tests.support.long_task import OFFLINE, containers_of, counting, steps_done, write_long_task
from tests.support.server import Refusal, bash
from tests.support.tasks import write_task
from tests.support.watching import never, start_run, words

AGENT = """\
import json, sys, urllib.request
body = {"model": "any", "messages": [{"role": "user", "content": sys.stdin.read()}]}
headers = {"Authorization": f"Bearer {sys.argv[2]}", "Content-Type": "application/json"}
url = f"{sys.argv[1]}/v1/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
print(json.load(reply)["choices"][0]["message"]["content"])
"""


@contextmanager
def three_hosts(hidden, has_keys=True):
    with closing(Hosts()) as hosts, closing(RayCluster(hidden, hosts)) as cluster:
        cluster.add_worker(has_keys), cluster.add_worker(has_keys)
        yield hosts, cluster


@pytest.fixture(scope="module")
def shared_hosts(tmp_path_factory):
    with three_hosts(tmp_path_factory.getbasetemp(), has_keys=False) as both:
        yield both


def put_on_head(cli, hosts):
    cli.variables |= VARIABLES
    cli.network = hosts.namespace(0)


def worker_of(asked):
    return int(asked.headers["Authorization"][-1])


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


def write_agents_tasks(cli, image, *steps):
    """Give their names, which no other test's containers have. Each passes after its steps."""
    names = [f"count-{secrets.token_hex(4)}" for _ in steps]
    for name, needed in zip(names, steps, strict=True):
        write_long_task(cli, needed, name, f'{OFFLINE}docker_image = "{image}"\ncpus = 1\n')
    cli.write("evalkit.yaml", {"sandbox": {"lend_cpus": False}})
    return names


class CutOffModel:
    """Gets two sums in three right, and counts to six. The second worker's trials never end."""

    def __init__(self):
        self.is_cut = self.is_back = False
        self.sums, self.agents = set(), set()
        """Those that the second worker has under way."""

    def __call__(self, asked):
        return self._count(asked) if asked.tools else self._add(asked)

    async def _add(self, asked):
        if (number := number_in(asked)) >= 12 and worker_of(asked) == 2:
            self.sums.add(number)
            await (never() if len(self.sums) > 1 else until(lambda: self.is_cut))
            return "Answer: -1" if number % 3 else right(asked)  # It would change the score.
        if number >= 12:
            await until(lambda: self.is_back)
        return right(asked) if number % 3 else "Answer: -1"

    async def _count(self, asked):
        if steps_done(asked) == 3 and worker_of(asked) == 2:
            self.agents.add(re.search(r"count-\w+", asked.prompt)[0])
            await until(lambda: self.is_cut)
            return bash("echo spoilt >> /app/log; sleep 1")
        return counting(asked, 6)


@pytest.mark.slow
def test_a_worker_is_cut_off_halfway_and_comes_back(cli, serve, base_image, docker_engine):
    cli.sums(24)
    names, model = write_agents_tasks(cli, base_image, 6, 6, 6, 7), CutOffModel()

    def is_halfway():
        trials = RunFolder(cli.folder / "run").trials.values()
        saved = [it for it in trials if it.is_saved and it.checkpoint.messages == 1 + 2 * 3]
        return len(saved) == 2 and sum(bool(it.grades) for it in trials) == 12 + 2

    def has_sandboxes():
        return any(containers_of(docker_engine, name) for name in names)

    with three_hosts(cli.folder) as (hosts, cluster):
        put_on_head(cli, hosts)
        server = inside(hosts.switch, serve, model, host=ENDPOINT_HOST)
        options = ("--ray", cluster.address, "--checkpoint-every", 1, "--trial-retries", 0)
        running = start_run(cli, ".", server, *options)
        wait_until(lambda: len(model.agents) == 2 and server.in_flight == 12 + 2 and is_halfway())
        assert len(model.sums) >= 2
        hosts.set_link(2, "cluster", "down")
        model.is_cut = True

        # By itself, and with the endpoint in reach, it hangs up and removes its sandboxes.
        wait_until(lambda: any(it.turn > 4 for it in server.requests if worker_of(it) == 2))
        wait_until(lambda: "worker-2 is lost" in running.err, 300)
        wait_until(lambda: not has_sandboxes() and server.in_flight == 12)
        spent = sum(worker_of(it) == 2 for it in server.requests)
        assert not cluster.has_left(2), "it was not Ray that stopped the work"

        hosts.set_link(2, "cluster", "up")
        wait_until(lambda: cluster.has_left(2), 300)
        model.is_back = True
        rows = cli.finish(running).rows
        wait_until(lambda: not cluster.copies())
    cli.network = None

    assert (rows["sums"]["score"], rows["terminal"]["score"]) == (pytest.approx(200 / 3), 75)
    assert rows["sums"]["incidents"] == {"reattempted": len(model.sums)}
    assert rows["terminal"]["incidents"] == {"resumed": 2}
    trials = Counter(it["task"] for it in cli("export", "run").lines if it["status"] == "graded")
    assert trials == Counter([*names, *(f"t{n}" for n in range(24))])
    assert sum(worker_of(it) == 2 for it in server.requests) == spent
    sums = Counter(number_in(it) for it in server.requests if not it.tools)
    assert sums == Counter([*range(24), *model.sums])
    for name in names:
        steps = [steps_done(it) for it in server.requests if name in it.prompt]
        assert [it for it in steps if it != 3] == [0, 1, 2, 4, 5, 6]
    assert KEY.encode() not in cli.stored_bytes()


@pytest.mark.slow
def test_workers_stop_with_a_driver_that_is_frozen_or_killed(
    cli, serve, base_image, docker_engine, shared_hosts
):
    hosts, cluster = shared_hosts
    put_on_head(cli, hosts)
    [name], hangs_at = write_agents_tasks(cli, base_image, 6), {2, 4}

    def script(asked):
        if (done := steps_done(asked)) in hangs_at:
            hangs_at.remove(done)
            return never()
        return counting(asked, 6)

    def is_at_rest():
        return not (server.in_flight or containers_of(docker_engine, name))

    server = inside(hosts.switch, serve, script, host=ENDPOINT_HOST)
    running = start_run(cli, ".", server, "--ray", cluster.address)
    wait_until(lambda: 2 not in hangs_at)
    running.send_signal(signal.SIGSTOP)
    try:
        wait_until(is_at_rest)
    finally:
        running.send_signal(signal.SIGCONT)
    wait_until(lambda: 4 not in hangs_at)
    assert list(map(steps_done, server.requests)) == [0, 1, 2, 2, 3, 4], "it was saved"
    running.send_signal(signal.SIGKILL)
    wait_until(lambda: is_at_rest() and not cluster.copies())
    row = cli.run(".", server, "--ray", cluster.address).row
    assert (row["score"], row["incidents"]) == (100, {"resumed": 1})


def test_workers_that_cannot_call_the_endpoint_are_named_with_the_fix(cli, serve, shared_hosts):
    hosts, cluster = shared_hosts
    put_on_head(cli, hosts)
    suite, ray = cli.sums(12), ("--ray", cluster.address)

    on_the_driver = inside(hosts.namespace(0), serve, right)
    said = words(cli.run(suite, on_the_driver, *ray, status=3).err)
    assert "No worker is left" in said and "On a worker, 127.0.0.1 is the worker itself" in said

    key = "sk-only-on-the-driver"

    def with_key(asked):
        is_right = asked.headers.get("Authorization") == f"Bearer {key}"
        return right(asked) if is_right else Refusal(401, "invalid API key")

    server = inside(hosts.switch, serve, with_key, host=ENDPOINT_HOST)
    said = words(cli.run(suite, server, *ray, status=3, EVALKIT_API_KEY=key).err)
    assert "set EVALKIT_API_KEY on each worker before `ray start`" in said
    assert "127.0.0.1" not in said and key.encode() not in cli.stored_bytes()

    server.script = right
    hosts.set_link(2, "models", "down")
    try:
        result = cli.run(suite, server, *ray)
    finally:
        hosts.set_link(2, "models", "up")
    assert (result.row["score"], result.row["graded"], result.row["incidents"]) == (100, 12, {})
    assert words(result.err).count("worker-2 gets no more trials") == 1
    assert "Nothing answers at" in words(result.err) and "worker-1" not in result.err


@pytest.mark.slow
def test_an_agent_program_on_a_worker_reaches_the_model(cli, serve, base_image, shared_hosts):
    """The worker shares its /tmp with neither the driver nor the engine."""
    hosts, cluster = shared_hosts
    put_on_head(cli, hosts)
    cli.write("agent.py", AGENT)
    command = "python3 {{ script }} {{ url }} {{ token }} < {{ prompt_file }} | sh"
    cli.write("agent.yaml", {"type": "program", "script": "agent.py", "command": command})
    cli.write("evalkit.yaml", {"sandbox": {"default_image": base_image}})
    for name in ("easy", "hard"):
        suite = write_task(cli, name, toml=f'{OFFLINE}docker_image = "{base_image}"')

    def script(asked):
        return "touch /tmp/done" if "easy" in asked.prompt else "true"

    server = inside(hosts.switch, serve, script, host=ENDPOINT_HOST)
    row = cli.run(suite, server, "--ray", cluster.address, "-a", "agent.yaml").row
    assert (row["score"], row["graded"], len(server.requests)) == (50, 2, 2)
