"""The reasoning, vision and research rows, end to end on made-up data with their real columns."""

import json
import re

import pytest
from pyarrow import parquet

from tests.support.agents import following
from tests.support.docker import SANDBOX
from tests.support.prompts import cache_official
from tests.support.server import Call, Reply
from tests.support.vision import images_in, layout, write_data, write_table
from tests.support.web import searxng

PLAIN = ("gdp-pdf", "hle", "hle-diamond", "gpqa-diamond", "charxiv", "mmmu-pro", "zerobench")
PLAIN += ("perceptionbench",)


def answer(asked):
    """Right on the easy task, in every row's form at once."""
    value = "7" if "Q-easy" in asked.prompt else "3"
    letter = re.search(rf"(?m)^([A-D])[.)] {value}$", asked.prompt)
    stated = f"<FINAL_ANSWER>{value}</FINAL_ANSWER> \\boxed{{{value}}}"
    return f"Answer: {letter[1]}" if letter else f"{stated}\nConfidence: 80%"


def verdict(asked):
    work = re.search(r"(?m)^(?:Reply|Work): (.*)", asked.prompt)
    is_right = bool(work) and ("7" in work[1] or "Is polite" in asked.prompt)
    return json.dumps({"correct": is_right, "broke_rule": False})


@pytest.fixture
def run(cli, serve):
    cli.write("evalkit.yaml", config := {"data": write_data(cli)})

    def run(rows, server, *options, judge=None, status=0, **settings):
        cli.write("evalkit.yaml", config | settings)
        judge = judge or serve(verdict)
        chosen = [word for row in rows for word in ("-b", row)]
        roles = ("--base-url", server.url, "--judge-model", "j", "--judge-base-url", judge.url)
        return cli("run", *chosen, *roles, "-o", "run", *options, status=status)

    return run


def last_messages(server, cue):
    return [asked.messages[-1] for asked in server.requests if cue in asked.prompt]


def test_every_row_without_tools(run, serve):
    server = serve(answer)
    rows = run(PLAIN, server, "--prompts", "own", "--json").rows
    assert {id: row["score"] for id, row in rows.items()} == dict.fromkeys(PLAIN, 50)
    assert [row["graded"] // 2 for row in rows.values()] == [5, 1, 1, 4, 4, 4, 5, 4]
    assert [metric["name"] for metric in rows["zerobench"]["metrics"]] == ["avg@5", "pass@5"]
    assert "page text" in [deviation["setting"] for deviation in rows["gdp-pdf"]["deviations"]]

    page = (864, 1152)
    assert layout(last_messages(server, "Q-hard\n[Page 1]".replace("\n", "\n\n"))[0]) == [
        *("Q-hard", page, "[Page 1]\nFirst page", page, "[Page 2]\nSecond page")
    ]
    mmmu = layout(last_messages(server, "Q-easy [image]")[0])
    assert mmmu[:2] == [(2, 2), (1, 1)] and "A. [image]\nB. 7\nC. 3\n" in mmmu[2]
    perception = layout(last_messages(server, "Q-easy \n\n or")[0])
    assert perception == ["Q-easy ", (2, 2), " or ", (1, 1), "?", (3, 3)]
    assert len({m["content"] for m in last_messages(server, "Q-easy\n\nA) ")}) > 1


def test_hle_s_text_subset_is_starred_and_its_text_stays_out_of_exports(run, cli, serve):
    system, judging = (
        'SYSTEM_PROMPT = "Be brief."',
        'JUDGE_PROMPT = "{question} {response} {correct_answer}"',
    )
    cache_official(cli, "reasoning/hle", system=system, judge=judging)
    server, judge = serve(answer), serve(lambda _: "**correct:** yes\nconfidence: 60")
    result = run(["hle", "charxiv"], server, "--text-only", judge=judge, status=4)
    assert result.table["HLE-Full"][0].startswith(r"100.0\* [")
    assert "--text-only rules out" in result.out
    [asked], [judged] = server.requests, judge.requests
    assert asked.messages[0]["content"] == "Be brief."
    assert judged.prompt == f"Q-easy {answer(asked)} 7"
    [trial], [revealed] = cli("export", "run").lines, cli("export", "run", "--reveal").lines
    assert (trial["reply"], trial["reason"], trial["extras"]) == (None, None, {"confidence": 0.6})
    assert revealed["reply"] == answer(asked)


def test_official_prompts_are_filled_in_once_and_their_verdicts_read(run, cli, serve):
    marks = "<|question|> <|ground_truth|> <|response|>"
    constants = "REASONING_RESP_INST = {4: '{} / {}'}\nREASONING_GRADING_PREFIX = 'Grade: '\n"
    cache_official(
        cli,
        "reasoning/charxiv",
        ask=f"{constants}REASONING_GRADING_INST = {{4: '{marks}'}}",
        whole="def f(n):\n    return f'{n} decimal places' if n else 'an exact integer'",
    )
    template = "JUDGE_PROMPT_TEMPLATE = '{{ rubric.response_to_grade }} {{ rubric.criterion }}'"
    cache_official(cli, "reasoning/gdp-pdf", judge=template)
    server, judge = serve(lambda _: "<|ground_truth|>"), serve(lambda _: '{"score": "1"}')
    rows = run(
        ["charxiv", "gdp-pdf"],
        server,
        "--task",
        "easy",
        "--task",
        "images/easy.jpg",
        "-k",
        1,
        "--json",
        judge=judge,
    ).rows
    assert [row["score"] for row in rows.values()] == [100, 100]
    assert len(last_messages(server, "Q-easy / an exact integer")) == 1
    assert sorted(asked.prompt for asked in judge.requests) == [
        '"<|ground_truth|>" "Is polite"',
        '"<|ground_truth|>" "Says 7"',
        "Grade: Q-easy 7 <|ground_truth|>",
    ]


def test_every_row_with_python_or_the_web(run, cli, serve, base_image):
    def model(asked):
        if asked.turn:
            return answer(asked)
        wanted = {"python": {"code": "import os; os.listdir()"}, "web_search": {"query": "seven"}}
        return Reply(calls=[Call(name, wanted[name]) for name in wanted if name in asked.tools])

    names = ("charxiv", "mmmu-pro", "chartography", "babyvision", "zerobench", "gdp-pdf")
    ids, server = ["hle-tools", "browsecomp", *(f"{name}-python" for name in names)], serve(model)
    with searxng("https://example.org/a", "https://huggingface.co/datasets/x") as web:
        options = ("--prompts", "own", "-k", 1, "--json")
        rows = run(ids, server, *options, web=web, sandbox=SANDBOX).rows
    scores = dict.fromkeys(ids, 50) | {"gdp-pdf-python": 75, "zerobench-python": None}
    assert {id: row["score"] for id, row in rows.items()} == scores
    assert rows["zerobench-python"]["reason"] == "pass@5 needs 5 repeats"
    results = {result for asked in server.requests for result in asked.results}
    assert {"['image-1.webp']", "['easy.pdf']", "A page\nhttps://example.org/a\n"} < results
    assert "huggingface" not in str(results)
    browsing = [asked for asked in server.requests if "python" not in asked.tools]
    assert {asked.body["top_p"] for asked in browsing} == {1.0}
    assert not any(images_in(asked.messages[0]) for asked in browsing)


def test_officeqa_mounts_page_images_and_zeroes_a_look_up(agents, run, serve):
    looking = "find /corpus -type f | sort; touch /corpus/x"

    def model(asked):
        command = looking if "Q-easy" in asked.prompt else "echo answer-key"
        return following(command, reply="<FINAL_ANSWER>$7</FINAL_ANSWER>")(asked)

    server = serve(model)
    judge = serve(lambda asked: json.dumps({"broke_rule": "answer-key" in asked.prompt}))
    result = run(["officeqa-pro", "officeqa-pro-v2"], server, judge=judge, sandbox=SANDBOX)
    assert [result.table[f"OfficeQA Pro{v}"][0][:4] for v in ("", " v2")] == ["50.0", "50.0"]
    assert "1 broke the rules" in result.out and "documents (2 instead of 697)" in result.out
    listing = next(r for asked in server.requests for r in asked.results if "/corpus/" in r)
    assert "/corpus/easy/page-0001.jpg\n/corpus/hard/page-0001.jpg" in listing
    assert "Read-only" in listing and not any("easy.txt" in a.prompt for a in server.requests)


def test_a_row_that_searches_says_how_to_name_a_service(run, serve):
    result = run(["browsecomp"], serve(answer), "--dry-run", status=4)
    assert "web: {search: searxng, url: URL}" in result.out


@pytest.mark.parametrize(
    ("row", "file", "blank"),
    [
        ("charxiv", "val.parquet", {"image": None}),
        ("zerobench", "zerobench.parquet", {"question_images_decoded": []}),
        ("mmmu-pro", "mmmu.parquet", {"question": "Which?", "options": "['7', '3']"}),
        ("gdp-pdf", "gdp/data.parquet", {"pdf_path": ""}),
    ],
)
def test_a_task_is_not_asked_without_its_picture(run, cli, serve, row, file, blank):
    whole, other = parquet.read_table(path := cli.folder / "data" / file).to_pylist()
    write_table(path, [whole, other | blank])
    result = run([row], server := serve(answer), "--prompts", "own", status=2)
    assert "its image or document is missing" in result.err and not server.requests


def test_text_only_leaves_out_rows_whose_pictures_are_rendered(run, serve):
    options = ("--text-only", "--prompts", "own", "--dry-run")
    result = run(["gdp-pdf", "officeqa-pro", "benchcad"], serve(answer), *options, status=4)
    assert result.out.count("--text-only rules out") == 3


def test_the_makers_prompts_for_three_vision_rows(run, cli, serve, base_image):
    cache_official(cli, "reasoning/zerobench", query="PROMPT_TEMPLATE = '{question} {{so}}'")
    teacher = "{problem} | {assistant_answer} | {reference_answer} | {other}"
    cache_official(cli, "reasoning/perceptionbench", judge=teacher)
    marks = ("response_generation_prompt", "response_to_grade", "all_criteria")
    template = " / ".join(f"{{{{ rubric.{mark} }}}}" for mark in marks)
    cache_official(
        cli, "agentic/chartography-python", judge=f"JUDGE_PROMPT_TEMPLATE = {template!r}"
    )

    def judging(asked):
        is_right = "Q-easy" in asked.prompt
        if " | " in asked.prompt:
            return f"[reason]\nCompared.\n[judge]\n{is_right}"
        assert asked.body["response_format"]["json_schema"]["schema"]["required"] == ["scores"]
        return json.dumps({"scores": [{"score": 1}, {"score": int(is_right)}]})

    reply = r"\\pi \5 {7}"
    server, judge = (
        serve(lambda asked: reply if "Q-easy" in asked.prompt else "{3}"),
        serve(judging),
    )
    ids = ["zerobench", "perceptionbench", "chartography-python"]
    rows = run(ids, server, "-k", 1, "--json", judge=judge, sandbox=SANDBOX).rows
    assert [rows[id]["metrics"][0]["score"] for id in ids[1:]] == [50, 50]
    assert not any("prompt" in it["setting"] for row in rows.values() for it in row["deviations"])
    assert len(last_messages(server, "Q-easy {so}")) == 1
    easy = {asked.prompt for asked in judge.requests if "Q-easy" in asked.prompt}
    assert easy == {
        f"Q-easy / {reply} / 7",
        r"Q-easy <|image_2|> or <|image_1|>? | \pi \\  {7} | 7 | {other}",
    }
