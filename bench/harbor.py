"""Compares evalkit with Harbor, on one Docker engine.

`python -m bench.harbor FOLDER` checks that the task folders in it get the same rewards.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from bench.bench import Bench
from evalkit.core.concurrency import all_of
from evalkit.core.environment import Environment, Network
from evalkit.sandbox.docker.backend import DockerBackend
from evalkit.sandbox.docker.engine import connect
from evalkit.sandbox.docker.network import Networks
from evalkit.sandbox.settings import SandboxSettings

HARBOR = os.environ.get("HARBOR", "harbor")
TRIVIAL_TASK = {
    "instruction.md": "Make the file /tmp/done.\n",
    "solution/solve.sh": "#!/bin/bash\ntouch /tmp/done\n",
    "tests/test.sh": "#!/bin/bash\n[ -e /tmp/done ] && echo 1 > /logs/verifier/reward.txt\n",
}


@dataclass(frozen=True)
class Run:
    seconds: float
    by_task: Mapping[str, Mapping[str, float]]

    def rewards(self, key: str) -> dict[str, float | None]:
        return {task: rewards.get(key) for task, rewards in self.by_task.items()}


@click.command(help=__doc__)
@click.argument("tasks", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--reward", default="reward", help="The key of reward.json to compare.")
@click.option("-n", "at_once", default=2)
def main(tasks: Path, reward: str, at_once: int) -> None:
    agree = True
    for agent in ("oracle", "nop"):
        ours = run_evalkit(tasks, agent, at_once, reward=reward).rewards(reward)
        theirs = run_harbor(tasks, agent, at_once).rewards(reward)
        for name in sorted(ours | theirs):
            print(f"{name:32} {agent:8} evalkit {ours.get(name)}  Harbor {theirs.get(name)}")
        agree &= ours == theirs and None not in ours.values()
    sys.exit(not agree)


def speed(bench: Bench, image: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files = TRIVIAL_TASK | {"task.toml": f'[environment]\ndocker_image = "{image}"\n'}
        tasks = write_tasks(Path(scratch), 12, files)
        runs = [run_evalkit(tasks, "oracle", 4) for _ in range(3)]
        ours, theirs = sorted(runs, key=lambda it: it.seconds)[1], run_harbor(tasks, "oracle", 4)
    if any(list(it.rewards("reward").values()) != [1] * 12 for it in (*runs, theirs)):
        sys.exit("A trivial task was not passed.")
    what = (
        f"Time for 12 task folders ({ours.seconds:.1f} s; Docker alone "
        f"{asyncio.run(time_engine_alone(image)):.1f} s), relative to Harbor's "
        f"({theirs.seconds:.1f} s)"
    )
    bench.report(what, ours.seconds / theirs.seconds, 1 / 12)
    call, exec_ = asyncio.run(time_tool_call(image))
    what = f"Time for one tool call ({call:.2f} ms), relative to docker exec's ({exec_:.0f} ms)"
    bench.report(what, call / exec_, 0.1)


def write_tasks(folder: Path, number: int, files: Mapping[str, str]) -> Path:
    for task in (folder / f"task-{n}" for n in range(number)):
        (task / "environment").mkdir(parents=True)
        for name, text in files.items():
            (task / name).parent.mkdir(parents=True, exist_ok=True)
            (task / name).write_text(text)
    return folder


def run_evalkit(
    tasks: Path, agent: str, at_once: int, *options: object, reward: str = "reward"
) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        benchmark, run = Path(scratch, "tasks.yaml"), Path(scratch, "run")
        data = {"path": str(tasks), "format": "harbor"}
        grader = {"type": "verifier", "reward": reward}
        benchmark.write_text(json.dumps({"name": "Tasks", "data": data, "grader": grader}))
        options = ("--suite", benchmark, "-a", agent, "-n", at_once, "-o", run, *options)
        seconds = timed(sys.executable, "-m", "evalkit", "run", *options)
        trials = output(sys.executable, "-m", "evalkit", "export", run, "--format", "jsonl")
        found = {}
        for trial in map(json.loads, trials.splitlines()):
            found[trial["task"]] = {**(trial["extras"] or {}), reward: trial["grade"]}
        return Run(seconds, found)


def run_harbor(tasks: Path, agent: str, at_once: int, *options: object) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        options = ("-p", tasks, "-a", agent, "-n", at_once, "-o", scratch, "-q", "-y", *options)
        seconds, found = timed(HARBOR, "run", *options), {}
        for path in Path(scratch).glob("*/*/result.json"):
            trial = json.loads(path.read_text())
            name = Path(trial["config"]["task"]["path"]).name
            found[name] = (trial["verifier_result"] or {}).get("rewards") or {}
            if trial["exception_info"]:
                print(name, trial["exception_info"]["exception_message"], file=sys.stderr)
        return Run(seconds, found)


async def time_engine_alone(image: str) -> float:
    """The least that any tool needs: to start 12 containers, run two commands, and remove them."""
    engine = connect()
    api, networks = engine.api, Networks(engine, SandboxSettings().subnets)
    host = api.create_host_config(network_mode=await networks.name(Network("public")))

    def use_container() -> None:
        container = api.create_container(image, ["sleep", "600"], host_config=host)
        try:
            api.start(container)
            for _ in range(2):
                api.exec_start(api.exec_create(container["Id"], ["true"])["Id"])
        finally:
            api.remove_container(container, force=True)

    started = time.perf_counter()
    try:
        await all_of([partial(engine.call, use_container)] * 12, at_once=8)
        return time.perf_counter() - started
    finally:
        await networks.close()
        engine.close()


async def time_tool_call(image: str) -> tuple[float, float]:
    """The medians in milliseconds, of the agent's shell and of `docker exec`."""
    backend = await DockerBackend.start(SandboxSettings())
    calls, execs = [], []
    async with backend.open(Environment(image), lambda *_: None) as sandbox:
        shell = sandbox.shell()
        container = (await shell.run("cat /etc/hostname", 60)).output.strip()
        for _ in range(31):
            started = time.perf_counter()
            await shell.run("/bin/true", 60)
            calls.append((between := time.perf_counter()) - started)
            output("docker", "exec", container, "/bin/true")
            execs.append(time.perf_counter() - between)
    await backend.close()
    return statistics.median(calls) * 1000, statistics.median(execs) * 1000


def timed(*argv: object) -> float:
    started = time.perf_counter()
    output(*argv)
    return time.perf_counter() - started


def output(*argv: object) -> str:
    variables = os.environ | {"HARBOR_TELEMETRY": "0"}
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, env=variables)
    if result.returncode:
        print(result.stderr or result.stdout, file=sys.stderr)
    return result.stdout


if __name__ == "__main__":
    main()
