import asyncio

import pytest

from evalkit.core.errors import UsageError
from evalkit.core.results import Attempt
from evalkit.core.task import Task
from evalkit.graders import math
from evalkit.graders.math import Math

RIGHT = [
    (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{\sqrt2}{2}"),
    (r"Answer: $(x+1)^2$", "x^2 + 2x + 1"),
    ("Answer: 2*sqrt(3) + x**2", r"x^2 + \sqrt{12}"),
    ("Answer: 3π²", r"3\pi^2"),
    (r"\boxed{4!}", 24),
    (r"\boxed{\frac{\log 81}{\log 3}}", 4),
    (r"\boxed{0.125}", r"\frac18"),
    (r"\boxed{0.48}", "$.48$"),
    (r"\boxed{1e-7}", 1e-7),
    (r"\boxed{12,345}", "12345"),
    (r"\boxed{2\frac{1}{4}}", "9/4"),
    (r"\boxed{x = 9}", "9"),
    (r"\boxed{75^\circ}", "75"),
    (r"\boxed{25\%}", "0.25"),
    (r"\boxed{2.7\%}", "2.7"),
    (r"\boxed{7\pi \text{ cm}^2}", r"7\pi"),
    ("Answer: 18 dollars", "18"),
    (r"Answer: The area of $ABC$ is $7\pi$ square units.", r"7\pi"),
    (r"Answer: \frac{\pi}{7} (without quotes)", r"\pi/7"),
    (r"The answer is $\sqrt{8} \approx 2.83$.", r"2\sqrt{2}"),
    (r"$\boxed{3}$ and $\boxed{-8}$", "-8, 3"),
    ("Answer: x = 3 or x = -8", "-8, 3"),
    (r"\boxed{x \ge 2}", r"[2, \infty)"),
    (r"\boxed{(1 + i)^2}", "2i"),
    (r"\boxed{\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}}", r"\begin{pmatrix}1/2\\2\end{pmatrix}"),
    (r"\boxed{\text{odd}}", r"\text{odd}"),
    (r"\boxed{x < 1 \text{ or } x > 3}", r"(-\infty, 1) \cup (3, \infty)"),
    (r"\boxed{1.1\overline{6}}", "7/6"),
    (r"\boxed{-2\frac{1}{4}}", "-2.25"),
    (r"\boxed{2(3)}", "6"),
    ("Answer: 6", ["5", "6"]),
    (r"\boxed{3\text{i}}", "3i"),
    (r"\boxed{3\text{m}}", "3"),
    (r"\boxed{\sin 30^\circ}", "1/2"),
    (r"\boxed{\tan(45^\circ - 30^\circ)}", r"2-\sqrt3"),
    (r"\boxed{\sqrt[3]{-8}}", "-2"),
    (r"\boxed{\emptyset}", r"\varnothing"),
    (r"The answer is $2\sqrt{3}$ (about 3.46).", r"\sqrt{12}"),
    (r"Answer: The square root of $x$ is $\pi$.", r"\pi"),
    (r"\boxed{f'(x) = 2x}", "2x"),
    (r"\boxed{1 + y^{\prime}}", "y' + 1"),
    (r"\boxed{4:30}", r"4:30 \text{ p.m.}"),
    (r"\boxed{1, 2}", "(1, 2)"),
    (r"\boxed{50\%}", r"\frac12"),
    (r"\boxed{x \approx 1.5}", "1.5"),
]
WRONG = [
    (r"\boxed{4!}", 4),
    (r"\boxed{2t}", 2),
    (r"\boxed{0.25\%}", r"25\%"),
    (r"\boxed{2 + c}", 2),
    (r"\boxed{R}", "r"),
    (r"\boxed{0.333333}", "1/3"),
    (r"\boxed{0.0000001}", "0.0000002"),
    (r"\boxed{10^{-90}\pi}", r"2 \cdot 10^{-90}\pi"),
    (r"\boxed{10^{90}\pi + 1}", r"10^{90}\pi"),
    (r"\boxed{(4, 3)}", "(3, 4)"),
    (r"\boxed{(2, 5]}", "[2, 5]"),
    (r"\boxed{3, 4}", "3"),
    (r"\boxed{\frac{1}{0}}", "0"),
    (r"\boxed{\infty}", r"-\infty"),
    (r"\boxed{3\text{i}}", "3"),
    (r"\boxed{2\mathrm{R}}", "2"),
    (r"\boxed{4:30 \text{ a.m.}}", r"4:30 \text{ p.m.}"),
    (r"\boxed{\sqrt{2} \approx 1.41, \sqrt{3} \approx 1.73}", r"\sqrt2"),
    (r"\boxed{f''(x)}", "f'(x)"),
    (r"\boxed{x'}", "x"),
    (r"\boxed{.48}", "48"),
    (r"\boxed{\{1,2\}}", "(1,2)"),
    (r"\boxed{(2,1)}", r"\{1,2\}"),
    (r"\boxed{(2,1)}", "1, 2"),
    (r"\boxed{0.5\%}", r"\frac12"),
]
UNANSWERED = [
    (r"\boxed{3} or \boxed{4}", "4"),
    (r"\boxed{3 \text{ or } 4}", "3"),
    (r"Answer: $\pi$ or $2\pi$", r"\pi"),
    ("Answer: 3, maybe 4", "3"),
    ("Answer: it is not $3$", "3"),
    (r"Answer: at least $3$", "3"),
    ("Answer: the square root of $3$", "3"),
    ("Answer: negative $3$", "3"),
    ("Answer: twice $3$", "3"),
    ("Answer: all integers except $3$", "3"),
    (r"\boxed{1/2 \approx 0.5 \text{ or } 3}", "1/2"),
    (r"\boxed{12_8}", "12"),
    (r"\boxed{1, 2, \ldots}", "1, 2"),
    (r"\boxed{1 2}", "2"),
    ("We add 1 and 2 to get 3 in all.", "3"),
]


def verdicts(cases, grader=None):
    async def grade_all():
        found = []
        for reply, target in cases:
            (grader or Math()).check(task := Task("t", "d", list, target))
            grade = await (grader or Math()).grade(task, Attempt(reply), None)
            found.append((reply, grade.flag or grade.value))
        return found

    return asyncio.run(grade_all())


def test_answers_are_compared_as_mathematics():
    kinds = ((RIGHT, 1), (WRONG, 0), (UNANSWERED, "no_answer"))
    expected = [(reply, value) for cases, value in kinds for reply, _ in cases]
    assert verdicts(RIGHT + WRONG + UNANSWERED) == expected


def test_a_tower_of_powers_costs_only_its_own_grade():
    found = verdicts([(r"\boxed{9^{9^{9^9}}}", "1"), (r"\boxed{1}", "1")], Math(timeout=1))
    assert [value for _, value in found] == ["timed_out", 1]


def test_sympy_evaluates_no_text_as_python(tmp_path):
    import sympy

    from evalkit.graders.symbolic import _without_eval

    with _without_eval(), pytest.raises(ValueError):
        sympy.sympify(f"open({str(tmp_path / 'made')!r}, 'w')")
    assert (list(tmp_path.iterdir()), sympy.sympify("1 + 1")) == ([], 2)


@pytest.mark.parametrize("target", [r"\frac{1}{", "no solution exists", None])
def test_a_target_that_cannot_be_read_is_refused(target):
    with pytest.raises(UsageError, match="target"):
        Math().check(Task("t", "d", list, target))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(math, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"pip install '\.\[math\]'"):
        Math().check(Task("t", "d", list, "1"))
