"""Runs of a definition that has since been corrected go on, and say so."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from evalkit.catalog.benchmark import Choices
from evalkit.catalog.suites import select_rows
from evalkit.planning.plan import PlannedRow
from evalkit.planning.record import record_of
from evalkit.store.fingerprints import attempt_changes, grade_changes
from evalkit.store.manifest import Origin, RowRecord
from tests.support.cli import ROOT, right

# What the release's own code gives for each row, with no model and no judge.
_LINES = Path(__file__).with_name("a119324").joinpath("fingerprints.jsonl").read_text()
RELEASED = {row["id"]: row for row in map(json.loads, _LINES.splitlines())}


def released(id):
    row = RELEASED[id]
    fingerprints = {"attempt_fingerprint": row["attempt"], "grade_fingerprint": row["grade"]}
    return RowRecord(id=id, name=id, origin=Origin(harness=row["harness"]), **fingerprints)


def current(id, **choices):
    [file] = select_rows((), [id], ())
    benchmark = file.load(Choices(**choices))
    row = PlannedRow(benchmark, 1, judges=dict.fromkeys(benchmark.judge_names, ()))
    return record_of(row, SimpleNamespace(label="m", backend=None))


def test_every_released_row_goes_on():
    changes = {}
    for id in RELEASED:
        before, now = released(id), current(id)
        changes[id] = attempt_changes(before, now) + grade_changes(before, now)
    # Its new pin has other tasks. An earlier run goes on with `version` in the runner's entry.
    [pin] = changes.pop("automation-bench")
    assert pin.startswith("harness.version")
    assert changes == {id: [] for id in changes} and len(changes) == 46


def test_a_correction_excuses_no_choice_of_the_user_s():
    assert attempt_changes(released("apex-agents"), current("apex-agents", harness="nop"))
    assert attempt_changes(current("zerobench"), current("zerobench", own_prompts=True))
    before = released("harvey-legal-agent")
    judged = before.grade_fingerprint | {"judges": {"default": [{"model": "other"}]}}
    assert grade_changes(replace(before, grade_fingerprint=judged), current(before.id))


@pytest.mark.parametrize("times", [1, 2])
def test_a_run_goes_on_under_its_file_s_correction_but_under_nothing_else(cli, serve, times):
    cli.run(cli.sums(4), server := serve(right), "--limit", 2)
    keys = {"corrections": [{"changed": ["prompt"], "attempts": "it was curt"}]}
    keys["prompt"] = "Please: {{ question }}"
    for _ in range(times):
        row = cli.run(cli.sums(4, **keys), server).row
        assert row["deviations"][0]["actual"].endswith("it was curt")
    assert (row["score"], len(server.requests)) == (100, 4)
    assert "system: was unset" in cli.run(cli.sums(4, system="Hi", **keys), server, status=2).err
    keys["prompt"] = "Again: {{ question }}"
    assert 'prompt: was "Please' in cli.run(cli.sums(4, **keys), server, status=2).err


def test_a_misspelt_setting_or_judge_is_pointed_out(cli, serve):
    def warnings(changed, retired):
        keys = {
            "grader": {"type": "judge", "judge": "referee-2024"},
            "corrections": [{"changed": changed, "attempts": "it was curt"}],
            "retired_judges": {retired: {"date": "2026-10-23", "successor": "heir"}},
        }
        return cli.run(cli.sums(1, **keys), serve(right), "--dry-run", status=4).err

    said = warnings(["promt", "grader.jugde"], "referee-2042")
    for meant in ("prompt", "grader.judge", "referee-2024"):
        assert f"Did you mean '{meant}'?" in said
    assert "Warning" not in warnings(["prompt", "system", "grader.judge"], "referee-2024")


@pytest.fixture
def judged(cli, serve):
    """Runs a row whose judge fails all until a correction makes it pass all."""
    model = serve(right)
    judge = serve(lambda asked: json.dumps({"correct": "Be kind." in asked.prompt}))
    settings = {"endpoints": {"j": {"base_url": judge.url}}, "judges": {"default": "j"}}
    cli.write("evalkit.yaml", settings)

    def run(folder, rules="", **correction):
        keys = {"deviations": [{"setting": "rules", "expected": "some", "actual": "none"}]}
        if correction:
            keys = {"corrections": [{"changed": ["grader"], **correction}]}
        suite = cli.sums(2, grader={"type": "judge", "rules": rules}, **keys)
        return cli.run(suite, model, "-o", folder, status=None)

    return run


def test_a_regrade_takes_up_a_correction_and_ends_the_footnote_that_it_lifts(cli, judged):
    assert judged("old").row["score"] == 0
    judged("new", "Be kind.", attempts="it was strict", lifts=["rules"])
    assert cli("regrade", "old", "--json").row["after"] == 100
    assert "instead of some" not in cli("table", "old").out
    assert cli("compare", "new", "old", "--json").row["difference"] == 0


def test_a_corrected_option_is_accepted_once_and_named_by_compare_in_either_order(cli, judged):
    judged("old"), judged("resumed")
    for folder in ("new", "resumed", "resumed"):
        assert judged(folder, "Be kind.", grades="it was strict").status == 0
    cli("merge", "old", "new", "-o", "merged")
    for pair in (("new", "old"), ("old", "resumed")):
        [note] = cli("compare", *pair, "--json", status=None).row["deviations"]
        assert note.endswith("it was strict")
    assert 'rules: was "Be kind."' in judged("resumed", "Be hard.", grades="it was strict").err


def test_a_file_that_extends_a_row_keeps_its_own_wording(cli):
    def loaded(row, **keys):
        file = cli.write(
            "own.yaml", {"extends": str(ROOT / f"suites/reasoning/{row}.yaml"), **keys}
        )
        return select_rows([str(file)], (), ())[0].load(Choices())

    own = loaded("zerobench", prompt="Mine", system="Be brief.")
    assert (own.prompt, own.system) == ("Mine", "Be brief.")
    assert loaded("perceptionbench", grader="exact").grader.type == "exact"
    grader = loaded("perceptionbench", grader={"type": "judge", "prompt": "Mine"}).grader
    assert (grader.prompt, grader.verdict) == ("Mine", "json")
    assert "official" in loaded("hle", grader={"type": "judge", "judge": "mine"}).grader.prompt


def test_the_default_judge_still_serves_a_row_that_has_come_to_name_its_own(cli):
    endpoint = {"base_url": "http://127.0.0.1:9"}
    cli.write("evalkit.yaml", {"endpoints": {"j": endpoint}, "judges": {"default": "j"}})
    options = ("--base-url", endpoint["base_url"], "--dry-run", "--json")
    rows = cli("run", "-b", "harvey-legal-agent", "-b", "charxiv", *options, status=4).rows
    judge = {"setting": "judge", "expected": "claude-sonnet-4-6", "actual": "j"}
    assert judge in rows["harvey-legal-agent"]["deviations"] and rows["charxiv"]["missing"]
