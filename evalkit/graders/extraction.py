"""Finds the final answer in a reply. It never guesses: a hedge between two is no answer.

A reply is scanned once for each kind of label, and only a bounded number of statements of bounded
length is then read. So the time is linear in the reply, whatever it repeats.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeVar

from evalkit.core.results import Grade
from evalkit.core.text import one_line
from evalkit.graders.markup import ends_in_markup, strip_markup, without_stray_closings

_Answer = TypeVar("_Answer")

READING = {"reading": 2}
"""The edition of the rules for reading a reply, in fingerprints. Raise it if grades move."""
LONGEST_ANSWER = 2_000
_MOST_STATEMENTS, _LONGEST_LEAD = 50, 200
_EMPHASIS = r"[*_`]*+"
# A model that works in another language often translates the label that it was asked for.
_TRANSLATED = "ответ|antwort|réponse|respuesta|resposta|risposta|jibu|정답|উত্তর|సమాధానం"
_LABEL = re.compile(
    rf"(?:\b_*+(?:answer|{_TRANSLATED})|(?:最终)?答案|答え|คำตอบ){_EMPHASIS} ?{_EMPHASIS}\}}?"
    r"(?:[:：=]|[是为][:：]?)",
    re.I,
)
_PROSE = re.compile(rf"\b(?:answer|correct (?:option|choice)) is\b{_EMPHASIS}:?", re.I)
_HEADING = re.compile(r"^[#* ]++(?:final )?answer[* ]*+$", re.I | re.M)
_LAST_LINE_LABEL = re.compile(r"^(?:A:|####)(?=[^\n]*+\Z)", re.M)
# A list of one item, which is words or an option. Before anything else, the dash may be a minus.
_LONE_BULLET = re.compile(
    r"\A[ *:]*+\n\s*+- (?=\**+(?:\([A-Z]\).*+|(?!pi\b|inf)[^\W\d]{2}(?:[^\W\d]|[ *.])*+)\Z)"
)
_TAG = re.compile(r"<answer>((?:[^<]++|<(?!/?answer>))*+)</answer>", re.I)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*+\{")
_TOKEN_BOX = re.compile(r"<\|begin_of_box\|>((?:[^<\n]++|<(?!\|\w{3,5}_of_box))*+)<\|end_of_box\|>")
_BETWEEN_BOXES = re.compile(
    r"(?:[ \t$*,(){}\\]|q?quad|text\b)*+(?:(?P<or>\s*+(?:or|and/or|/)\s*+)|(?P<and>and))?"
    r"(?:[ \t$*(){}\\]|q?quad)*+",
    re.I,
)
_GOES_ON = re.compile(
    r" *+(?:\\(?:sqrt|pi|[dt]?frac|times|cdot)(?![a-z])|[-+^] ?[\d\\{])"
    r"(?:[^$=\n\\]|\\[^)\]])*+(?!=)"
)
# The last answer counts, unless the words before it clearly say that it is not the reply's own.
_ADJECTIVE = r"(?<!\bis )(?<!\bor )\b(?:{})[ *_,)]++(?:(?:but|and|yet) \w++[ ,)]++)?\Z"
_WRONG = re.compile(_ADJECTIVE.format("wrong|incorrect|mistaken|erroneous"), re.I)
_OTHER = re.compile(
    _ADJECTIVE.format(
        r"false|tempting|naive|misleading|trap|distractor|common|popular|previous|earlier|original"
        r"|initial|alternative|runner-up|their|(?:second|next)[- ]best|(?:another|least) \w++"
        r"|(?:frequently|commonly|often) \w++"
    ),
    re.I,
)
_REPORTED = re.compile(
    r"\b(?!it|that)\w++['’]s \Z|\b(?:whether|if|suppose) the \Z"
    r"|\b(?:(?:people|students|others|some|many|they|might|may|could|not|\w+n['’]t"
    r"|(?:tempting|easy|mistake is) to)(?: \w++)? (?:think|believe|say|assume|claim|guess|argue"
    r"|conclude)|claims|thinks"
    r"|(?:I|we|you|they|s?he)(?: \w++)? (?:thought|believed|said|assumed|claimed|guessed))"
    r" (?:that )?the (?:\w++ )?\Z",
    re.I,
)
_SUPPOSED = re.compile(
    r"\W*+(?:\w++[:,]\W++|(?:note that|only|and) )?"
    r"(?:had|unless|suppos(?:e|ing)|otherwise|at first|initially|(?:for|in) \w++ variant"
    # "If we count the last day" is a step of the reasoning, and "if we counted it" is not.
    r"|if(?! (?:we|I|you) (?!\w+ed\b|had|were|assum|ignor)))\b(?!.*\bfinal\W*\Z)",
    re.I,
)
_CONCLUSION = re.compile(
    r"\b(?:so|thus|hence|therefore|(?:but|and)(?= (?:the|my) (?:\w++ )?\Z)|but(?=.*,))\b", re.I
)
_CORRECTION = re.compile(
    r"\b(?:wait|actually|sorry|oops|misread|correction|my mistake|second thought)\b", re.I
)


class Form(Enum):
    LABELLED = auto()
    """After a label or in a box: meant as the answer, even if it cannot be read."""
    PROSE = auto()
    """After "the answer is", which also begins sentences that give none."""
    BARE = auto()


@dataclass(frozen=True)
class Statement:
    written: str
    form: Form
    is_boxed: bool = False

    @cached_property
    def text(self) -> str:
        return strip_markup(self.written)

    @property
    def is_formula(self) -> bool:
        """Whether it is set as mathematics, where a letter is a variable and `!` a factorial."""
        return self.is_boxed or bool(re.search(r"\$[^$]+\$|\\[(\[]|\\boxed", self.written))


class NoAnswer(Exception):
    """The statement is the reply's last word, but it hedges or is not of the kind asked for."""


class _Found(NamedTuple):
    position: int
    statement: Statement
    is_own: bool = True
    """False for an answer that the reply may only be mentioning."""


def final_answer(
    reply: str, read: Callable[[Statement], _Answer | None], *, short_labels: bool
) -> _Answer | None:
    """The last statement that `read` can make sense of."""
    return first_answer(statements_in(reply, short_labels=short_labels), read)


def first_answer(
    statements: Iterable[Statement], read: Callable[[Statement], _Answer | None]
) -> _Answer | None:
    """Only prose that gives no answer is passed over."""
    try:
        for statement in statements:
            if (answer := read(statement)) is not None:
                return answer
            if statement.form is Form.LABELLED:
                return None
    except NoAnswer:
        pass
    return None


def last_box(reply: str) -> str:
    """Empty if there is none."""
    boxes = [it.statement.written for it in _boxes(reply, lists=False)] or _TOKEN_BOX.findall(reply)
    return boxes[-1] if boxes else ""


def statements_in(reply: str, *, short_labels: bool) -> Iterator[Statement]:
    """The reply's own from the last to the first, and then those that it mentions.

    `short_labels` also accepts `A:` and `####` on the last line, which in multiple choice would
    be taken from a list of the options.
    """
    reply = reply.strip()
    found = _boxes(reply, lists=True)
    for tag in _last(_TAG, reply):
        found.append(
            _Found(tag.start(1), Statement(tag[1].strip()[:LONGEST_ANSWER], Form.LABELLED))
        )
    labels = [(_LABEL, Form.LABELLED), (_HEADING, Form.LABELLED)]
    if short_labels:
        labels.append((_LAST_LINE_LABEL, Form.LABELLED))
    for pattern, form in [*labels, (_PROSE, Form.PROSE)]:
        for label in _last(pattern, reply):
            before = reply[max(label.start() - _LONGEST_LEAD, 0) : label.start()]
            if not _WRONG.search(lead := _last_sentence(before)):
                line = _next_line(reply, label.end(), in_markup=ends_in_markup(before))
                if lead.endswith(("'", '"')):
                    line = line.removesuffix(".").removesuffix(lead[-1])
                found.append(_Found(label.start(), Statement(line, form), _is_own(before, form)))
    if not found and len(reply) <= LONGEST_ANSWER:
        yield Statement(reply, Form.BARE)
    found.sort(key=lambda it: (it.is_own, it.position), reverse=True)
    ranked = [it.statement for it in found]
    yield from (it for it in ranked[_ends_in_cut_repeat(reply, ranked) :] if it.text)


def _ends_in_cut_repeat(reply: str, ranked: list[Statement]) -> bool:
    """Whether a reply repeats its answer until it is cut off in the middle of it."""
    if len(ranked) < 4:
        return False
    last, *earlier = (it.written.strip() for it in ranked[:4])
    return len(set(earlier)) == 1 and earlier[0].startswith(last) and reply.endswith(last)


def _is_own(before: str, form: Form) -> bool:
    """Whether the answer after these words is stated, and not just mentioned."""
    clause = _CONCLUSION.split(_last_sentence(before))[-1]
    if _OTHER.search(clause) or (form is Form.PROSE and _REPORTED.search(clause)):
        return False
    if form is Form.PROSE and _SUPPOSED.match(clause):
        since_last_answer = re.split(r"(?i)answer|boxed", before)[-1]
        return bool(_CORRECTION.search(since_last_answer))
    return True


def _last(pattern: re.Pattern[str], reply: str) -> deque[re.Match[str]]:
    return deque(pattern.finditer(reply), _MOST_STATEMENTS)


def _last_sentence(text: str) -> str:
    return re.split(r"\n|[.!?]\s", text)[-1]


def _next_line(reply: str, start: int, *, in_markup: bool) -> str:
    """The rest of the line, or the first line below that holds more than markup."""
    for written in _LONE_BULLET.sub("\n", reply[start : start + LONGEST_ANSWER]).split("\n"):
        line = without_stray_closings(written) if in_markup else written
        if not re.fullmatch(r"(?:```\w+)?(?:[\s*_`$]|\\[\[\])])*+", line):
            return line
    return ""


def _boxes(reply: str, *, lists: bool) -> list[_Found]:
    """Boxes that "or" joins are one statement.

    With `lists`, so are those of a list, and a box and the rest of its formula.
    """
    boxes: list[_Found] = []
    previous_end = -1
    for opening in _last(_BOX, reply):
        if opening.start() < previous_end or (end := _closing_brace(reply, opening.end())) is None:
            continue
        text = reply[opening.end() : end]
        if lists and (rest := _GOES_ON.match(reply, end + 1, end + LONGEST_ANSWER)):
            text += rest[0]
        between = _BETWEEN_BOXES.fullmatch(reply, previous_end + 1, opening.start())
        if boxes and between and (earlier := boxes[-1].statement.written) != text:
            if between["or"]:
                text = f"{earlier} or {text}"
            elif lists and (between["and"] or "," in between[0]):
                text = f"{earlier}, {text}"
        boxes.append(_Found(opening.start(), Statement(text[:LONGEST_ANSWER], Form.LABELLED, True)))
        previous_end = end
    return boxes


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", text[start : start + LONGEST_ANSWER]):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return start + brace.start()
    return None


def grade_answer(answer: str, is_right: bool) -> Grade:
    """The grade of an answer that has been compared with the target."""
    return Grade(float(is_right), f"answered {one_line(answer, 100)}", answer=one_line(answer))
