"""`run --against`, and what `--dry-run` says of margins."""

import asyncio
import hashlib
import random
import shlex

import pytest

import evalkit
from tests.support.cli import number_in, right
from tests.support.nights import night, wrong_on
from tests.support.server import Refusal, bash
from tests.support.slow import docker_is_slow


def in_order(tasks, seed=0):
    return sorted(range(tasks), key=lambda n: hashlib.sha256(f"{seed}:t{n}".encode()).digest())


def asked_for(server):
    return [number_in(asked) for asked in server.requests]


def against(cli, server, *options, status, suite="sums.yaml"):
    return night(cli, server, "new", "--against", "old", *options, suite=suite, status=status)


def verdicts(result):
    return {row["id"]: row for row in result.json["comparison"]["benchmarks"]}


def test_a_worse_build_is_caught_early_and_the_run_can_go_on_to_its_end(cli, serve):
    cli.sums(1000)
    night(cli, serve(right), "old")
    server = serve(wrong_on(range(150)))
    ended = against(cli, server, "--seed", 7, status=1)
    row, paid = verdicts(ended)["sums"], asked_for(server)
    assert (row["verdict"], ended.row["ended_early"]) == ("regression", True)
    assert row["settled_after"] <= len(paid) == ended.row["graded"] <= 250
    assert sorted(paid) == sorted(in_order(1000, 7)[: len(paid)])
    counted = in_order(1000, 7)[: row["settled_after"]]
    assert sorted(row["worse"]) == sorted(f"t{n}" for n in counted if n < 150)
    assert row["ci95"][0] < -15 < row["ci95"][1] < 0
    assert cli("compare", "old", "new", "--json", status=1).row == row
    assert "ended early" in cli("table", "new", status=None).out
    assert verdicts(against(cli, server, "--seed", 7, status=1))["sums"] == row
    assert asked_for(server) == paid

    whole = cli(*shlex.split(ended.err.rpartition("to their end: evalkit")[2]))
    assert (whole.row["score"], whole.row["ended_early"]) == (85, False)
    assert sorted(asked_for(server)) == list(range(1000))
    assert "ended early" not in cli("table", "new").out


def test_an_equal_build_is_cleared_early_and_other_rows_go_on(cli, serve):
    cli.sums(1000), cli.sums(300, "strict")
    night(cli, server := serve(wrong_on(range(0, 1000, 3))), "old", suite=".")
    ended = against(cli, server, "--margin", 5, "--margin", "strict=0.1", suite=".", status=3)
    assert [it["verdict"] for it in verdicts(ended).values()] == ["too few trials", "within margin"]
    assert ended.rows["strict"]["graded"] == 300
    assert ended.rows["sums"]["graded"] <= 200
    # These trials do not settle a smaller margin, so the row goes on.
    cli("compare", "old", "new", "-b", "sums", "--margin", 1, status=3)
    further = against(cli, server, "--margin", 1, status=0)
    assert 400 <= further.row["graded"] < 1000


def test_quick_wrong_replies_do_not_count_before_a_slow_one(cli, serve):
    """The build is as good as the baseline, but gains only on its long replies."""
    cli.sums(160)
    order = in_order(160)
    slow, quick = set(order[::2]), set(order[1::2])
    night(cli, serve(wrong_on(slow)), "old")

    async def model(asked):
        await asyncio.sleep(0.5 if number_in(asked) in slow else 0)
        return wrong_on(quick)(asked)

    ended = against(cli, serve(model), "-n", 64, status=0)
    assert (verdicts(ended)["sums"]["verdict"], ended.row["graded"]) == ("no clear change", 160)


def test_a_straggler_does_not_let_the_row_run_on_once_the_others_agree(cli, serve):
    cli.sums(1000)
    night(cli, serve(right), "old")

    async def model(asked):
        await asyncio.sleep(3 if number_in(asked) == in_order(1000)[0] else 0)
        return wrong_on(range(500))(asked)

    assert against(cli, serve(model), "-n", 8, status=1).row["graded"] <= 50


def test_errors_neither_clear_a_margin_nor_make_a_regression(cli, serve):
    cli.sums(400)
    night(cli, serve(right), "old")
    server = serve(wrong_on(range(0, 400, 25), Refusal(400)))
    ended = against(cli, server, "--margin", 3, status=3)
    assert (verdicts(ended)["sums"]["verdict"], ended.row["errors"]) == ("too few trials", 16)
    server.script = right
    assert verdicts(against(cli, server, "--margin", 3, status=0))["sums"]["margin"] == 3


@pytest.mark.parametrize(
    ("keys", "good", "bad"),
    [
        ({"lower_is_better": True}, range(300), range(100)),
        ({"metric": {"type": "pass@k", "k": 2}, "repeats": 2}, (), range(200)),
        (
            {"grader": {"type": "judge", "prompt": "{{ reply }}", "verdict": "yes-no"}},
            (),
            range(200),
        ),
    ],
)
def test_every_kind_of_row_ends_at_a_regression(cli, serve, keys, good, bad):
    cli.sums(300, **keys)
    judge = serve(lambda asked: "correct: " + ("no" if "-1" in asked.prompt else "yes"))
    judging = ("--judge-model", "kimi-k3.1-pro", "--judge-base-url", judge.url)
    night(cli, serve(wrong_on(good)), "old", *judging)
    ended = against(cli, serve(wrong_on(bad)), *judging, status=1)
    assert ended.row["graded"] <= 100


@pytest.mark.usefixtures("backend")
@docker_is_slow
def test_agents_that_wait_for_a_sandbox_are_not_started_after_the_verdict(cli, serve):
    def agent(model):
        return serve(lambda asked: model(asked) if asked.turn else bash("true"))

    cli.sums(24, harness={"name": "tool-loop", "tools": ["bash"]})
    night(cli, agent(right), "old")
    server = agent(wrong_on(range(24)))
    ended = against(cli, server, "-n", 2, status=1)
    assert ended.row["graded"] == len(set(asked_for(server))) <= 12
    assert (ended.row["errors"], ended.row["incidents"]) == (0, {})


def test_what_can_get_no_verdict_is_refused_before_the_first_call(cli, serve):
    cli.sums(40), cli.sums(5, "more")
    night(cli, serve(right), "old")
    server = serve(right)
    for options, said in [
        (("--temperature", 0), "temperature: was 1.0, is now 0.0"),
        (("--limit", 10), "share 10 of their 40 tasks"),
        (("--shard", "1/2"), "Drop --shard"),
        (("--margin", "sum=3"), "'sums'?"),
    ]:
        assert said in against(cli, server, *options, status=2).err
    assert "has no score" in against(cli, server, suite="more.yaml", status=2).err
    assert "needs --against" in night(cli, server, "new", "--margin", 3, status=2).err
    assert "compare published" in night(cli, server, "x", "--against", "published", status=2).err
    assert "is the baseline" in night(cli, server, "old", "--against", "./old/", status=2).err
    assert not (server.requests or (cli.folder / "new").exists())
    assert "more will get no verdict" in against(cli, server, suite=".", status=0).err


def test_a_verdict_outlasts_a_narrower_command_another_row_and_a_merge(cli, serve):
    cli.sums(400), cli.sums(5, "more")
    night(cli, serve(right), "old", suite=".")
    server = serve(wrong_on(range(200)))
    row = verdicts(against(cli, server, "-n", 1, status=1))["sums"]
    night(cli, server, "new", "--task", f"t{in_order(400)[-1]}")
    night(cli, server, "new", suite="more.yaml")
    night(cli, server, "other", "--limit", 2)
    cli("merge", "other", "new", "-o", "merged", status=3)
    for run in ("new", "merged"):
        later = cli("compare", "old", run, "--json", status=1).rows["sums"]
        assert (later["ci95"], later["settled_after"]) == (row["ci95"], row["settled_after"])


def test_a_verdict_stands_when_the_trials_under_way_finish_the_row(cli, serve):
    cli.sums(100)
    night(cli, serve(right), "old")
    last = in_order(100)[-10:]

    async def model(asked):
        while len(server.requests) < 100:
            await asyncio.sleep(0.05)
        return wrong_on(last)(asked)

    server = serve(model)
    ended = against(cli, server, "--margin", 10, "-n", 100, status=None)
    assert ("(within margin)" in ended.err, ended.row["graded"]) == (True, 100)
    # The whole row shows a real loss, and that outranks the start of it.
    assert (verdicts(ended)["sums"]["verdict"], ended.status) == ("regression", 1)
    last[:] = last[-4:]
    server.requests.clear()
    again = night(cli, server, "again", "--against", "old", "--margin", 10, "-n", 100)
    row = verdicts(again)["sums"]
    assert (row["verdict"], again.row["graded"]) == ("within margin", 100)
    assert row["settled_after"] < 96


def test_rows_without_a_verdict_still_count_for_the_exit_status(cli, serve):
    cli.sums(20), cli.sums(2, "gone")
    night(cli, serve(right), "old", suite=".")
    (cli.folder / "gone.yaml").unlink()
    cli.sums(2, "more", prompt="More: {{ question }}")
    server = serve(lambda asked: Refusal(400) if "More" in asked.prompt else right(asked))
    ended = against(cli, server, suite=".", status=3)
    assert ended.json["comparison"]["outcome"] == "pass"
    assert "other rows are not judged: gone" in ended.err


def test_a_baseline_that_falls_short_is_named_before_the_first_call(cli, serve):
    cli.sums(100)
    night(cli, serve(wrong_on(range(10), Refusal(400))), "old", status=3)
    server = serve(right)
    assert "has grades for 90.0% of the trials" in against(cli, server, status=2).err
    night(cli, serve(wrong_on(range(4), Refusal(400))), "old", status=3)
    planned = against(cli, server, "--margin", 3, "-k", 8, "--dry-run", status=0).err
    assert "up to 4.0 points of the margin" in planned
    assert "fewer repeats" in planned
    assert not server.requests


def test_the_python_function_gives_the_comparison(cli, serve):
    suite, old = cli.sums(300), cli.folder / "old"
    night(cli, server := serve(right), "old")
    result = evalkit.run(
        suite, base_url=server.url, output=cli.folder / "new", against=old, margin=5
    )
    assert (result["comparison"]["outcome"], result["complete"]) == ("pass", False)


@pytest.mark.slow
def test_two_runs_on_66_tasks_clear_a_margin_at_the_repeats_that_a_dry_run_names(cli, serve):
    """A fifth of the tasks are a toss-up, and the others always pass or always fail."""

    def model(seed):
        tosses = {n: random.Random(f"{seed}/{n}") for n in range(66)}

        def reply(asked):
            n = number_in(asked)
            return right(asked) if tosses[n].random() < (0.5 if n < 13 else n > 28) else "Answer: 0"

        return serve(reply)

    def plan(*options):
        return cli("run", "-s", "sums.yaml", *where, "--dry-run", "--margin", 3, *options)

    cli.sums(66)
    where = "--base-url", serve(right).url
    blind = plan("--json").row["margin"]
    # Half of all draws would differ: ((1.96 + 1.28) / 0.03)² / 2 = 5,837 trials.
    assert (blind["noise_from"], blind["price"]["repeats"]) == (None, pytest.approx(89, abs=2))
    night(cli, model("trial"), "old", "-k", 4)
    price = plan("--json", "--estimate-from", "old").row["margin"]["price"]
    repeats = price["repeats"]
    assert 12 <= repeats <= 30
    assert price["estimate"]["tokens"] == 15 * 66 * repeats
    assert f"a margin of 3 takes 66 tasks at -k {repeats}" in plan("--estimate-from", "old").out
    assert plan("--json", "--estimate-from", "old", "-k", repeats).row["margin"]["reachable"] <= 3
    assert plan("--json", "--tasks-as-sample").row["margin"]["price"] is None
    for name in ("first", "second"):
        night(cli, model(name), name, "-k", repeats)
    row = cli("compare", "first", "second", "--margin", 3, "--json").row
    assert row["verdict"] == "within margin"
