"""Resuming a run of 50,000 trials for each kind of data, and printing and viewing one."""

import io
import json
from functools import partial
from pathlib import Path
from typing import Any

import PIL.Image
import pyarrow
from pyarrow import parquet

from bench.bench import Bench
from evalkit.catalog.benchmark import Choices
from evalkit.catalog.suites import select_rows
from evalkit.data.tasks import load_tasks

_TRIALS, _SHARDS, _REPEATS_OF_A_FOLDER = 50_000, 10, 10
_RESUME_SEC = 3
_READER = """\
import json
from evalkit import Reader

class Lines(Reader):
    def rows(self, data):
        return map(json.loads, data.read_text().splitlines())
"""


def speed(bench: Bench, image: str) -> None:
    bench.questions(_TRIALS)
    bench.run("instant", "-n", 64)
    _time_resume(bench, "one file")
    printed = bench.evalkit("table", bench.last_run).seconds
    bench.report("Time to print that run's table", printed, 3, "s")
    written = bench.evalkit("view", bench.last_run, "-o", "site").seconds
    bench.report("Time to write that run's viewer", written, 15, "s")
    data = bench.folder / "questions.jsonl"
    data.write_text(data.read_text().replace("What is 0 ", "How much is 0 "))
    _time_resume(bench, "one file with one task edited", calls=1)
    for kind in (_parquet, _reader, _images, partial(_task_folders, image=image)):
        what = kind(bench)
        _fill_run(bench)
        _time_resume(bench, what)


def _time_resume(bench: Bench, data: str, calls: int = 0) -> None:
    bench.requests()
    seconds = bench.run("instant", again=True).seconds
    if (made := len(bench.requests())) != calls:
        raise SystemExit(f"Resuming {data} made {made} calls, not {calls}.")
    bench.report(f"Time to resume 50,000 trials of {data}", seconds, _RESUME_SEC, "s")


def _fill_run(bench: Bench) -> None:
    """Run one trial and copy its records for all the others, which would take minutes to run."""
    bench.run("instant", "--limit", 1, "-k", 1)
    definition = json.loads((bench.folder / "questions.yaml").read_text())
    definition.pop("reader", None)  # It gives the same tasks, and is not installed here.
    (plain := bench.folder / "plain.yaml").write_text(json.dumps(definition))
    [file] = select_rows([str(plain)], (), ())
    benchmark = file.load(Choices())
    tasks = load_tasks(benchmark, bench.folder / str(benchmark.file.data.path), ())
    path = bench.last_run / "trials.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    with path.open("w") as trials:
        for number in range(_TRIALS):
            repeat, place = divmod(number, len(tasks))
            task = tasks[place]
            own = {"task": task.id, "digest": task.digest, "repeat": repeat, "try": f"{number:012}"}
            trials.writelines(json.dumps(record | own) + "\n" for record in records)
    bench.run("instant", again=True)  # It adds the tasks to the manifest.


def _parquet(bench: Bench) -> str:
    bench.questions(_TRIALS, data={"path": "shards", "id": "id"}, images="{{ picture }}")
    rows = [row | {"picture": _picture(row["id"])} for row in _rows(bench)]
    (folder := bench.folder / "shards").mkdir()
    for number in range(_SHARDS):
        table = pyarrow.Table.from_pylist(rows[number::_SHARDS])
        parquet.write_table(table, folder / f"{number}.parquet")
    return "a folder of Parquet files with images"


def _reader(bench: Bench) -> str:
    package = {
        "lines.py": _READER,
        "lines-1.dist-info/METADATA": "Name: lines\nVersion: 1\n",
        "lines-1.dist-info/entry_points.txt": "[evalkit.readers]\nlines = lines:Lines\n",
    }
    for name, text in package.items():  # The command finds it in its own folder.
        _write(bench.folder / name, text.encode())
    bench.questions(_TRIALS, reader="lines")
    return "a plug-in's reader"


def _images(bench: Bench) -> str:
    bench.questions(_TRIALS, images="{{ picture }}")
    rows = [row | {"picture": f"pictures/{row['id']}.png"} for row in _rows(bench)]
    for number in range(_TRIALS):
        _write(bench.folder / f"pictures/{number}.png", _picture(number))
    (bench.folder / "questions.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))
    return "questions with an image file each"


def _task_folders(bench: Bench, image: str) -> str:
    files = {
        "task.toml": f'[environment]\ndocker_image = "{image}"\nallow_internet = false\n',
        "tests/test.sh": "echo 1 > /logs/verifier/reward.txt\n",
        "solution/solve.sh": "true\n",
    }
    tasks = _TRIALS // _REPEATS_OF_A_FOLDER
    for number in range(tasks):
        for name, text in (files | {"instruction.md": f"Do task {number}."}).items():
            _write(bench.folder / "folders" / f"task{number}" / name, text.encode())
    definition = {
        "name": "Questions",
        "data": {"path": "folders", "format": "harbor"},
        "harness": "tool-loop",
        "grader": "verifier",
        "repeats": _REPEATS_OF_A_FOLDER,
    }
    (bench.folder / "questions.yaml").write_text(json.dumps(definition))
    return f"{tasks:,} task folders"


def _rows(bench: Bench) -> list[dict[str, Any]]:
    return list(map(json.loads, (bench.folder / "questions.jsonl").read_text().splitlines()))


def _picture(number: int) -> bytes:
    PIL.Image.new("RGB", (8, 8), number).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
