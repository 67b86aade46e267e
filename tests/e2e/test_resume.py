import signal

import pytest

from tests.support.cli import number_in, right, wait_until
from tests.support.server import Refusal, Reply

CORRECT = '{"reasoning": "it matches", "correct": true}'


def test_outages_are_missing_data_and_only_they_are_run_again(cli, serve):
    """Reported elsewhere: the one trial that outlived an outage passes for the whole score.

    https://github.com/sierra-research/tau2-bench/issues/493
    """
    server = serve(lambda asked: Refusal(503) if number_in(asked) else right(asked))
    suite = cli.sums()
    summary = cli.run(suite, server, "--retries", 0, status=3).json
    [row] = summary["benchmarks"]
    assert (summary["complete"], row["status"], row["reason"]) == (
        False,
        "partial",
        "9 endpoint errors",
    )
    assert (row["graded"], row["errors"], row["score"], row["bounds"]) == (1, 9, 100, [10, 100])
    assert row["ci95"] == pytest.approx([20.7, 100], abs=0.05)
    assert sorted(line["status"] for line in cli("export", "run").lines) == ["error"] * 9 + [
        "graded"
    ]
    assert "between 10.0 and 100.0" in cli("table", "run").out

    healthy = serve(right)
    result = cli.run(suite, healthy)
    assert (len(healthy.requests), result.row["reused"], result.row["graded"]) == (9, 1, 10)
    assert "Reused 1 trial" in result.err


def test_after_a_judge_outage_only_the_judge_is_called(cli, serve):
    model, judge = serve(right), serve(lambda _: Refusal(500))
    suite = cli.sums(4, grader="judge")
    judged = ("--judge-model", "referee", "--judge-base-url", judge.url, "--retries", 0)
    assert cli.run(suite, model, *judged, status=3).row["reason"] == "4 judge errors"
    judge.script = lambda _: CORRECT
    assert cli.run(suite, model, *judged).row["score"] == 100
    assert (len(model.requests), len(judge.requests)) == (4, 8)
    assert not {"temperature", "top_p", "reasoning_effort"} & judge.requests[0].body.keys()


def test_an_unreadable_verdict_is_retried_and_then_an_error(cli, serve):
    """Reported elsewhere: a verdict that cannot be read counts against the model.

    https://github.com/UKGovernmentBEIS/inspect_ai/issues/4026
    """
    judge = serve(lambda _: "GRID: C")
    judged = ("--judge-model", "referee", "--judge-base-url", judge.url)
    row = cli.run(cli.sums(1, grader="judge"), serve(right), *judged, status=3).row
    assert (row["score"], row["errors"], len(judge.requests)) == (None, 1, 3)


def test_the_model_never_judges_itself_unasked(cli, serve):
    server, suite = serve(right), cli.sums(2, grader="judge")
    assert cli.run(suite, server, status=4).row["status"] == "not_run"
    cli.run(suite, server, "--allow-skips")
    assert not server.requests


def test_a_panel_votes_and_another_judge_is_a_deviation(cli, serve):
    yes, no = serve(lambda _: CORRECT), serve(lambda _: CORRECT.replace("true", "false"))
    endpoints = {name: {"base_url": s.url} for name, s in {"a": yes, "b": no, "c": yes}.items()}
    cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": {"big": ["a", "b", "c"]}})
    row = cli.run(cli.sums(1, grader={"type": "judge", "judge": "big"}), serve(right)).row
    assert row["score"] == 100
    assert row["deviations"] == [{"setting": "judge", "expected": "big", "actual": "a, b, c"}]


def test_a_slow_judge_holds_no_slot_of_the_model(cli, serve):
    model, judge = serve(right), serve(lambda _: Reply(CORRECT, silence=600))
    judged = ("--judge-model", "referee", "--judge-base-url", judge.url)
    process = cli.start(
        "run", "--suite", cli.sums(20, grader="judge"), "--base-url", model.url, "-n", 2, *judged
    )
    wait_until(lambda: len(model.requests) == 20 and len(judge.requests) == 2)
    process.send_signal(signal.SIGTERM)
    cli.finish(process, 143)


@pytest.mark.parametrize(
    ("flags", "keys", "difference"),
    [
        (["-m", "other"], {}, "'kimi-k3.1-pro', and is now 'other'"),
        (["--label", "fp4"], {}, "another label"),
        (["--reasoning-effort", "low"], {}, 'reasoning_effort: was "max", is now "low"'),
        ([], {"prompt": "Say: {{ question }}"}, "prompt: was"),
        ([], {"grader": {"type": "exact"}}, 'grader.type: was "numeric", is now "exact"'),
        ([], {"target": "{{ question }}", "grader": "exact"}, "target: was"),
    ],
)
def test_changed_settings_are_refused_with_the_difference(cli, serve, flags, keys, difference):
    server = serve(right)
    cli.run(cli.sums(2), server)
    before = cli.stored_bytes()
    assert difference in cli.run(cli.sums(2, **keys), server, *flags, status=2).err
    assert (len(server.requests), cli.stored_bytes()) == (2, before)


def test_settings_may_change_while_nothing_is_stored(cli, serve):
    server = serve(
        lambda a: right(a) if a.body["model"] == "served" else Refusal(404, "no such model")
    )
    assert "does not serve" in cli.run(cli.sums(2), server, status=3).err
    assert cli.run("sums.yaml", server, "-m", "served").json["label"] == "served"


def test_a_lost_manifest_does_not_let_other_settings_in(cli, serve):
    server = serve(right)
    cli.run(cli.sums(2), server)
    (cli.folder / "run/manifest.json").unlink()
    assert "other settings" in cli.run("sums.yaml", server, "--top-p", 1, status=2).err
    assert cli.run("sums.yaml", server).row["reused"] == 2


def test_edited_and_removed_tasks_leave_the_score(cli, serve):
    server, suite = serve(right), cli.sums(3)
    cli.run(suite, server)
    rows = [
        {"id": "t0", "question": "0 + 1", "answer": "1"},
        {"id": "t1", "question": "1 + 1", "answer": "9"},
    ]
    cli.write("sums.jsonl", rows)
    row = cli.run(suite, server).row
    assert (row["reused"], row["planned"], row["score"]) == (1, 2, 50)
    assert cli("table", "run").table["Sums"][0] == "50.0"


def test_a_narrower_command_takes_nothing_from_the_folder(cli, serve):
    server = serve(right)
    cli.run(cli.sums(6), server, "-k", 2)
    assert cli.run("sums.yaml", server, "--limit", 1).row["planned"] == 1
    assert len(cli("export", "run").lines) == len(server.requests) == 12


def test_redo_keeps_the_old_trial_and_is_footnoted(cli, serve):
    cli.run(cli.sums(2), serve(lambda _: "Answer: 777"))
    server = serve(right)
    assert cli.run("sums.yaml", server, "--redo", "sums/t1").row["score"] == 50
    assert len(server.requests) == 1
    assert (cli.folder / "run/trials.jsonl").read_text().count('"reply":"Answer: 777"') == 2
    assert "attempted again: t1" in cli("table", "run").out


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_run_keeps_its_work(cli, serve, sent, status):
    server = serve(lambda asked: Reply(right(asked), silence=600 if asked.number >= 4 else 0))
    process = cli.start(
        "run", "--suite", cli.sums(), "--base-url", server.url, "-n", 1, "-o", "run"
    )
    wait_until(lambda: len(server.requests) == 5)
    assert "Another evalkit is writing" in cli.run("sums.yaml", server, status=2).err
    process.send_signal(sent)
    cli.finish(process, status)
    healthy = serve(right)
    assert (cli.run("sums.yaml", healthy).row["reused"], len(healthy.requests)) == (4, 6)


def test_a_repeated_record_counts_once_and_a_torn_one_is_redone(cli, serve):
    """Reported elsewhere: resuming counts a record twice, or fails on half of one.

    https://github.com/modelscope/evalscope/pull/1657
    """
    server = serve(right)
    cli.run(cli.sums(3), server, "-n", 1)
    log = cli.folder / "run/trials.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    kept = [line for line in lines if '"t2"' not in line]
    log.write_text("".join([*kept, kept[0], kept[1], lines[-1][:40]]))
    row = cli.run("sums.yaml", server).row
    assert (row["graded"], row["reused"], len(server.requests)) == (3, 2, 4)
    assert row["usage"]["model"]["calls"] == 3


def test_a_label_that_is_also_concealed_does_not_strand_the_run(cli, serve):
    server, suite = serve(right), cli.sums(2)
    endpoint = {"base_url": server.url, "headers": {"X-Deployment": "${DEPLOYMENT}"}}
    cli.write("evalkit.yaml", {"endpoints": {"default": endpoint}})
    for reused in (0, 2):
        result = cli.run(suite, None, "--label", "fp4-eu-west", DEPLOYMENT="fp4-eu-west")
        assert result.row["reused"] == reused


def test_a_limit_on_output_is_a_deviation_that_lasts(cli, serve):
    def capped(asked):
        fits = asked.body["max_completion_tokens"] <= 16384
        return right(asked) if fits else Refusal(400, "It supports at most 16384 completion tokens")

    server, suite = serve(capped), cli.sums(2)
    expected = [{"setting": "max_tokens", "expected": 131072, "actual": 16384}]
    assert [cli.run(suite, server).row["deviations"] for _ in range(2)] == [expected] * 2


def test_a_finished_row_is_not_read_again_until_something_changes(cli, serve):
    cli.sums(4)
    server = serve(right)
    first, again = (cli.run("sums.yaml", server).row for _ in range(2))
    assert again == first | {"reused": 4}
    data = cli.folder / "sums.jsonl"
    data.write_text(data.read_text().replace('"answer": "4"', '"answer": "5"'))
    assert cli.run("sums.yaml", server).row["score"] == 75
    assert cli.run("sums.yaml", server, "-k", 2).row["graded"] == 8
    cli.sums(4, prompt="So, {{ question }}")
    assert "prompt: was" in cli.run("sums.yaml", server, "-k", 2, status=2).err
    assert len(server.requests) == 9
