"""`run --against`: judges a run as it goes."""

from typing import Self

from evalkit.catalog.options import RunOptions
from evalkit.comparison.baseline import Results, read_results
from evalkit.comparison.runs import compare_results
from evalkit.comparison.verdicts import Comparison, Terms
from evalkit.execution.run import Run


class SignOff:
    def __init__(self, baseline: Results, terms: Terms) -> None:
        self._baseline, self._terms = baseline, terms

    @classmethod
    def of(cls, options: RunOptions) -> Self | None:
        if not options.against:
            return None
        return cls(read_results(options.against), Terms.of_options(options))

    def comparison(self, run: Run) -> Comparison:
        candidate = Results.of(run.folder, run.records)
        return compare_results(self._baseline, candidate, candidate.rows, self._terms)
