"""A difference is shared out among the causes of failures, and the shares add up to it."""

import json
import random
import re
from collections import Counter
from decimal import Decimal
from math import fsum
from pathlib import Path

import pytest

from evalkit.comparison.baseline import read_results, write_baseline
from evalkit.comparison.runs import compare_results
from evalkit.comparison.verdicts import Terms
from evalkit.core.results import Attempt, Grade
from evalkit.report.causes import moved_by
from evalkit.store.manifest import Manifest, PlannedTask, RowRecord, Settled
from evalkit.store.trials import Failure, TrialKey
from evalkit.store.writer import open_for_writing
from tests.support.cli import number_in, right
from tests.support.nights import night, wrong_on
from tests.support.server import Reply

METRICS = [
    {"type": "mean"},
    {"type": "all-pass"},
    {"type": "threshold", "at_least": 0.5},
    {"type": "pass@k", "k": 2},
    {"type": "best@k", "k": 2},
    {"type": "claim-rate"},
]
PASSED, WRONG = ("done", Grade(1.0)), ("done", Grade(0.0))
CUT, ERROR = ("truncated", Grade(0.0, flag="no_answer")), None


def store(path, trials, weights=None, **details):
    """`trials` gives each task's repeats, each as its stop and its grade, or as an error."""
    tasks = {
        id: PlannedTask("d", len(repeats), weight=(weights or {}).get(id, 1))
        for id, repeats in trials.items()
    }
    details = {"metrics": METRICS[:1], "available_tasks": len(tasks)} | details
    row = RowRecord(id="row", name="Row", tasks=tasks, **details)
    with open_for_writing(path, Manifest(label="x", model="x", created=0, rows=[row])) as run:
        run.save_manifest()
        for id, repeats in trials.items():
            for repeat, trial in enumerate(repeats):
                log = run.new_try(TrialKey("row", id, "d", repeat))
                if trial is ERROR:
                    log.failed(Failure("endpoint", "down"))
                else:
                    log.attempted(Attempt("", trial[0]), row.attempt_digest)
                    log.graded(trial[1], row.grade_digest)
    return read_results(path)


def compared(before, after):
    [row] = compare_results(before, after, ["row"], Terms()).benchmarks
    return row


def shifts(row):
    return {
        it.cause: (it.baseline, it.candidate, it.points and round(it.points, 6))
        for it in row.causes
    }


def as_file(results, path):
    write_baseline(results, path)
    return read_results(path)


def test_a_fall_is_put_down_to_replies_that_were_cut(cli, serve):
    def degraded(asked):
        if number_in(asked) in (10, 11, 12):
            return Reply("Let me think", finish="length")
        if number_in(asked) == 13:
            return Reply(right(asked), "Add one.", finish="length")
        return wrong_on({0, 1, 2})(asked)

    cli.sums(50)
    night(cli, serve(wrong_on({0, 1})), "old")
    new = night(cli, server := serve(degraded), "new")
    assert (new.row["truncated"], new.row["causes"]) == (
        4,
        {"wrong answer": 3, "cut at the cap": 3},
    )
    cli("export", "old", "--format", "baseline", "-o", "baseline.json")
    sentence = "8.0 points down: 6.0 from replies cut at the cap and 2.0 from wrong answers."
    for baseline in ("old", "baseline.json"):
        assert cli("compare", baseline, "new", "--json", status=None).row["causes"] == [
            {"cause": "cut at the cap", "baseline": 0, "candidate": 3, "points": pytest.approx(-6)},
            {"cause": "wrong answer", "baseline": 2, "candidate": 3, "points": pytest.approx(-2)},
        ]
    for form in ("text", "markdown", "junit"):
        said = cli("compare", "old", "new", "--format", form, status=None).out
        assert sentence in said and "cut at the cap: from 0 to 3 trials" in said
    run = ("--suite", "sums.yaml", "--base-url", server.url)
    against = cli("run", *run, "-o", "new", "--against", "baseline.json", status=None)
    assert sentence in against.out
    assert "Failures in sums: wrong answer (3), cut at the cap (3)." in against.err
    assert sentence in cli("nightly", *run, "--baseline", "baseline.json", status=None).out


def test_weights_repeats_and_partial_credit_each_count_for_their_share(tmp_path):
    """Of the 100 points, the heavy task has 75, or 37.5 for each repeat, and the light one 25."""
    weights, half = {"heavy": 3, "erring": 0}, ("done", Grade(0.5))
    old = {"heavy": [PASSED, PASSED], "light": [WRONG, WRONG], "erring": [PASSED]}
    new = {"heavy": [CUT, half], "light": [PASSED, ERROR], "erring": [ERROR]}
    row = compared(store(tmp_path / "a", old, weights), store(tmp_path / "b", new, weights))
    assert shifts(row) == {
        "cut at the cap": (0, 1, -37.5),
        "wrong answer": (2, 0, 25),
        "partial credit": (0, 1, -18.75),
        "endpoint error": (0, 2, 0),
    }
    assert moved_by(row) == (
        "31.2 points down: 37.5 from replies cut at the cap and 18.7 from partial credit, "
        "offset by 25.0 from wrong answers."
    )


def test_a_grade_that_reaches_the_metrics_mark_costs_nothing(tmp_path):
    before = store(tmp_path / "a", {"t": [PASSED, PASSED]}, metrics=METRICS[2:3])
    after = store(tmp_path / "b", {"t": [("done", Grade(0.6)), CUT]}, metrics=METRICS[2:3])
    assert shifts(compared(before, after)) == {
        "cut at the cap": (0, 1, -50),
        "partial credit": (0, 1, 0),
    }


def test_incidents_overlap_the_main_causes_and_take_no_points(cli, serve):
    leaking = wrong_on({0, 1}, "Answer: -1<|close|>message<|sep|>")
    cli.sums()
    night(cli, serve(right), "old")
    assert night(cli, serve(leaking), "new").row["causes"] == {
        "wrong answer": 2,
        "leaked markup": 2,
    }
    row = compare_results(
        *map(read_results, (cli.folder / "old", cli.folder / "new")), ["sums"], Terms()
    ).benchmarks[0]
    assert shifts(row) == {"wrong answer": (0, 2, -20), "leaked markup": (0, 2, None)}


def failing(*tests):
    return "done", Grade(0.0, failed_tests=tests)


def test_a_baseline_file_matches_tests_without_holding_their_names(tmp_path):
    before = store(tmp_path / "a", {"a": [failing("test_kept", "test_fixed")], "b": [PASSED]})
    after = store(tmp_path / "b", {"a": [failing("test_kept")], "b": [failing("test_kept")]})
    common = {"wrong answer": (1, 2, -50), "test: test_kept": (1, 2, None)}
    assert shifts(compared(before, after)) == common | {"test: test_fixed": (1, 0, None)}
    assert shifts(compared(as_file(before, file := tmp_path / "file"), after)) == common
    assert "test_" not in file.read_text()


@pytest.mark.parametrize(("earlier", "is_confidential"), [(WRONG, False), (failing("t"), True)])
def test_tests_are_not_counted_if_they_are_unknown_or_private(tmp_path, earlier, is_confidential):
    before = store(tmp_path / "a", {"a": [earlier]}, confidential=is_confidential)
    after = store(tmp_path / "b", {"a": [failing("t")]}, confidential=is_confidential)
    assert shifts(compared(before, after)) == {"wrong answer": (1, 1, 0)}


def test_a_file_from_before_causes_claims_none(tmp_path):
    text = Path(__file__).with_name("baseline-1.json").read_text()
    assert all("causes" not in row for row in json.loads(text)["rows"])
    (tmp_path / "old").write_text(text)
    old = read_results(tmp_path / "old")
    for row in compare_results(old, as_file(old, tmp_path / "again"), old.rows, Terms()).benchmarks:
        assert (row.difference, row.causes, moved_by(row)) == (0, [], "")


def random_trials(draw, repeats, skill, best):
    def trial():
        if draw.random() < 0.03:
            return ERROR
        value = best if draw.random() < skill else draw.choice([1 - best, draw.random()])
        stop = draw.choice(["done", "done", "truncated", "timed_out", "step_limit"])
        return stop, Grade(value, extras={"claims": draw.randint(0, 5)})

    return {f"t{n}": [trial() for _ in range(repeats)] for n in range(40)}


@pytest.mark.parametrize("metric", METRICS, ids=lambda it: it["type"])
def test_the_points_add_up_to_the_difference_as_it_is_printed(tmp_path, metric):
    seen = Counter()
    for seed in range(24):
        draw, is_lower = random.Random(seed), seed % 2 == 1
        weights = {f"t{n}": draw.choice([1, 1, 1.5]) for n in range(40)}
        details = {"weights": weights, "metrics": [metric], "lower_is_better": is_lower}
        skills = draw.choice([(0.98, 0.02), (0.5, 0.5), (0.3, 0.8)])
        old, new = (random_trials(draw, draw.randint(2, 4), it, 1.0 - is_lower) for it in skills)
        before = store(tmp_path / f"a{seed}", old, **details)
        if seed % 3 == 0:
            before = as_file(before, tmp_path / f"file{seed}")
        new["t0"] = [ERROR] * 2  # Only a row with trials left can have ended early.
        settled = Settled(seed, 1) if seed % 4 < 2 else None
        row = compared(before, store(tmp_path / f"b{seed}", new, settled=settled, **details))
        assert fsum(it.points for it in row.causes) == pytest.approx(row.difference, abs=1e-9)
        assert "other" not in shifts(row)
        along, _, against = moved_by(row).partition(":")[2].partition("offset")
        sums = [sum(map(Decimal, re.findall(r"\d+\.\d", it))) for it in (along, against)]
        assert sums[0] - sums[1] == abs(Decimal(f"{row.difference:.1f}"))
        seen[row.settled_after is not None] += 1
    assert seen[False] and (seen[True] or metric["type"] == "claim-rate")
