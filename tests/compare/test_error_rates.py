"""How often the gate is wrong, by simulation. docs/validation.md quotes these figures.

Run it with `-s -m ''` to see them all.
"""

from functools import cache

import numpy as np
import pytest

from evalkit.comparison.intervals import Difference, Part, parts_of
from evalkit.comparison.power import Weights, reachable
from evalkit.comparison.runs import verdict_on
from evalkit.comparison.sequential import Evidence, Gain
from evalkit.comparison.verdicts import Verdict, critical_value
from evalkit.core.plugins import Metric
from evalkit.core.results import Grade
from evalkit.store.manifest import PlannedTask, RowRecord
from tests.support.slow import slow_after

SMALL = [10, 20, 30, 66, 90, 100, 113, 133, 198, 220]
SIZES = [*SMALL, 240, 388, 500, 600, 1000, 1000, 1251, 1266, 1730, 2500]
NIGHTS = 1000
CLEARED = ["within margin", "improvement"]
UNDER_WAY = 32


def share(what, happened):
    print(f"\n{what}: {np.mean(happened):.1%}")
    return np.mean(happened)


def judged(before, after, rows=1, margin=None, of_benchmark=1):
    low, high = Difference.of(before, after, of_benchmark).interval(critical_value(rows))
    return verdict_on(100 * low, 100 * high, margin)[0]


@cache
def verdict(tasks, lost, gained, rows, margin=None):
    """On a finished row with one trial of each task."""
    differences = [-1.0] * lost + [1.0] * gained + [0.0] * (tasks - lost - gained)
    return judged([Part(0)] * tasks, list(map(Part, differences)), rows, margin)


def flips(tasks, lost, gained, seed, nights=NIGHTS):
    """The gain on each task of each night, in the order in which they count."""
    chances = [lost, gained, 1 - lost - gained]
    return np.random.default_rng(seed).choice([-1, 1, 0], (nights, tasks), p=chances)


def at_the_end(gains, rows, margin=None):
    return verdict(len(gains), int(sum(gains == -1)), int(sum(gains == 1)), rows, margin)


def looking_after_every_trial(gains, rows, margin=None):
    """The verdict, and the trials that it took. A row that it does not end is judged whole."""
    evidence = Evidence(margin, rows)
    # Without a margin, a trial that agrees with the baseline changes nothing.
    for place in np.flatnonzero(gains) if margin is None else range(len(gains)):
        evidence.add(Gain(float(gains[place]), float(gains[place])))
        if found := evidence.verdict:
            return found, place + 1
    return at_the_end(gains, rows, margin), len(gains)


@pytest.mark.slow
def test_an_unchanged_model_seldom_raises_an_alarm_in_any_of_twenty_rows():
    """Reported elsewhere: a gate takes noise for a regression.

    https://github.com/lightseekorg/tokenspeed/pull/278
    """
    rows = [flips(size, 0.075, 0.075, seed) for seed, size in enumerate(SIZES)]
    once = [[at_the_end(it, 20) == "regression" for it in row] for row in rows]
    always = [[looking_after_every_trial(it, 20)[0] == "regression" for it in row] for row in rows]
    assert 0 < share("false alarms at the end", np.any(once, axis=0)) <= 0.05
    assert 0 < share("false alarms, looking always", np.any(always, axis=0)) <= 0.05


def test_a_drop_of_five_points_on_a_thousand_tasks_is_caught():
    caught = [at_the_end(it, 20) == "regression" for it in flips(1000, 0.10, 0.05, seed=0)]
    assert share("5 points caught", caught) >= 0.8


@pytest.mark.parametrize(
    ("lost", "gained", "rows", "margin", "most"),
    [
        (0.225, 0.075, 1, None, 250),
        (0.225, 0.075, 1, 3, 250),
        (0.225, 0.075, 20, None, 250),
        (0.225, 0.075, 20, 3, 250),
        # The noisiest case: every task has a chance of 70%, which falls to 55%.
        (0.7 * 0.45, 0.3 * 0.55, 1, None, 250),
        (0.7 * 0.45, 0.3 * 0.55, 1, 3, 250),
        (0.7 * 0.45, 0.3 * 0.55, 20, None, 400),
        (0.7 * 0.45, 0.3 * 0.55, 20, 3, 400),
    ],
)
def test_a_drop_of_fifteen_points_is_caught_early(lost, gained, rows, margin, most):
    nights = [looking_after_every_trial(it, rows, margin) for it in flips(1000, lost, gained, 2)]
    trials = np.mean([min(taken + UNDER_WAY, 1000) for _, taken in nights])
    print(f"\n15 points, {lost + gained:.0%} flip, {rows} rows, margin {margin}: {trials:.0f}")
    assert share("caught", [found == "regression" for found, _ in nights]) >= 0.99
    assert trials <= most


@pytest.mark.parametrize(
    ("tasks", "noise"), slow_after(3, [(30, 0), (100, 0), (200, 0.01), (1000, 0.06)])
)
def test_a_loss_as_large_as_the_margin_is_seldom_cleared(tasks, noise):
    nights = flips(tasks, noise + 0.03, noise, seed=1)
    once = [at_the_end(it, 1, 3) in CLEARED for it in nights]
    always = [looking_after_every_trial(it, 1, 3)[0] in CLEARED for it in nights]
    assert share(f"{tasks} tasks cleared at the end", once) <= 0.035
    assert share(f"{tasks} tasks cleared, looking always", always) <= 0.05


def chances(tasks, seed):
    """As on agents' rows: most tasks nearly always pass or nearly always fail."""
    return np.random.default_rng(seed).beta(0.4, 0.2, tasks)


def repeated(before, after, repeats, seed):
    """The passes of each task, by night and repeat, in two runs with these chances."""
    random = np.random.default_rng(seed)
    return [1.0 * (random.random((NIGHTS, repeats, len(it))) < it) for it in (before, after)]


def with_repeats(old, new, **terms):
    def parts(passes):
        figures = passes.mean(axis=0).tolist(), (passes.var(axis=0) * len(passes)).tolist()
        return [Part(*it, len(passes)) for it in zip(*figures, strict=True)]

    return judged(parts(old), parts(new), **terms)


@pytest.mark.parametrize(
    ("tasks", "chance", "repeats"),
    [(30, 0.95, (1, 30)), (66, 0.97, (2, 30)), (66, 0.97, (1, 4)), (66, 0.03, (30, 1))],
)
def test_a_lucky_run_with_few_repeats_is_not_taken_for_certain(tasks, chance, repeats):
    random = np.random.default_rng(7)
    runs = [1.0 * (random.random((NIGHTS, it, tasks)) < chance) for it in repeats]
    alarms = [with_repeats(*night) == "regression" for night in zip(*runs, strict=True)]
    assert share(f"false alarms at -k {repeats}", alarms) <= 0.035


def test_a_loss_on_a_few_heavy_tasks_is_seldom_cleared():
    """Five tasks have a third of the weight, and fail 12% more often: a loss of 4 points."""
    tasks = {str(n): PlannedTask("", 1, weight=20 if n < 5 else 1) for n in range(200)}
    record, cleared = RowRecord(id="r", name="R", tasks=tasks), []

    def parts(failed):
        grades = {id: [Grade(float(int(id) >= failed))] for id in tasks}
        return list(parts_of(Metric(type="mean"), record, grades).values())

    for failed in np.random.default_rng(8).binomial(5, 0.12, 100):
        cleared.append(judged(parts(0), parts(failed), margin=3) in CLEARED)
    assert share("cleared with weights", cleared) <= 0.05


@pytest.mark.slow
def test_a_loss_within_the_margin_seldom_ends_a_row_as_a_regression():
    nights = [looking_after_every_trial(it, 1, 5) for it in flips(4000, 0.13, 0.1, 9, nights=200)]
    early = [found == "regression" and taken < 4000 for found, taken in nights]
    assert share("ended early within the margin", early) <= 0.05


@pytest.mark.parametrize("repeats", [2, 5, 25])
def test_repeats_seldom_raise_a_false_alarm(repeats):
    same = chances(66, seed=3)
    nights = zip(*repeated(same, same, repeats, seed=4), strict=True)
    alarms = [with_repeats(*night) == "regression" for night in nights]
    assert share(f"false alarms at -k {repeats}", alarms) <= 0.035


@pytest.mark.parametrize("repeats", slow_after(1, [5, 25]))
@pytest.mark.parametrize("how", ["on every task", "on a few tasks"])
def test_repeats_seldom_clear_a_loss_as_large_as_the_margin(repeats, how):
    before = chances(66, seed=3)
    affected = before * (1 if how == "on every task" else before >= np.sort(before)[-2] - 1e-4)
    after = before - affected * 0.03 / affected.mean()
    assert after.min() >= 0
    cleared = []
    for old, new in zip(*repeated(before, after, repeats, seed=5), strict=True):
        early, _ = looking_after_every_trial((new - old).ravel(), 1, 3)
        # A clearance by any of the tests counts, which can only overstate the rate.
        cleared.append(early in CLEARED or with_repeats(old, new, margin=3) in CLEARED)
    assert share(f"cleared at -k {repeats}, with a loss {how}", cleared) <= 0.05


def test_the_repeats_that_a_plan_names_clear_the_margin_nine_times_in_ten():
    same = chances(66, seed=3)
    within, z = np.mean(same * (1 - same)), critical_value(1)
    repeats = next(k for k in range(1, 200) if reachable(66, Weights(), k, 1, within, z) <= 3)
    nights = zip(*repeated(same, same, repeats, seed=6), strict=True)
    cleared = [with_repeats(*night, margin=3) in CLEARED for night in nights]
    assert 0.87 <= share(f"cleared at -k {repeats}", cleared) <= 0.95


def test_equal_runs_clear_a_margin_only_with_enough_trials():
    """A loss of 2 points would spare all of 50 trials one time in three, and of 500 never."""
    assert verdict(50, 0, 0, 1, 2) is Verdict.INCONCLUSIVE
    assert verdict(500, 0, 0, 1, 2) is Verdict.WITHIN_MARGIN
    equal = [Part(0, 0, 10)] * 50
    assert judged(equal, equal, margin=2) is Verdict.WITHIN_MARGIN
    assert judged(equal, equal, margin=2, of_benchmark=0) is Verdict.INCONCLUSIVE


def test_a_small_loss_on_every_task_is_seen():
    assert judged([Part(0.5)] * 30, [Part(0.45), Part(0.43)] * 15, rows=20) is Verdict.REGRESSION


def test_the_parts_of_a_pooled_score_average_to_it():
    class Pooled(Metric):
        pooled_by = "claims"

    replies = {"a": [(1.0, 1), (0.0, 3)], "b": [(0.25, 4), (0.5, 2)], "c": [(0, 0), (0, 0)]}
    grades = {id: [Grade(v, extras={"claims": n}) for v, n in it] for id, it in replies.items()}
    parts = parts_of(Pooled(type="pooled"), RowRecord(id="r", name="R"), grades)
    assert np.mean([part.value for part in parts.values()]) == pytest.approx(3 / 10)
    assert len(parts) == 3
