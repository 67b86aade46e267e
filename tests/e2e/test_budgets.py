import asyncio
import json

import pytest

from tests.support.cli import right
from tests.support.server import Call, Reply


def judged(cli, model, judge, **prices):
    cli.sums(20, grader="judge")
    endpoints = {"default": {"base_url": model.url}, "j": {"base_url": judge.url}}
    for name, price in prices.items():
        endpoints[name]["prices"] = {"input": price, "output": price}
    cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": {"default": "j"}})


def approving(asked):
    return json.dumps({"reasoning": "Fine.", "correct": True})


@pytest.mark.parametrize("budget", [("--budget-tokens", 300), ("--budget-cost", 0.3)])
def test_a_budget_covers_judges_and_resumes_and_wastes_no_call(cli, serve, budget):
    model, judge = serve(right), serve(approving)
    judged(cli, model, judge, default=1000, j=1000)
    stopped = cli.run("sums.yaml", None, *budget, "-n", 2, status=3)
    assert f"Raise or drop {budget[0]}" in stopped.err
    assert stopped.err.endswith(f"-o run --json -n 2 {budget[0]} MORE\n")
    assert judge.requests and 20 <= (paid := len(model.requests) + len(judge.requests)) <= 24
    cli.run("sums.yaml", None, *budget, status=3)
    assert len(model.requests) + len(judge.requests) == paid
    assert cli.run("sums.yaml", None).row["score"] == 100
    assert (len(model.requests), len(judge.requests)) == (20, 20)


def test_a_budget_that_cannot_be_kept_is_refused(cli, serve):
    model = serve(lambda asked: Reply(right(asked), usage=None))
    judged(cli, model, serve(approving), default=1)
    assert "prices of j" in cli.run("sums.yaml", None, "--budget-cost", 5, status=2).err
    assert not model.requests
    assert "no usage" in cli.run("sums.yaml", None, "--budget-tokens", 99, "-n", 1, status=3).err


@pytest.mark.parametrize("limit", [("--budget-hours", 0.0004), ("--deadline", "2s")])
def test_time_running_out_ends_calls_in_flight_and_grades_none_of_them(cli, serve, limit):
    cli.sums(2)
    row = cli.run("sums.yaml", serve(lambda _: asyncio.sleep(600)), *limit, status=3).row
    assert (row["graded"], row["errors"], row["not_run"]) == (0, 0, 2)


def test_a_deadline_starts_only_what_can_finish_and_a_cap_is_a_deviation(cli, serve):
    cli.sums(2, timeout=7200), cli.sums(2, "short", timeout=60)
    rows = cli.run(".", server := serve(right), "--deadline", "1h", status=3).rows
    assert (rows["sums"]["graded"], rows["short"]["graded"], len(server.requests)) == (0, 2, 2)
    capped = ("--deadline", "1h", "--trial-timeout", "10m")
    assert "trial_timeout" in cli.run(".", server, *capped, status=2).err
    rows = cli.run(".", server, *capped, "-o", "capped").rows
    assert [it["actual"] for it in rows["sums"]["deviations"]] == ["at most 600 s"]
    assert not rows["short"]["deviations"]
    endless = serve(lambda _: Reply(lingers=600, rambles=True))
    assert cli.run("sums.yaml", endless, "--trial-timeout", 2, "-o", "cut").row["timed_out"] == 2


def test_a_dry_run_estimates_from_an_earlier_run(cli, serve):
    model, judge = serve(right), serve(approving)
    judged(cli, model, judge, default=1000)
    dry = ("run", "--suite", "sums.yaml", "--dry-run")
    assert "name an earlier run with --estimate-from" in cli(*dry).out
    cli("run", "--suite", "sums.yaml", "--limit", 4)
    assert "20 trials, 600 tokens, cost unknown" in cli(*dry).out
    judged(cli, model, judge, default=1000, j=3000)
    assert cli(*dry, "--json").json["estimate"]["rows"]["sums"]["cost"] == pytest.approx(1.2)


def test_an_estimate_uses_only_todays_prices_and_counts_only_planned_trials_as_done(cli, serve):
    model, judge = serve(right), serve(approving)
    judged(cli, model, judge, default=1000, j=1000)
    cli.run("sums.yaml", None, "--task", "t0", "--task", "t1", "-k", 2)
    judged(cli, model, judge, j=1000)
    dry = cli.run("sums.yaml", None, "--dry-run", "--task", "t1", "--task", "t2")
    row = dry.json["estimate"]["rows"]["sums"]
    assert (row["trials"], row["tokens"], row["cost"]) == (1, 30, None)


def test_as_a_budget_runs_low_few_agents_are_left_half_done(cli, serve):
    cli.sums(40, harness="tool-loop", tools=["web_fetch"])
    model = serve(lambda it: Reply(calls=[Call("nothing", {})]) if it.turn < 4 else right(it))
    row = cli.run("sums.yaml", model, "--budget-tokens", 20 * 5 * 15, "-n", 8, status=3).row
    assert (row["graded"], len(model.requests)) == (20, 100)
