"""A table's notes, as a reader meets them on GitHub or in HTML."""

import csv
import io
import json
import time
from importlib.metadata import version

import pytest
from lxml import etree

from evalkit.report.notes import _cause
from tests.support.cli import number_in, right
from tests.support.nights import night
from tests.support.rendering import Page, as_on_github
from tests.support.server import Refusal, Reply

ALONE = ("--published", "none")


def page_of(cli, *arguments, form="markdown"):
    text = cli("table", *arguments, *ALONE, "--format", form).out
    return Page(as_on_github(text) if form == "markdown" else text)


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_each_note_stands_once_and_is_linked_from_its_cells(cli, serve, form):
    cli.sums(8, "one"), cli.sums(4, "two")
    both = ("--suite", "two.yaml", "--temperature", 0.5)
    night(cli, serve(right), "a", *both, suite="one.yaml")
    night(cli, serve(lambda _: "Who knows?"), "b", *both, suite="one.yaml")
    page = page_of(cli, "bf16=a", "fp4=b", form=form)
    assert page.cells == {"One": ["100.0", "0.0"], "Two": ["100.0", "0.0"]}
    assert all("(measured" in heading for heading in page.headings[1:])
    shared = (
        "One and Two in bf16 and fp4: "
        "The run departs from the protocol in temperature (0.5 instead of 1.0)."
    )
    silent = "One in fp4: Of 8 graded trials, 8 gave no answer."
    assert (page.notes_at("One", 0), page.notes_at("Two", 0)) == ([shared], [shared])
    assert page.notes_at("One", 1) == [shared, silent]
    assert len(page.notes) == 3


def test_the_legend_has_the_version_and_the_days_of_the_trials(cli, serve):
    cli.run(cli.sums(2), serve(right), "--label", "ours")
    today = time.strftime("%Y-%m-%d", time.gmtime((cli.folder / "run").stat().st_mtime))
    assert (
        f"Measured with evalkit {version('evalkit')} on {today}: ours." in cli("table", "run").out
    )
    records = map(json.loads, (cli.folder / "run/trials.jsonl").read_text().splitlines())
    days = {"t0": 86_400, "t1": 3 * 86_400}
    cli.write("run/trials.jsonl", [it | {"time": days[it["task"]]} for it in records])
    assert "from 1970-01-02 to 1970-01-04: ours." in cli("table", "run").out


def test_trials_that_run_out_of_time_are_no_bare_zero(cli, serve):
    server = serve(lambda _: Reply(reasoning="So", lingers=30, rambles=True))
    cli.run(cli.sums(2, timeout=1), server)
    page = page_of(cli, "run")
    assert page.cells == {"Sums": ["0.0"]}
    assert "2 ran out of time" in page.notes_at("Sums")[0]


def test_notes_give_the_cause_and_only_standard_error_the_fix(cli, serve):
    cli.sums(4), cli.sums(2, "judged", grader="judge"), cli.sums(2, "broken")
    cli.write("broken.jsonl", "{not json")
    server = serve(lambda asked: right(asked) if number_in(asked) else Refusal(500))
    night(cli, server, "run", "-s", "judged.yaml", "-s", "broken.yaml", status=3)
    assert page_of(cli, "run").notes == [
        "Sums: The score is partial, with 3 of 4 trials graded. Of the others, 1 ended in "
        "an error of the endpoint. The full score lies between 75.0 and 100.0.",
        "Judged: The row was not run: it needs the judge 'default'.",
        "Broken: There is no score, because the row's data or definition is faulty.",
    ]
    advice = cli("table", "run").err
    assert "Pass --judge-model" in advice and "broken.jsonl" in advice


@pytest.mark.parametrize(
    ("need", "cause"),
    [
        (
            "it needs user namespaces (allow them with `sandbox.user_namespaces: true`) and 8 "
            "CPUs (there are 2)",
            "it needs user namespaces and 8 CPUs (there are 2)",
        ),
        ("Docker lacks the image (cannot pull: (404). No.). Set it.", "Docker lacks the image"),
        ("`echo a; false` failed in runner: status 1", "`echo a; false` failed in runner"),
        ("it has no split 'a: b'. Did you mean 'a'?", "it has no split 'a: b'"),
        ("its runner's file is gone: the user's. Add it.", "its runner's file is gone"),
    ],
)
def test_a_need_is_cut_only_at_the_end_of_its_own_clause(need, cause):
    assert _cause(need) == cause


def test_a_row_that_ended_early_says_which_way_its_score_leans(cli, serve):
    cli.sums(200)
    night(cli, serve(right), "old")
    against = ("--against", "old", "-n", 1)
    row = night(cli, serve(lambda _: "Answer: -1"), "new", *against, status=1).row
    [note] = page_of(cli, "new").notes_at("Sums")
    assert f"ended early once its verdict was settled, on {row['graded']} of 200 trials" in note
    assert "leans towards the verdict" in note and "partial" not in note


def test_an_update_keeps_its_notes_apart_from_the_files_own(cli, serve):
    cli.run(cli.sums(4), serve(right), "--limit", 2)
    own = "Ours.[^1]\n\n[^1]: Our own.\n\n<!-- evalkit:start -->\n<!-- evalkit:end -->\nThe end.\n"
    cli("table", "run", "--update", readme := cli.write("README.md", own))
    page = Page(as_on_github(readme.read_text()))
    assert page.notes_at("Sums") == ["Sums: The run was limited to 2 of the 4 tasks."]
    assert page.notes[0] == "Our own." and "The end." not in page.notes[1]


@pytest.mark.parametrize(
    "text",
    [
        "=1|<script>x</script> **b** [^1] [a](b) www.a.com http://a.com &lt; `c` \\",
        "# 1. > fp4@v1.rc",
    ],
)
def test_labels_groups_and_settings_stay_text_in_every_format(cli, serve, text):
    data = {"path": "sums.jsonl", "id": "id", "group": "kind"}
    cli.sums(name=text, data=data, deviations=[{"setting": "rules", "actual": text}])
    cli.write("sums.jsonl", [{"id": "t", "question": "1 + 1", "answer": "2", "kind": text}])
    cli.run("sums.yaml", serve(right))
    arguments = (f"{text}=run", "--by-group")
    note = f"{text}: The run departs from the protocol in rules ({text})."
    for form in ("markdown", "html"):
        page = page_of(cli, *arguments, form=form)
        assert page.headings[1].startswith(text)
        assert page.cells == {text: ["100.0"], f"{text}: {text}": ["100.0"]}
        assert page.notes == page.notes_at(text) == [note]
        assert not page.root.xpath(".//script | .//code | .//a[not(starts-with(@href, '#'))]")
    drawing = etree.fromstring(cli("table", *arguments, *ALONE, "--format", "svg").out)
    assert text in [it.text for it in drawing.iter("{*}text")]
    assert not list(drawing.iter("{*}script"))
    lines = csv.reader(io.StringIO(cli("table", *arguments, *ALONE, "--format", "csv").out))
    assert not any(cell.startswith("=") for line in lines for cell in line)


def test_the_server_is_blamed_only_for_a_limit_that_the_user_did_not_set(cli, serve):
    def capped(asked):
        said = "`max_tokens` must be less than or equal to `40960`, not the `context_window`"
        return Refusal(400, said) if asked.body["max_completion_tokens"] > 40_960 else right(asked)

    cli.sums(1, sampling={"max_tokens": 65_536})
    night(cli, serve(capped), "imposed")
    night(cli, serve(capped), "chosen", "--max-tokens", 40_960)
    imposed, chosen = (cli("table", run, *ALONE) for run in ("imposed", "chosen"))
    assert "40,960 instead of 65,536" in chosen.out and "Raise the limit" not in chosen.err
    assert "40,960 instead of 65,536" in imposed.out and "Raise the limit" in imposed.err
