"""A resume passes over finished tasks, and never over one that has changed."""

import io
import json
import os
from types import SimpleNamespace

import PIL.Image
import pyarrow
import pytest
from pyarrow import parquet

from evalkit.core.digest import digest_folder, digest_value
from tests.support.cli import number_in, right
from tests.support.server import Refusal

ROWS = [{"id": f"t{n}", "question": f"{n} + 1", "answer": str(n + 1)} for n in range(3)]
# It notes each task that is made, since only those are checked.
PLUGINS = """
import json, os
from dataclasses import replace
from evalkit import Deviation, Grade, Grader, Harness, Reader, Attempt

class Noting(Grader):
    def check(self, task):
        with open("made", "a") as file:
            print(task.id, file=file)

    async def grade(self, task, attempt, context):
        return Grade(1.0)

class Elsewhere(Reader):
    def rows(self, data):
        return json.load(open("elsewhere.json"))

class Finishing(Reader):
    def finish(self, task, data):
        return replace(task, digest=open(f"{task.id}.digest").read())

class Weighing(Reader):
    if os.path.exists("weighs"):
        def finish(self, task, data):
            return replace(task, weight=3)

class Footnoting(Harness):
    def deviations(self, tasks):
        return [Deviation("tasks seen", None, len(tasks))] if tasks else []

    async def run(self, task, context):
        return Attempt((await context.model.complete(task.messages())).message.text)
"""
ENTRY_POINTS = """
[evalkit.graders]
noting = noting:Noting
[evalkit.readers]
elsewhere = noting:Elsewhere
finishing = noting:Finishing
weighing = noting:Weighing
[evalkit.harnesses]
footnoting = noting:Footnoting
"""


@pytest.fixture
def resume(cli, serve):
    """Runs the row, and gives its summary with the tasks that were made and those asked."""
    cli.write("site/noting.py", PLUGINS)
    cli.write("site/noting-1.dist-info/METADATA", "Name: noting\nVersion: 1\n")
    cli.write("site/noting-1.dist-info/entry_points.txt", ENTRY_POINTS)
    refused = set()
    server = serve(lambda asked: Refusal(500) if number_in(asked) in refused else right(asked))

    def run(*options, status=0):
        made, before = cli.write("made", ""), len(server.requests)
        site = str(cli.folder / "site")
        result = cli.run("sums.yaml", server, *options, status=status, PYTHONPATH=site)
        if status == 2:
            return result
        row = result.row
        asked = sorted(f"t{number_in(it)}" for it in server.requests[before:])
        return SimpleNamespace(row=row, made=sorted(set(made.read_text().split())), asked=asked)

    run.refused = refused
    return run


def edit(path, old, new):
    """Leave its size and its time as they were."""
    before, content = path.stat(), path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def picture(shade):
    PIL.Image.new("L", (4, 1), shade).save(content := io.BytesIO(), "BMP")
    return content.getvalue()


def folder_of_tables(cli):
    cli.sums(grader="noting", data={"path": "shards", "id": "id"})
    paths = [cli.write(f"shards/{row['id']}.jsonl", [row]) for row in ROWS]
    return lambda: edit(paths[1], b'"2"', b'"7"')


def parquet_with_images(cli):
    cli.sums(grader="noting", data={"path": "sums.parquet", "id": "id"}, images="{{ image }}")

    def write(*shades):
        rows = [row | {"image": picture(it)} for row, it in zip(ROWS, shades, strict=True)]
        parquet.write_table(pyarrow.Table.from_pylist(rows), cli.folder / "sums.parquet")

    write(0, 0, 0)
    return lambda: write(0, 9, 0)


def image_files(cli):
    cli.sums(3, grader="noting", images="pictures/{{ id }}.bmp")
    paths = [cli.write(f"pictures/{row['id']}.bmp", picture(7)) for row in ROWS]
    return lambda: edit(paths[1], b"\7\7\7\7", b"\7\7\7\0")


def reader_of_another_file(cli):
    cli.sums(grader="noting", reader="elsewhere")
    path = cli.write("elsewhere.json", json.dumps(ROWS))
    return lambda: edit(path, b'"2"', b'"7"')


def task_folders(cli):
    data = {"path": "tasks", "format": "harbor"}
    cli.write("sums.yaml", {"name": "Sums", "data": data, "grader": "noting"})
    for row in ROWS:
        files = {"task.toml": "", "instruction.md": row["question"], "tests/test.sh": "exit 0"}
        for name, text in files.items():
            cli.write(f"tasks/{row['id']}/{name}", text)
    return lambda: edit(cli.folder / "tasks/t1/tests/test.sh", b"0", b"1")


@pytest.mark.parametrize(
    "kind",
    [folder_of_tables, parquet_with_images, image_files, reader_of_another_file, task_folders],
)
def test_only_an_edited_task_is_made_and_run_again(cli, resume, kind):
    edit_t1 = kind(cli)
    first, again = resume(), resume()
    assert first.made == first.asked == ["t0", "t1", "t2"]
    assert (again.made, again.asked, again.row) == ([], [], first.row | {"reused": 3})
    edit_t1()
    edited = resume()
    assert edited.made == edited.asked == ["t1"]
    assert (edited.row["graded"], edited.row["reused"], edited.row["deviations"]) == (3, 2, [])


def test_a_partly_finished_row_makes_only_the_rest_and_keeps_its_order(cli, resume):
    cli.sums(3, grader="noting")
    resume.refused.add(1)
    resume("--retries", 0, status=3)
    resume.refused.clear()
    assert resume().made == ["t1"]
    [row] = json.loads((cli.folder / "run/manifest.json").read_text())["rows"]
    assert list(row["tasks"]) == ["t0", "t1", "t2"]
    cli.write("sums.jsonl", [*ROWS, ROWS[0]])
    assert "also at" in resume(status=2).err


@pytest.mark.parametrize("is_narrowed_first", [False, True])
def test_a_moved_task_folder_gets_its_new_group(cli, resume, is_narrowed_first):
    task_folders(cli)
    resume()
    (cli.folder / "tasks/hard").mkdir()
    (cli.folder / "tasks/t1").rename(cli.folder / "tasks/hard/t1")
    if is_narrowed_first:
        resume("--task", "t0")
    assert resume().asked == []
    groups = {it["task"]: it["group"] for it in cli("export", "run").lines}
    assert groups == {"t0": "", "t1": "hard", "t2": ""}


def test_a_new_group_field_reaches_the_tasks_that_a_narrower_command_left_out(cli, resume):
    cli.sums(3)
    resume()
    cli.sums(3, data={"path": "sums.jsonl", "id": "id", "group": "answer"})
    resume("--task", "t0")
    assert resume().asked == []
    groups = {it["task"]: it["group"] for it in cli("export", "run").lines}
    assert groups == {"t0": "1", "t1": "2", "t2": "3"}


def test_runs_of_two_versions_of_the_data_do_not_pass_for_one_once_merged(cli, serve):
    suite, server = cli.sums(2), serve(right)
    cli.run(suite, server, "--task", "t0", "-o", "first")
    edit(data := cli.folder / "sums.jsonl", b'"2"', b'"7"')
    cli.run(suite, server, "--task", "t1", "-o", "second")
    edit(data, b'"7"', b'"2"')
    cli("merge", "first", "second", "-o", "run")
    assert cli.run(suite, server).row["score"] == 100


def test_a_reader_that_finishes_tasks_sees_them_all_again(cli, resume):
    cli.sums(3, grader="noting", reader="finishing")
    for row in ROWS:
        cli.write(f"{row['id']}.digest", "first")
    resume()
    cli.write("t1.digest", "second")
    assert resume().asked == ["t1"]


def test_weights_end_with_the_version_of_a_reader_that_gave_them(cli, resume):
    def weights():
        resume()
        [row] = json.loads((cli.folder / "run/manifest.json").read_text())["rows"]
        return [weight for *_, weight in row["tasks"].values()]

    cli.sums(2, grader="noting", reader="weighing")
    switch = cli.write("weighs", "")
    assert weights() == [3, 3]
    switch.unlink()
    assert weights() == [1, 1]


def test_a_footnote_that_a_harness_finds_in_the_tasks_outlasts_a_resume(cli, resume):
    cli.sums(3, grader="noting", harness="footnoting")
    expected = [{"setting": "tasks seen", "expected": None, "actual": 3}]
    assert [resume().row["deviations"] for _ in range(2)] == [expected] * 2


def test_a_folder_s_digest_covers_its_files_and_links_but_no_litter(tmp_path):
    for name in ("a/b", "a/__pycache__/c", ".git/d", "__pycache__"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("abc")
    for name, target in {"file": "a/b", "folder": "a", "broken": "none", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # FIPS 180's example
    entries = {"a/b": abc, "file": abc, "folder": "a", "broken": "none", "loop": "loop"}
    assert digest_folder(tmp_path) == digest_value(entries)
