import asyncio
import csv
import io
import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml

import evalkit
from tests.support.cli import right
from tests.support.showcase import HOSTILE, showcase


def test_trials_are_the_same_in_every_format_and_text_stays_text(cli, serve):
    showcase(cli, serve, "run", wrong={1})
    lines = cli("export", "run").lines
    cells = list(csv.DictReader(io.StringIO(cli("export", "run", "--format", "csv").out)))
    cli("export", "run", "--format", "parquet", "-o", "out/t.parquet")
    for frame in (pd.read_parquet(cli.folder / "out/t.parquet"), evalkit.load(cli.folder / "run")):
        assert list(frame.columns) == list(lines[0]) == list(cells[0])
        assert list(frame.grade) == [1, 0, 1, 1] and frame.reply[0] == lines[0]["reply"]
    assert cells[0]["reply"].startswith(f"'{HOSTILE}".replace("\x1b", "\\x1b"))
    assert "part of the run" in cli("export", "run", "-o", "run/trials.jsonl", status=2).err
    shown = cli("show", "run", "sums/t1").out
    assert all(
        it in shown for it in ("failed", "Let me look.", "-> web_fetch", "Weighed", "(image: ")
    )
    assert "\x1b" not in shown


def test_a_trajectory_pairs_results_with_calls_and_leaves_the_judge_out(cli, serve):
    showcase(cli, serve, "run")
    cli("export", "run", "--format", "atif", "-o", "atif")
    path = cli.folder / "atif/sums/t0/0/trajectory.json"
    question, calls, answer = json.loads(path.read_text())["steps"]
    assert (path.parent / question["message"][0]["source"]["path"]).is_file()
    results = [it["source_call_id"] for it in calls["observation"]["results"]]
    assert results == [it["tool_call_id"] for it in calls["tool_calls"]]
    assert (calls["reasoning_content"], answer["step_id"]) == ("Let me look.", 3)


@pytest.mark.slow
def test_harbor_accepts_the_trajectories(cli, serve):
    if not (harbor := os.environ.get("HARBOR")):
        pytest.skip("HARBOR does not name the harbor program")
    showcase(cli, serve, "run")
    cli("export", "run", "--format", "atif", "-o", "atif")
    python = Path(harbor).resolve().with_name("python")  # `make bench` installs a link to it.
    validator = [python, "-m", "harbor.utils.trajectory_validator"]
    paths = list(cli.folder.rglob("trajectory.json"))
    assert [subprocess.run([*validator, path]).returncode for path in paths] == [0] * 4


def test_confidential_text_needs_reveal_everywhere(cli, serve):
    showcase(cli, serve, "run", confidential=True)
    for flags in (["--reveal"], []):
        cli("view", "run", "-o", "site", *flags)
        cli("export", "run", "--format", "atif", "-o", atif := f"atif{len(flags)}", *flags)
        outputs = [cli.stored_bytes(it).decode(errors="replace") for it in ("site", atif)]
        outputs += [cli("show", "run", "t0", *flags).out, cli("export", "run", *flags).out]
        assert ["hacked" in it for it in outputs] == [bool(flags)] * 4
        assert ["Weighed" in it for it in outputs] == [bool(flags), False, bool(flags), bool(flags)]


def test_scores_for_the_hub_carry_their_deviations(cli, serve):
    cli.sums()
    cli.run("sums.yaml", serve(right), "--limit", 3)
    command = ("export", "run", "--format", "eval-results")
    assert "--dataset sums=" in cli(*command, status=2).err
    [entry] = yaml.safe_load(cli(*command, "--dataset", "sums=me/sums:test").out)
    assert (entry["dataset"], entry["value"]) == ({"id": "me/sums", "task_id": "test"}, 100)
    assert "limited to 3 of the 10 tasks" in entry["notes"]


def test_update_rewrites_only_what_is_between_the_markers(cli):
    top = b"\xef\xbb\xbfCaf\xe9, `<!-- evalkit:start -->`\r\n<!-- evalkit:start -->"
    bottom = b"<!-- evalkit:end -->\r\nRest"
    readme = cli.write("README.md", top + b"\r\nold\r\n" + bottom)
    table = cli("table").out.replace("\n", "\r\n").encode()
    for _ in range(2):
        cli("table", "--update", readme)
        assert readme.read_bytes() == top + b"\r\n\r\n" + table + b"\r\n" + bottom
    readme.write_bytes(top)
    assert "evalkit:end" in cli("table", "--update", readme, status=2).err
    assert readme.read_bytes() == top


def test_the_python_functions_work_inside_an_event_loop(cli, serve):
    async def notebook():
        return evalkit.run(cli.sums(), base_url=serve(right).url, output=run, task=["t1", "t2"])

    run = cli.folder / "run"
    summary = asyncio.run(notebook())
    assert (summary["complete"], summary["stopped"]) == (True, None)
    assert list(evalkit.load(run).task) == ["t1", "t2"]
    assert evalkit.table(run, published="none") == cli("table", run, "--published", "none").out
    with pytest.raises(evalkit.EvalkitError, match="Did you mean 'limit'"):
        evalkit.run("smoke", limt=3)
    with pytest.raises(evalkit.EvalkitError, match="limit"):
        evalkit.run("smoke", limit=0)
