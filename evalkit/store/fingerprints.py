"""Whether two records of a row were made with the same settings, and how they differ if not.

Resuming, merging and comparing all ask this.
"""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.results import Deviation, DeviationKind
from evalkit.core.text import one_line
from evalkit.store.corrections import corrected, corrected_settings, lacks_of, without
from evalkit.store.manifest import RowRecord

Settings = dict[str, Any]
_KINDS: dict[str, DeviationKind] = {"harness": "earlier_harness", "grader": "earlier_grader"}


@dataclass(frozen=True)
class _Revision:
    """A correction to a bundled harness or grader since a release, in whatever row uses it.

    It changes a fingerprint, and a user cannot go back to the settings that a run was made with.
    """

    part: str
    keys: tuple[str, ...]
    digests: tuple[str, str]
    """Of those keys of that part of a fingerprint: as the release stored them, and now."""
    lack: str
    """What the released definition did otherwise, if anything."""

    def digest(self, fingerprint: Settings) -> str:
        return digest_value([fingerprint.get(self.part, {}).get(key) for key in self.keys])


_REVISIONS = (
    # Stirrup's script has gained an option, whose default is what it did before.
    _Revision("harness", ("script",), ("310ae8e611436ace", "6cab89821b455b3f"), ""),
    _Revision(
        "harness",
        ("install", "command", "provides", "lacks_online", "output"),
        ("094949fcb444fe7c", "b919e4e12c10e666"),
        "Claude Code had no ps, curl, Node or WebFetch",
    ),
    _Revision(
        "grader",
        ("fail_on",),
        ("1d8fc6ceb1f94c63", "211b4918ab497764"),
        "timeouts and overflows could pass, until `evalkit regrade` is run",
    ),
    _Revision(
        "grader", ("judge",), ("1d8fc6ceb1f94c63", "17b83735b5a3355c"), "the row named no judge"
    ),
    _Revision(
        "grader",
        ("reading",),
        ("1d8fc6ceb1f94c63", "038966de9f6b9a90"),
        "some answers were misread, until `evalkit regrade` is run",
    ),
    _Revision(
        "harness",
        ("command", "variables", "reads"),
        ("05256a7ee12775aa", "97b9688dab76b4dd"),
        "OSWorld lacked variables, and its sites' address was removed from the model's replies",
    ),
    _Revision(
        "harness",
        ("command", "files", "variables", "reads"),
        ("8070e80289f94b49", "5cad6f1a65d90ea8"),
        "Agents' Last Exam lacked its token and its password, and could make three attempts",
    ),
    _Revision(
        "harness",
        ("results",),
        ("0de674096fedcdaf", "aaeef597f6767b5e"),
        "another variant's result could stand in for a task of Agents' Last Exam",
    ),
    _Revision(
        "harness",
        ("results",),
        ("af77c8bf68ac4c70", "0045a847c4a8d002"),
        "tasks that AutomationBench lists as aborted were scored",
    ),
)


def attempt_changes(before: RowRecord, now: RowRecord, ignored: Collection[str] = ()) -> list[str]:
    """How the settings that shape attempts differ, in words."""
    before = corrected(before, now)
    old, new = (
        {name: value for name, value in row.attempt_fingerprint.items() if name not in ignored}
        for row in (before, now)
    )
    return _changes(old, before.attempt_options, new, now.attempt_options)


def grade_changes(before: RowRecord, now: RowRecord) -> list[str]:
    """How the settings that shape grades differ, in words."""
    before = corrected(before, now)
    old, new = before.grade_fingerprint, now.grade_fingerprint
    return _changes(old, before.grade_options, new, now.grade_options)


def either_way(
    changes: Callable[[RowRecord, RowRecord], list[str]], first: RowRecord, second: RowRecord
) -> list[str]:
    """The changes between two records, of which either may be from before a correction."""
    return changes(first, second) if changes(second, first) else []


def earlier_trials(*records: RowRecord) -> list[Deviation]:
    """Footnotes for trials from before a correction, in either record or between the two."""
    found = [it for record in records for it in record.deviations]
    found += [it for pair in permutations(records, 2) for it in tolerated_changes(*pair)]
    return list(dict.fromkeys(it for it in found if it.kind in _KINDS.values()))


def tolerated_changes(before: RowRecord, now: RowRecord) -> list[Deviation]:
    """Footnotes for what has changed and is not refused: corrections, and plug-ins' versions."""
    stored, current = (it.attempt_fingerprint | it.grade_fingerprint for it in (before, now))
    lacks = [(it.part, it.lack) for it in _revisions_between(stored, current)]
    lacks += lacks_of(before, now)
    notes = []
    for part, kind in _KINDS.items():
        if said := "; ".join(lack for of, lack in lacks if of == part and lack):
            actual = f"for trials from an earlier evalkit, {said}"
            notes.append(Deviation(f"earlier {part}", None, actual, kind))
    for package, version in before.plugins.items():
        if now.plugins.get(package, version) != version:
            actual = f"versions {version} and {now.plugins[package]}"
            notes.append(Deviation(f"plug-in {package}", None, actual, "plugin"))
    return notes


def carry_on(record: RowRecord, earlier: RowRecord) -> None:
    """Give a record the earlier one's fingerprints where they mean the same, with footnotes.

    Trials are stored under a fingerprint's digest, so the earlier trials then count as its own.
    Corrected options are dropped, since their values would contradict those fingerprints.
    """
    record.add_deviations(tolerated_changes(earlier, record))
    of_attempts, of_grades = corrected_settings(earlier, record)
    if not attempt_changes(earlier, record):
        record.attempt_fingerprint = earlier.attempt_fingerprint
        record.attempt_options = without(record.attempt_options, of_attempts)
    if not grade_changes(earlier, record):
        record.grade_fingerprint = earlier.grade_fingerprint
        record.grade_options = without(record.grade_options, of_grades)


def _changes(
    old: Settings, old_options: Settings, new: Settings, new_options: Settings
) -> list[str]:
    """A fingerprint omits defaults, so the options that both sides have recorded fill them in."""
    shared = [name for name in old_options if name in new_options]
    for revision in _revisions_between(old, new):
        kept = {key: it for key, it in old[revision.part].items() if key not in revision.keys}
        corrected = {key: it for key, it in new[revision.part].items() if key in revision.keys}
        old = old | {revision.part: kept | corrected}
        names = (f"{revision.part}.{it}" for it in revision.keys)
        old_options = old_options | {name: new_options.get(name) for name in names}
    before, now = (
        {name: options[name] for name in shared} | dict(_flattened(fingerprint, shared))
        for fingerprint, options in ((old, old_options), (new, new_options))
    )
    return list(differences(before, now))


def revised_settings(fingerprint: Settings) -> Iterator[tuple[str, str]]:
    """The part and key of each setting by which a revision is known. Its value is evalkit's own."""
    for it in _REVISIONS:
        if it.digest(fingerprint) in it.digests:
            yield from ((it.part, key) for key in it.keys if key in fingerprint.get(it.part, {}))


def _revisions_between(stored: Settings, current: Settings) -> list[_Revision]:
    return [it for it in _REVISIONS if (it.digest(stored), it.digest(current)) == it.digests]


def _flattened(value: Any, options: Collection[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A fingerprint's values under dotted names, which go as deep as those of the options."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        inside = f"{prefix}{key}."
        if isinstance(item, dict | list) and any(name.startswith(inside) for name in options):
            yield from _flattened(item, options, inside)
        else:
            yield f"{prefix}{key}", item


def differences(before: Any, now: Any, name: str = "") -> Iterator[str]:
    """A line for each place in which two JSON values differ."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from differences(before.get(key), now.get(key), f"{name}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now) == 1:
        yield from differences(before[0], now[0], name)
    elif before != now:
        yield f"{name}: was {_shown(before)}, is now {_shown(now)}"


def _shown(value: Any) -> str:
    return "unset" if value is None else one_line(json.dumps(value, ensure_ascii=False), 200)
