"""A mishap of the deployment is named beside the score, or is no score at all."""

import json
import signal

import pytest

from tests.support.cli import number_in, right, wait_until
from tests.support.server import Raw, Refusal, Reply, bash
from tests.support.tasks import write_task

UNPARSED = '<|open|>tools<|sep|><|open|>call tool="bash" index="1"<|sep|>'


@pytest.fixture(autouse=True)
def _bubblewrap(cli):
    cli.write("evalkit.yaml", {"sandbox": {"backend": "bubblewrap"}})


def once_for_each(first, then):
    seen = set()

    def script(asked):
        is_first = asked.prompt not in seen
        seen.add(asked.prompt)
        return (first if is_first else then)(asked)

    return script


def test_a_redrawn_reply_shows_everywhere_with_its_tokens(cli, serve):
    cli("run", "--suite", cli.sums(4), "--base-url", serve(right).url, "-o", "before")
    cut = Reply(reasoning="word" * 500, is_cut=True)
    server = serve(once_for_each(lambda a: right(a) if number_in(a) else cut, right))
    row = cli.run("sums.yaml", server).row
    assert (row["score"], row["incidents"]) == (100, {"redrawn": 1})
    assert row["incident_bounds"] == [75, 100]
    used = row["usage"]["model"]
    assert (used["calls"], used["completion_tokens"], used["discarded_tokens"]) == (5, 520, 500)

    fix = row["incident_fixes"]["redrawn"]
    cli("export", "run", "--format", "atif", "-o", "atif")
    table = cli("table", "run")
    assert "drawn again" in table.out and fix not in table.out
    shown = [table.out + table.err, cli("compare", "before", "run").out]
    shown += [cli("export", "run", "--format", it).out for it in ("jsonl", "csv")]
    shown.append((cli.folder / "atif/sums/t0/0/trajectory.json").read_text())
    assert all("redrawn" in text and fix in text for text in shown)
    assert all("between 75.0 and 100.0" in text for text in shown[:2])
    assert cli("compare", "before", "run", "--json").row["incidents"] == {
        "candidate": {"redrawn": 1}
    }


def test_a_common_duration_of_cuts_is_named_before_the_run_ends(cli, serve):
    server = serve(lambda a: right(a) if number_in(a) else Reply("So", lingers=1, is_cut=True))
    command = cli.start("run", "--suite", cli.sums(2), "--base-url", server.url, "-o", "run")
    wait_until(lambda: "--request-timeout-secs" in command.err)
    command.send_signal(signal.SIGTERM)
    cli.finish(command, 143)
    assert "replies are cut after 1 s" in cli("table", "run").out


def test_one_refused_prompt_costs_one_trial_on_every_resume(cli, serve):
    page = Raw(b"<html>Request blocked</html>", 403, "text/html")
    server = serve(lambda a: page if a.prompt == "0 + 1" else right(a) if "+" in a.prompt else "OK")
    for _ in range(2):
        result = cli.run(cli.sums(4), server, "-n", 1, "--retries", 0, status=3)
        assert (result.row["graded"], result.row["errors"], "key" in result.err) == (3, 1, False)


def test_a_clamped_window_is_footnoted_and_told_to_agent_programs(cli, serve):
    clamped = Reply("So", finish="length", usage={"prompt_tokens": 44, "completion_tokens": 8148})
    result = cli.run(cli.sums(1), serve(lambda _: clamped))
    assert "context_window: 8,192 instead of 1,048,576" in result.err
    assert result.row["deviations"][0]["actual"] == 8192

    command = "echo window {{ context_window }}"
    agent = cli.write("agent.yaml", {"type": "program", "command": command})
    server = serve(right, models=[{"id": "kimi-k3.1-pro", "max_model_len": 262144}])
    flags = ("-a", agent, "--base-url", server.url, "--trial-retries", 0)
    assert "window 262144" in cli("run", "--suite", write_task(cli, "a"), *flags, status=3).err


@pytest.mark.parametrize("steps", [0, 1])
def test_a_server_that_hangs_until_the_agents_time_ends_is_an_outage(cli, serve, steps):
    benchmark = write_task(cli, "a", toml="agent.timeout_sec = 2")
    hung = serve(lambda a: bash("true") if a.turn < steps else Reply("Late.", silence=600))
    row = cli.run(benchmark, hung, "--trial-retries", 1, status=3).row
    assert (row["score"], row["reason"], len(hung.requests)) == (
        None,
        "1 endpoint error",
        2 + 2 * steps,
    )
    row = cli.run(benchmark, serve(lambda a: "Done." if a.turn else bash("touch /tmp/done"))).row
    assert (row["score"], row["incidents"]) == (100, {"reattempted": 1} if steps else {})


def test_an_unparsed_call_ends_the_work_as_it_would_for_a_user(cli, serve):
    server = serve(lambda _: Reply("", f"I will look.{UNPARSED}"))
    row = cli.run(write_task(cli, "a"), server).row
    assert (row["score"], row["incidents"], len(server.requests)) == (
        0,
        {"unparsed_tool_call": 1},
        1,
    )


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("first", [bash("touch /tmp/half; sleep 600"), Reply("So", lingers=600)])
def test_an_attempt_that_was_not_saved_is_made_anew_and_says_so(cli, serve, first, how):
    benchmark, server = write_task(cli, "a"), serve(lambda _: first)
    where = ("--base-url", server.url, "-o", "run")
    command = cli.start("run", "--suite", benchmark, *where, "--checkpoint-every", "off")
    records = cli.folder / "run/trials.jsonl"
    wait_until(lambda: records.exists() and records.read_bytes())
    command.send_signal(how)
    cli.finish(command, None)
    assert cli.run(benchmark, serve(lambda _: "Done.")).row["incidents"] == {"reattempted": 1}


def test_missing_answers_are_footnoted(cli, serve):
    cli.run(cli.sums(2), serve(lambda _: "I cannot say."))
    assert "Of 2 graded trials, 2 gave no answer." in cli("table", "run").out


def test_a_judges_incidents_are_not_the_trials_but_its_tokens_count(cli, serve):
    verdict = json.dumps({"reasoning": "Same.", "correct": True})
    answers = [Reply("word" * 50, is_cut=True), Refusal(500), f"Hm.</think>{verdict}"]
    judge = ("--judge-model", "wise", "--judge-base-url", serve(lambda a: answers[a.number]).url)
    row = cli.run(cli.sums(1, grader="judge"), serve(right), *judge).row
    assert (row["score"], row["incidents"]) == (100, {})
    assert row["usage"]["judge:wise"]["discarded_tokens"] == 50
