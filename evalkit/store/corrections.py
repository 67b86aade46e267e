"""Lets a run go on under the corrections that its row's file declares.

A user cannot go back to a bundled definition that has been corrected, so to refuse would strand
the run. Only what a correction names may differ, and only if the user's own choices are the same.
"""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from evalkit.store.manifest import Correction, RowRecord

CORRECTIONS = "corrections"
"""The key under which a fingerprint counts those that it was made after."""
_Settings = dict[str, Any]


def corrected(before: RowRecord, now: RowRecord) -> RowRecord:
    """The earlier record, with the later one's values for all that has been corrected since."""
    of_attempts, of_grades = corrected_settings(before, now)
    return replace(
        before,
        attempt_fingerprint=_taking(
            before.attempt_fingerprint, now.attempt_fingerprint, of_attempts
        ),
        grade_fingerprint=_taking(before.grade_fingerprint, now.grade_fingerprint, of_grades),
        attempt_options=without(before.attempt_options, of_attempts),
        grade_options=without(before.grade_options, of_grades),
    )


def corrected_settings(before: RowRecord, now: RowRecord) -> tuple[list[str], list[str]]:
    """The names of what has been corrected since the earlier attempts, and since their grades."""
    of_attempts, of_grades = (
        [name for it in since for name in it.changed] for since in _since(before, now)
    )
    if _models_of_judges(before) != _models_of_judges(now):  # A row only renames its judges.
        of_grades = [name for name in of_grades if name != "judges"]
    return of_attempts, of_grades


def lacks_of(before: RowRecord, now: RowRecord) -> Iterator[tuple[str, str]]:
    """What the earlier trials lacked, of their `harness` or their `grader`."""
    of_attempts, of_grades = _since(before, now)
    yield from (("harness", it.attempts) for it in of_attempts if it.attempts)
    yield from (("grader", it.grades) for it in of_grades if it.grades)


def lifted_by_regrade(before: RowRecord, now: RowRecord) -> list[str]:
    """The settings of the earlier record's declared deviations that held only for its grades."""
    return [setting for it in _since(before, now)[1] for setting in it.lifts]


def _since(before: RowRecord, now: RowRecord) -> tuple[list[Correction], list[Correction]]:
    """The corrections that lie between two records' attempts, and between their grades."""

    def between(old: _Settings, new: _Settings) -> list[Correction]:
        return now.corrections[old.get(CORRECTIONS, 0) : new.get(CORRECTIONS, 0)]

    # A row that had no official prompts has no record of the choice.
    had_choice = before.origin.own_prompts or "official" in before.attempt_fingerprint
    if had_choice and before.origin.own_prompts != now.origin.own_prompts:
        return [], []
    of_attempts = between(before.attempt_fingerprint, now.attempt_fingerprint)
    is_same_harness = before.origin.harness == now.origin.harness
    return of_attempts * is_same_harness, between(before.grade_fingerprint, now.grade_fingerprint)


def _models_of_judges(record: RowRecord) -> list[Any]:
    return list(record.grade_fingerprint.get("judges", {}).values())


def _taking(old: _Settings, new: _Settings, names: Collection[str]) -> _Settings:
    """`old`, with what `new` has or lacks under these dotted names, and with its count."""
    taken = dict(old)
    for key, _, rest in (name.partition(".") for name in (*names, CORRECTIONS)):
        if rest and key in taken and key in new:
            taken[key] = _taking(taken[key], new[key], [rest])
        elif not rest and key in new:
            taken[key] = new[key]
        elif not rest:
            taken.pop(key, None)
    return taken


def without(options: _Settings, names: Collection[str]) -> _Settings:
    """The options other than those under these dotted names."""
    starts = tuple(f"{name}." for name in names)
    return {name: it for name, it in options.items() if not f"{name}.".startswith(starts)}
