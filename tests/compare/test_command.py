from xml.etree import ElementTree

import pytest

from tests.support.builds import like_vllm
from tests.support.cli import number_in, right
from tests.support.nights import night, wrong_on
from tests.support.server import Refusal, Reply


def test_a_regression_is_named_with_its_tasks_and_symptoms_in_every_format(cli, serve):
    cli.sums(100, name="S|u<b>ms")
    night(cli, serve(wrong_on({99})), "old")
    night(cli, serve(wrong_on(range(20), Reply("", finish="length"))), "new", "-m", "other")
    row = cli("compare", "old", "new", "--json", status=1).row
    assert (row["verdict"], row["baseline"], row["candidate"]) == ("regression", 99, 80)
    assert row["ci95"][0] < row["difference"] == -19 < row["ci95"][1] < 0
    assert (row["worse"], row["better"]) == ([f"t{n}" for n in range(20)], ["t99"])
    assert "truncated replies rose from 0.0% to 20.0% of trials" in row["warnings"]
    assert "Worse than the baseline: S|u<b>ms." in cli("compare", "old", "new", status=1).out
    table = cli("compare", "old", "new", "--format", "markdown", status=1).table
    assert table[r"S\|u\<b\>ms"][-1] == "REGRESSION"
    suite = ElementTree.fromstring(cli("compare", "old", "new", "--format", "junit", status=1).out)
    assert (suite.get("failures"), suite.find("testcase").get("name")) == ("1", "S|u<b>ms")
    assert cli("compare", "new", "old", "--json").row["verdict"] == "improvement"


def test_the_last_line_names_a_large_loss_that_too_few_trials_leave_unproved(cli, serve):
    cli.sums(4)
    night(cli, serve(right), "old"), night(cli, serve(wrong_on({0, 1})), "new")
    last = cli("compare", "old", "new").out.splitlines()[-1]
    assert last.startswith("No regression found. Worse by 10 points or more") and "Sums" in last
    assert cli("compare", "new", "old").out.endswith("No regression found.\n")
    assert cli("compare", "published", "new", status=3).out.endswith("not be compared: Sums.\n")


def test_it_names_the_builds_and_warns_of_a_score_that_mixes_them(cli, serve):
    cli.sums()
    night(cli, bf16 := serve(right, **like_vllm("/models/bf16")), "old")
    cli("export", "old", "--format", "baseline", "-o", "old.json")
    night(cli, bf16, "new", "--limit", 5)
    night(cli, serve(right, **like_vllm("/models/fp4")), "new")
    shown = cli("compare", "old.json", "new").out
    baseline, _, candidate = shown.splitlines()[0].partition("Candidate")
    assert ("bf16" in baseline, "fp4" in baseline, "fp4" in candidate) == (True, False, True)
    assert "the candidate's score mixes trials of several builds" in shown
    assert "the baseline's score mixes" not in shown


def test_lower_is_better_turns_the_verdict(cli, serve):
    cli.sums(60, lower_is_better=True)
    night(cli, serve(right), "high")
    night(cli, serve(wrong_on(range(20))), "low")
    assert cli("compare", "high", "low", "--json").row["verdict"] == "improvement"
    assert len(cli("compare", "low", "high", "--json", status=1).row["worse"]) == 20


def test_margins(cli, serve):
    cli.sums(200)
    night(cli, serve(wrong_on({0, 1})), "old")
    night(cli, serve(wrong_on({1, 2, 3})), "new")
    assert cli("compare", "old", "new", "--json").row["verdict"] == "no clear change"
    cli("compare", "old", "new", "--margin", 1, status=3)
    cli("compare", "old", "new", "--margin", 1, "--margin", "sums=5")
    assert "'sums'?" in cli("compare", "old", "new", "--margin", "sum=5", status=2).err
    cli("compare", "old", "new", "--margin", "nan", status=2)


def test_an_outage_or_a_missing_row_is_no_pass_and_no_regression(cli, serve):
    cli.sums(40), cli.sums(5, "more")
    night(cli, serve(right), "old", suite=".")
    night(cli, serve(wrong_on({1, 2, 3}, Refusal(500))), "new", status=3)
    rows = cli("compare", "old", "new", "--json", status=3).rows
    assert (rows["sums"]["coverage"], rows["sums"]["difference"]) == (0.925, 0)
    assert rows["more"]["reason"] == "the candidate did not run it"
    cli("compare", "old", "new", "-x", "more", "--min-coverage", 90)


def edit(cli, old, new, stem="sums"):
    data = cli.folder / f"{stem}.jsonl"
    data.write_text(data.read_text().replace(old, new))


def test_another_protocol_is_refused_or_named_and_blocks_no_other_row(cli, serve):
    cli.sums(40), cli.sums(5, "more")
    night(cli, serve(right), "old", suite=".")
    cli.sums(5, "more", prompt="Add: {{ question }}")
    night(cli, serve(wrong_on(range(10, 30))), "new", suite=".")
    rows = cli("compare", "old", "new", "--json", status=1).rows
    assert (rows["sums"]["verdict"], rows["more"]["verdict"]) == ("regression", "not comparable")
    assert rows["more"]["difference"] is None
    named = 'prompt: was "{{ question }}", is now "Add: {{ question }}"'
    assert rows["more"]["deviations"] == [named]
    assert "Not comparable without" in cli("compare", "new", "old", status=3).out
    assert named in cli("compare", "old", "new", "-b", "more", status=2).err
    assert named in cli("compare", "old", "new", "-b", "more", "--allow-differences").out


def test_edited_added_and_removed_tasks_are_left_out_and_named(cli, serve):
    cli.sums()
    night(cli, serve(right), "old")
    edit(cli, "2 + 1", "2 + 1 "), edit(cli, '"t5"', '"u5"')
    night(cli, serve(wrong_on({2, 5})), "new")
    row = cli("compare", "old", "new", "--json").row
    assert (row["difference"], row["coverage"]) == (0, 1)
    assert row["deviations"] == [
        "data: 1 task edited, and left out: t2",
        "data: 1 task added, and left out: u5",
        "data: 1 task removed, and left out: t5",
    ]
    assert cli("compare", "old", "new", "--allow-differences", "--json").row["worse"] == ["t2"]
    edit(cli, " + 1", " +  1")
    night(cli, serve(right), "other")
    assert "9 tasks edited" in cli("compare", "old", "other", status=2).err


def test_repeats_narrow_the_interval_as_far_as_the_tasks_are_the_benchmark(cli, serve):
    """With no flips, the score test's end is z² / (trials + z²)."""

    def widths(*options):
        night(cli, server, "run", *options)
        readings = ((), ("--tasks-as-sample",))
        rows = [cli("compare", "run", "run", "--json", *it).row for it in readings]
        return [pytest.approx(row["ci95"][1], abs=0.01) for row in rows]

    cli.sums(66)
    server, end = serve(wrong_on(range(20))), lambda trials: 384.15 / (trials + 3.8415)
    assert widths("--limit", 33, "-k", 2) == [end(33 / 0.75), end(33)]
    assert widths("-k", 2) == [end(132), end(66)]
    assert widths("-k", 5) == [end(330), end(66)]
    assert cli("compare", "run", "run", "--margin", 3, "--json").row["verdict"] == "within margin"
    cli("compare", "run", "run", "--margin", 3, "--tasks-as-sample", status=3)


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_ungraded_trials_count_against_a_margin(cli, serve, lower_is_better):
    cli.sums(1000, lower_is_better=lower_is_better)
    model = wrong_on(range(1000) if lower_is_better else ())
    night(cli, serve(model), "whole")
    failing = serve(lambda asked: Refusal(400) if number_in(asked) % 20 == 7 else model(asked))
    night(cli, failing, "holed", status=3)
    row = cli("compare", "whole", "holed", "--margin", 1, "--json", status=3).row
    assert (row["difference"], row["coverage"]) == (0, 0.95)
    assert "is not ruled out, counting 50 ungraded trials against the candidate" in row["reason"]
    cli("compare", "whole", "holed", "--margin", 7)
    # The candidate did as well as it could on the tasks for which the baseline has no grade.
    cli("compare", "holed", "whole", "--margin", 1)


def against(cli, score, *options, status):
    rows = [{"id": "sums", "name": "Sums", "scores": {"M": score}}]
    cli.write("cited.yml", {"title": "T", "models": [{"name": "M"}], "sections": [{"rows": rows}]})
    command = ("compare", "published", "run", "--published", "cited.yml", "--json")
    return cli(*command, *options, status=status).row


def test_against_a_cited_score_repeats_settle_what_one_pass_cannot(cli, serve):
    cli.sums(100, repeats=4)
    night(cli, server := serve(wrong_on(range(20))), "run", "-k", 1)
    row = against(cli, "81.0", "--margin", 8, status=3)
    # With one trial a task, the widest noise: 80 * 20 / 100 for ours, and a quarter for theirs.
    assert row["ci95"][1] - row["difference"] == pytest.approx(1.96 * 20**0.5 + 0.125, abs=0.01)
    assert (row["trials_needed"], row["deviations"]) == (200, ["repeats: 1 instead of 4"])
    night(cli, server, "run")
    assert against(cli, "81.0", status=0)["verdict"] == "consistent"
    assert against(cli, "86.0", status=1)["verdict"] == "different"
    assert against(cli, "70.0", status=0)["verdict"] == "different"
    assert against(cli, "81.0*", status=3)["verdict"] == "not compared"


def test_a_sample_of_the_tasks_or_a_stand_in_says_little_about_a_cited_score(cli, serve):
    cli.sums(1000)
    night(cli, server := serve(wrong_on(range(0, 1000, 2))), "run", "--limit", 10, "-k", 20)
    assert against(cli, "65.0", status=3)["verdict"] == "too few trials"
    cli.sums(1000, stand_in="public tasks")
    night(cli, server, "run", "--limit", 10)
    assert against(cli, "65.0", status=3)["reason"] == "this score is from public tasks"


def test_an_outage_does_not_make_a_run_differ_from_a_cited_score(cli, serve):
    cli.sums(200)
    model = wrong_on(range(0, 200, 10))
    server = serve(lambda asked: Refusal(500) if number_in(asked) % 25 == 1 else model(asked))
    night(cli, server, "run", "-k", 2, status=3)
    row = against(cli, "90.0", status=3)
    assert (row["verdict"], row["candidate"], row["trials_needed"]) == ("too few trials", 86, 400)
    assert "16 ungraded trials" in row["reason"]
    assert against(cli, "97.0", status=1)["verdict"] == "different"


def test_trials_that_a_score_leaves_out_count_against_a_cited_margin(cli, serve):
    cli.sums(200, ungraded="excluded", repeats=4)
    night(cli, serve(wrong_on(range(8), Refusal(400))), "run", status=3)
    assert "turns on 32 ungraded trials" in against(cli, "100", status=3)["reason"]
    row = against(cli, "100", "--margin", 6, status=0)
    assert row["warnings"] == ["its score leaves out 32 ungraded trials, by the official rule"]


def test_a_cited_rating_is_not_compared_with_a_share_of_tasks(cli, serve):
    cli.sums(metric="elo")
    night(cli, serve(right), "run")
    row = against(cli, "1650", status=3)
    assert (row["verdict"], row["candidate"]) == ("not compared", None)


def test_one_task_of_thirty_is_no_difference_from_a_cited_score(cli, serve):
    cli.sums(30)
    night(cli, serve(right), "run", "-k", 2)
    row = against(cli, "96.7", status=0)
    assert (row["verdict"], row["ci95"][1]) == ("within noise", pytest.approx(3.3))


def test_a_score_within_the_cited_ones_own_noise_says_so(cli, serve):
    cli.sums(76)
    night(cli, server := serve(wrong_on(range(26))), "run", "--quick")
    row = against(cli, "65.7", status=3)
    assert -65.7 <= row["ci95"][0] < row["ci95"][1] <= 100 - 65.7
    assert row["trials_needed"] == 76
    night(cli, server, "run")
    row = against(cli, "65.7", status=0)
    noise = 1.96 * (65.7 * 34.3 / 76) ** 0.5 + 100 / 76 / 2
    assert (row["verdict"], row["cited_noise"]) == ("within noise", pytest.approx(noise, abs=0.01))
    assert "own noise is up to ±11.3" in row["reason"]
    asked = against(cli, "65.7", "--margin", 3, status=3)
    assert (asked["verdict"], asked["trials_needed"]) == ("too few trials", None)
    assert "±11.3, and the gap is within it" in asked["reason"]
