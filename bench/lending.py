"""Sixteen agents that each declare all the CPUs, and wait for the model nine tenths of the time."""

import json
import os
import sys
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from bench.bench import Bench
from bench.harbor import Run, run_evalkit, run_harbor, write_tasks
from bench.server import AGENT_REPLIES

_AGENTS, _COMMANDS = 16, AGENT_REPLIES - 1
# A fixed amount of work for each CPU, which takes a second or less.
_WORK = """\
start=$(date +%s%N)
for _ in $(seq {cpus}); do python3 -c 'for _ in range(30_000_000): pass' & done; wait
echo $(($(date +%s%N) - start)) >> /tmp/times
"""
_TEST = f"""\
#!/bin/bash
awk '{{ sum += $1 }} END {{ printf "{{\\"reward\\": %d, \\"command\\": %f}}", NR == {_COMMANDS}, \\
  sum / NR / 1e9 }}' /tmp/times > /logs/verifier/reward.json
"""
# Harbor's own agents install programs from the web, so this one does what `tool-loop` does.
_HARBOR_AGENT = """\
import json, os, httpx
from harbor.agents.nop import NopAgent


class Loop(NopAgent):
    async def run(self, instruction, environment, context):
        messages = [{"role": "user", "content": instruction}]
        tools = [{"type": "function", "function": {"name": "bash"}}]
        async with httpx.AsyncClient(base_url=os.environ["BENCH_URL"], timeout=None) as client:
            while True:
                body = {"model": self.model_name, "messages": messages, "tools": tools}
                reply = (await client.post("chat/completions", json=body)).json()
                messages.append(message := reply["choices"][0]["message"])
                if "tool_calls" not in message:
                    return
                arguments = json.loads(message["tool_calls"][0]["function"]["arguments"])
                result = await environment.exec(arguments["command"])
                messages.append({"role": "tool", "content": result.stdout})
"""


def speed(bench: Bench, image: str) -> None:
    cpus = len(os.sched_getaffinity(0))
    files = {
        "instruction.md": "Work.\n",
        "task.toml": f"[environment]\ncpus = {cpus}\nmemory_mb = 512\n",
        "environment/Dockerfile": f"FROM {image}\nWORKDIR /app\nCOPY work.sh .\n",
        "environment/work.sh": _WORK.format(cpus=cpus),
        "tests/test.sh": _TEST,
    }
    few = write_tasks(bench.folder / "few-agents", 3, files)
    many = write_tasks(bench.folder / "many-agents", _AGENTS, files)

    def ours(tasks: Path, model: str, *, lends: bool) -> Run:
        config = bench.folder / "lending.yaml"
        config.write_text(json.dumps({"sandbox": {"lend_cpus": lends}}))
        options = ("--base-url", bench.url, "-m", model, "--config", config)
        return run_evalkit(tasks, "tool-loop", _AGENTS, *options)

    def harbors(tasks: Path, model: str) -> Run:
        (bench.folder / "loop_agent.py").write_text(_HARBOR_AGENT)
        with patch.dict(os.environ, PYTHONPATH=str(bench.folder), BENCH_URL=bench.url):
            return run_harbor(tasks, "loop_agent:Loop", _AGENTS, "-m", model)

    waiting = 9 * _COMMANDS * _command_seconds(ours(few, "agent-0", lends=False))
    model = f"agent-{waiting / AGENT_REPLIES:.2f}"
    one_at_a_time = ours(many, model, lends=False)
    in_series, alone = one_at_a_time.seconds, _command_seconds(one_at_a_time)
    our_run, their_run = ours(many, model, lends=True), harbors(many, model)
    share = waiting / (waiting + _COMMANDS * alone)
    what = (
        f"Time for {_AGENTS} agents that wait {share:.1%} ({our_run.seconds:.1f} s), relative to "
        f"one at a time ({in_series:.0f} s). Harbor: {their_run.seconds / in_series:.3f} "
        f"({their_run.seconds:.0f} s)"
    )
    bench.report(what, our_run.seconds / in_series, 1 / 6)
    slowest = max(it["command"] for it in our_run.by_task.values())
    what = (
        f"Time for their commands, relative to one alone ({alone:.2f} s). The slowest agent's: "
        f"{slowest / alone:.2f}. Harbor: {_command_seconds(their_run) / alone:.1f}"
    )
    bench.report(what, _command_seconds(our_run) / alone, 1.2)


def _command_seconds(run: Run) -> float:
    if set(run.rewards("reward").values()) != {1}:
        sys.exit(f"An agent did not run its commands: {run.by_task}")
    return fmean(it["command"] for it in run.by_task.values())
