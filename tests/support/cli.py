"""Runs the real `evalkit` command in a folder of its own."""

import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.support.command import Command

ROOT = Path(__file__).resolve().parents[2]


def shared(name):
    """A path in the folder of real data beside the checkout. Skips the test if it is absent."""
    path = Path(os.environ.get("EVALKIT_SHARED_DIR", ROOT.parent / "shared")) / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent")
    return path


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def rows(self):
        return {row["id"]: row for row in self.json["benchmarks"]}

    @property
    def row(self):
        [row] = self.json["benchmarks"]
        return row

    @property
    def table(self):
        """The markdown table's cells, by the row's label."""
        lines = [line for line in self.out.splitlines() if line.startswith("| ")]
        cells = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]
        return {label: rest for label, *rest in cells}


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("EVALKIT_")}
        self.variables["EVALKIT_CACHE_DIR"] = str(folder / "cache")
        self.network = None
        """The path of a network namespace for its commands."""
        self._started = []

    def __call__(self, *arguments, status=0, **variables):
        return self.finish(self.start(*arguments, **variables), status)

    def run(self, suite, server, *arguments, **details):
        """With `--json`, into the folder `run`."""
        url = ("--base-url", server.url) if server else ()
        return self("run", "--suite", suite, *url, "-o", "run", "--json", *arguments, **details)

    def start(self, *arguments, **variables):
        variables = self.variables | variables
        self._started.append(Command(map(str, arguments), self.folder, variables, self.network))
        return self._started[-1]

    def finish(self, command, status=0):
        result = Result(*command.wait())
        assert "Traceback" not in result.err, result.err
        assert status in (None, result.status), f"exit {result.status}\n{result.err}\n{result.out}"
        return result

    def close(self):
        for command in self._started:
            command.close()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        else:
            path.write_text(yaml.safe_dump(content, sort_keys=False))
        return path

    def sums(self, tasks=10, stem="sums", **keys):
        """A benchmark whose task N asks for N + 1."""
        rows = [{"id": f"t{n}", "question": f"{n} + 1", "answer": str(n + 1)} for n in range(tasks)]
        data = self.write(f"{stem}.jsonl", rows)
        definition = {
            "name": data.stem.title(),
            "data": {"path": data.name, "id": "id"},
            "prompt": "{{ question }}",
            "target": "{{ answer }}",
            "grader": {"type": "numeric"},
        }
        return self.write(f"{stem}.yaml", definition | keys)

    def stored_bytes(self, run="run"):
        return b"".join(p.read_bytes() for p in (self.folder / run).rglob("*") if p.is_file())


def number_in(asked):
    return int(asked.prompt.split(" + ")[0].split()[-1])


def right(asked):
    return f"Answer: {number_in(asked) + 1}"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
