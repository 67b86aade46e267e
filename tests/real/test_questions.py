"""Real questions through their rows. The script decides beforehand which it gets right."""

import ast
import csv
import json
import re
import runpy
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalkit.benchmarks.perceptionbench import rewritten
from tests.real.material import cache_real_prompts, checkout, file_at
from tests.support.agents import following
from tests.support.cli import shared
from tests.support.docker import SANDBOX
from tests.support.prompts import cache_official
from tests.support.server import Call, Reply
from tests.support.vision import images_in, picture, write_data, write_table

pytestmark = pytest.mark.real


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def run(cli, row, data, model, judge, *options):
    roles = ("--base-url", model.url, "--judge-model", "j", "--judge-base-url", judge.url)
    return cli("run", "-b", row, "--data", f"{row}={data}", *roles, "--json", *options).row


def test_gpqa(cli, serve):
    rows = read_csv(data := checkout("openai/simple-evals") / "gpqa_diamond.csv")
    cache_real_prompts(cli, "reasoning/gpqa-diamond")
    columns, letters = ["Correct Answer", *(f"Incorrect Answer {n}" for n in (1, 2, 3))], Counter()

    def model(asked):
        """Wrong on every third question. It finds its option by the text alone."""
        [(number, row)] = (
            it for it in enumerate(rows) if f"\n{it[1]['Question']}\n" in asked.prompt
        )
        wanted = next(row[it] for it in columns if (row[it] == row[columns[0]]) == bool(number % 3))
        ends = r"(?:\n[B-D]\) |\s*\Z)"
        letter = re.search(rf"(?m)^([A-D])\) {re.escape(wanted.rstrip())}\s*?{ends}", asked.prompt)
        letters[letter[1]] += 1
        return f"Answer: {letter[1]}"

    row = run(cli, "gpqa-diamond", data, serve(model), serve(None))
    assert (row["graded"], row["score"]) == (4 * 198, pytest.approx(100 * 132 / 198, abs=0.01))
    assert not row["deviations"] and min(letters.values()) > 150


def test_officeqa_with_claude_code_over_rendered_pages(cli, agents, serve):
    """All its questions, with a corpus of the six documents that the first of them cite."""
    makers = checkout("databricks/officeqa")
    rows, pdfs = read_csv(makers / "officeqa_pro.csv"), makers / "treasury_bulletin_pdfs"
    cited = (name.removesuffix(".txt") for row in rows for name in row["source_files"].split())
    corpus = [name for name in dict.fromkeys(cited) if (pdfs / f"{name}.pdf").exists()][:6]
    for name in corpus:
        cli.write(f"qa/{pdfs.name}/{name}.pdf", (pdfs / f"{name}.pdf").read_bytes())
    data = cli.write("qa/officeqa_pro.csv", (makers / "officeqa_pro.csv").read_bytes())
    answers = [row["answer"] if number % 3 else "-1.234" for number, row in enumerate(rows)]
    replies = [f"I read it.\n<FINAL_ANSWER>{answer}</FINAL_ANSWER>" for answer in answers]
    official = runpy.run_path(makers / "reward.py")["score_answer"]
    expected = sum(map(official, (row["answer"] for row in rows), answers))
    assert expected == 88

    def model(asked):
        [number] = (n for n, row in enumerate(rows) if row["question"].strip() in asked.prompt)
        if not asked.turn:
            page = f"/corpus/{corpus[number % len(corpus)]}/page-{number % 20 + 1:04}.jpg"
            return Reply(calls=[Call("Read", {"file_path": page})])
        [page] = (image for it in asked.messages if it.get("content") for image in images_in(it))
        assert min(page.size) > 700
        return replies[number]

    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    judge = serve(lambda _: '{"broke_rule": false}')
    row = run(cli, "officeqa-pro", data, serve(model), judge, "-n", 3)
    assert (row["graded"], row["score"]) == (133, pytest.approx(100 * 88 / 133, abs=0.01))
    assert len(judge.requests) == 88


@pytest.mark.parametrize(("row", "every"), [("charxiv", 1), ("charxiv-python", 5)])
def test_charxiv_on_stand_in_charts(cli, serve, base_image, row, every):
    """A chart's width is its question's number. With Python, the kernel must measure it."""
    questions = list(json.loads(shared("data/charxiv/reasoning_val.json").read_text()).values())
    questions = questions[::every]
    rows = [
        {
            "image": {"bytes": picture(size=(number + 1, 8)), "path": None},
            "figure_path": f"images/{it['figure_id']}.jpg",
            "reasoning_q": it["query"],
            "reasoning_a": it["answer"],
            "reasoning_a_type": it["inst_category"],
        }
        for number, it in enumerate(questions)
    ]
    cache_real_prompts(cli, "reasoning/charxiv")

    def model(asked):
        if asked.tools and not asked.turn:
            code = "import glob, PIL.Image; PIL.Image.open(*glob.glob('*')).width - 1"
            return Reply(calls=[Call("python", {"code": code})])
        number = int(asked.results[0]) if asked.tools else images_in(asked.messages[0])[0].width - 1
        assert questions[number]["query"] in asked.prompt
        return f"«{questions[number]['answer'] if number % 4 else 'no idea'}»"

    def judge(asked):
        *_, (gold, reply) = re.findall(r"Ground Truth: (.*)\n.*Response: «(.*)»", asked.prompt)
        return json.dumps({"extracted_answer": reply, "score": int(gold == reply)})

    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    data = write_table(cli.folder / "val.parquet", rows)
    result = run(cli, row, data, serve(model), serve(judge), "-k", 1, "-n", 3)
    assert (result["graded"], result["score"]) == (1000 // every, 75)


def test_five_gdpval_tasks_with_stand_in_files(cli, agents, serve):
    lines = file_at("NVIDIA-NeMo/Gym", "07d6b0d", "resources_servers/gdpval/data/example.jsonl")
    names = ("task_id", "sector", "prompt", "reference_files")
    rows = [{name: json.loads(line)[name] for name in names} for line in lines.splitlines()]
    for path in (path for row in rows for path in row["reference_files"]):
        cli.write(f"hub/{path}", path)
    write_table(cli.folder / "hub/data/train-00000-of-00001.parquet", rows)
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    model = serve(following("ls input | wc -l | tee output/count.txt"))
    assert run(cli, "gdpval", "hub", model, serve(None))["graded"] == 5
    counts = [re.search(r"<stdout>(\d+)", it.results[0])[1] for it in model.requests if it.turn]
    assert sorted(map(int, counts)) == sorted(len(row["reference_files"]) for row in rows)


def test_zerobench_s_prompt_is_where_the_row_points(cli, serve):
    cache_real_prompts(cli, "reasoning/zerobench")
    model = serve(lambda _: "{7}")
    run(cli, "zerobench", write_data(cli)["zerobench"], model, serve(None), "-k", 1)
    assert all(re.match(r"(?s)Q-\w+\n.*\{final answer\}", it.prompt) for it in model.requests)


def test_harvey_s_prompt_is_filled_in(cli, agents, serve):
    """From a port's copy, since the makers' repository could not be read."""
    path = "resources_servers/legal_agent_bench/vendor/harvey_labs/lab_harbor/judge.py"
    template = _names_in(file_at("NVIDIA-NeMo/Gym", "07d6b0d", path))["PROMPT_TEMPLATE"]
    cache_official(cli, "agentic/harvey-legal-agent", judge=template)
    criterion = {"title": "T", "match_criteria": "M", "deliverables": ["a.md"]}
    task = {"title": "A matter", "instructions": "Write.", "criteria": [criterion]}
    cli.write("tasks/tax/one/task.json", json.dumps(task))
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    model, judge = serve(following("echo W > output/a.md")), serve(lambda _: '{"verdict": "pass"}')
    assert run(cli, "harvey-legal-agent", "tasks", model, judge)["score"] == 100
    texts = {"task_description": "A matter", "criterion_title": "T", "match_criteria": "M"}
    assert judge.requests[0].prompt == template.format(agent_output="# File: a.md\n\nW\n", **texts)


def test_perceptionbench_s_backslashes_are_rewritten_as_by_a_port():
    path = "evalscope/benchmarks/perception_bench/utils.py"
    theirs = _names_in(file_at("modelscope/evalscope", "fde259d", path))["normalize_escape"]

    @settings(max_examples=5000)
    @given(st.text("\\n5- a\n", max_size=12))
    def agrees(text):
        assert rewritten(text) == theirs(text).strip()

    agrees()


def _names_in(source):
    """A module's functions and constants, without its imports and classes."""
    module, names = ast.parse(source), {"re": re}
    module.body = [
        node
        for node in module.body
        if getattr(node, "name", "") == "normalize_escape"
        or isinstance(getattr(node, "value", None), ast.Constant)
    ]
    exec(compile(module, "port", "exec"), names)
    return names
