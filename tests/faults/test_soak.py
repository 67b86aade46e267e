"""A server that fails in every way, and an evalkit that is killed again and again."""

import asyncio
import json
import random
import re
import signal
import time
from collections import Counter

import pytest

from evalkit.store.folder import RunFolder
from tests.support.cli import number_in, wait_until
from tests.support.long_task import OFFLINE, counting, write_long_task
from tests.support.server import Raw, Refusal, Reply, frame

# What a fault leaves behind would be graded otherwise than the real reply.
BAIT = "Answer: 0.5"
FAULTS = {
    "429": Refusal(429, headers={"Retry-After": "0"}),
    "500": Refusal(500),
    "503": Refusal(503),
    "page": Raw(b"<html><h1>502 Bad Gateway</h1></html>", 502, "text/html"),
    "page as a reply": Raw(b"<html>Please sign in</html>", 200, "text/html"),
    "reset": Reply(is_reset=True),
    "stall": Reply(BAIT, silence=600),
    "cut": Reply(BAIT, is_cut=True),
    "no finish": Reply(BAIT, finish=None),
    "broken JSON": Raw(frame({"choices": [{"delta": {"content": BAIT}}]}) + b'data: {"choi\n\n'),
    "interrupted": Reply(BAIT, finish="server_interrupted"),
}


def model(asked):
    number = number_in(asked)
    return Reply(f"Answer: {number + (number % 7 > 1)}", reasoning="Adding.")


def judge(asked):
    number = int(re.search(r"(\d+) \+ 1", asked.prompt)[1])
    return json.dumps({"reasoning": "So.", "correct": f"Answer: {number + 1}" in asked.prompt})


def outcome(cli, run):
    keys = ("benchmark", "task", "repeat", "grade", "reply")
    return [[trial[key] for key in keys] for trial in cli("export", run).lines]


@pytest.mark.parametrize(
    ("trials", "kills"), [(600, 5), pytest.param(10_000, 50, marks=pytest.mark.soak)]
)
def test_faults_and_kills_change_no_score(cli, serve, trials, kills):
    faults, timing, seen = random.Random(1), random.Random(2), Counter()
    stored, paid_again = set(), []

    def answering(asked):
        return (judge if asked.body["model"] == "judge" else model)(asked)

    def failing(asked):
        if asked.body["model"] != "judge":
            row = "judged" if asked.messages[0]["role"] == "system" else "sums"
            paid_again.extend({(row, f"t{number_in(asked)}")} & stored)
        if faults.random() < 0.2:
            seen[name := faults.choice(list(FAULTS))] += 1
            return FAULTS[name]
        return answering(asked)

    def command(server, output):
        endpoint = {"base_url": server.url, "timeout": 2}
        endpoints = {"default": endpoint, "judge": endpoint}
        cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": {"default": "judge"}})
        return ("run", "--suite", ".", "-n", 64, "--retries", 20, "--json", "-o", output)

    cli.sums(trials // 2), cli.sums(trials // 2, "judged", grader="judge", system="Judged.")
    clean = cli(*command(serve(answering), "clean")).rows
    server = serve(failing)
    for kill in range(kills):
        process, goal = cli.start(*command(server, "run")), timing.randint(1, 2 * trials // kills)
        if kill % 5 == 0:  # while it starts up, reads the folder or writes the manifest
            time.sleep(timing.uniform(0, 1))
        else:
            goal += len(server.requests)
            wait_until(lambda goal=goal: len(server.requests) >= goal)
        process.send_signal(signal.SIGKILL)
        cli.finish(process, -signal.SIGKILL)
        server.drain()
        if (cli.folder / "run/manifest.json").exists():
            known = RunFolder(cli.folder / "run").trials.items()
            now = {(key.row, key.task) for key, it in known if it.attempt_offset is not None}
            assert now >= stored
            stored |= now
    final = cli(*command(server, "run")).rows
    assert 0 < len(stored) < trials and seen.keys() == FAULTS.keys() and not paid_again
    for key in ("score", "ci95", "graded", "errors"):
        assert [row[key] for row in final.values()] == [row[key] for row in clean.values()]
    assert outcome(cli, "run") == outcome(cli, "clean")
    kinds = Counter(record.kind for record in RunFolder(cli.folder / "run").records())
    assert kinds["attempted"] == kinds["graded"] == trials


@pytest.mark.soak
def test_kills_change_no_agents_score_and_lose_no_count(cli, serve, agents):
    trials, kills, steps, timing = 200, 30, 8, random.Random(3)
    for number in range(trials):
        benchmark = write_long_task(cli, steps, f"t{number}", f"{OFFLINE}cpus = 0.25\n")

    def task_of(asked):
        return int(re.search(r"Do t(\d+)", asked.prompt)[1])

    async def script(asked):
        await asyncio.sleep(0.2)
        return counting(asked, steps - (task_of(asked) % 5 == 0))  # A fifth stop a step early.

    def command(server, output):
        where = ("--base-url", server.url, "--json", "-o", output)
        return ("run", "--suite", benchmark, "--checkpoint-every", 1, *where)

    clean, server = cli(*command(serve(script), "clean")).row, serve(script)
    kills_met = Counter()
    for _ in range(kills):
        first = len(server.requests)
        goal = first + timing.randint(1, 3 * trials * steps // (2 * kills))
        process = cli.start(*command(server, "run"))
        wait_until(lambda goal=goal: len(server.requests) >= goal)
        time.sleep(timing.uniform(0, 0.3))
        process.send_signal(signal.SIGKILL)
        cli.finish(process, -signal.SIGKILL)
        server.drain()
        kills_met.update(set(map(task_of, server.requests[first:])))
    final = cli(*command(server, "run")).row
    assert final["score"] == clean["score"] == 80 and outcome(cli, "run") == outcome(cli, "clean")
    assert final["incidents"]["resumed"] > kills and not (cli.folder / "run/checkpoints").exists()
    served = Counter(map(task_of, server.requests))
    for key, trial in RunFolder(cli.folder / "run").trials.items():
        number = int(key.task[1:])
        assert 0 <= 15 * served[number] - trial.usage["model"].tokens <= 15 * kills_met[number]
    print(final["incidents"], f"{final['usage']['model']['calls']} of {served.total()} calls")
