"""Asks a judge, or a panel, a question with a yes-or-no answer."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    if len(verdicts) == 1:
        return verdicts[0]
    reasons = (f"{judge.name}: {v.reasoning}" for judge, v in zip(panel, verdicts, strict=True))
    return Verdict(2 * sum(v.correct for v in verdicts) > len(verdicts), "\n".join(reasons))


async def ask(
    judge: Model,
    prompt: Content,
    read: Callable[[str], _Answer | None],
    options: Mapping[str, Any] | None = None,
) -> _Answer:
    """Ask until `read` finds an answer in the reply.

    Only the first try has the `Preferred` options. Under a schema, some servers put the object in
    the reasoning, and some models write blanks up to the cap.
    """
    message = Message("user", well_formed(prompt) if isinstance(prompt, str) else prompt)
    plain = {name: it for name, it in (options or {}).items() if not isinstance(it, Preferred)}
    for sent in (options, *[plain] * (TRIES - 1)):
        completion = await judge.complete([message], (), sent)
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


def read_json_verdict(reply: str, key: str = "correct") -> Verdict | None:
    found = agreed_object(reply, key)
    if found is None or (truth := _TRUTHS.get(str(found[key]).lower())) is None:
        return None
    return Verdict(truth, str(found.get("reasoning", "")))


def _read_score(reply: str) -> Verdict | None:
    found = agreed_object(reply, "score")
    if found is None or not re.fullmatch(r"[01](\.0+)?", score := str(found["score"]).strip()):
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
    "yes-no": _read_yes_no,
    "true-false": _read_true_false,
}
