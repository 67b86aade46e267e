"""Leaves the further cases of a costly test to `make test-slow`."""

import pytest


def slow_after(count, cases):
    """The cases for `parametrize`, of which `make test` runs only the first `count`."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases[count:])
    return [*cases[:count], *(pytest.param(*row, marks=pytest.mark.slow) for row in rows)]


docker_is_slow = pytest.mark.parametrize(
    "backend", slow_after(1, ["bubblewrap", "docker"]), indirect=True
)
"""For a test of many trials, whose point is not the backend."""
