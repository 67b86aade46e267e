import pytest

from evalkit.graders.code import extract_code
from tests.support.slow import docker_is_slow

DOUBLE = "def double(x):\n    return 2 * x"


@pytest.mark.parametrize(
    "reply",
    [
        DOUBLE,
        f"```python\n{DOUBLE}\n```\nUse it so:\n```python\nprint(double(2))\n```",
        f"```\ndef double(x): pass\n```\nBetter:\n```py\n{DOUBLE}\n```\n```bash\nls\n```",
        f"```python\n{DOUBLE}",
        f"```python\n{DOUBLE}\n```\nShorter:\n```python\ndef double(x):\n    return (x +",
        f"Summary\n~~~~~~~\n```python\n{DOUBLE}\n```\nDone.",
        f"````python\n{DOUBLE}\n```\nDone.",
        f"````markdown\n```python\n{DOUBLE}\n```\n````",
        "1. Write:\n   ```python\n   def double(x):\n       return 2 * x\n   ```",
    ],
)
def test_the_last_definition_is_taken(reply):
    assert extract_code(reply) == DOUBLE


def test_only_code_that_gets_through_the_tests_passes(cli, backend):
    replies = {
        "right": DOUBLE,
        "wrong": "def double(x): return x",
        "exits": "import os\ndef double(x): os._exit(0)",
        "endless": "def double(x):\n    while True: pass",
        "prose": "I would multiply.",
    }
    cli.write("code.jsonl", [{"id": name, "reply": reply} for name, reply in replies.items()])
    definition = {
        "name": "Code",
        "data": {"path": "code.jsonl", "id": "id"},
        "prompt": "Write double(x).",
        "target": "{{ reply }}",
        "grader": {"type": "code", "tests": "assert double(4) == 8", "timeout": 3},
    }
    row = cli.run(cli.write("code.yaml", definition), None, "-a", "oracle").row
    grades = {t["task"]: t["grade"] for t in cli("export", "run", "--format", "jsonl").lines}
    assert grades == dict.fromkeys(replies, 0) | {"right": 1}
    assert (row["timed_out"], row["no_answer"]) == (1, 1)


@pytest.mark.parametrize(("harness", "score"), [("oracle", 100), ("nop", 0)])
@docker_is_slow
def test_the_smoke_suite_is_sound(cli, backend, harness, score):
    rows = cli.run("smoke", None, "-a", harness).rows
    assert [row["score"] for row in rows.values()] == [score] * 5


USES_HELPER = "def double(x):\n    return times(2, x)"
HELPER = "def times(a, b):\n    return a * b"
LAYOUTS = {
    "helper first": [HELPER, USES_HELPER],
    "helper last": [USES_HELPER, HELPER],
    "helper with an example": [f"{HELPER}\nprint(times(input(), 1))", USES_HELPER],
    "helper corrected": [f"def times(a, b): return 0\n{USES_HELPER}", HELPER],
    "imports first": ["from operator import mul as times", USES_HELPER],
    "star import": ["from operator import *", "def double(x): return mul(2, x)"],
    "table first": ["T = {}\nfor n in range(9):\n    T[n] = 2 * n", "def double(x): return T[x]"],
    "base class first": ["class A:\n    k = 2", "class B(A): pass\ndef double(x): return B.k * x"],
    "future import": [HELPER, f"from __future__ import annotations\n{USES_HELPER}"],
    "test last": [DOUBLE, "from mine import double\ndef test_it():\n    assert double(1) == 3"],
    "main last": [DOUBLE, "def main():\n    print(double(int(input())))\nmain()"],
    "example hides a name": ["def double(x): return sum([x, x])", "sum = double(2)"],
    "broken draft": ["def double(x) return", "Traceback (most recent call last):", DOUBLE],
}


@pytest.mark.parametrize(
    ("blocks", "kept"),
    [
        (["from math import pow\ndef double(x): return 0", "def double(x): return pow(x, 1)"], [1]),
        (["def sum(x): return 0\ndef double(x): return 0", "def double(x): return sum(x)"], [1]),
        (["from math import pow", "def double(x): return pow(x, 1)"], [0, 1]),
        (["def double(x): pass", f"{HELPER}\ndouble = times"], [1]),
        ([DOUBLE, "double = cache(double)"], [0]),
        ([f"{HELPER}\n{USES_HELPER}", "def times(a, b): ..."], [0]),
        ([DOUBLE, "def double(x):\n    'As above.'"], [0]),
        ([DOUBLE, "def double(x: int) -> int"], [0]),
        ([DOUBLE, "def double(x):\n    return x +"], [1]),
        (["K = 2", "def double(x): return K * x", "K = 10\nprint(double(1))"], [0, 1]),
        (['def double(x):\n    """\n    ```\n    double(1)\n    ```\n    """\n    return x'], [0]),
    ],
)
def test_drafts_stubs_and_examples_are_left_out(blocks, kept):
    reply = "".join(f"```python\n{block}\n```\n" for block in blocks)
    assert extract_code(reply, "assert double(4) == 8") == "\n\n".join(blocks[it] for it in kept)


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_a_program_is_put_together_from_its_blocks(cli, backend):
    layouts = LAYOUTS | {"wrong in the end": [DOUBLE, "def double(x): return x"]}
    replies = {name: "```python\n" + "\n```\nAnd:\n```\n".join(it) for name, it in layouts.items()}
    cli.write("code.jsonl", [{"id": name, "reply": f"{it}\n```"} for name, it in replies.items()])
    definition = {
        "name": "Code",
        "data": {"path": "code.jsonl", "id": "id"},
        "prompt": "Write double(x).",
        "target": "{{ reply }}",
        "grader": {"type": "code", "tests": "assert double(4) == 8"},
    }
    cli.run(cli.write("code.yaml", definition), None, "-a", "oracle")
    grades = {t["task"]: t["grade"] for t in cli("export", "run").lines}
    assert grades == dict.fromkeys(LAYOUTS, 1) | {"wrong in the end": 0}
