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
from collections.abc import Callable
from pathlib import Path

import click

from bench.bench import Bench
from evalkit.core.environment import Environment
from evalkit.sandbox.docker.backend import DockerBackend
from evalkit.sandbox.settings import SandboxSettings

Rewards = dict[str, float | None]
HARBOR = os.environ.get("HARBOR", "harbor")
TRIVIAL_TASK = {
    "instruction.md": "Make the file /tmp/done.\n",
    "solution/solve.sh": "#!/bin/bash\ntouch /tmp/done\n",
    "tests/test.sh": "#!/bin/bash\n[ -e /tmp/done ] && echo 1 > /logs/verifier/reward.txt\n",
}


@click.command(help=__doc__)
@click.argument("tasks", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--reward", default="reward", help="The key of reward.json to compare.")
@click.option("-n", "at_once", default=2)
def main(tasks: Path, reward: str, at_once: int) -> None:
    agree = True
    for agent in ("oracle", "nop"):
        ours, theirs = (run(tasks, agent, at_once, reward) for run in (run_evalkit, run_harbor))
        for name in sorted(ours | theirs):
            print(f"{name:32} {agent:8} evalkit {ours.get(name)}  Harbor {theirs.get(name)}")
        agree &= ours == theirs and None not in ours.values()
    sys.exit(not agree)


def speed(bench: Bench, image: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files = TRIVIAL_TASK | {"task.toml": f'[environment]\ndocker_image = "{image}"\n'}
        for number in range(12):
            Path(scratch, f"task-{number}", "environment").mkdir(parents=True)
            for name, text in files.items():
                path = Path(scratch, f"task-{number}", name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
        ours, theirs = (time_run(run, Path(scratch)) for run in (run_evalkit, run_harbor))
    what = f"Time for 12 task folders ({ours:.1f} s), relative to Harbor's ({theirs:.1f} s)"
    bench.report(what, ours / theirs, 0.125)
    call, exec_ = asyncio.run(time_tool_call(image))
    what = f"Time for one tool call ({call:.2f} ms), relative to docker exec's ({exec_:.0f} ms)"
    bench.report(what, call / exec_, 0.1)


def run_evalkit(tasks: Path, agent: str, at_once: int, reward: str) -> Rewards:
    with tempfile.TemporaryDirectory() as scratch:
        benchmark, run = Path(scratch, "tasks.yaml"), Path(scratch, "run")
        data = {"path": str(tasks), "format": "harbor"}
        grader = {"type": "verifier", "reward": reward}
        benchmark.write_text(json.dumps({"name": "Tasks", "data": data, "grader": grader}))
        options = ("--suite", benchmark, "-a", agent, "-n", at_once, "-o", run)
        output(sys.executable, "-m", "evalkit", "run", *options)
        trials = output(sys.executable, "-m", "evalkit", "export", run, "--format", "jsonl")
        return {trial["task"]: trial["grade"] for trial in map(json.loads, trials.splitlines())}


def run_harbor(tasks: Path, agent: str, at_once: int, reward: str) -> Rewards:
    with tempfile.TemporaryDirectory() as scratch:
        output(HARBOR, "run", "-p", tasks, "-a", agent, "-n", at_once, "-o", scratch, "-q", "-y")
        found: Rewards = {}
        for path in Path(scratch).glob("*/*/result.json"):
            trial = json.loads(path.read_text())
            name = Path(trial["config"]["task"]["path"]).name
            found[name] = ((trial["verifier_result"] or {}).get("rewards") or {}).get(reward)
            if trial["exception_info"]:
                print(name, trial["exception_info"]["exception_message"], file=sys.stderr)
        return found


def time_run(run: Callable[[Path, str, int, str], Rewards], tasks: Path) -> float:
    started = time.perf_counter()
    if list(run(tasks, "oracle", 4, "reward").values()) != [1] * 12:
        sys.exit(f"{run.__name__} did not pass every task.")
    return time.perf_counter() - started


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


def output(*argv: object) -> str:
    variables = os.environ | {"HARBOR_TELEMETRY": "0"}
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, env=variables)
    if result.returncode:
        print(result.stderr or result.stdout, file=sys.stderr)
    return result.stdout


if __name__ == "__main__":
    main()
