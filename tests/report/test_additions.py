"""Intervals, differences, groups and the chart."""

import csv
import io

import pytest
from lxml import etree

import evalkit
from tests.support.cli import number_in, right
from tests.support.nights import night, wrong_on
from tests.support.rendering import Page, as_on_github
from tests.support.server import Reply

RUNS = ("bf16=a", "fp4=b")
CITED = ("--published", "cited.yaml")


@pytest.fixture
def runs(cli, serve):
    """On ten tasks, `a` scores 80 and `b` 50. Tasks 0 to 3 are the group `low`."""
    data = {"path": "sums.jsonl", "id": "id", "group": "size"}
    cli.sums(data=data), cli.sums(stem="slips", lower_is_better=True)
    tasks = [{"id": n, "question": f"{n} + 1", "answer": n + 1} for n in range(10)]
    cli.write("sums.jsonl", [it | {"size": "low" if it["id"] < 4 else "high"} for it in tasks])
    for name, wrong in (("a", {0, 9}), ("b", {0, 1, 2, 8, 9})):
        night(cli, serve(wrong_on(wrong)), name, "-s", "slips.yaml")
    rows = [{"name": name, "scores": {"Card": "62.5"}} for name in ("Sums", "Slips")]
    cited = {"title": "Card", "models": [{"name": "Card"}], "sections": [{"rows": rows}]}
    cli.write("cited.yaml", cited)


def test_intervals_are_wilsons(cli, runs):
    """The textbook's 95% intervals are 0.490 to 0.943 for 8 of 10, and 0.237 to 0.763 for 5."""
    table = cli("table", *RUNS, *CITED, "--intervals").table
    assert table["Sums"] == ["80.0 (49.0–94.3)", "50.0 (23.7–76.3)", "62.5"]


def test_differences_obey_lower_is_better(cli, runs):
    table = cli("table", *RUNS, *CITED, "--difference-from", "bf16").table
    assert table["Benchmark"] == ["bf16 (measured)", "fp4 (measured)", "fp4 vs bf16", "Card"]
    assert table["Sums"] == ["80.0", "50.0", "-30.0 (worse)", "62.5"]
    assert table["Slips (lower is better)"][2] == "-30.0 (better)"
    table = cli("table", *RUNS, *CITED, "--difference-from", "Card").table
    assert table["Sums"][2:4] == ["+17.5 (better)", "-12.5 (worse)"]
    assert "Did you mean 'bf16'" in cli("table", *RUNS, "--difference-from", "bf", status=2).err
    assert "another run" in cli("table", "bf16=a", "--difference-from", "bf16", status=2).err


def test_a_difference_is_from_the_very_column_and_digits_that_are_shown(cli, runs):
    rows = [{"name": "Sums", "scores": {"K3": "62.25"}}]
    models = [{"name": "K3", "effort": "max"}]
    cli.write("cited.yaml", {"title": "Card", "models": models, "sections": [{"rows": rows}]})
    arguments = ("table", "K3=a", "fp4=b", *CITED, "--difference-from")
    assert "'K3 (measured)' and 'K3 (max)'" in cli(*arguments, "K3", status=2).err
    assert cli(*arguments, "K3 (max)").table["Sums"][2:4] == ["+17.75 (better)", "-12.25 (worse)"]


def test_a_difference_says_when_it_is_not_like_for_like(cli, serve, runs):
    cli.sums(stem="slips", lower_is_better=True, stand_in="other questions")
    night(cli, serve(right), "c", "-s", "slips.yaml", "--limit", 5)
    for reference in ("bf16", "Card"):
        text = cli("table", "new=c", "bf16=a", *CITED, "--difference-from", reference).out
        page, slips = Page(as_on_github(text)), "Slips (lower is better)"
        assert "do not cover the same tasks" in page.notes_at("Sums", 2)[0]
        assert page.cells[slips][2] == "—" and "not comparable" in page.notes_at(slips, 2)[0]
    drawing = etree.fromstring(cli("table", "c", *CITED, "--format", "svg").out)
    bars = [it.get("class") for it in drawing.iter("{*}rect")][1:]
    assert bars == ["measured", "cited", "hollow", "cited"]


def test_groups_follow_their_row(cli, runs):
    table = cli("table", *RUNS, *CITED, "--by-group").table
    assert list(table)[1:] == ["Sums", "Sums: high", "Sums: low", "Slips (lower is better)"]
    assert table["Sums: high"] == ["83.3", "66.7", "—"]
    assert table["Sums: low"] == ["75.0", "25.0", "—"]


def test_a_group_whose_reply_was_drawn_again_has_its_own_note(cli, serve):
    cli.sums(data={"path": "sums.jsonl", "id": "id", "group": "kind"})
    tasks = [
        {"id": n, "question": f"{n} + 1", "answer": str(n + 1), "kind": kind}
        for n, kind in enumerate("aabb")
    ]
    cli.write("sums.jsonl", tasks)
    cuts = [Reply("Answer: 0", is_cut=True)]
    cli.run("sums.yaml", serve(lambda it: cuts.pop() if cuts and not number_in(it) else right(it)))
    shown = cli("table", "run", "--published", "none", "--by-group")
    assert (shown.table["Sums: a"], shown.table["Sums: b"]) == (["100.0 [^2]"], ["100.0"])
    assert "between 50.0 and 100.0" in shown.out.partition("[^2]:")[2]
    assert "A row's notes hold for its groups too." in shown.out


def test_python_has_the_same_options_and_csv_keeps_scores_as_numbers(cli, runs, monkeypatch):
    monkeypatch.chdir(cli.folder)
    additions = {"intervals": True, "difference_from": "fp4", "by_group": True}
    text = evalkit.table(*RUNS, format="csv", published="cited.yaml", column="Card", **additions)
    sums, *_ = lines = list(csv.DictReader(io.StringIO(text)))
    assert (sums["bf16"], sums["bf16 (95% interval)"]) == ("80.0", "49.0–94.3")
    assert [float(line["bf16 vs fp4"]) for line in lines] == [30, 16.6, 50, 30]


def test_the_charts_bars_are_to_the_scale_of_its_axis(cli, runs):
    drawing = etree.fromstring(cli("table", *RUNS, *CITED, "--format", "svg").out)
    places = {it.text: float(it.get("x")) for it in drawing.iter("{*}text")}
    zero, point = places["0"], (places["100"] - places["0"]) / 100
    bars = [it for it in drawing.iter("{*}rect") if it.get("class") != "panel"]
    ends = [(float(it.get("x")) + float(it.get("width")) - zero) / point for it in bars]
    assert ends == pytest.approx([80, 50, 62.5] * 2, abs=0.05)
    assert [it.get("class") for it in bars] == ["measured", "measured", "cited"] * 2
    assert {"bf16 (measured)", "Card", "62.5", "Slips (lower is better)"} <= places.keys()
