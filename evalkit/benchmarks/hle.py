"""Humanity's Last Exam: how far a model's stated confidence is from its accuracy."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean

from evalkit.core.plugins import Figure
from evalkit.core.results import Grade

_BIN = 100


class CalibrationError(Figure):
    """In points, from the confidence that the grader `judge` keeps."""

    @property
    def name(self) -> str:
        return "calibration error"

    def of_grades(self, grades: Sequence[Grade]) -> float | None:
        stated = [(it.extras["confidence"], it.value) for it in grades if "confidence" in it.extras]
        error = calibration_error(stated)
        return None if error is None else 100 * error


def calibration_error(confidences: Sequence[tuple[float, float]]) -> float | None:
    """By HLE's rule, which leaves out the most confident bin, and so needs two."""
    ranked = sorted(confidences, key=lambda pair: pair[0])
    bins = [ranked[start * _BIN :][:_BIN] for start in range(len(ranked) // _BIN - 1)]
    gaps = [fmean(confidence - grade for confidence, grade in pairs) for pairs in bins]
    return sqrt(sum(gap**2 for gap in gaps) * _BIN / len(ranked)) if bins else None
