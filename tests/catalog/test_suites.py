"""A suite of one's own, which names bundled rows and says how much of each to run."""

from hashlib import sha256

import pytest

from tests.support.cli import right

ORACLE = ("--harness", "oracle")


def suite(cli, *rows, folder="mine", **keys):
    cli.write(f"{folder}/suite.yaml", {"rows": list(rows), **keys})
    return folder


def planned(result):
    return {id: row["planned"] for id, row in result.rows.items()}


def test_each_row_has_its_own_limit_and_repeats(cli):
    cli.sums(6, "mine/sums")
    rows = [{"id": "arithmetic", "limit": 3, "repeats": 2}, {"id": "facts", "limit": 4}, "sums"]
    result = cli.run(suite(cli, *rows, defaults={"repeats": 5}), None, *ORACLE)
    assert list(planned(result).items()) == [("arithmetic", 6), ("facts", 4), ("sums", 30)]
    departures = {it["setting"]: it["actual"] for it in result.rows["arithmetic"]["deviations"]}
    assert (departures["tasks"], departures["repeats"]) == (3, 2)


def test_a_limit_takes_the_tasks_that_the_manual_says(cli):
    cli.sums(20, "mine/sums")
    cli.run(suite(cli, {"id": "sums", "limit": 5}), None, *ORACLE)
    ranked = sorted(
        (f"t{n}" for n in range(20)), key=lambda id: sha256(f"0:{id}".encode()).digest()
    )
    assert {trial["task"] for trial in cli("export", "run").lines} == set(ranked[:5])


@pytest.mark.parametrize(
    ("limit", "flags", "trials"),
    [
        (6, ["--limit", 8], 16),
        (6, ["-k", 3], 18),
        (6, ["--task", "t1"], 2),
        (6, ["--quick"], 4),
        (3, ["--quick"], 3),
    ],
)
def test_flags_outrank_the_suite(cli, limit, flags, trials):
    cli.sums(20, "mine/sums", quick=4)
    folder = suite(cli, {"id": "sums", "limit": limit, "repeats": 2})
    assert cli.run(folder, None, *ORACLE, *flags).row["planned"] == trials


def test_a_resume_with_more_of_a_row_pays_only_for_the_rest(cli, serve):
    cli.sums(10, "mine/sums")
    server = serve(right)
    cli.run(suite(cli, {"id": "sums", "limit": 3}), server)
    row = cli.run(suite(cli, {"id": "sums", "limit": 5, "repeats": 2}), server).row
    assert (row["planned"], row["reused"], len(server.requests)) == (10, 3, 10)


def test_a_bundled_row_is_the_same_row_in_any_suite(cli):
    cli.run(suite(cli, {"id": "arithmetic", "limit": 3}, defaults={"system": "Hm."}), None, *ORACLE)
    assert cli.run("smoke", None, "-b", "arithmetic", *ORACLE).row["reused"] == 3


@pytest.mark.parametrize("where", [(), ("--suite", "mine")])
def test_a_regrade_takes_the_stored_tasks_whatever_the_suite_says_now(cli, where):
    cli.sums(10, "mine/sums")
    rows = [{"id": id, "limit": 4, "repeats": 2} for id in ("arithmetic", "sums")]
    cli.run(suite(cli, *rows), None, *ORACLE)
    suite(cli, *(row | {"limit": 1, "repeats": 1} for row in rows))
    cli("regrade", "run", "--again", *where)
    assert [trial["grade"] for trial in cli("export", "run").lines] == [1] * 16


def test_list_shows_what_the_suite_asks_for(cli):
    folder = suite(cli, {"id": "gpqa-diamond", "limit": 50, "repeats": 2}, "mmmu-pro")
    lines = [line.split() for line in cli("list", "--suite", folder).out.splitlines()]
    assert [line[4:6] for line in lines] == [["LIMIT", "REPEATS"], ["50", "2"], ["all", "4"]]


def test_a_file_outranks_the_bundled_row_of_its_name(cli):
    cli.sums(2, "mine/facts")
    assert cli.run(suite(cli, "facts", "choice"), None, *ORACLE).rows["facts"]["planned"] == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["facts", "gpqa-diamnd"], "line 3: there is no file gpqa-diamnd.yaml"),
        ([{"facts": {"limit": 2}}], "`{id: ID, limit: N, repeats: N}`"),
        ([{"id": "facts", "limt": 2}], "Did you mean 'limit'"),
        ([{"id": "facts", "limit": 0}], "greater than 0"),
        (["facts", {"id": "facts", "limit": 2}], "listed twice"),
        ([{"id": "zerobench-python", "repeats": 2}], "pass@5 needs 5 or more"),
        ([], "no suite.yaml that lists `rows`"),
    ],
)
def test_a_bad_entry_is_explained(cli, rows, message):
    assert message in cli("list", "--suite", suite(cli, *rows), status=2).err


def test_two_suites_must_agree_on_a_row_that_is_run(cli):
    both = ("--suite", suite(cli, {"id": "facts", "limit": 2}), *ORACLE)
    assert "different limits" in cli.run("smoke", None, *both, status=2).err
    cli.run("smoke", None, *both, "-b", "choice")
