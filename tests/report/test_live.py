import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from evalkit.report.dashboard import draw, fitted
from evalkit.report.status import RowStatus, Status
from evalkit.store.activity import RunningTrial


def row(name, done, errors=0):
    return RowStatus(name, done, 10, errors, None, 5 * done, 10 - done if done else None)


def test_rows_that_do_not_fit_share_a_line():
    rows = [row("finished", 10, errors=2), row("waiting", 0), row("a", 3), row("b", 4)]
    assert fitted(rows, 4) == rows
    assert fitted(rows, 3) == [*rows[2:], RowStatus("2 more rows", 10, 20, 2, None, 50, None)]


@pytest.mark.parametrize("width", [20, 40, 80, 160])
@pytest.mark.parametrize("height", [2, 3, 5, 8, 23, 60])
def test_a_large_run_fits_any_terminal(width, height):
    name = "[bold]\x1b[2J数学-" + "x" * 200
    rows = [RowStatus(name, 12_345, 50_000, 1_234, 55.5, 9_876_543_210, 200_000)] * 40
    trial = RunningTrial(
        benchmark="b", task=name, repeat=0, phase="preparing", steps=150, seconds=9e4, try_id=""
    )
    status = Status("Going. " * 30, rows, ["A note. " * 30] * 5, [name] * 9, [trial] * 512)
    console = Console(file=(drawn := io.StringIO()), width=width)
    console.print(draw(status, console, height))
    lines = drawn.getvalue().splitlines()
    assert len(lines) <= height and max(map(cell_len, lines)) <= width
    assert "\x1b" not in drawn.getvalue()
    if width >= 80 and height >= 23:
        for expected in ("[bold]", "12,345/50,000", "2d 7h", "A note.", "512 running"):
            assert expected in drawn.getvalue()
