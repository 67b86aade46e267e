"""An agent holds its CPUs only while its sandbox works, and every command has them."""

import asyncio
import json
import os
import signal
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace

import pytest

from evalkit.core.clock import AgentClock
from evalkit.core.environment import Resources
from evalkit.core.errors import ContextOverflow
from evalkit.endpoint.model import Clients, Role
from evalkit.endpoint.request import Limits
from evalkit.endpoint.settings import EndpointSettings
from evalkit.execution.calls import Conversation, TrialModel
from evalkit.execution.cpus import Cpus
from evalkit.execution.lending import Lender, MainThread
from evalkit.sandbox.load import Activity, LoadMeter
from evalkit.store.activity import read_activity
from tests.support.agents import finish, shell
from tests.support.calls import HELLO
from tests.support.cli import wait_until
from tests.support.docker import BASE_IMAGE
from tests.support.server import Call, Reply
from tests.support.slow import slow_after
from tests.support.tasks import write_task
from tests.support.watching import start_run, wait_for_running

ALL_CPUS = f"environment.cpus = {len(os.sched_getaffinity(0))}\n"
REWARD = "/logs/verifier/reward.txt"
SPIN_UNTIL_TOLD = "until [ -e /tmp/enough ]; do :; done"
docker_only = pytest.mark.parametrize("system", ["docker"], indirect=True)


def running_now(cli):
    return activity.running if (activity := read_activity(cli.folder / "run")) else []


def serve_lender_last(cli, serve):
    """The lender's reply comes only once the borrower's tests have the CPUs."""

    async def script(asked):
        while len(server.requests) < 2 or ("Do lender" in asked.prompt and not is_testing(cli)):
            await asyncio.sleep(0.05)
        return "Done."

    server = serve(script)
    return server


def is_testing(cli):
    return any(it.phase == "grading" for it in running_now(cli))


def timed(name, seconds=0.2):
    return f"echo {name} $(date +%s.%N) $(sleep {seconds}; date +%s.%N) >> /tmp/spans"


@pytest.mark.parametrize("harness", slow_after(1, ["tool-loop", "claude-code", "codex"]))
def test_agents_that_each_declare_all_cpus_wait_together_and_work_in_turn(
    cli, serve, agents, harness
):
    arrived, spans = set(), []

    async def script(asked):
        if not asked.tools or asked.turn == 2:
            return finish(asked)
        arrived.add(asked.number)
        while len(arrived) < 3:  # No reply would ever come if they ran one after another.
            await asyncio.sleep(0.02)
        return shell(asked, timed("command"))

    test = f"{timed('tests')}; cp /tmp/spans /logs/verifier/spans"
    suite = write_task(cli, "a", test, ALL_CPUS)
    row = cli.run(suite, serve(script), "-a", harness, "-k", 3).row
    assert (row["score"], row["incidents"]) == (100, {})
    for repeat in range(3):
        shown = cli("show", "run", "a", "--repeat", repeat, "--file", "verifier/spans").out
        spans += [tuple(map(float, line.split()[1:])) for line in shown.splitlines()]
    assert len(spans) == 9
    assert all(end < start for (_, end), (start, _) in pairwise(sorted(spans)))


@pytest.mark.parametrize("why", ["it is switched off", "it could miss the deadline"])
def test_agents_keep_their_cpus_if(cli, serve, why):
    async def script(asked):
        await asyncio.sleep(1)
        return "Done."

    is_off = why == "it is switched off"
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap", "lend_cpus": not is_off}})
    options = () if is_off else ("--deadline", "2h", "--checkpoint-every", "off")
    server = serve(script)
    cli.run(write_task(cli, "a", "true", ALL_CPUS), server, "-k", 2, *options)
    assert (len(server.requests), server.most_in_flight) == (2, 1)


def test_a_wait_for_cpus_is_not_the_trials_time(cli, serve):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})
    is_borrowed = asyncio.Event()

    async def script(asked):
        if "Do lender" in asked.prompt:
            await is_borrowed.wait()
            await asyncio.sleep(0.5)
            return "Done."
        is_borrowed.set()
        return "Done."

    write_task(cli, "lender", "true", f"{ALL_CPUS}agent.timeout_sec = 900")  # So it goes first.
    suite = write_task(cli, "borrower", "sleep 5", f"{ALL_CPUS}agent.timeout_sec = 600")
    cli.run(suite, serve(script))
    seconds = {it["task"]: it["seconds"] for it in cli("export", "run").lines}
    assert seconds["lender"] < seconds["borrower"] - 2


def test_a_trial_whose_reply_waits_shows_as_paused_and_a_stop_leaves_that_time_out(cli, serve):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})

    write_task(cli, "lender", "true", ALL_CPUS)
    suite = write_task(cli, "borrower", "sleep 500", ALL_CPUS)
    running = start_run(cli, suite, serve_lender_last(cli, serve))
    wait_for_running(cli.folder / "run", ("lender", 0, "paused", 1), ("borrower", 0, "grading", 1))
    first = {it.task: it.seconds for it in running_now(cli)}
    wait_until(lambda: any(it.seconds > first[it.task] + 1.5 for it in running_now(cli)))
    assert {it.task: it.seconds for it in running_now(cli)}["lender"] == first["lender"]
    running.send_signal(signal.SIGTERM)
    cli.finish(running, 143)
    records = map(json.loads, (cli.folder / "run/trials.jsonl").read_text().splitlines())
    assert (
        0 < sum(it["seconds"] for it in records if it["task"] == "lender") < first["lender"] + 0.2
    )


@pytest.mark.slow
def test_a_steps_separate_tests_get_more_cpus_than_their_agent_declares(cli, serve, agents):
    """Agents of one CPU can work side by side. Their tests, of all CPUs, cannot."""
    test = f"#!/bin/sh\n{timed('tests', 1)}; cp /tmp/spans /logs/verifier; echo 1 > {REWARD}"
    toml = f"""environment.cpus = 1
[verifier]
environment_mode = "separate"
{ALL_CPUS}
[[steps]]
name = "only"
"""
    files = {"steps/only/instruction.md": "Do it.", "tests/test.sh": test}
    suite = write_task(cli, "a", toml=toml, **files)
    assert cli.run(suite, serve(lambda _: "Done."), "-k", 2).row["score"] == 100
    file = ("--file", "steps/only/verifier/spans")
    shown = (cli("show", "run", "a", "--repeat", repeat, *file).out for repeat in (0, 1))
    (_, end), (start, _) = sorted(tuple(map(float, it.split()[1:])) for it in shown)
    assert end < start


@pytest.mark.slow
def test_an_agent_keeps_its_cpus_for_subagents_that_outlast_its_final_reply(cli, serve, agents):
    seen = []

    async def until(event):
        while event not in seen:
            await asyncio.sleep(0.02)

    async def script(asked):
        if not asked.tools:
            return "A title."
        if "Do other" in asked.prompt:
            seen.append(f"other's call {asked.turn}")
            await until("the subagent's last call")
            return finish(asked) if asked.turn else shell(asked, "true")
        if "Do main" in asked.prompt:
            await until("other's call 0")
            seen.append(f"main's call {asked.turn}")
            task = {"description": "Help", "prompt": "Help.", "run_in_background": True}
            return "Done." if asked.turn else Reply(calls=[Call("Agent", task)])
        if not asked.turn:
            await until("main's call 1")
            return shell(asked, "true", silence=0.5)
        seen.append("the subagent's last call")
        await asyncio.sleep(2)
        seen.append("its reply")
        return "Helped."

    write_task(cli, "main", "true", ALL_CPUS)
    cli.run(write_task(cli, "other", "true", ALL_CPUS), serve(script), "-a", "claude-code")
    assert seen.index("its reply") < seen.index("other's call 1")


@pytest.mark.slow
def test_a_reply_that_a_program_gives_up_on_while_it_waits_is_an_incident(cli, serve, agents):
    program = """python3 - <<'END'
import http.client, json, time
def ask(text):
    gateway = http.client.HTTPConnection("{{ url }}".removeprefix("http://"))
    body = json.dumps({"messages": [{"role": "user", "content": text}]})
    gateway.request("POST", "/v1/chat/completions", body, {"x-api-key": "{{ token }}"})
    return gateway
first = ask(open("{{ prompt_file }}").read())
first.getresponse()  # A heartbeat, or the reply.
first.close()
ask("Again.").getresponse().read()
END"""

    write_task(cli, "lender", "true", ALL_CPUS)
    suite = write_task(cli, "borrower", "sleep 15", ALL_CPUS)
    harness = cli.write("own.yaml", {"type": "program", "command": program})
    cli.run(suite, serve_lender_last(cli, serve), "-a", harness)
    found = {it["task"]: it["incidents"] for it in cli("export", "run").lines}
    assert found == {"lender": ["starved"], "borrower": []}


@pytest.fixture
def agent(open_sandbox):
    """An agent in its turn, with the only CPU there is."""

    @asynccontextmanager
    async def start(**environment):
        cpus, clock, pauses = Cpus(), AgentClock(), []
        cpus.size, lender = 1, Lender(clock, pauses.append)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            sandbox = await enter(open_sandbox(resources=Resources(cpus=1), **environment))
            claim, meter = await enter(cpus.claim(1)), await LoadMeter.start(sandbox)
            await enter(asyncio.timeout(120))
            await enter(lender.lending(claim, Activity(sandbox), meter, MainThread()))
            await enter(clock.limit(900))

            async def call(reply):
                async with lender.calling():
                    await reply

            yield SimpleNamespace(sandbox=sandbox, cpus=cpus, clock=clock, call=call, pauses=pauses)

    return start


async def borrowed(cpus):
    stack = AsyncExitStack()
    await stack.enter_async_context(cpus.claim(1))
    return stack


async def is_still_waiting(task, seconds=0.5):
    return not (await asyncio.wait([task], timeout=seconds))[0]


@pytest.mark.anyio
@docker_only
@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_reply_or_a_refusal_waits_for_the_cpus_with_the_clock_stopped(agent, is_refused):
    async with agent() as it:
        calling = asyncio.create_task(it.call(reply := asyncio.Future()))
        async with await borrowed(it.cpus):
            reply.set_exception(ContextOverflow("full")) if is_refused else reply.set_result(None)
            await asyncio.sleep(0.01)
            used = it.clock.used
            assert await is_still_waiting(calling)
            assert (it.clock.used, it.pauses) == (used, [True])
        await asyncio.wait([calling])
        assert bool(calling.exception()) == is_refused
        assert it.pauses == [True, False]


@pytest.mark.anyio
async def test_work_in_the_background_keeps_the_cpus_and_an_idle_server_does_not(agent, has_cgroup):
    async with agent() as it:
        await it.sandbox.run(f"sleep 900 & ({SPIN_UNTIL_TOLD}) &")
        calling = asyncio.create_task(it.call(reply := asyncio.Future()))
        borrowing = asyncio.create_task(borrowed(it.cpus))
        assert await is_still_waiting(borrowing)
        await it.sandbox.run("touch /tmp/enough")
        await (await borrowing).aclose()
        reply.set_result(None)
        await calling


@pytest.mark.anyio
@docker_only
async def test_work_in_a_sidecar_keeps_the_cpus(agent, compose, tmp_path):
    spin = f"{SPIN_UNTIL_TOLD}; sleep 900"
    services = f"{{main: {{}}, db: {{image: {BASE_IMAGE}, command: [sh, -c, '{spin}']}}}}"
    (file := tmp_path / "compose.yaml").write_text(f"services: {services}")
    async with agent(compose=file, image=BASE_IMAGE) as it:
        calling = asyncio.create_task(it.call(reply := asyncio.Future()))
        borrowing = asyncio.create_task(borrowed(it.cpus))
        assert await is_still_waiting(borrowing, 1.5)
        await it.sandbox.service("db").run("touch /tmp/enough")
        await (await borrowing).aclose()
        reply.set_result(None)
        await calling


@pytest.mark.anyio
@docker_only
async def test_work_that_wakes_gives_way_until_it_has_the_cpus_back(
    agent, docker_engine, eventually
):
    async def has_shares(number):
        details = docker_engine.inspect_container(it.sandbox.name)
        return details["HostConfig"]["CpuShares"] == number

    async with agent() as it:
        await it.sandbox.run(f"mkfifo /tmp/wake; (read _ < /tmp/wake; {SPIN_UNTIL_TOLD}) &")
        calling = asyncio.create_task(it.call(reply := asyncio.Future()))
        async with await borrowed(it.cpus):
            await it.sandbox.run("echo > /tmp/wake")
            await eventually(lambda: has_shares(100))
            used = it.clock.used
            await asyncio.sleep(0.3)
            assert it.clock.used == used
        await eventually(lambda: has_shares(1024))
        borrowing = asyncio.create_task(borrowed(it.cpus))
        assert await is_still_waiting(borrowing)
        borrowing.cancel()
        reply.set_result(None)
        await calling


@pytest.mark.anyio
async def test_a_caller_that_tires_of_the_wait_and_asks_again_gets_the_same_reply(serve):
    @asynccontextmanager
    async def held_back():
        yield
        has_reply.set()
        await asyncio.Event().wait()

    server, has_reply = serve(lambda asked: f"Draw {asked.number}."), asyncio.Event()
    settings = EndpointSettings(base_url=server.url)
    role = Role(
        name="model",
        model="m",
        settings=settings,
        key_variable="NO_SUCH_KEY",
        sampling={},
        protocol={},
        address=server.url,
        limits=Limits({}, None),
    )
    channel = SimpleNamespace(send=lambda event: None, check_budget=lambda: None)
    clients, conversation = Clients(0), Conversation("model", channel)
    model = TrialModel(role, clients, conversation, channel, is_confidential=False)
    model.calling = held_back
    first = asyncio.create_task(model.complete(HELLO))
    await has_reply.wait()
    first.cancel()
    await asyncio.wait([first])
    model.calling = nullcontext
    assert model.has_undelivered
    replies = [(await model.complete(HELLO)).message.text for _ in range(2)]
    assert not model.has_undelivered
    await clients.close()
    assert replies == ["Draw 0.", "Draw 1."]


@pytest.mark.anyio
@docker_only
async def test_an_agent_that_is_cut_off_in_a_call_gets_the_cpus_back_for_its_tests(agent):
    async def run():
        async with agent() as it:
            calling = asyncio.create_task(it.call(asyncio.Future()))
            loan.set_result(await borrowed(it.cpus))
            calling.cancel()

    loan = asyncio.Future()
    running = asyncio.create_task(run())
    async with await loan:
        assert await is_still_waiting(running, 1.5)
    await running


def test_a_container_starts_while_its_trial_waits_for_a_slot(cli, serve, agents, docker_engine):
    def containers():
        return docker_engine.containers(filters={"label": "evalkit.task=ahead"})

    async def script(asked):
        async with asyncio.timeout(60):
            while asked.number == 0 and len(containers()) < 2:
                await asyncio.sleep(0.05)
        return "Done."

    server = serve(script)
    assert cli.run(write_task(cli, "ahead", "true"), server, "-k", 2, "-n", 1).row["score"] == 100
    assert (server.most_in_flight, containers()) == (1, [])
