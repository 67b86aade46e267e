import asyncio
import json

import pytest

from tests.support.cli import number_in, right, shared
from tests.support.server import Refusal, Reply, text_of
from tests.support.slow import slow_after


def test_prints_the_table_with_the_cards_sampling(cli, serve):
    server = serve(lambda asked: right(asked) if number_in(asked) < 7 else "Answer: 0")
    result = cli("run", "--suite", cli.sums(), "--base-url", server.url)
    assert result.table == {"Benchmark": ["kimi-k3.1-pro (measured)"], "Sums": ["70.0"]}
    assert "To resume: evalkit run" in result.err
    assert "95%: 39.7 to 89.2" in result.err
    assert len(server.requests) == 10
    sent = server.requests[0].body
    assert (sent["reasoning_effort"], sent["temperature"], sent["top_p"]) == ("max", 1.0, 0.95)
    assert (sent["model"], sent["max_completion_tokens"]) == ("kimi-k3.1-pro", 131072)
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("model", "correct"), slow_after(1, [("6b_finetuning", 286), ("175b_verification", 742)])
)
def test_published_gsm8k_solutions_get_their_authors_labels(cli, serve, model, correct):
    rows = [
        json.loads(line) for line in shared("data/gsm8k/replies.jsonl").read_text().splitlines()
    ]
    server = serve(
        lambda asked: next(r[model]["solution"] for r in rows if r["question"] in asked.prompt)
    )
    row = cli.run(
        "extra", server, "-b", "gsm8k", "--data", f"gsm8k={shared('data/gsm8k/test.jsonl')}"
    ).row
    assert (row["graded"], row["score"]) == (1319, pytest.approx(100 * correct / 1319))
    labels = {r[model]["solution"].strip(): r[model]["is_correct"] for r in rows}
    assert all(line["grade"] == labels[line["reply"]] for line in cli("export", "run").lines)


def test_outcomes_are_graded_and_counted_by_kind(cli, serve):
    """These failures were reported elsewhere.

    Null content is retried and then crashes the run:
    https://github.com/EleutherAI/lm-evaluation-harness/issues/3244
    An answer is guessed from a reply that hit the token cap:
    https://github.com/sgl-project/sgl-cookbook/pull/251
    """
    answers = [
        Reply("Answer: 1"),
        Reply(None, reasoning="Answer: 2"),
        Reply("", reasoning="Answer: 3", finish="length"),
        Reply("<think>Answer: 4", finish="length"),
        Refusal(400, "Input token length too long"),
        Refusal(400, "considered high risk", type="content_filter"),
        Reply("Answer: 7", lingers=30, rambles=True),
    ]
    server = serve(lambda asked: answers[number_in(asked)])
    row = cli.run(cli.sums(7, timeout=3), server).row
    assert (row["status"], row["graded"], row["score"]) == ("complete", 7, pytest.approx(100 / 7))
    counts = [row[kind] for kind in ("no_answer", "truncated", "overflow", "filtered", "timed_out")]
    assert counts == [6, 2, 1, 1, 1]
    assert len(server.requests) == 7
    assert "2 had a reply cut at the token cap" in cli("table", "run").out


def test_no_answer_is_the_worst_grade_where_lower_is_better(cli, serve):
    assert cli.run(cli.sums(2, lower_is_better=True), serve(lambda _: "")).row["score"] == 100


def test_repeats_are_distinct_trials(cli, serve):
    """Reported elsewhere: every repeat gets the same cached reply.

    https://github.com/EleutherAI/lm-evaluation-harness/issues/3046
    """
    server = serve(
        lambda asked: "Answer: 1" if asked.number == 0 else f"Answer: {asked.number + 5}"
    )
    suite = cli.sums(1, repeats=5, metric=["avg@5", "pass@5"])
    cli.run(suite, server)
    assert cli.run(suite, server).row["reused"] == 5
    assert len({line["reply"] for line in cli("export", "run").lines}) == len(server.requests) == 5
    assert cli("table", "run", "--published", "none").table["Sums"] == ["20.0 / 100.0"]


def test_a_larger_limit_contains_the_smaller(cli, serve):
    server, suite = serve(right), cli.sums(50)
    cli.run(suite, server, "--limit", 5)
    first = {asked.prompt for asked in server.requests}
    row = cli.run(suite, server, "--limit", 12).row
    assert (row["reused"], len(server.requests)) == (5, 12)
    assert row["deviations"] == [{"setting": "tasks", "expected": 50, "actual": 12}]
    cli.run(suite, server, "--limit", 5, "--seed", 1, "-o", "other")
    assert {asked.prompt for asked in server.requests[12:]} != first


def test_tasks_and_rows_can_be_narrowed(cli, serve):
    cli.sums(3, "suite/one"), cli.sums(5, "suite/two")
    server = serve(right)
    assert cli.run("suite", server, "--task", "t4").row["id"] == "two"
    row = cli.run("suite", server, "-x", "two", "--exclude-task", "t0").row
    assert (row["id"], row["planned"]) == ("one", 2)
    assert "Did you mean 't4'" in cli.run("suite", server, "--task", "tt4", status=2).err


def test_concurrency_is_shared_by_rows(cli, serve):
    async def slowly(asked):
        await asyncio.sleep(0.1)
        return right(asked)

    cli.sums(9, "suite/one"), cli.sums(9, "suite/two")
    server = serve(slowly)
    cli.run("suite", server, "-n", 3)
    assert server.most_in_flight == 3


def test_flags_outrank_variables_then_the_config_then_the_row(cli, serve):
    server = serve(right)
    endpoint = {"base_url": server.url, "temperature": 0.2, "top_p": 0.2, "max_tokens": 200}
    cli.write("evalkit.yaml", {"endpoints": {"mine": endpoint}})
    suite = cli.sums(1, sampling={"reasoning_effort": "low", "max_tokens": 100})
    variables = {"EVALKIT_TEMPERATURE": "0.3", "EVALKIT_TOP_P": "0.3"}
    row = cli.run(suite, None, "--temperature", 0.4, **variables).row
    sent = server.requests[0].body
    names = ("temperature", "top_p", "max_completion_tokens", "reasoning_effort")
    assert [sent[name] for name in names] == [0.4, 0.3, 200, "low"]
    assert [d["setting"] for d in row["deviations"]] == ["temperature", "top_p", "max_tokens"]


def test_a_value_that_the_provider_fixes_is_a_deviation_that_lasts(cli, serve):
    def moonshot(asked):
        return (
            Refusal(400, "invalid top_p: only 0.95 is allowed")
            if "top_p" in asked.body
            else right(asked)
        )

    server, suite = serve(moonshot), cli.sums(2, sampling={"top_p": 1.0})
    fixed = [{"setting": "top_p", "expected": 1.0, "actual": 0.95}]
    assert cli.run(suite, server).row["deviations"] == fixed
    assert cli.run(suite, server).row["deviations"] == fixed
    assert "top_p (0.95 instead of 1.0)" in cli("table", "run").out


def test_usage_and_cost(cli, serve):
    server = serve(right)
    prices = {"input": 2, "output": 10}
    cli.write(
        "evalkit.yaml", {"endpoints": {"default": {"base_url": server.url, "prices": prices}}}
    )
    row = cli.run(cli.sums(4), None).row
    assert (row["usage"]["model"]["prompt_tokens"], row["usage"]["model"]["calls"]) == (40, 4)
    assert row["cost"] == pytest.approx(4 * (10 * 2 + 5 * 10) / 1e6)
    assert row["tokens_per_second"] > 0
    assert (
        cli.run("sums.yaml", server, "-o", "other", "--config", cli.write("empty.yaml", "{}")).row[
            "cost"
        ]
        is None
    )


def test_images_are_sent_and_stored_once(cli, serve):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    cli.write("picture.png", picture)
    server = serve(right)
    cli.run(cli.sums(3, images="picture.png"), server)
    [message] = server.requests[0].messages
    assert message["content"][0]["image_url"]["url"].startswith("data:image/png;base64,")
    assert "+ 1" in text_of(message)
    assert cli.stored_bytes().count(picture) == 1


def test_a_dry_run_calls_no_model_and_writes_nothing(cli, serve):
    server = serve(right)
    cli.sums(4, "suite/plain"), cli.sums(4, "suite/judged", grader="judge")
    result = cli(
        "run", "--suite", "suite", "--base-url", server.url, "--dry-run", "-k", 2, status=4
    )
    assert "4 tasks x 2" in result.out
    assert "--judge-model" in result.out
    assert not server.requests
    assert not (cli.folder / "results").exists()


def test_an_unpublished_row_is_a_dash_that_leaves_the_status_alone(cli, serve):
    cli.sums(2, "suite/open"), cli.sums(2, "suite/secret", data={"unpublished": "true"})
    server = serve(right)
    result = cli("run", "--suite", "suite", "--base-url", server.url)
    assert result.table["Secret"] == ["— [^1]"]
    assert "unpublished" in result.out
    own = cli.run("suite", server, "--data", "secret=suite/secret.jsonl").rows["secret"]
    assert (own["score"], own["stand_in"]) == (100, "the user's own tasks")


def test_a_grader_that_raises_is_an_error_and_its_fix_costs_no_call(cli, serve):
    cli.write("grade.py", "def grade(task, attempt):\n    raise KeyError('oops')\n")
    server, suite = serve(right), cli.sums(2, grader={"type": "python", "path": "grade.py"})
    row = cli.run(suite, server, status=3).row
    assert (row["reason"], row["score"], row["bounds"]) == ("2 grader errors", None, [0, 100])
    cli.write("grade.py", "def grade(task, attempt):\n    return 0.5\n")
    assert cli.run(suite, server).row["score"] == 50
    assert len(server.requests) == 2


def test_a_grader_from_an_installed_package(cli, serve):
    cli.write(
        "site/lengthy.py",
        "from evalkit import Grade, Grader\n"
        "class Lengthy(Grader):\n"
        "    least: int\n"
        "    async def grade(self, task, attempt, context):\n"
        "        return Grade(float(len(attempt.reply) >= self.least))\n",
    )
    cli.write("site/lengthy-1.dist-info/METADATA", "Name: lengthy\nVersion: 1\n")
    cli.write(
        "site/lengthy-1.dist-info/entry_points.txt",
        "[evalkit.graders]\nlengthy = lengthy:Lengthy\n",
    )
    suite = cli.sums(10, grader={"type": "lengthy", "least": 10})
    assert cli.run(suite, serve(right), PYTHONPATH="site").row["score"] == 10


@pytest.mark.parametrize(
    ("grade", "kept"),
    [
        ("Grade(True)", 1),
        ("Grade(numpy.float32(0.5), None, {'short': True})", 0.5),
        ("Grade(1, extras={'ratio': float('nan')})", None),
        ("Grade(1, extras={'kind': 'prose'})", None),
        ("Grade(0, flag='refused')", None),
    ],
)
def test_a_users_grade_reads_back_or_is_an_error_at_once(cli, serve, grade, kept):
    source = f"import numpy\nfrom evalkit import Grade\ndef grade(task, attempt): return {grade}"
    cli.write("rule.py", source)
    suite = cli.sums(1, grader={"type": "python", "path": "rule.py"})
    cli.run(suite, serve(right), status=0 if kept else 3)
    [line] = cli("export", "run").lines
    assert (line["grade"], line["error_source"]) == (kept, None if kept else "grader")


def test_a_long_wait_is_announced_once(cli, serve):
    busy = Refusal(429, "slow down", headers={"Retry-After": "3"})
    server = serve(lambda asked: busy if asked.number < 2 else right(asked))
    assert cli.run(cli.sums(2), server).err.count("slow down. Trying again in 3 s.") == 1


def test_quick_repeats_as_often_as_a_score_needs(cli, serve):
    row = cli.run(cli.sums(metric="pass@3", repeats=5, quick=2), serve(right), "--quick").row
    assert (row["score"], row["graded"]) == (100, 6)
