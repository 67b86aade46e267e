"""Graders on replies that repeat one mark, and the cost of grading in a worker."""

import asyncio
import time
from collections.abc import Callable
from typing import cast

from bench.bench import Bench
from evalkit import Attempt, Context, Grader, Task
from evalkit.benchmarks.mmmu_pro import OfficialChoice
from evalkit.benchmarks.officeqa import OfficialMatch
from evalkit.benchmarks.zerobench import LastBraces
from evalkit.graders.answers import Choice, Exact, Numeric
from evalkit.graders.code_blocks import extract_code
from evalkit.graders.verdicts import READERS

_MARKS = (*"*_ \n{(1", "1,", "\\boxed{", "<answer>", "Answer:", '{"a":', "```\n")
_SHORT, _LONG = 250_000, 1_000_000


def speed(bench: Bench) -> None:
    short, long = (_seconds_by_rule(length) for length in (_SHORT, _LONG))
    bench.report("Longest time to read a reply of a million repeated characters", max(long), 2, "s")
    what = "Time to read such replies, relative to those a quarter as long"
    bench.report(what, sum(long) / sum(short), 5)
    (bench.folder / "rule.py").write_text("def grade(task, attempt): return '42' in attempt.reply")
    times = []
    for grader in ("numeric", {"type": "python", "path": "rule.py"}):
        bench.questions(2000, grader=grader)
        times.append(bench.run("instant", "-n", 64).seconds)
    what = "Time for 2,000 questions with a python grader, relative to numeric"
    bench.report(what, times[1] / times[0], 1.75)


def _seconds_by_rule(length: int) -> list[float]:
    rules: list[Callable[[str], object]] = [extract_code, *READERS.values()]
    rules += [_rule(it, "1") for it in (Exact(), Numeric(), OfficialMatch(), LastBraces())]
    rules += [_rule(kind(options="{{ options }}"), "A") for kind in (Choice, OfficialChoice)]
    seconds = []
    for mark in _MARKS:
        reply = f"Answer{mark * (length // len(mark))}x"
        for rule in rules:
            started = time.process_time()
            rule(reply)
            seconds.append(time.process_time() - started)
    return seconds


def _rule(grader: Grader, target: str) -> Callable[[str], object]:
    task = Task("", "", list, target, {"options": ["yes", "no"]})
    return lambda reply: asyncio.run(grader.grade(task, Attempt(reply), cast(Context, None)))
