import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.catalog.benchmark import Choices
from evalkit.catalog.suites import select_rows
from evalkit.core.errors import UsageError
from evalkit.core.messages import Completion, Message, Usage
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.data.tasks import load_tasks
from evalkit.graders.answers import Choice, Exact, Numeric
from evalkit.harness.single_turn import attempt_from
from tests.support.cli import shared

CHOICE = Choice(options="{{ options }}")


def task_with(target):
    return Task("t", "d", list, target, {"options": ["Cat", "Dog", "Fish", "Bee", "Ant"]})


def verdict(grader, reply, target):
    grade = asyncio.run(grader.grade(task_with(target), Attempt(reply), None))
    return grade.flag or grade.value


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Answer seems to be B\nAnswer: A", "A"),
        ("ANSWER: **A**", "A"),
        ("ANSWER: $A$", "A"),
        (r"\boxed{C}, or rather \boxed{\text{E}}", "E"),
        ("The correct answer is B) Dog.", "B"),
        ("Answer: B, because A is wrong", "B"),
        ("(b)", "B"),
        ("Fish", "C"),
    ],
)
def test_a_choice_is_the_last_one_stated(reply, letter):
    """These failures were reported elsewhere.

    A word's first letter is taken for the choice:
    https://github.com/groq/openbench/issues/348
    A choice in bold or in dollar signs is marked wrong:
    https://github.com/UKGovernmentBEIS/inspect_ai/issues/5055
    A choice in nested braces is missed:
    https://github.com/NVIDIA-NeMo/Gym/pull/1844
    """
    assert [verdict(CHOICE, reply, target) for target in (letter, "D")] == [1, 0]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Answer seems to be A",
        "Answer: A or B",
        "Answer: A B",
        "Answer: A) Cat or B) Dog",
        r"\boxed{A} or \boxed{B}",
        "Answer: A larger one",
        "A) Cat\nB) Dog",
        "Answer: A\nAnswer: unsure",
        "Answer: F",
    ],
)
def test_a_choice_is_never_guessed(reply):
    """Reported elsewhere: a word's first letter is taken for the choice.

    https://github.com/groq/openbench/issues/348
    """
    assert verdict(CHOICE, reply, "A") == "no_answer"


@pytest.mark.parametrize(
    "message",
    [Message("assistant", "<think>Answer: B"), Message("assistant", "", reasoning="Answer: B")],
)
def test_an_unfinished_thought_is_no_answer(message):
    """Reported elsewhere: an unclosed thought is graded as the answer.

    https://github.com/EleutherAI/lm-evaluation-harness/issues/3382
    """
    attempt = attempt_from(Completion(message, "length", Usage()))
    assert (attempt.stop, verdict(CHOICE, attempt.reply, "B")) == ("truncated", "no_answer")


@pytest.mark.parametrize(
    ("reply", "target", "expected"),
    [
        ("**42**", "42.0", 1),
        ("12 + 30 = 42", 42, 1),
        ("Answer: $1,234.50", "1234.5", 1),
        (r"\boxed{\frac{1}{2}}", "0.5", 1),
        ("Answer: 5\nWait. Answer: −7", "-7", 1),
        ("Answer: 42\nI hope this answer is helpful.", "42", 1),
        ("Answer: 18 dollars, as x = 3", "18", 1),
        ("Answer: 1.5 million", "1,500,000", 1),
        ("Answer: 9007199254740993", "9007199254740992", 0),
        ("Answer: -5", "5", 0),
        ("Answer: 41 or 42", "41", "no_answer"),
        ("Answer: 41-42", "41", "no_answer"),
        ("Answer: 2^10", "2", "no_answer"),
        ("Answer: 42k", "42", "no_answer"),
        ("Answer: 1e999999", "1", "no_answer"),
        ("The answer is not 42", "42", "no_answer"),
        ("First there are 3.\nThen 3 + 2 = 5.\nNext I", "5", "no_answer"),
    ],
)
def test_numbers(reply, target, expected):
    assert verdict(Numeric(), reply, target) == expected


def test_a_tolerance_includes_its_edge():
    assert [verdict(Numeric(tolerance=0.1), reply, "1") for reply in ("1.1", "1.11")] == [1, 0]
    assert [verdict(Numeric(relative_tolerance=0.1), r, "-50") for r in ("-55", "-56")] == [1, 0]


@pytest.mark.parametrize(
    ("reply", "target", "expected"),
    [
        ("Answer: **paris**.", "Paris", 1),
        ("Answer: 'St. Louis'", "St. Louis", 1),
        ("Answer: café", "cafe\u0301", 1),
        ("NYC", ["New York", "NYC"], 1),
        ("Answer: 7", "007", 0),
        ("1.1", "1.10", 0),
        ("Answer: C++", "C", 0),
        ("Answer: Paris or Lyon", "Paris", "no_answer"),
        ("Answer: Paris. Or Lyon.", "Paris", "no_answer"),
    ],
)
def test_exact_text(reply, target, expected):
    assert verdict(Exact(), reply, target) == expected


def test_a_pattern_takes_its_last_match():
    grader = Numeric(pattern=r"\[\[(.*?)\]\]")
    assert [verdict(grader, r, "2") for r in ("[[1]] [[2]]", "Answer: 2")] == [1, "no_answer"]


def test_a_target_that_is_no_option_is_refused():
    with pytest.raises(UsageError, match=r"letters \(A, B, C, D, E\)"):
        CHOICE.check(task_with("Dog"))


PIECES = ["Answer:", "the answer is ", r"\boxed{", "}", "**", "$", "\n", " ", "A", "1", "0", "/"]
noise = st.lists(st.sampled_from([*PIECES, "e", ",", ".", "=", "or", "²", "٣"])).map("".join)


@given(noise, st.integers(-(10**9), 10**9))
def test_a_closing_answer_line_outranks_whatever_came_before(before, number):
    assert verdict(Numeric(), f"{before}\nAnswer: {number:,}", str(number)) == 1


@given(noise)
def test_any_reply_is_graded_and_matches_one_letter_at_most(reply):
    assert {verdict(grader, reply, "1") for grader in (Numeric(), Exact())} <= {0, 1, "no_answer"}
    assert [verdict(CHOICE, reply, letter) for letter in "ABCDE"].count(1) <= 1


@pytest.mark.parametrize(("model", "total"), [("6b_finetuning", 286), ("175b_verification", 742)])
def test_published_gsm8k_solutions_grade_as_their_labels(model, total):
    row = select_rows([], ["gsm8k"], [])[0].load(Choices())
    tasks = load_tasks(row, shared("data/gsm8k/test.jsonl"), ())
    with shared("data/gsm8k/replies.jsonl").open() as lines:
        replies = [json.loads(line)[model] for line in lines]

    async def grade_all():
        pairs = zip(tasks, replies, strict=True)
        return [(await row.grader.grade(t, Attempt(r["solution"]), None)).value for t, r in pairs]

    grades = asyncio.run(grade_all())
    assert grades == [reply["is_correct"] for reply in replies]
    assert sum(grades) == total
