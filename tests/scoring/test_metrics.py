import random
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.scoring.metrics import AllPass, Mean, PassAtK, Threshold
from evalkit.scoring.summary import interval

GRADES = st.lists(st.sampled_from([0.0, 0.5, 0.95, 1.0]), min_size=3, max_size=7)


@given(GRADES)
def test_pass_at_k_is_the_share_of_draws_with_a_pass(grades):
    draws = [max(draw) == 1 for draw in combinations(grades, 3)]
    assert PassAtK(k=3).of_task(grades) == pytest.approx(fmean(draws))


def test_shares_of_trials():
    grades = [1, 0.95, 0.94, 0]
    assert [m.of_task(grades) for m in (AllPass(), Threshold(at_least=0.95))] == [0.25, 0.5]
    assert Threshold(above=0).of_task(grades) == 0.75
    assert Mean().of_task(grades) == pytest.approx(0.7225)


@pytest.mark.parametrize(
    ("passes", "tasks", "expected"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611))],
)
def test_wilsons_interval_on_newcombes_examples(passes, tasks, expected):
    assert interval([1.0] * passes + [0.0] * (tasks - passes)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("tasks", "repeats", "shape"), [(20, 5, (2, 2)), (66, 5, (0.4, 0.2)), (198, 8, (4, 0.3))]
)
def test_intervals_cover_the_true_score(tasks, repeats, shape):
    chance = random.Random(0)

    def covers():
        rates = [chance.betavariate(*shape) for _ in range(tasks)]
        low, high = interval(
            [fmean(chance.random() < rate for _ in range(repeats)) for rate in rates]
        )
        return low <= shape[0] / sum(shape) <= high

    assert 0.93 <= fmean(covers() for _ in range(600)) <= 0.99
