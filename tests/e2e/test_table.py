import csv
import io

from tests.support.cli import number_in, right, shared
from tests.support.server import Refusal


def test_the_cards_table_cell_for_cell(cli):
    table, legend = cli("table").out.split("\n\n")
    assert table == shared("card/table.md").read_text().strip()
    assert "not zero" in legend


def test_every_format_has_the_whole_card(cli):
    data = cli("table", "--format", "json").json
    assert (len(data["rows"]), len(data["columns"])) == (47, 6)
    assert sum(row["lower_is_better"] for row in data["rows"]) == 2
    lines = list(csv.reader(io.StringIO(cli("table", "--format", "csv").out)))
    assert [line[2:8] for line in lines[1:]] == [
        [c["text"] for c in r["cells"]] for r in data["rows"]
    ]
    page = cli("table", "--format", "html").out
    assert page.count('colspan="7"') == 4
    assert "Kimi K3.1 Pro<br><sub>(max)</sub>" in page
    assert ">43.0*<" in page


def test_three_runs_under_two_labels_give_two_columns(cli, serve):
    good, half = serve(right), serve(lambda a: right(a) if number_in(a) % 2 else "Answer: 0")
    cli.sums(4, "one"), cli.sums(4, "two", name="GPQA", lower_is_better=True)
    cli.run("one.yaml", good, "-o", "a", "--label", "bf16")
    cli.run("two.yaml", serve(lambda _: "Answer: 99"), "-o", "b", "--label", "bf16")
    cli.run("one.yaml", half, "-o", "c", "--label", "fp4")
    table = cli("table", "a", "b", "c").table
    assert table["Benchmark"][:3] == ["bf16 (measured)", "fp4 (measured)", "Kimi K3.1 Pro (max)"]
    assert table["One"][:3] == ["100.0", "50.0", "—"]
    assert table["GPQA (lower is better)"][:2] == ["0.0", "—"]
    assert len(table) == 3


def test_a_row_of_the_card_stands_beside_its_cited_scores(cli, serve):
    suite = cli.sums(2, "gpqa-diamond")
    result = cli("run", "--suite", suite, "--base-url", serve(right).url)
    assert result.table["GPQA-Diamond"][:2] == ["100.0", "94.2"]


def test_the_newest_complete_run_of_a_label_is_used(cli, serve):
    suite = cli.sums(2)
    cli.run(suite, serve(lambda _: "Answer: 0"), "-o", "old", "--label", "ours")
    cli.run(suite, serve(lambda _: "Answer: 1"), "-o", "new", "--label", "ours")
    failing = serve(lambda a: right(a) if a.number else Refusal(500))
    cli.run(suite, failing, "-o", "partial", "--label", "ours", "--retries", 0, status=3)
    result = cli("table", "new", "partial", "old", "--published", "none")
    assert result.table["Sums"] == ["50.0 [^1]"]
    assert "from new, the newest of the 2 fullest runs of 3" in result.out


def test_names_stay_text(cli, serve):
    cli.run(cli.sums(1, name="=1|<b>_x_"), serve(right), "--label", "@a|<script>")
    markdown = cli("table", "run", "--published", "none").out
    assert r"| Benchmark | @a\|\<script\> (measured) |" in markdown
    assert r"| =1\|\<b\>\_x\_ | 100.0 |" in markdown
    assert "<script>" not in cli("table", "run", "--format", "html").out
    header, line = csv.reader(io.StringIO(cli("table", "run", "--format", "csv").out))
    assert (header[2], line[1]) == ("'@a|<script>", "'=1|<b>_x_")


def test_a_users_own_cited_scores(cli, serve):
    cli.run(cli.sums(1), serve(right))
    rows = [{"name": "Sums", "scores": {"Rival": "90.50"}}]
    cli.write(
        "cited.yaml", {"title": "Blog", "models": [{"name": "Rival"}], "sections": [{"rows": rows}]}
    )
    assert cli("table", "run", "--published", "cited.yaml").table["Sums"] == ["100.0", "90.50"]


def test_list(cli):
    rows = {row["id"]: row for row in cli("list", "--json").json}
    assert (
        rows["gsm8k"].items()
        >= {"suite": "extra", "harness": "single-turn", "public": True}.items()
    )
    assert len(cli("list").out.splitlines()) == len(rows) + 1
