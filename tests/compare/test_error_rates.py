"""How often the gate is wrong, by simulation. docs/validation.md quotes these figures."""

from functools import cache

import numpy as np
import pytest

from evalkit.comparison.runs import contributions, paired_interval, verdict_on
from evalkit.comparison.verdicts import Verdict, critical_value

SIZES = [
    10,
    20,
    30,
    66,
    90,
    100,
    113,
    133,
    198,
    220,
    240,
    388,
    500,
    600,
    1000,
    1000,
    1251,
    1266,
    1730,
    2500,
]
NIGHTS = 1000


@cache
def verdict(tasks, lost, gained, rows, margin=None):
    differences = [-1.0] * lost + [1.0] * gained + [0.0] * (tasks - lost - gained)
    low, high = paired_interval(differences, critical_value(rows))
    return verdict_on(100 * low, 100 * high, margin)[0]


def nights(tasks, lost, gained, seed, rows=20, margin=None):
    flips = np.random.default_rng(seed).multinomial(
        tasks, [lost, gained, 1 - lost - gained], NIGHTS
    )
    return np.array([verdict(tasks, int(a), int(b), rows, margin) for a, b, _ in flips])


def test_an_unchanged_model_seldom_raises_an_alarm_in_any_of_twenty_rows():
    """Reported elsewhere: a gate takes noise for a regression.

    https://github.com/lightseekorg/tokenspeed/pull/278
    """
    rows = [nights(size, 0.075, 0.075, seed) == "regression" for seed, size in enumerate(SIZES)]
    assert 0 < np.any(rows, axis=0).mean() <= 0.05


def test_a_drop_of_five_points_on_a_thousand_tasks_is_caught():
    assert (nights(1000, 0.10, 0.05, seed=0) == "regression").mean() >= 0.8


@pytest.mark.parametrize(("tasks", "noise"), [(30, 0), (100, 0), (200, 0.01), (1000, 0.06)])
def test_a_loss_as_large_as_the_margin_is_seldom_cleared(tasks, noise):
    verdicts = nights(tasks, noise + 0.03, noise, seed=1, rows=1, margin=3)
    assert np.isin(verdicts, ["within margin", "improvement"]).mean() <= 0.035


def test_equal_runs_clear_a_margin_only_with_enough_tasks():
    assert verdict(50, 0, 0, 1, 2) is Verdict.INCONCLUSIVE
    assert verdict(500, 0, 0, 1, 2) is Verdict.WITHIN_MARGIN


def test_a_small_loss_on_every_task_is_seen():
    assert paired_interval([-0.05, -0.07] * 15, critical_value(20))[1] < 0


def test_contributions_average_to_the_difference_of_weighted_scores():
    parts = contributions([(0.5, 2), (0.0, 6), (0, 0)], [(1.0, 1), (0.25, 4), (0.2, 5)])
    assert np.mean(parts) == pytest.approx(3 / 10 - 1 / 8)
