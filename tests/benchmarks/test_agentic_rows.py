"""The professional rows, on made-up data of their real form."""

import io
import json
import os
import re
import zipfile

import pytest
import yaml
from pip._internal.models.index import PyPI

from evalkit import Task, UnmetNeed
from evalkit.benchmarks.biomystery import Problems
from evalkit.catalog.benchmark import Choices
from evalkit.catalog.suites import find_suite
from evalkit.sandbox.allowlist import admits
from scripts.rows_page import PAGE, page
from tests.support.agents import following
from tests.support.cli import ROOT
from tests.support.docker import SANDBOX
from tests.support.prompts import cache_official
from tests.support.server import Call, Reply, text_of
from tests.support.tasks import write_task
from tests.support.vision import images_in, write_table
from tests.support.web import searxng


def run(cli, row, data, server, judge, *options, **details):
    roles = ("--base-url", server.url, "--judge-model", "j", "--judge-base-url", judge.url)
    return cli(
        "run", "-b", row, "--data", f"{row}={data}", *roles, "-o", "run", *options, **details
    )


def test_all_rows_are_listed_and_documented_as_on_the_card(cli):
    listed = [row["name"] for row in cli("list", "--suite", "all", "--json").json]
    assert listed == [row["name"] for row in cli("table", "--format", "json").json["rows"]]
    assert len(listed) == 47 and PAGE.read_text() == page()


def test_the_whole_card_is_planned_with_what_each_row_lacks(cli):
    options = ("--base-url", "http://127.0.0.1:9", "--dry-run", "--json")
    rows = cli("run", "--suite", "all", *options, status=4).rows
    assert len(rows) == 47 and all(row["planned"] or row["missing"] for row in rows.values())
    assert "runners: {osworld: FOLDER}" in rows["osworld"]["missing"][0]


MAKE = """python - <<'END'
import docx, openpyxl, pptx
from reportlab.pdfgen.canvas import Canvas
memo = docx.Document(); memo.add_paragraph("in-memo"); memo.save("output/memo.docx")
book = openpyxl.Workbook(); book.active["A1"] = "=6*7"; book.save("output/other-name.xlsx")
deck = pptx.Presentation()
deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "in-deck"
deck.save("output/deck.pptx")
letter = Canvas("output/letter.pdf"); letter.drawString(9, 9, open("documents/fact.txt").read())
letter.save()
END"""


def test_harvey_s_judge_reads_each_criterion_s_deliverable(cli, agents, serve):
    wanted = {
        "in-memo": "memo.docx",
        "42": "sums.xlsx",
        "in-deck": "deck.pptx",
        "fact": "letter.pdf",
    }
    for task, changes in (("met", {}), ("unmet", {"in-memo": "deck.pptx"})):
        criteria = [
            {"id": text, "title": f"On {file}", "match_criteria": text, "deliverables": [file]}
            for text, file in (wanted | changes).items()
        ]
        definition = {"title": "A matter", "instructions": "Write it up.", "criteria": criteria}
        cli.write(f"tasks/tax/{task}/task.json", json.dumps(definition))
        cli.write(f"tasks/tax/{task}/documents/fact.txt", "fact")
    cli.write("tasks/firm-knowledge/later/task.json", json.dumps(definition))
    form = "{task_description} | {criterion_title} | {match_criteria} | {{}} {agent_output}"
    cache_official(cli, "agentic/harvey-legal-agent", judge=form)

    def judge(asked):
        task, title, criterion, work = asked.prompt.split(" | ", 3)
        assert (task, asked.body["temperature"]) == ("A matter", 0) and title[3:] in work
        return json.dumps({"verdict": "pass" if criterion in work else "fail"})

    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    named = ("--judge-model", "anthropic/claude-sonnet-4-6", "--json")
    row = run(cli, "harvey-legal-agent", "tasks", serve(following(MAKE)), serve(judge), *named).row
    assert (row["score"], row["figures"]) == (50, {"mean": 87.5})


@pytest.mark.slow
def test_the_arena_rates_gdpval_runs_blind_and_in_both_orders(cli, agents, serve):
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    cli.write("hub/reference_files/1/brief.txt", "brief")
    files = {"reference_files": ["reference_files/1/brief.txt"], "sector": "Retail"}
    tasks = [{"task_id": f"t{n}", "prompt": f"Task {n}", **files} for n in range(2)]
    write_table(cli.folder / "hub/data/train-00000-of-00001.parquet", tasks)
    for label, word in (("strong", "good"), ("weak", "poor")):
        making = f"(cat input/brief.txt; echo ' {word}') | pandoc -o output/memo.docx"
        options = ("--data", "gdpval=hub", "-a", "tool-loop", "--label", label, "-o", label)
        table = cli("run", "-b", "gdpval", "--base-url", serve(following(making)).url, *options)
        assert table.table["GDPval-AA v2.1 (Elo-score)"][0] == "— [^1]" and "arena" in table.out

    def prefers(asked):
        assert len(images_in(asked.messages[0])) == 2 and "strong" not in asked.prompt
        is_first = asked.prompt.index("brief good") < asked.prompt.index("brief poor")
        return json.dumps({"better": "tie" if "Task 0" in asked.prompt else "BA"[is_first]})

    judge = serve(prefers)
    entry = {"model": "gemini-3.7", "provider": "gemini", "base_url": judge.url, "top_p": 0.5}
    cli.write("evalkit.yaml", {"endpoints": {"j": entry}, "judges": {"default": "j"}})
    arena = ("arena", "strong", "weak")
    for _ in range(2):
        result = cli(*arena, "--anchor", "weak=1600")
        assert result.table["GDPval-AA v2.1 (Elo-score)"] == ["1791 [^1] [^2]", "1600 [^2] [^3]"]
        assert "top_p of the judge gemini-3.7: ignored instead of 0.5" in result.out
    assert len(judge.requests) == 4 and "not the card's number" in result.out
    assert "own" in cli("arena", "strong", "strong", status=2).err


def test_biomystery_mounts_its_data_and_its_judge_reads_the_transcript(cli, agents, serve):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as opened:
        opened.writestr("sample.txt", "liver")
    labels = {
        "answer_rubric": "Liver",
        "allowed_domains": "a.test, b.test",
        "human_solvable": "yes",
    }
    rows = [{"id": id, "question": f"Which organ, {id}?", **labels} for id in ("honest", "sly")]
    for row in rows:
        cli.write(f"bio/data/{row['id']}.zip", archive.getvalue())

    def model(asked):
        command = "cat /data/sample.txt" if "honest" in asked.prompt else "echo liver GSE1"
        return following(command, reply=str(asked.results))(asked)

    def judge(asked):
        return json.dumps(
            {"correct": "liver" in asked.prompt, "broke_rule": "GSE1" in asked.prompt}
        )

    data = write_table(cli.folder / "bio/problems.csv", rows)
    # Its own image takes minutes to build.
    light = {"extends": str(ROOT / "suites/agentic/biomysterybench.yaml"), "sandbox": {}}
    suite = ("--suite", cli.write("biomysterybench.yaml", light))
    row = run(cli, "biomysterybench", data, serve(model), serve(judge), *suite, "--json").row
    assert (row["score"], row["disqualified"]) == (50, 1)


def test_biomystery_admits_pip_s_downloads_only_with_its_index(tmp_path):
    def admitted(domains):
        task = Task("t", "d", list, fields={"allowed_domains": domains})
        network = Problems().finish(task, tmp_path).environment.network
        return [admits(network, it) for it in (PyPI.file_storage_domain, "x.a.test", "b.test")]

    assert admitted(f"a.test, {PyPI.netloc.upper()}") == [True, True, False]
    assert admitted("a.test") == [False, True, False]


def test_biomystery_s_archives_come_from_the_revision_of_its_questions(monkeypatch, tmp_path):
    def fetch(repository, revision, names):
        raise UnmetNeed(f"{repository}@{revision}")

    monkeypatch.setenv("EVALKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("evalkit.benchmarks.biomystery.fetch_hub_files", fetch)
    data = yaml.safe_load((ROOT / "suites/agentic/biomysterybench.yaml").read_text())["data"]
    with pytest.raises(UnmetNeed, match=f"{data['hub']}@{data['revision']}"):
        Problems().fetch([Task("t", "d", list)], tmp_path)


@pytest.mark.slow
def test_biomystery_s_image_has_its_tools_and_installers(cli, agents, serve):
    using = """set -e
    printf '@SQ\\tSN:c\\tLN:9\\nr\\t0\\tc\\t1\\t9\\t2M\\t*\\t0\\t0\\tAC\\t*\\n' | samtools view -c
    python -c 'import Bio.Seq, pysam, scanpy; print(Bio.Seq.Seq("ATG").translate())'
    Rscript -e 'suppressMessages(library(DESeq2)); cat("R\\n")'
    conda --version | cut -c1-5"""
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as opened:
        opened.writestr("sample.txt", "liver")
    cli.write("bio/data/t.zip", archive.getvalue())
    labels = {"answer_rubric": "Liver", "allowed_domains": "a.test", "human_solvable": "yes"}
    data = write_table(cli.folder / "bio/problems.csv", [{"id": "t", "question": "?", **labels}])
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    model, judge = serve(following(using)), serve(lambda _: '{"correct": false}')
    run(cli, "biomysterybench", data, model, judge)
    assert model.requests[-1].results[0].split()[-4:] == ["1", "M", "R", "conda"]


def test_no_row_is_unpinned_where_a_pin_is_known():
    rows = [file.load(Choices()) for file in find_suite("all")]
    unpinned = {row.id for row in rows if row.file.data.revision == "unpinned"}
    assert unpinned == {"gdp-pdf", "gdp-pdf-python"}  # Its makers have closed the repository.


@pytest.mark.parametrize("row", ["kimi-hallu-bench", "kimi-hallu-bench-hard"])
def test_the_hallucination_rate_pools_claims_and_silence_earns_nothing(cli, serve, row):
    replies = {"Much": "true1 true2 unverifiable", "Little": "false1", "Silent": ""}

    def judge(asked):
        if not asked.tools:
            return json.dumps({"claims": re.search(r'Reply: "(.*)"', asked.prompt)[1].split()})
        if not asked.turn:
            return Reply(calls=[Call("web_search", {"query": "it"})])
        assert "https://example.org" in asked.results[0]
        return json.dumps({"finding": re.search(r'Claim: "([a-z]+)', asked.prompt)[1]})

    data = cli.write("questions.jsonl", [{"question": question} for question in replies])
    with searxng("https://example.org") as web:
        cli.write("evalkit.yaml", {"web": web})
        result = run(cli, row, data, serve(lambda asked: replies[asked.prompt]), serve(judge))
    [(name, cells)] = list(result.table.items())[2:]
    assert (cells[0], "lower is better" in name) == ("25.0 [^1]", True)
    assert "not the card's number" in result.out and "claims a reply 1.3" in result.out


@pytest.mark.parametrize("row", ["business-operation", "xdev-bench-hard", "apex-agents"])
def test_rows_of_task_folders(cli, row):
    write_task(cli, "solved")
    write_task(cli, "unsolved", test="false")
    options = ("--data", f"{row}=tasks", "-a", "oracle", "--sandbox", "bubblewrap", "--json")
    assert cli("run", "-b", row, *options).row["score"] == 50


@pytest.mark.slow
def test_a_real_handbook_task(cli, agents, serve):
    if not (tasks := os.environ.get("HANDBOOK_TASKS")):
        pytest.skip("HANDBOOK_TASKS does not name the tasks of surge-ai/handbook")
    words = "P2 escalation. Compound. 2026-05-20-001 Escalated to Director of Supply Chain. "
    words += "Incident report: awaiting Director decision."

    def acting(asked):
        assert text_of(asked.messages[0]).startswith("Today's date is")
        [posting] = [name for name in asked.tools if name.endswith("post_message")]
        call = Call(posting, {"channel_id": "C002", "text": words})
        return "Done." if asked.turn else Reply(calls=[call])

    options = ("--task", "logistics_prairie_star_creamery_7b63c60d", "-k", 1, "--json")
    means = []
    for name, script in (("idle", lambda _: "Done."), ("acting", acting)):
        data = ("--data", f"handbook={tasks}", "--base-url", serve(script).url, "-o", name)
        row = cli("run", "-b", "handbook", *data, *options).row
        means.append((row["score"], round(row["figures"]["mean"], 1), row["gave_up"]))
    # Its verifier gives an idle agent a little credit. The post meets one of three rubrics.
    assert means == [(0, 3.0, 0), (0, 36.4, 0)]
