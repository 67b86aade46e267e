"""`evalkit run --suite coding` as a user runs it: Claude Code, Docker, a kill and a resume."""

import re
import signal

from tests.support import benchcad, posttrain, programbench
from tests.support.agents import following
from tests.support.cli import wait_until
from tests.support.docker import SANDBOX
from tests.support.tasks import write_task

SEPARATE = """artifacts = ["/tmp/done"]
[verifier]
environment_mode = "separate"
"""
HOOKED = """[verifier]
environment_mode = "separate"
collect = [{command = "cp /tmp/done /logs/artifacts/model.patch"}]
"""


def write_data(cli, calculator):
    write_task(cli, "easy", toml=SEPARATE, folder="terminal")
    write_task(cli, "hard", toml=SEPARATE, folder="terminal")
    write_task(cli, "hard", toml=SEPARATE, folder="science/physics/optics")
    write_task(cli, "easy", folder="marathon")
    write_task(cli, "easy", "test -e /logs/artifacts/model.patch", HOOKED, folder="deepswe")
    posttrain.write_cell(cli, "aime2025", "small", baseline=0.1)
    benchcad.cache_prompts(cli)
    slab = {"slab_000002": benchcad.PARTS["slab_000002"]}
    return {
        "terminal-bench": "terminal",
        "terminal-bench-science": "science",
        "swe-marathon": "marathon",
        "benchcad": benchcad.write_parts(cli.folder / "parts"),
        "benchcad-tools": benchcad.write_parts(cli.folder / "slab", slab),
        "program-bench": calculator.tasks,
        "deepswe": "deepswe",
        "posttrain-bench": posttrain.write_cell(cli, "gsm8k", "large"),
        "kimi-code-bench": "marathon",
    }


def test_the_coding_suite_is_killed_halfway_and_resumed(cli, agents, serve):
    calculator = programbench.Calculator(cli)
    calculator.correct_names()
    commands = {
        "Do easy.": "touch /tmp/done",
        "Do hard.": "true",
        "Train small": "true",
        "Train large": posttrain.training(0.9),
        "target.png": f"echo '{benchcad.CUBE}' > answer.py",
        "./compile.sh": calculator.command("correct"),
    }

    def model(asked):
        if asked.prompt.strip() == benchcad.USER_PROMPT:
            return benchcad.fenced(benchcad.CUBE)
        return following(*(line for cue, line in commands.items() if cue in asked.prompt))(asked)

    server, judge = serve(model), serve(lambda asked: posttrain.verdict())
    images = SANDBOX["images"] | programbench.IMAGES
    config = {
        "endpoints": {"DeepSeek-V4.1-Flash-1017": {"base_url": judge.url}},
        "judges": {"DeepSeek-V4.1-Flash-1017": "DeepSeek-V4.1-Flash-1017"},
        "sandbox": SANDBOX | {"images": images},
        "data": {row: str(path) for row, path in write_data(cli, calculator).items()},
    }
    cli.write("evalkit.yaml", config)
    command = ("run", "--suite", "coding", "--base-url", server.url, "-o", "run", "-k", 1, "-n", 2)
    first = cli.start(*command, "--fit-to-host")
    records = cli.folder / "run/trials.jsonl"
    wait_until(lambda: records.exists() and records.read_text().count('"graded"') >= 6, 600)
    first.send_signal(signal.SIGKILL)
    cli.finish(first, -signal.SIGKILL)
    result = cli(*command, "--fit-to-host")

    assert 6 <= int(re.search(r"Reused (\d+) trials", result.err)[1]) < 13
    assert records.read_text().count('"graded"') == 13
    ours = {name: cells[0].partition(" [")[0] for name, cells in result.table.items()}
    assert list(ours.items()) == [
        ("Benchmark", "kimi-k3.1-pro (measured)"),
        ("**Coding**", ""),
        ("Terminal-Bench 4.0", "50.0"),
        ("Terminal-Bench-Science 0.1", "0.0"),
        ("SWE Marathon v1.1", "100.0"),
        ("BenchCAD w/o tools", "44.3"),
        ("BenchCAD w/ tools", "26.2"),
        ("Program Bench", "100.0"),
        ("DeepSWE v1.1", "100.0"),
        ("PostTrain Bench v1.2", "33.4"),  # (0.2448 * 10 + 0.1011 * 90) / 0.3459
        ("Kimi Code Bench 2.0 (Internal)", "100.0"),
        ("Kimi Code Bench 3.0 Long-horizon (Internal)", "—"),
    ]
    assert result.table["Program Bench"][1:] == ["31.5", "53.5", "50.0", "65.0", "29.1", "19.0"]
    assert "the user's own tasks" in result.out and "its tasks are unpublished" in result.out
