import json
import re
from pathlib import Path

import pytest

from tests.support.cli import right
from tests.support.nights import night, wrong_on

PROMPT = "Work out this secret sum: {{ question }}"


def pin(cli, run="old"):
    cli("export", run, "--format", "baseline", "-o", "baseline.json")
    return cli.folder / "baseline.json"


def test_it_gives_the_verdicts_of_its_run_and_holds_no_text(cli, serve):
    cli.sums(60, prompt=PROMPT, system="Be very brief.", repeats=2)
    cli.write("evalkit.yaml", {"endpoints": {"default": {"extra_body": {"tenant": "tok_12"}}}})
    night(cli, server := serve(wrong_on({59}, "It is minus one. Answer: -1")), "old")
    night(cli, serve(wrong_on(range(20))), "new")
    text = pin(cli).read_text()
    for private in ("secret", "brief", " + 1", "minus", "tok_12", str(cli.folder), server.url):
        assert private not in text
    of_run = cli("compare", "old", "new", "--json", status=1).rows
    assert cli("compare", "baseline.json", "new", "--json", status=1).rows == of_run
    assert cli("compare", "new", "baseline.json", "--json").row["verdict"] == "improvement"


def test_ids_that_are_text_get_a_warning(cli, serve):
    cli.sums(data={"path": "sums.jsonl", "id": "question"})
    cli.write("sums.jsonl", [{"question": "What is the sum 1 + 1", "answer": "2"}])
    night(cli, serve(right), "old")
    assert "read as text" in cli("export", "old", "--format", "baseline").err


def test_a_changed_text_shows_through_its_digest(cli, serve):
    cli.sums(prompt=PROMPT)
    night(cli, server := serve(right), "old")
    pin(cli)
    cli.sums(prompt=PROMPT.replace("secret", "other"))
    night(cli, server, "new")
    assert "sums: prompt: was" in cli("compare", "baseline.json", "new", status=2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_opens_as_a_formatter_or_a_windows_shell_saves_it(cli, serve, encoding):
    cli.sums()
    night(cli, serve(wrong_on({1})), "old")
    path = pin(cli)
    spread = re.sub(r"\.0\b", "", json.dumps(json.loads(path.read_text()), indent=2))
    path.write_text(spread, encoding=encoding, newline="\r\n")
    assert cli("compare", path, "old", "--json").row["baseline"] == 90


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text[:-40], "is damaged"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "is damaged"),
        (lambda text: text.replace("[1.0]", "[100]"), "is damaged"),
        (lambda text: text.replace("[1.0]", "[]"), "is damaged"),
        (lambda text: '{"benchmarks": []}', "not a baseline file"),
        (lambda text: text.replace('"evalkit_baseline":1', '"evalkit_baseline":2'), "Upgrade"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(cli, serve, change, said):
    cli.sums()
    night(cli, serve(right), "old")
    path = pin(cli)
    path.write_text(change(path.read_text()))
    assert said in cli("compare", path, "old", status=2).err


def test_a_stored_file_of_format_1_still_judges_a_new_run(cli, serve):
    """It has 40 sums, twice each, of which t0 to t3 were wrong."""
    cli.sums(40, repeats=2)
    night(cli, serve(wrong_on(range(16))), "new")
    stored = Path(__file__).with_name("baseline-1.json")
    row = cli("compare", stored, "new", "--json", status=1).row
    assert (row["baseline"], row["candidate"], row["deviations"]) == (90, 60, [])
