"""Runs for the viewer's tests, each set with a written viewer in `site`."""

import json
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tests.support.agents import finish, shell
from tests.support.builds import like_vllm
from tests.support.cli import number_in, right, wait_until
from tests.support.server import Refusal, Reply, ScriptedServer
from tests.support.tasks import write_task

WRONG_BY_NIGHT = [4, 5, 4, 3, 4, 4, 5, 4, 4, 3, 4, 5, 4, 4]
"""Of 40 sums, the first few are answered wrongly. The last night also cuts the last twelve."""
CARD = {
    "title": "A card",
    "models": [{"name": "Flagship"}, {"name": "Rival"}],
    "sections": [
        {
            "rows": [
                {"id": "sums", "name": "Sums", "scores": {"Flagship": "90.0", "Rival": "90.0"}},
                {
                    "id": "slips",
                    "name": "Slips",
                    "lower_is_better": True,
                    "scores": {"Flagship": "10.0"},
                },
                {"id": "twice", "name": "Twice", "scores": {"Flagship": "75.0 / 50.0"}},
            ]
        }
    ],
}


def write_nights(cli):
    """Fourteen nights of March 2026, a small sample on the 6th, and an outage on the 10th.

    All their folders are named `run`. Only the first has the row `retired`.
    """
    rows = [
        {
            "id": f"t{n}",
            "question": f"{n} + 1",
            "answer": str(n + 1),
            "size": "low" if n < 20 else "high",
        }
        for n in range(40)
    ]
    cli.sums(40, data={"path": "grouped.jsonl", "id": "id", "group": "size"})
    cli.write("grouped.jsonl", rows)
    # A grade of 1 is a slip here, and the model makes one in 16 of 20 tasks.
    cli.sums(20, "slips", lower_is_better=True, prompt="Slip: {{ question }}")
    cli.sums(4, "twice", repeats=2, metric=["pass@2", "mean"], prompt="Twice: {{ question }}")
    cli.sums(2, "retired")
    cli.write("card.yaml", CARD)
    night = 0

    def model(asked):
        if night is None:
            return Refusal(500, "out of memory")
        wrong = (
            4 if "Slip" in asked.prompt else 1 if "Twice" in asked.prompt else WRONG_BY_NIGHT[night]
        )
        if night == 13 and number_in(asked) >= 28:
            return Reply("Let me think about that for", finish="length")
        return f"It is night {night + 1}. " + (
            "Answer: -1" if number_in(asked) < wrong else right(asked)
        )

    def run(name, day, hour, *options, status=0):
        where = ("--base-url", server.url, "-o", f"{name}/run", "--retries", 0)
        cli("run", "-s", "sums.yaml", *where, *options, status=status)
        _date(cli.folder / name / "run", datetime(2026, 3, day, hour, tzinfo=UTC))

    with closing(ScriptedServer(model, **like_vllm("/weights/bf16"))) as server:
        others = {0: ["retired"], 12: ["slips", "twice"], 13: ["slips", "twice"]}
        for night in range(14):
            server.models[0]["root"] = "/weights/bf16" if night < 13 else "/weights/fp4"
            suites = [it for row in others.get(night, ()) for it in ("-s", f"{row}.yaml")]
            run(f"night{night + 1:02}", night + 1, 2, *suites)
            if night == 5:
                run("sample", 6, 14, "--limit", 8, "--temperature", 0)
        night = None
        run("outage", 10, 14, status=3)
    cli("view", *sorted(cli.folder.glob("*/run")), "--published", "card.yaml", "-o", "site")


def _date(run, when):
    manifest = json.loads((run / "manifest.json").read_text())
    (run / "manifest.json").write_text(json.dumps(manifest | {"created": when.timestamp()}))


TESTS = """
import unittest
class Report(unittest.TestCase):
    def test_total(self):
        self.assertEqual(open("/tmp/total").read().strip(), "42", "the ledger is out of balance")
    def test_exists(self):
        open("/tmp/total").close()
unittest.main()
"""
SPECIAL_STEPS = {
    3: r"printf '\033[31mred alert\033[0m and plain\n'",
    40: "seq 1 2000 | sed 's/$/ of many/'",
    75: "cat /nowhere/ledger",
    149: "echo 41 > /tmp/total",
}


def write_long_trial(cli, image):
    """The real Claude Code takes 150 steps, and one of the task's two tests fails."""

    def model(asked):
        if (step := asked.turn + 1) == 150 or not asked.tools:
            return finish(asked, "The **total** is in `/tmp/total`: $\\frac{82}{2} = 41$.")
        command = SPECIAL_STEPS.get(step, f"echo entry {step}")
        return shell(asked, command, reasoning=f"I shall look at entry {step}.")

    cli.variables["EVALKIT_CACHE_DIR"] = str(Path.home() / ".cache/evalkit-tests")
    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "default_image": image}})
    leave = "mkdir -p /logs/artifacts; echo 'a zebra crossed' > /logs/verifier/notes.txt"
    files = {"tests/checks.py": TESTS, "instruction.md": "Add up the **ledger** into `/tmp/total`."}
    toml = '[environment]\nnetwork_mode = "no-network"\n'
    benchmark = write_task(cli, "ledger", f"{leave}; python3 /tests/checks.py", toml, **files)
    with closing(ScriptedServer(model)) as server:
        assert cli.run(benchmark, server, "-a", "claude-code").row["score"] == 0
    cli("view", "run", "-o", "site")


def site_in(folder, name="site"):
    return (folder / name / "index.html").as_uri()


def served(cli, *arguments):
    """Starts `evalkit view`, and gives the command and its address."""
    server = cli.start("view", *arguments)
    wait_until(lambda: "Serving" in server.err)
    return server, server.out.strip()
