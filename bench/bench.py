"""What the measurements share: a scratch folder, the server, and a timed process."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import urlopen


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
        with (log := self.folder / "log").open("w") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, argv)),
                cwd=self.folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{argv} failed:\n{log.read_text()[-3000:]}")
        cpu = usage.ru_utime + usage.ru_stime
        return Cost(time.perf_counter() - started, cpu, usage.ru_maxrss * 1024 / 1e6)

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
