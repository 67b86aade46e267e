"""Faults that depend on the answer, in many mixes and over resumes, move no score unseen.

A trial's true grade is that of the model's first draw, which a sound deployment would have graded.
Each row has a mix of its own.
"""

import random
import re
from collections import Counter
from statistics import fmean

import pytest

from tests.support.server import Refusal, Reply, bash
from tests.support.tasks import write_task

QUIZZES, QUESTIONS, TERMINALS, TASKS = 40, 6, 4, 3
UNPARSED = '<|open|>tools<|sep|><|open|>call tool="bash" index="1"<|sep|>'
ENDING_EARLY = "#!/bin/sh\nset -e\ntest -e /tmp/done\necho 1 > /logs/verifier/reward.txt\n"
# They crash on failing work, and without any.
CRASHING = "#!/bin/sh\n[ -e /tmp/done ] || kill -9 $$\necho 1 > /logs/verifier/reward.txt\n"


class Deployment:
    def __init__(self, seed):
        self._seed, self._draws, self.day = seed, Counter(), 0

    def _chance(self, *of):
        return random.Random(repr((self._seed, *of))).random()

    def has(self, row, fault):
        return self._chance(row, fault) < (0.5 if row.startswith("terminal") else 0.2)

    def is_right(self, row, task, draw=0):
        return self._chance(row, task, draw) < 0.25 + self._chance(row, task) / 2

    def _is_long(self, row, task, draw):
        """In some rows the right replies are the long ones, and in others the wrong."""
        favoured = self.is_right(row, task, draw) == (self._chance(row, "way") < 0.5)
        return self._chance(row, task, draw, "long") < (0.8 if favoured else 0.1)

    def __call__(self, asked):
        row, task = re.search(r"(\w+)-(\d+)", asked.prompt).groups()
        is_hard = self._chance(row, task) < 0.4 and self.day < 2
        if is_hard and self.has(row, "late crash" if asked.turn else "crash"):
            return Refusal(500, "the engine died")
        if asked.turn:
            return "Done."
        if self.has(row, "empty") and self._chance(row, task, self.day) < 0.3:
            return Reply("", usage=None)
        draw = self._draws[row, task]
        self._draws[row, task] += 1
        is_right, is_long = self.is_right(row, task, draw), self._is_long(row, task, draw)
        thought = "Hm. " * int(self._chance(row, task, draw, "size") * (40 if is_long else 4) + 1)
        if is_long and self.has(row, "cut"):
            return Reply(reasoning=thought, is_cut=True)
        if asked.tools:
            if is_long and self.has(row, "unparsed"):
                return Reply(reasoning=thought + UNPARSED)
            return bash("touch /tmp/done" if is_right else "true", reasoning=thought)
        answer, other = ("Answer: 1", "Answer: 2")[:: 1 if is_right else -1]
        if is_long and self.has(row, "leak"):
            return Reply(f"{other}<|close|>think<|sep|>{answer}<|close|>message<|sep|>")
        return Reply(answer, thought)


def write_suite(cli, deployment):
    """Gives each row's true score."""
    sizes = {f"quiz{n}": QUESTIONS for n in range(QUIZZES)}
    sizes |= {f"terminal{n}": TASKS for n in range(TERMINALS)}
    for number, (row, size) in enumerate(sizes.items()):
        names = [f"{row}-{task}" for task in range(size)]
        if row.startswith("quiz"):
            cli.write(f"data/{row}.jsonl", [{"q": name} for name in names])
            data = {"path": f"../data/{row}.jsonl"}
            rest = {"prompt": "{{ q }}", "target": "1", "grader": "numeric"}
        else:
            script = CRASHING if number % 2 else ENDING_EARLY
            tests = {"tests/test.sh": script} if deployment.has(row, "broken tests") else {}
            for name in names:
                write_task(cli, name, folder=f"data/{row}", **tests)
            data = {"path": f"../data/{row}", "format": "harbor"}
            rest = {"harness": "tool-loop", "grader": "verifier"}
        cli.write(f"suite/{row}.yaml", {"name": row, "data": data, **rest})
    return {
        row: 100 * fmean(deployment.is_right(row, str(task)) for task in range(size))
        for row, size in sizes.items()
    }


def printed_cells(cli):
    """Each row's score and footnotes, as a reader of the table gets them."""
    table = cli("table", "run", "--published", "none")
    notes = dict(re.findall(r"^(\[\^\d+\]): (.*)", table.out, re.M))
    for row, [cell] in list(table.table.items())[1:]:
        score, *marks = cell.split()
        yield row, None if score == "—" else float(score), " ".join(map(notes.get, marks))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 21))]
)
def test_the_true_score_is_the_cell_or_lies_in_its_range(cli, serve, seed):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})
    deployment = Deployment(seed)
    truth, server = write_suite(cli, deployment), serve(deployment)
    seen = Counter()
    for deployment.day in range(4):
        flags = ("--base-url", server.url, "-o", "run", "--retries", deployment.day % 2, "-n", 32)
        cli("run", "--suite", "suite", *flags, status=None)
        cells = list(printed_cells(cli))
        assert {row for row, *_ in cells} == truth.keys()
        for row, score, note in cells:
            if score is None:
                assert "There is no score" in note, (row, note)
                continue
            ranges = re.findall(r"between ([\d.]+\d) and ([\d.]+\d)", note)
            true = round(truth[row], 1)
            assert all(float(low) <= true <= float(high) for low, high in ranges), (row, true, note)
            assert ranges or score == true, (row, true, score, note)
            seen["plain" if not ranges else "right" if score == true else "moved"] += 1
    assert min(seen[it] for it in ("plain", "right", "moved")) >= 5, seen
