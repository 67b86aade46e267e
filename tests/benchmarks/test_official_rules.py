"""The benchmarks' own scoring rules, on published replies and verdicts."""

import json

import pytest

from evalkit.benchmarks.hle import calibration_error
from evalkit.benchmarks.officeqa import final_answer, matches
from evalkit.graders.verdicts import READERS
from tests.support.cli import shared
from tests.support.slow import slow_after


@pytest.mark.parametrize(
    ("name", "right"), slow_after(1, [("standard-cot", 952), ("vision-direct", 725)])
)
def test_the_published_mmmu_pro_replies(cli, serve, name, right):
    file = shared(f"data/mmmu-pro/gpt-4o-{name}.jsonl")
    replies = {row["id"]: row["response"] for row in map(json.loads, file.open())}
    row = {"name": "Replay", "data": {"path": str(file), "id": "id"}, "prompt": "{{ id }}"}
    row |= {"target": "{{ answer }}", "grader": {"type": "mmmu-pro", "options": "{{ options }}"}}
    scored = cli.run(cli.write("replay.yaml", row), serve(lambda asked: replies[asked.prompt])).row
    assert (scored["graded"], scored["score"]) == (1730, pytest.approx(100 * right / 1730))


def test_officeqa_agrees_with_the_official_function():
    cases = [json.loads(line) for line in shared("data/officeqa/cases.jsonl").open()]
    ours = [matches(c["ground_truth"], final_answer(c["predicted"]), c["tolerance"]) for c in cases]
    assert ours == [case["official_score"] == 1 for case in cases]


@pytest.mark.parametrize(
    ("form", "reply", "expected"),
    [
        ("yes-no", "reasoning: it is the same.\ncorrect: yes\nconfidence: 90", True),
        ("yes-no", '{"reasoning": "", "correct": "no"}', False),
        ("yes-no", "**Correct**: No", False),
        ("yes-no", "extracted_final_answer: 5\ncorrect: yes\ncorrect: no", None),
        ("yes-no", "It is not correct: yes would be wrong.", None),
        ("yes-no", "correct: yes|no", None),
        ("yes-no", "GRID: C", None),
        ("score", '```json\n{"extracted_answer": "7", "score": 1}\n```', True),
        ("score", '{"rationale": "no", "score": "0"}', False),
        ("score", '{"score": 90}', None),
        ("score", '{"score": true}', None),
        ("score", "[[90]]", None),
        ("true-false", "**True**.", True),
        ("true-false", "[reason] It is true that 3 < 7.\n[judge] False", False),
        ("true-false", "That is not true.", None),
    ],
)
def test_a_verdict_is_read_or_refused_but_never_guessed(form, reply, expected):
    verdict = READERS[form](reply)
    assert (verdict and verdict.correct) is expected


def test_calibration_error_leaves_out_the_most_confident_bin():
    doubtful, sure = [(0.3, 0.0)] * 100, [(0.9, 0.0)] * 150
    assert calibration_error(sure + doubtful) == pytest.approx((100 / 250 * 0.3**2) ** 0.5)
    assert calibration_error(sure) is None
