from evalkit.execution.run import RowProgress
from evalkit.report.live import fitted


def row(name, done, errors=0):
    return RowProgress(name, done, 10, errors, None, 5 * done, 10 - done if done else None)


def test_rows_that_do_not_fit_share_a_line():
    rows = [row("finished", 10, errors=2), row("waiting", 0), row("a", 3), row("b", 4)]
    assert fitted(rows, 4) == rows
    assert fitted(rows, 3) == [*rows[2:], RowProgress("2 more rows", 10, 20, 2, None, 50, None)]
