"""Which runs share a column, and which of them a cell shows."""

import shutil

import pytest

import evalkit
from tests.support.builds import like_vllm
from tests.support.cli import ROOT, number_in, right
from tests.support.nights import night, wrong_on
from tests.support.rendering import Page, as_on_github
from tests.support.server import Refusal


def columns(cli, *runs):
    """Each column's name, with its cells."""
    table = cli("table", *runs, "--published", "none", "--format", "json").json
    return {
        column["name"]: [row["cells"][index]["text"] for row in table["rows"]]
        for index, column in enumerate(table["columns"])
    }


def test_unlabelled_runs_at_two_addresses_have_two_columns_until_they_are_joined(cli, serve):
    cli.sums(4), cli.sums(2, "more")
    bf16, fp4 = serve(right), serve(wrong_on({0}))
    night(cli, bf16, "bf16"), night(cli, fp4, "fp4")
    night(cli, bf16, "bf16-more", suite="more.yaml")
    assert columns(cli, "bf16", "fp4", "bf16-more") == {
        "kimi-k3.1-pro @ bf16": ["100.0", "100.0"],
        "kimi-k3.1-pro @ fp4": ["75.0", "—"],
    }
    assert "LABEL=RUN" in cli("table", "bf16", "fp4").err
    assert columns(cli, "ours=fp4", "ours=bf16-more") == {"ours": ["75.0", "100.0"]}
    for form in ("markdown", "csv"):
        joined = cli("table", "ours=fp4", "ours=bf16", "--format", form).out
        assert "ours joins runs of different endpoints" in joined
    assert "different endpoints or builds" in cli("merge", "fp4", "bf16-more", "-o", "both").err
    cli("view", "ours=fp4", "ours=bf16", "-o", "site")
    scores = (cli.folder / "site/data/scores.js").read_text()
    assert "ours joins runs" in scores and "kimi-k3.1-pro" not in scores


def test_two_models_behind_one_address_are_not_joined_unseen(cli, serve):
    cli.sums(1)
    gateway = serve(right, models=("large", "small"))
    for model in ("large", "small"):
        night(cli, gateway, model, "--model", model)
    assert "ours joins runs" in cli("table", "ours=large", "ours=small").out


def test_two_builds_at_one_address_have_two_columns_or_notes_that_name_them(cli, serve):
    cli.sums(2), cli.sums(2, "more")
    night(cli, server := serve(right, **like_vllm("/w/bf16")), "a/run")
    server.models[0]["root"] = "/w/fp4"
    night(cli, server, "b/run", suite="more.yaml")
    assert columns(cli, "a/run", "b/run") == {
        "kimi-k3.1-pro @ a/run": ["100.0", "—"],
        "kimi-k3.1-pro @ b/run": ["—", "100.0"],
    }
    page = Page(as_on_github(cli("table", "ours=a/run", "ours=b/run").out))
    assert "weights /w/bf16" in page.notes_at("Sums")[0]
    assert "weights /w/fp4" in page.notes_at("More")[0]


def test_named_endpoints_name_their_columns_wherever_they_are_served(cli, serve):
    cli.sums(2), cli.sums(2, "more")
    for run, name, suite in (("1", "bf16", "sums"), ("2", "fp4", "sums"), ("3", "bf16", "more")):
        cli.write("evalkit.yaml", {"endpoints": {name: {"base_url": serve(right).url}}})
        cli.run(f"{suite}.yaml", None, "-o", run)
    assert columns(cli, "1", "2", "3") == {
        "kimi-k3.1-pro @ bf16": ["100.0", "100.0"],
        "kimi-k3.1-pro @ fp4": ["100.0", "—"],
    }


def test_shards_on_two_servers_share_a_column_but_two_sharded_runs_do_not(cli, serve):
    cli.sums(4)
    for shard in (1, 2):
        night(cli, serve(right), f"s{shard}", "--shard", f"{shard}/2")
    assert list(columns(cli, "s1", "s2")) == ["kimi-k3.1-pro"]
    assert "Warning" not in cli("merge", "s1", "s2", "-o", "bf16").err
    night(cli, serve(wrong_on({0, 1, 2, 3})), "fp4", "--shard", "1/2")
    assert list(columns(cli, "bf16", "fp4").values()) == [["100.0"], ["0.0"]]


def test_a_releases_folders_are_told_apart_by_their_host(cli):
    for name in ("here", "there"):
        shutil.copytree(ROOT / "tests/releases/a119324/runs/one-turn", cli.folder / name)
    assert len(columns(cli, "here", "there")) == 1
    manifest = cli.folder / "there/manifest.json"
    manifest.write_text(manifest.read_text().replace("127.0.0.1", "gpu-2"))
    assert len(columns(cli, "here", "there")) == 2


def test_labels_and_paths_may_hold_an_equals_sign(cli, serve, monkeypatch):
    cli.sums(1)
    night(cli, serve(right), "runs/t=1")
    assert list(columns(cli, "runs/t=1")) == ["kimi-k3.1-pro"]
    assert list(columns(cli, "hot=runs/t=1", "p=0.9=runs/t=1")) == ["hot", "p=0.9"]
    assert "no label" in cli("table", "=runs/t=1", status=2).err
    assert "Neither 'a=runs/x' nor 'runs/x'" in cli("table", "a=runs/x", status=2).err
    assert "a b (measured)" in cli("table", "a b=~/runs/t=1", HOME=str(cli.folder)).out
    monkeypatch.chdir(cli.folder)
    assert "| hot (measured) |" in evalkit.table("hot=runs/t=1")


@pytest.mark.parametrize(("errors", "score"), [(0, "50.0"), (1, "52.6")])
def test_a_fuller_run_outranks_a_later_sample(cli, serve, errors, score):
    """The full run gets 10 of 20 right, or of 19 if one of the others ends in an error."""

    def model(asked):
        if asked.number >= 20 or number_in(asked) >= 10:
            return right(asked)
        return Refusal(500) if number_in(asked) < errors else "Answer: -1"

    cli.sums(20)
    night(cli, server := serve(model), "full", status=3 if errors else 0)
    assert night(cli, server, "quick", "--quick").row["score"] == 100
    page = Page(as_on_github(cli("table", "full", "quick", "--published", "none").out))
    assert page.cells == {"Sums": [score]}
    assert "from full, the fullest run of 2" in page.notes[0]


def test_a_small_copy_of_the_data_is_a_sample_but_data_that_shrank_is_not(cli, serve):
    server = serve(wrong_on({3}))
    cli.sums(5), night(cli, server, "five")
    cli.sums(4), night(cli, server, "four")
    cli.sums(2, "few"), night(cli, server, "two", "--data", "sums=few.jsonl")
    assert columns(cli, "five", "four", "two") == {"kimi-k3.1-pro": ["75.0"]}


def test_a_run_with_too_few_repeats_for_a_score_hides_none(cli, serve):
    cli.sums(4, metric="pass@2", repeats=2)
    night(cli, server := serve(wrong_on({0, 1, 2, 3})), "sample", "--limit", 2)
    night(cli, server, "once", "-k", 1)
    assert columns(cli, "sample", "once") == {"kimi-k3.1-pro": ["0.0"]}


def test_the_user_chooses_the_cited_columns_and_their_order(cli):
    table = cli("table", "--column", "GLM-5.3", "--column", "Kimi K3.1 Pro").table
    assert table["Benchmark"] == ["GLM-5.3 (max)", "Kimi K3.1 Pro (max)"]
    assert table["Terminal-Bench 4.0"] == ["41.8", "65.7"]
    assert "Did you mean 'GLM-5.3'?" in cli("table", "--column", "GLM5.3", status=2).err
