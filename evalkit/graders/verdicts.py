"""Asks a judge, or a panel, a question with a yes-or-no answer."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from evalkit.core.context import Model
from evalkit.core.errors import JudgeError
from evalkit.core.messages import Content, Message
from evalkit.core.text import one_line, well_formed
from evalkit.endpoint.request import Preferred
from evalkit.graders.json_objects import json_objects

TRIES = 3
# The label opens its line, after any numbering or markup, or else is a key of an object.
_NUMBERING = r"(?:step )?(?:\d{1,2}|[a-z]|[ivx]{2,4})[.):][^\w\n]*+"
_YES_NO = re.compile(
    rf"""(?im)(?:^[^\w\n]*+({_NUMBERING})?_*+|[{{,]\s*+["'])correct[*_`"'\] ]*+([:：=|>])"""
    r"""[\s*_"'`\[]*+(yes|no)(?![^\W_]|[|/]| ?(?:/ ?|\| ?|or )(?:yes|no)\b)"""
)
# What stands for a value where a judge repeats the format that it was given.
_PLACEHOLDER = r"(?i:bool|str|int|float|number|list|<|\.\.\.|…|\w++ ?(?:[/|]|or) ?\w)"
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Verdict:
    correct: bool
    reasoning: str


ReadVerdict = Callable[[str], Verdict | None]


async def ask_panel(
    panel: Sequence[Model], prompt: str, read: ReadVerdict, options: Mapping[str, Any] | None = None
) -> Verdict:
    """Correct if more than half of the panel says so."""
    verdicts = [await ask(judge, prompt, read, options) for judge in panel]
    return majority([judge.name for judge in panel], verdicts)


def majority(
    judges: Sequence[str], verdicts: Sequence[Verdict], first_breaks_ties: bool = False
) -> Verdict:
    if len(verdicts) == 1:
        return verdicts[0]
    lead = sum(1 if it.correct else -1 for it in verdicts)
    reasons = (f"{judge}: {it.reasoning}" for judge, it in zip(judges, verdicts, strict=True))
    is_correct = lead > 0 if lead else first_breaks_ties and verdicts[0].correct
    return Verdict(is_correct, "\n".join(reasons))


async def ask(
    judge: Model,
    prompt: Content,
    read: Callable[[str], _Answer | None],
    options: Mapping[str, Any] | None = None,
    *,
    system: str = "",
    reminder: str = "",
) -> _Answer:
    """Ask until `read` finds an answer in the reply.

    Only the first try has the `Preferred` options. Under a schema, some servers put the object in
    the reasoning, and some models write blanks up to the cap. Later tries end a text with the
    `reminder`, since a judge at temperature 0 would repeat itself.
    """
    opening = [Message("system", system)] if system else []
    plain = {name: it for name, it in (options or {}).items() if not isinstance(it, Preferred)}
    for sent, ending in ((options, ""), *[(plain, reminder)] * (TRIES - 1)):
        content = well_formed(prompt + ending) if isinstance(prompt, str) else prompt
        completion = await judge.complete([*opening, Message("user", content)], (), sent)
        reply = completion.message.visible_text
        # A reply that was cut off may hold a draft of the verdict, or a quoted one.
        if completion.finish_reason == "stop" and (verdict := read(reply)) is not None:
            return verdict
    raise JudgeError(
        f"{judge.name} gave no readable verdict in {TRIES} tries",
        confidential=f"; the last was {one_line(reply, 120)!r}",
    )


def agreed_object(reply: str, key: str) -> dict[str, Any] | None:
    """Objects that disagree are no verdict: one of them may be quoted from the graded reply."""
    objects, rest = json_objects(reply)
    found = [item for item in objects if key in item]
    values = {str(item[key]).lower() for item in found} | _stray_values(rest, key)
    return found[-1] if found and len(values) == 1 else None


def _stray_values(text: str, key: str) -> set[str]:
    """What a key is given in the pieces of broken objects, which may hold the judge's own word."""
    member = rf"""["']{re.escape(key)}["']\s*+:\s*+(?!{_PLACEHOLDER})["']?([\w.-]*+)"""
    found = re.findall(rf"""[{{,"']\s*+{member}|{member}["']?\s*+[}}]""", text)
    return {"".join(groups).lower() for groups in found}


def read_json_verdict(
    reply: str, key: str = "correct", truths: Mapping[str, bool] = _TRUTHS
) -> Verdict | None:
    found = agreed_object(reply, key)
    if found is None or (truth := truths.get(str(found[key]).lower())) is None:
        return None
    return Verdict(truth, str(found.get("reasoning", "")))


def read_labels(reply: str, criteria: int) -> list[Verdict] | None:
    """From an object with a `label` and a `reason` under each criterion's number, from 0."""
    numbers = [str(number) for number in range(criteria)]
    whole = [it for it in json_objects(reply)[0] if it.keys() == set(numbers)]
    readings = [[_labelled(found[number]) for number in numbers] for found in whole]
    # As with one verdict, objects that disagree are none.
    labels = {tuple(it and it.correct for it in reading) for reading in readings}
    if len(labels) != 1 or None in readings[-1]:
        return None
    return list(filter(None, readings[-1]))


def _labelled(entry: object) -> Verdict | None:
    if (
        not isinstance(entry, dict)
        or (truth := _TRUTHS.get(str(entry.get("label")).lower())) is None
    ):
        return None
    return Verdict(truth, str(entry.get("reason", "")))


def _read_score(reply: str) -> Verdict | None:
    return _scored(agreed_object(reply, "score"))


def _read_scores(reply: str) -> Verdict | None:
    """Correct if every part of the answer is."""
    listed = (agreed_object(reply, "scores") or {}).get("scores")
    parts = list(map(_scored, listed)) if isinstance(listed, list) else []
    if not parts or None in parts:
        return None
    read = list(filter(None, parts))
    return Verdict(all(it.correct for it in read), "\n".join(it.reasoning for it in read))


def _scored(found: object) -> Verdict | None:
    if not isinstance(found, dict):
        return None
    if not re.fullmatch(r"[01](\.0+)?", score := str(found.get("score")).strip()):
        return None
    return Verdict(score[0] == "1", str(found.get("rationale", found.get("extracted_answer", ""))))


def _read_yes_no(reply: str) -> Verdict | None:
    """Before a closing `correct: no`, numbered lines and table rows are steps of the reasoning."""
    labels = [
        (not number and mark == ":", it.lower()) for number, mark, it in _YES_NO.findall(reply)
    ]
    ends_plainly = bool(labels) and labels[-1][0]
    answers = {answer for is_plain, answer in labels if is_plain or not ends_plainly}
    return Verdict("yes" in answers, reply) if len(answers) == 1 else None


def _read_true_false(reply: str) -> Verdict | None:
    found = re.fullmatch(r"(?i)\W*+(true|false)\W*+", reply.rpartition("[judge]")[2])
    return Verdict(found[1].lower() == "true", reply) if found else None


READERS: dict[str, ReadVerdict] = {
    "json": read_json_verdict,
    "score": _read_score,
    "scores": _read_scores,
    "pass-fail": partial(read_json_verdict, key="verdict", truths={"pass": True, "fail": False}),
    "yes-no": _read_yes_no,
    "true-false": _read_true_false,
}
