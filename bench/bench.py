"""What the measurements share: a scratch folder, the server, and a timed process."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import urlopen

# A small parent of its own, since a process's peak memory starts at its parent's size.
_MEASURING = """\
import os, sys, time
started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
cost = [time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6]
with open(sys.argv[1], "w") as file:
    print(cost, file=file)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


@dataclass
class Bench:
    folder: Path
    url: str
    missed: list[str] = field(default_factory=list)
    _runs: int = 0

    def report(self, what: str, figure: float, most: float, unit: str = "") -> None:
        verdict = "ok" if figure <= most else "MISSED"
        print(f"{what:80} {figure:9.3g} {unit:3} at most {most:<6g} {verdict}", flush=True)
        self.missed += [what] if figure > most else []

    def measure(self, *argv: object, **variables: str) -> Cost:
        log, cost = self.folder / "log", self.folder / "cost.json"
        with log.open("w") as output:
            process = subprocess.run(
                [sys.executable, "-IS", "-c", _MEASURING, cost, *map(str, argv)],
                cwd=self.folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                check=False,
            )
        if process.returncode:
            sys.exit(f"{argv} failed:\n{log.read_text()[-3000:]}")
        return Cost(*json.loads(cost.read_text()))

    def evalkit(self, *arguments: object) -> Cost:
        return self.measure(sys.executable, "-m", "evalkit", *arguments)

    def questions(self, number: int, **keys: Any) -> Path:
        rows = (
            {"id": n, "question": f"What is {n} + 42 - {n}?", "answer": "42"} for n in range(number)
        )
        (self.folder / "questions.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))
        definition = {
            "name": "Questions",
            "data": {"path": "questions.jsonl", "id": "id"},
            "prompt": "{{ question }}",
            "target": "{{ answer }}",
            "grader": "numeric",
        }
        (path := self.folder / "questions.yaml").write_text(json.dumps(definition | keys))
        return path

    def run(self, model: str, *options: object, again: bool = False) -> Cost:
        """Of the last questions, all of which must be answered right."""
        self._runs += not again
        where = ("--base-url", self.url, "-m", model, "-o", self.last_run)
        cost = self.evalkit("run", "--suite", "questions.yaml", *where, *options)
        if "| Questions | 100.0" not in (printed := (self.folder / "log").read_text()):
            sys.exit(f"The run did not score 100:\n{printed}")
        return cost

    @property
    def last_run(self) -> Path:
        return self.folder / f"run{self._runs}"

    def requests(self) -> list[tuple[float, float]]:
        """When each began and ended at the server, since this was last asked."""
        with urlopen(f"{self.url}/spans") as response:
            return [(start, end) for start, end in json.load(response)]
