"""The data that a row runs on is the pinned data, or the table says that it is not."""

import hashlib
import shutil
import subprocess

import pytest

from tests.data.test_sources import serving
from tests.support.cli import right
from tests.support.tasks import commit_all, terminal_benchmark, write_task

UNCHECKED = "a local copy, which could not be checked"
COMMIT = "c" * 40
NOWHERE = "http://127.0.0.1:9"


def verdict(cli, suite, copy):
    """What the plan makes of a copy."""
    arguments = ("--suite", suite, "--data", f"{suite.stem}={copy}", "-a", "nop")
    row = cli("run", *arguments, "--dry-run", "--json", status=None).row
    found = {it["setting"]: it["actual"] for it in row["deviations"]}
    if "differs from the pinned data" in found.get("benchmark", ""):
        return "stand-in"
    return {None: "pinned", UNCHECKED: "unchecked"}[found.get("data")]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_file_is_checked_by_its_sha256_or_by_its_tasks(cli):
    cli.sums(3)
    original = cli.folder / "sums.jsonl"
    edited = cli.write("edited.jsonl", original.read_text().replace("2 + 1", "2 + 7"))
    resaved = cli.write(
        "resaved.csv", "id;question;answer\r\nt2;2 + 1;3\r\nt0;0 + 1;1\r\nt1;1 + 1;2"
    )
    data = {"url": f"{NOWHERE}/sums.jsonl", "sha256": sha256(original), "id": "id"}
    suite = cli.sums(3, data=data)
    assert [verdict(cli, suite, copy) for copy in (original, edited)] == ["pinned", "stand-in"]
    plan = cli("run", "--suite", suite, "--data=sums=sums.jsonl", "-anop", "--dry-run", "--json")
    suite = cli.sums(3, data=data | {"digest": plan.row["data_digest"]})
    assert [verdict(cli, suite, copy) for copy in (resaved, edited)] == ["pinned", "stand-in"]


def test_made_up_questions_are_not_compared_with_the_card(cli, serve):
    columns = ("Correct Answer", *(f"Incorrect Answer {n}" for n in (1, 2, 3)))
    rows = [
        {"Record ID": n, "High-level domain": "Sums", "Question": f"{n}?"}
        | dict(zip(columns, "wxyz", strict=True))
        for n in range(198)
    ]
    copy = ("--data", f"gpqa-diamond={cli.write('made-up.jsonl', rows)}", "--prompts", "own")
    result = cli("run", "-b", "gpqa-diamond", *copy, "-a", "oracle", "-k", 1, "-o", "run")
    assert "not the card's number" in result.out
    compared = cli("compare", "published", "run", status=None)
    assert "differs from the pinned data" in compared.out + compared.err
    assert "consistent" not in compared.out


def test_task_folders_are_checked_against_the_commit_or_the_cache(cli):
    write_task(cli, "a", folder="clone/tasks")
    clone = cli.folder / "clone"
    suite = terminal_benchmark(cli, git=clone.as_uri(), revision=commit_all(clone), path="tasks")
    plain = shutil.copytree(clone / "tasks", cli.folder / "plain")
    assert [verdict(cli, suite, it) for it in (clone / "tasks", plain)] == ["pinned", "unchecked"]
    (clone / "tasks/a/tests/test.sh").chmod(0o755)
    assert verdict(cli, suite, clone) == "pinned"
    (clone / ".git/info/exclude").write_text("more.sh")
    (added := clone / "tasks/a/tests/more.sh").touch()
    assert verdict(cli, suite, clone) == "stand-in"
    added.unlink()
    (clone / "tasks/a/instruction.md").write_text("Do something else.")
    commit_all(clone)
    assert verdict(cli, suite, clone) == "stand-in"
    cli("run", "--suite", suite, "-a", "nop", "--dry-run", status=None)  # Fetches it.
    other = shutil.copytree(clone / "tasks", cli.folder / "other")
    assert [verdict(cli, suite, copy) for copy in (plain, other)] == ["pinned", "stand-in"]


@pytest.mark.parametrize("layout", ["cache", "local folder"])
def test_a_copy_that_the_hubs_client_made_is_checked_by_its_notes(cli, layout):
    suite = cli.sums(3, data={"hub": "a/b", "revision": COMMIT, "path": "sums.jsonl"})
    original = cli.folder / "sums.jsonl"
    checksum = subprocess.check_output(["git", "hash-object", original], text=True).strip()
    if layout == "cache":
        file = cli.write(f"hub/blobs/{checksum}", original.read_text())
        (copy := cli.folder / "hub/snapshots" / COMMIT).mkdir(parents=True)
        (copy / "sums.jsonl").symlink_to(f"../../blobs/{checksum}")
    else:
        copy = (file := cli.write("hub/sums.jsonl", original.read_text())).parent
        note = "hub/.cache/huggingface/download/sums.jsonl.metadata"
        cli.write(note, f"{COMMIT}\n{checksum}\n1.5\n")
    assert verdict(cli, suite, copy) == "pinned"
    file.write_text(original.read_text().replace("2 + 1", "2 + 7"))
    assert verdict(cli, suite, copy) == "unchecked"


@pytest.fixture
def released(cli):
    """Writes a row whose archive, at a URL, has a task `prebuilt`, and whose fallback `built`."""
    write_task(cli, "prebuilt", folder="release/tasks")
    write_task(cli, "built", folder="source/tasks")
    source = cli.folder / "source"
    folders = {"path": "tasks", "format": "harbor", "tasks": 1}
    fallback = {
        "data": {"git": source.as_uri(), "revision": commit_all(source), **folders},
        "deviation": {"setting": "images", "actual": "built here"},
    }

    def write(url, archive):
        data = {"url": f"{url}/{archive.name}", "sha256": sha256(archive), **folders}
        row = {"name": "Row", "data": data, "fallback": fallback}
        return cli.write("row.yaml", row | {"harness": "oracle", "grader": "verifier"})

    return write


def pack(cli, kind="gztar"):
    return cli.folder / shutil.make_archive(cli.folder / "tasks", kind, cli.folder / "release")


def ran(cli, suite, *arguments):
    row = cli.run(suite, None, "--sandbox", "bubblewrap", *arguments).row
    tasks = [trial["task"] for trial in cli("export", "run").lines]
    return row["score"], tasks, [it["setting"] for it in row["deviations"]], row["reused"]


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_an_archive_at_a_url_is_unpacked(cli, released, kind):
    (cli.folder / "release/tasks/prebuilt/tests/test.sh").chmod(0o755)
    archive = pack(cli, kind)
    with serving(lambda _: (200, {}, archive.read_bytes())) as server:
        suite = released(f"http://127.0.0.1:{server.server_port}", archive)
        assert ran(cli, suite, "--quick") == (100, ["prebuilt"], [], 0)
    [script] = cli.folder.glob("cache/data/*/tasks/prebuilt/tests/test.sh")
    assert script.stat().st_mode & 0o100
    assert not list(cli.folder.glob(f"cache/**/{archive.name}"))


def test_the_fallback_is_a_deviation_and_a_run_stays_on_it(cli, released):
    archive = pack(cli)
    answers = iter([(404, {}, b""), (200, {}, archive.read_bytes())])
    with serving(lambda _: next(answers)) as server:
        suite = released(f"http://127.0.0.1:{server.server_port}", archive)
        assert ran(cli, suite) == (100, ["built"], ["images"], 0)
        cli("fetch", "--suite", suite, "--sandbox", "bubblewrap")
        assert len(server.requests) == 2
        assert ran(cli, suite) == (100, ["built"], ["images"], 1)


def test_a_copy_of_the_archive_or_of_the_fallback_is_recognised(cli, released):
    suite = released(NOWHERE, archive := pack(cli))
    assert ran(cli, suite, "--data", f"row={archive}") == (100, ["prebuilt"], [], 0)
    assert ran(cli, suite, "--data", "row=source") == (100, ["built"], ["images"], 0)


def test_the_archives_tasks_in_another_form_are_not_said_to_differ(cli, released):
    suite = released(NOWHERE, pack(cli))
    cli("fetch", "--suite", suite, "--sandbox", "bubblewrap")  # Caches the fallback.
    copies = (cli.folder / "release", pack(cli, "xztar"))
    assert [verdict(cli, suite, copy) for copy in copies] == ["unchecked", "unchecked"]


def test_a_zip_keeps_its_links(cli, released):
    write_task(cli, "prebuilt", "grep -q yes /tests/link", folder="release/tasks")
    cli.write("release/tasks/prebuilt/tests/real", "yes").with_name("link").symlink_to("real")
    commit, archive = commit_all(cli.folder / "release"), cli.folder / "tasks.zip"
    subprocess.run(["git", "-C", "release", "archive", commit, "-o", archive], cwd=cli.folder)
    assert ran(cli, released(NOWHERE, archive), "--data", f"row={archive}")[0] == 100


def test_a_zip_with_a_password_is_named(cli, released):
    content = bytearray((archive := pack(cli, "zip")).read_bytes())
    content[content.rindex(b"PK\1\2") + 8] |= 1  # Marks the last file as encrypted.
    archive.write_bytes(content)
    row = cli.run(released(NOWHERE, archive), None, "--data", f"row={archive}", status=4).row
    assert "Cannot unpack tasks.zip" in row["reason"] and "password" in row["reason"]


def test_a_path_that_the_archive_lacks_is_named(cli, released):
    archive = pack(cli)
    with serving(lambda _: (200, {}, archive.read_bytes())) as server:
        suite = released(f"http://127.0.0.1:{server.server_port}", archive)
        suite.write_text(suite.read_text().replace("path: tasks", "path: task", 1))
        assert "Did you mean 'tasks'?" in cli.run(suite, None, status=2).err


def test_a_damaged_archive_is_named(cli, released):
    suite = released(NOWHERE, archive := pack(cli))
    archive.write_bytes(archive.read_bytes()[:100])
    row = cli.run(suite, None, "--data", f"row={archive}", status=4).row
    assert f"Cannot unpack {archive.name}" in row["reason"]


def test_a_row_whose_data_is_bad_does_not_stop_the_others(cli, serve):
    cli.sums(3)
    cli.sums(3, "short", data={"path": "short.jsonl", "tasks": 4})
    cli.sums(3, "torn"), cli.write("torn.jsonl", '{"id": "t0", "quest')
    result = cli.run(".", serve(right), "--allow-skips", status=4)
    assert {id: row["score"] for id, row in result.rows.items()} == {
        "short": None,
        "sums": 100,
        "torn": None,
    }
    assert "should have 4 tasks" in result.err.partition("Missing:")[2]
