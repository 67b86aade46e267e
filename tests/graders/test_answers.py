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
        "Answer: $A$ $B$",
        "Answer: A∞h",
        "Answer: A-frame",
        "The usual wrong answer is A.",
        r"\boxed{B}, \boxed{A}",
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


EXPRESSIONS = r"""
7! ; 7!! ; 7 - \sqrt{2} ; 7-x ; 7 + x ; 7\frac{\pi}{2} ; 7\ln 3 ; 7 ln 3 ; 7 log(2) ; 7i ; 7 i
7x ; 7ab ; 7 + 2i ; (7, 4) ; (7,4) ; [7, \infty) ; (7, y) ; 7, 8 ; 7 and 8 ; 7/x ; 7/\pi ; 7e
7e^2 ; 7π ; 7 pi ; 7√2 ; 7 sqrt(2) ; 7 - sqrt(2) ; 7(x+1) ; 7 (x + 1) ; 7 (1 + \sqrt{2}) ; (7)(3)
7^n ; 7² ; 7⁵ ; 7**2 ; 7_{8} ; 7½ ; 7 \pm 2 ; 7 ± 2 ; 7 \cdot 3 ; 7 * x ; 7 ÷ 2 ; 7 \div 2 ; 7:3
7 < x ; 7 \le x ; 7.\overline{3} ; 7\binom{5}{2} ; 7 squared ; 7 factorial ; 7 times 3 ; 7 over 2
7 to the power of 2 ; 7 and a half ; 7 hundred ; 7 or more ; 7 feet 3 inches ; 7 m + 2 ; 7° 30'
7\theta ; 7α ; 7M ; 7万 ; x + 7 ; x^7 ; x_7 ; e^{7} ; ln 7 ; sqrt(7) ; \sqrt{7} ; f(7)
\frac{x}{7} ; \frac{7}{x} ; \frac{7}{1}x ; x >= 7 ; x != 7 ; y = 7x + 1 ; x = 3, y = 7
the square root of 7 ; \lfloor 7 \rfloor + x ; 7 - e ; 7\sin x ; 7 \sqrt[3]{2}
7 xy ; 7 times the square root of 2 ; 7 times \pi ; 7 out of 10 ; 7 in 60 ; 7% of 200 ; \$7K
7 millions ; 7 lakh ; 7 hundredths ; under 7 ; two to the power of 7 ; 7 (1.05) ; 7 ≈ 7.0 or 3
"""
QUANTITIES = r"""
7 dollars ; \$7 ; 7\% ; 7^\circ ; 7^{\circ} ; 7° ; 7 °C ; 7^\circ\text{C} ; 7 \text{ cm}^2
7\,\mathrm{m/s^2} ; 7\text{m} ; 7 m ; 7kg ; 7 cm² ; 7 km/h ; 7 \mu m ; 7 \Omega ; 7th ; 7 times
7 times a week ; 7 square units ; 7 miles per hour ; 7 dollars for 9 eggs ; 7 out of 10 cats
7 (seven) ; 7, as shown ; 7 - the number of cats ; x = 7 ; 3 + 4 = 7 ; (7) ; \frac{14}{2}
\frac71 ; 7.0 ; 7个 ; 7 ✅ ; 7 years old ; 7 dollars! ; 7-year-old ; \sqrt{50} \approx 7
7 dollars/hour ; 7 p.m. ; \displaystyle 7 ; x ≈ 7 ; (C) 7 ; \textbf{(C) } 7 ; 7 kg m/s ; 7 N m
7 J/(mol·K) ; 7 μF ; 7 Å ; 7 \text{ M} ; 7 T-shirts ; 7 (m/s) ; 7% (14 of 200) ; 7 minutes (0.1 h)
7 dozen ; 7 in 2020
"""
FORMS = ["Answer: {}", r"So it is $\boxed{{{}}}$.", "The answer is ${}$.", "<answer>{}</answer>"]


def listed(cases):
    return [case for line in cases.strip().split("\n") for case in line.split(" ; ")]


@pytest.mark.parametrize("form", FORMS)
def test_an_expression_is_not_its_first_number(form):
    replies = [form.format(case) for case in listed(EXPRESSIONS)]
    assert [reply for reply in replies if verdict(Numeric(), reply, "7") == 1] == []


@pytest.mark.parametrize("form", FORMS)
def test_units_and_words_leave_a_number_as_it_is(form):
    replies = [form.format(case) for case in listed(QUANTITIES)]
    assert [reply for reply in replies if verdict(Numeric(), reply, "7") != 1] == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("The answer is 7!", 1),
        (r"\boxed{7m}", "no_answer"),
        ("Answer: She earns $7 a day.", 1),
        (r"Answer: The length is \( 7 \) metres.", 1),
        ("Answer: 7\nNo, the answer is 7 - x.", "no_answer"),
        ("Answer: 7\nNo, the answer is \\sqrt{2}.", "no_answer"),
        (r"The roots are $\boxed{3}$ and $\boxed{7}$.", "no_answer"),
        (r"\[ \text{Answer: } 7 \]", 1),
        ("Answer: 7\nWrong answer: 8", 1),
        (r"\boxed{7mg}", "no_answer"),
        (r"\boxed{7 pq}", "no_answer"),
        (r"\boxed{7}\sqrt{2}", "no_answer"),
        (r"\boxed{7} + 3 = 10", 1),
        ("Answer: 14/2\n" * 5 + "Answer: 14", 1),
        ("Answer: 7\n" + "Thanks. " * 20_000, 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_number_is_read_in_its_setting(reply, expected):
    assert verdict(Numeric(), reply, "7") == expected


SENTENCES = r"""
Answer: It's 7. ; Answer: That's 7 apples. ; Answer: US$7 ; Answer: Total — 7 apples
Answer: The area is 7 m². ; Answer: 7 (3 + 4) ; Answer: 7 dollars ($7) ; (The answer is 7.)
The answer is $7$! ; 答案是7！ ; | Answer: 7 | ; Answer: 7 $\blacksquare$
At first I thought the answer is 6. But if we count the last day, the answer is 7.
Without the bonus the answer is 5. Since she had 2 more, the answer is 7.
First part: \boxed{1}. Multiplying by 7 the final answer is 7.
The answer is 6. At first I misadded, but the correct answer is 7.
The answer is 6. Checking if this holds shows that the answer is 7.
I rechecked, and my original answer is 7.
The answer is 7. If we ignored leap years, the answer is 8.
"""


def test_a_number_is_read_from_a_sentence():
    assert [reply for reply in listed(SENTENCES) if verdict(Numeric(), reply, "7") != 1] == []


@pytest.mark.parametrize(
    "reply",
    [
        r"\text{Answer: } B",
        r"\[ \text{Answer: } B \]",
        r"$$\textbf{Answer: B}$$",
        r"\(\text{Final answer:}\ \text{B}\).",
        r"\boxed{\text{Answer: } B}",
        r"$\mathrm{Answer:}\;(B)$",
        r"\text{The answer is } B.",
        r"Answer: \( B \), as it barks",
        "'Answer: B'",
        "Это собака.\n\n**Ответ:** B",
        "Réponse : B",
        "Answer: B\nA common wrong answer is C.",
        "Answer: B\nA tempting but incorrect answer: C",
        "Answer: B\nMany students think the answer is C.",
        "Answer: B\nThe textbook's answer is C, which is a misprint.",
        "Answer: B\nIf it swam, the answer is C.",
        "The answer is B. The most common answer is C.",
        "Answer: C\nWait, it barks. So the correct answer is B.",
        "Answer: C\nOn a second look, I think the answer is B.",
        "Answer: C\nChecking again shows that the answer is B.",
        "Going by the bark the answer is B.",
        "If it barks, the answer is B.",
        "Answer: C\n\nActually, I had misread it, so the answer is B.",
        "Answer: C\n\nSorry! I had that wrong: the correct answer is B.",
        "Answer: C\n\nOn second thought the correct answer is B.",
        "Answer: C\n\nWait. If it barks, the answer is B.",
        "The most common answer is B.",
        "True or False Answer: B",
        "Answer: B\nA tempting, but incorrect, answer is C.",
        "Answer: B\nThe second-best answer is C.",
        "Answer: B\nAt first I thought the answer is C.",
        "Answer: B\nFor the variant with feathers, the answer is C.",
        "Answer: B\nI don't think the answer is C.",
        "Answer: B-Dog",
    ],
)
def test_the_replys_own_choice_is_read(reply):
    assert verdict(CHOICE, reply, "B") == 1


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
        ("Answer: } ] )", "} ] )", 1),
        ('The stack is "{ {", so the answer is } }.', "} }", 1),
        ("Answer: }", "}", 1),
        ("Answer: ^a+$", "^a+$", 1),
        ("Answer: ] }", "]", 0),
        ("Answer: **Paris**(France)", "Paris(France)", 1),
        ("\\[\n\\text{Answer: Paris} \\]", "Paris", 1),
        ("The answer is:\n\n- **Paris**.", "Paris", 1),
        ("Answer:\n- Paris\n- Lyon", "Paris", 0),
        ("Answer:\n- x", "x", 0),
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
