"""Both BenchCAD rows, with real CadQuery in Docker and a scripted model."""

import base64
import io
import json

import pytest
from PIL import Image

from evalkit.benchmarks.benchcad.workshop import program_in
from tests.support import benchcad
from tests.support.agents import following
from tests.support.benchcad import CUBE, CUBE_IOUS, PARTS, fenced, program, write_parts
from tests.support.cli import ROOT
from tests.support.docker import SANDBOX

# They pass on a cube, so a program that fails here would otherwise have scored 1.
IS_ALONE = """
import os, pathlib
assert os.getuid() and os.listdir() == ["program.py"] and not os.listdir("/tmp")
assert not hasattr(cq, "is_patched")
assert sum(p.stat().st_uid == os.getuid() for p in pathlib.Path("/proc").glob("[0-9]*")) == 1
"""
NAMES_ITS_SANDBOX = "import socket; raise ValueError(socket.gethostname())"


@pytest.fixture
def run(cli, base_image):
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})

    def run(row, server, parts, *options, grader=None, **details):
        """The row's summary, and its trials in the order of their tasks and repeats."""
        benchcad.cache_prompts(cli)
        if not (data := cli.folder / "hub").exists():
            write_parts(data, parts)
        changes = {"grader": {"type": "benchcad", **grader}} if grader else {}
        file = cli.write("cad.yaml", {"extends": f"{ROOT}/suites/coding/{row}.yaml", **changes})
        summary = cli.run(file, server, "--data", f"cad={data}", *options, **details).row
        trials = cli("export", "run", "--format", "jsonl").lines
        return summary, sorted(trials, key=lambda trial: (trial["task"], trial["repeat"]))

    return run


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("```python\nfirst\n```\n```python\nsecond\n```", "first"),
        ("Here:\n```cadquery \n a = 1\n```", "a = 1"),
        ("result = cq.Workplane()\n", "result = cq.Workplane()"),
        ("```python\nimport cadquery", "```python\nimport cadquery"),
        ("I cannot tell.", ""),
    ],
)
def test_the_program_is_found_by_the_official_rule(reply, expected):
    assert program_in(reply) == expected


def test_one_shot_shows_a_drawing_of_the_reference_and_scores_the_iou(run, cli, serve):
    server = serve(lambda asked: fenced(CUBE))
    broken = {"broken_000004": program("cq.Workplane().box(1, 1, 1).fillet(9)")}
    row, (failed, *trials) = run("benchcad", server, PARTS | broken, "-n", 1, status=3)
    assert {trial["task"]: trial["grade"] for trial in trials} == pytest.approx(CUBE_IOUS)
    assert row["score"] == pytest.approx(100 * sum(CUBE_IOUS.values()) / 3)
    assert (failed["status"], len(server.requests)) == ("error", 3)
    assert "the reference solid is broken" in json.dumps(failed)

    pictures = set()
    for system, user in (asked.messages for asked in server.requests):
        words, picture = user["content"]
        assert (system["content"], words["text"]) == (benchcad.SYSTEM_PROMPT, benchcad.USER_PROMPT)
        png = base64.b64decode(picture["image_url"]["url"].partition(",")[2])
        assert Image.open(io.BytesIO(png)).size == (524, 524)
        pictures.add(png)
    assert len(pictures) == 3

    def cached():
        return {path: path.stat().st_ino for path in (cli.folder / "cache/benchcad").iterdir()}

    before = cached()
    row, _ = run("benchcad", server, None, "--task", "post_000003", "-k", 2)
    assert (row["graded"], len(before), cached()) == (2, 3, before)


def test_a_program_is_graded_by_itself_in_a_warm_sandbox(run, serve, docker_engine):
    grades = {
        NAMES_ITS_SANDBOX: 0,
        f"{CUBE}\ncq.is_patched = True\nresult.val().exportStep('mine.step')\nexit()": 1,
        program("cq.Solid.makeBox(1, 1, 1, (5, 6, 7))") + IS_ALONE: 1,
        program("cq.Workplane().rect(1, 1)"): 0,
        "import os; os.abort()": 0,
        f"{NAMES_ITS_SANDBOX}  # again": 0,
        f"{CUBE}\nopen('/tmp/left', 'w').close()": 1,
        f"{CUBE}{IS_ALONE}import subprocess; subprocess.Popen(['sleep', '60'])": 1,
        CUBE + IS_ALONE: 1,
        "import time; time.sleep(60)": 0,
        "": 0,
    }
    replies = [fenced(code) for code in grades]
    server = serve(lambda asked: replies[asked.number])
    options = ("-n", 1, "-k", len(replies))
    row, trials = run("benchcad", server, {"cube": CUBE}, *options, grader={"timeout": 5})
    trials.sort(key=lambda trial: replies.index(trial["reply"]))
    assert [trial["grade"] for trial in trials] == list(grades.values())
    assert (row["errors"], row["timed_out"], row["no_answer"]) == (0, 1, 1)
    assert trials[0]["reason"] == trials[5]["reason"]
    sandbox = trials[0]["reason"].partition("ValueError: ")[2]
    assert sandbox and not docker_engine.containers(all=True, filters={"id": sandbox})


@pytest.mark.slow
def test_claude_code_draws_its_part_and_never_meets_the_reference(agents, run, serve):
    slab = program("cq.Workplane().box(4, 4, 1)").replace("show_object(result)", "")
    script = following(
        f"echo '{slab}' > answer.py; ls; grep -rl 'box(8, 8, [2])' /app /logs /tmp /opt/cad",
        "python -c 'from answer import result; from cadtools import *; render(export(result))';"
        "cmp part.png target.png && echo alike",
    )
    server = serve(script)
    row, [trial] = run("benchcad-tools", server, {"slab": PARTS["slab_000002"]})
    listing, comparison = server.requests[-1].results
    views = [f"view_{number}.png" for number in range(4)]
    assert listing.split() == ["answer.py", "target.png", *views]
    assert comparison.split()[-1] == "alike"
    assert (row["score"], trial["reply"]) == (100, "Done.")
