"""Retired judges, panels, batches of criteria, and refusals that must stop a run."""

import json
import re

import pytest

from evalkit.graders.verdicts import READERS, read_labels
from tests.support.cli import right
from tests.support.prompts import cache_official
from tests.support.server import Refusal, Reply, text_of

YES = '{"correct": true}'
PANEL = ("claude-sonnet-4-6", "gemini-3.1-pro-preview", "gpt-5.4")
PROMPTS = """
class RubricPrompt:
    SYSTEM: str = "Be fair."
    _TEMPLATE: str = "{query} on {query_date}: {generated_summary} <{criteria}>"
"""


def set_up(cli, **servers):
    endpoints = {name: {"base_url": server.url} for name, server in servers.items()}
    cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": {name: name for name in servers}})


@pytest.fixture
def retired(cli):
    grader = {"type": "judge", "judge": "old", "sampling": {"temperature": 0}}
    end = {"old": {"date": "2026-10-23", "successor": "heir"}}
    return cli.sums(2, grader=grader, retired_judges=end)


def test_the_plan_offers_a_retired_judge_s_successor(cli, serve, retired):
    [missing] = cli.run(retired, serve(right), "--dry-run", status=4).row["missing"]
    assert "retired on 2026-10-23" in missing and "`judges.heir`" in missing


def test_a_successor_judges_with_the_row_s_sampling_as_a_deviation(cli, serve, retired):
    set_up(cli, heir=(judge := serve(lambda _: YES)))
    row = cli.run(retired, serve(right)).row
    assert [asked.body["temperature"] for asked in judge.requests] == [0, 0]
    expected = "old, which was retired on 2026-10-23"
    assert row["deviations"] == [{"setting": "judge", "expected": expected, "actual": "heir"}]


def test_a_successor_that_refuses_the_sampling_judges_without_it(cli, serve, retired):
    refusal = Refusal(
        400,
        "Unsupported value: 'temperature' does not support 0.0 with this model. "
        "Only the default (1) value is supported.",
    )
    set_up(cli, heir=serve(lambda asked: refusal if "temperature" in asked.body else YES))
    row = cli.run(retired, serve(right)).row
    assert row["score"] == 100
    assert any("temperature" in it["setting"] for it in row["deviations"])


def test_a_retired_judge_that_is_still_served_is_used_with_a_warning(cli, serve, retired):
    set_up(cli, old=serve(lambda _: YES), heir=serve(None))
    result = cli.run(retired, serve(right))
    assert (result.row["score"], result.row["deviations"]) == (100, [])
    assert "old was retired on 2026-10-23" in result.err and "use heir" in result.err


def test_the_bundled_rows_name_a_successor_for_each_retired_judge(cli):
    ids = ("hle", "hle-diamond", "hle-tools", "charxiv", "charxiv-python")
    chosen = [word for id in ids for word in ("-b", id)]
    plan = cli("run", *chosen, "--base-url", "http://127.0.0.1:9", "--dry-run", "--json", status=4)
    assert all("'gpt-5.6-sol' can take its place" in plan.rows[id]["missing"][0] for id in ids)


@pytest.mark.parametrize("refusal", [Refusal(401), Refusal(404), Refusal(402, "No credit")])
def test_one_member_s_refusal_stops_the_run_even_where_it_could_be_dropped(cli, serve, refusal):
    set_up(cli, a=serve(lambda _: YES), b=serve(lambda _: refusal))
    suite = cli.sums(200, grader={"type": "judge", "judge": "a+b", "if_judge_fails": "drop"})
    model = serve(lambda asked: Reply(right(asked), silence=0.5))
    result = cli.run(suite, model, "-n", 1, status=3)
    assert "Stopped:" in result.err and result.row["graded"] == 0
    assert len(model.requests) < 20


def labelling(meets):
    def script(asked):
        assert text_of(asked.messages[0]) == "Be fair." and asked.body["temperature"] == 0
        listed = re.findall(r"(\d+)\. c(\d+)", asked.prompt)
        return json.dumps({at: {"reason": "r", "label": meets(int(n))} for at, n in listed})

    return script


@pytest.fixture
def frontier(cli, serve):
    """Runs one query with 40 criteria before three judges, given in the makers' order."""
    rubrics = [{"rubric_text": f"c{number} "} for number in range(40)]
    query = {"query_id": "q", "query": "Why?", "query_date": "2026-01-02", "rubrics": rubrics}
    data = cli.write("queries.jsonl", [query])
    cache_official(cli, "agentic/frontier-finance", judge=PROMPTS)

    def run(*judges, status=0):
        servers = dict(zip(PANEL, judges, strict=True))
        endpoints = {name: {"base_url": server.url} for name, server in servers.items()}
        panel = {"+".join(PANEL): list(reversed(PANEL))}
        cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": panel})
        chosen = ("-b", "frontier-finance", "--data", f"frontier-finance={data}")
        model = ("-a", "single-turn", "--base-url", serve(lambda _: "So.").url, "--retries", 0)
        return cli("run", *chosen, *model, "--json", status=status).row

    return run


def test_frontier_finance_s_panel_reads_thirty_criteria_a_call(frontier, serve):
    judges = [serve(labelling(lambda n, most=most: n < most)) for most in (10, 32, 36)]
    row = frontier(*judges)
    assert (row["score"], row["incidents"]) == (80, {})  # Two of three pass the first 32.
    assert [len(judge.requests) for judge in judges] == [2, 2, 2]
    last = "\n\n".join(f"{place}. c{30 + place}" for place in range(10))
    assert f"Why? on 2026-01-02: So. <{last}>" in [asked.prompt for asked in judges[0].requests]
    assert [it.requests[0].body.get("reasoning_effort") for it in judges] == [None, "low", None]


@pytest.mark.parametrize("failure", ["It is unclear.", Refusal(500)])
def test_a_judge_that_fails_one_batch_leaves_the_whole_vote(frontier, serve, failure):
    def fickle(asked):
        return failure if "c39" in asked.prompt else labelling(lambda _: True)(asked)

    first, last = (serve(labelling(lambda n, most=most: n < most)) for most in (10, 36))
    row = frontier(first, serve(fickle), last)
    assert (row["score"], row["incidents"]) == (25, {"judge_dropped": 1})  # The first breaks ties.


def test_a_regrade_by_the_whole_panel_ends_the_incident(cli, serve):
    set_up(cli, a=serve(lambda _: YES), b=serve(lambda asked: YES if asked.number > 2 else "Hm."))
    suite = cli.sums(1, grader={"type": "judge", "judge": "a+b", "if_judge_fails": "drop"})
    assert cli.run(suite, model := serve(right)).row["incidents"] == {"judge_dropped": 1}
    cli("regrade", "run", "--again")
    assert cli.run(suite, model).row["incidents"] == {}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"judge": "a+b", "sampling_of": {"c": {"temperature": 0}}}, "'c', which is not in the"),
        ({"batch": 2, "verdict": "pass-fail"}, "remove `verdict`"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(cli, serve, keys, words):
    suite = cli.sums(1, grader={"type": "rubric", "criteria": "{{ ['a'] }}", **keys})
    assert words in cli.run(suite, serve(None), status=2).err


def test_a_query_that_every_judge_fails_has_no_grade(frontier, serve):
    judge = serve(lambda _: "It is unclear.")
    assert frontier(judge, judge, judge, status=3)["reason"] == "1 judge error"
    assert any(asked.prompt.endswith("for every number.") for asked in judge.requests)


def test_by_default_a_panel_needs_every_member(cli, serve):
    set_up(cli, a=serve(lambda _: YES), b=serve(lambda _: YES), c=serve(lambda _: "Hm."))
    suite = cli.sums(1, grader={"type": "judge", "judge": "a+b+c"})
    assert cli.run(suite, serve(right), status=3).row["reason"] == "1 judge error"


def test_the_built_in_prompt_takes_batches_too(cli, serve):
    grader = {"type": "rubric", "criteria": "{{ ['a', 'b', 'c'] }}", "batch": 2}

    def judge(asked):
        listed = re.findall(r'(?m)^(\d)\. "(.)"$', asked.prompt)
        return json.dumps({at: {"label": it != "b"} for at, it in listed})

    set_up(cli, default=(server := serve(judge)))
    assert round(cli.run(cli.sums(1, grader=grader), serve(right)).row["score"]) == 67
    assert len(server.requests) == 2


TWO = '{"0": {"label": true}, "1": {"label": false}}'


@pytest.mark.parametrize(
    ("said", "labels"),
    [
        (f"So:\n```json\n{TWO}\n```", [True, False]),
        (TWO.replace("false", '"false"'), [True, False]),
        (TWO + TWO, [True, False]),
        (TWO + TWO.replace("false", "true"), None),
        (TWO.replace("false", "null"), None),
        (TWO.replace('"0"', '"2"'), None),  # Numbered from 1, so the labels would shift.
        ('{"0": {"label": true}}', None),
        ('{"0": true, "1": false}', None),
        ("{}", None),
    ],
)
def test_a_batch_is_read_only_if_it_labels_every_criterion(said, labels):
    verdicts = read_labels(said, 2)
    assert (verdicts and [it.correct for it in verdicts]) == labels


@pytest.mark.parametrize(
    ("form", "said", "correct"),
    [
        ("pass-fail", '{"verdict": "PASS", "reasoning": "It does not fail."}', True),
        ("pass-fail", '{"verdict": "fail"}', False),
        ("pass-fail", '{"verdict": "pass" | "fail"}', None),
        ("pass-fail", '{"verdict": "partial"}', None),
        ("scores", '```json\n{"scores": [{"score": 1}, {"score": "1"}]}\n```', True),
        ("scores", '{"scores": [{"score": 1}, {"score": 0}]}', False),
        ("scores", '{"scores": []}', None),
        ("scores", '{"scores": [{"score": 1}, {"rationale": "none"}]}', None),
    ],
)
def test_the_makers_forms_of_verdict(form, said, correct):
    verdict = READERS[form](said)
    assert (verdict and verdict.correct) == correct
