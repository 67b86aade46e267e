import socket

import pytest

from tests.support.cli import right
from tests.support.server import Refusal

KEY = "sk-canary-0123456789abcdef"


def test_a_wrong_key_stops_the_run_and_is_in_no_output(cli, serve):
    """Reported elsewhere: the key is written to logs.

    https://github.com/OpenHands/OpenHands/pull/4108
    """
    server = serve(lambda asked: Refusal(401, f"Incorrect key: {asked.headers['Authorization']}"))
    result = cli.run(cli.sums(200), server, "-n", 2, status=3, EVALKIT_API_KEY=KEY)
    assert "refused the API key" in result.err
    assert "EVALKIT_API_KEY" in result.err
    assert len(server.requests) <= 2
    assert KEY.encode() not in cli.stored_bytes() + (result.out + result.err).encode()


def test_a_key_in_the_url_is_in_no_output(cli, serve):
    url = serve(lambda _: Refusal(503)).url.replace("//", f"//me:{KEY}@") + f"?api-key={KEY}2"
    result = cli.run(cli.sums(1), None, "--base-url", url, "--retries", 0, status=3)
    assert KEY.encode() not in cli.stored_bytes() + (result.out + result.err).encode()


def test_a_providers_key_goes_to_no_other_host(cli, serve):
    server = serve(right)
    cli.run(cli.sums(1), server, OPENAI_API_KEY=KEY, MOONSHOT_API_KEY=KEY)
    assert KEY not in str(server.requests[0].headers)


def test_the_models_key_does_not_reach_a_judge_elsewhere(cli, serve):
    model, judge = serve(right), serve(lambda _: '{"correct": true}')
    judged = ("--judge-model", "referee", "--judge-base-url", judge.url)
    cli.run(cli.sums(1, grader="judge"), model, *judged, EVALKIT_API_KEY=KEY)
    assert KEY in model.requests[0].headers["Authorization"]
    assert KEY not in str(judge.requests[0].headers)


def test_a_dead_url(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        result = cli.run(cli.sums(), None, "--base-url", url, status=3)
    assert f"Nothing answers at {url}" in result.err
    assert result.row["status"] == "not_run"


def test_a_rejected_effort(cli, serve):
    server = serve(lambda _: Refusal(400, "reasoning_effort must be one of low, high"))
    assert "omit: [reasoning_effort]" in cli.run(cli.sums(50), server, "-n", 1, status=3).err
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("keys", "flags", "said"),
    [
        ({"repeat": 2}, [], "unknown key 'repeat'. Did you mean 'repeats'?"),
        ({"prompt": "{{ questoin }}"}, [], "no field 'questoin'. Did you mean 'question'?"),
        ({"grader": "numberic"}, [], "Did you mean 'numeric'?"),
        ({}, ["--reasoning-effort", "huge"], "--reasoning-effort"),
        ({}, ["--temperature", "nan"], "--temperature"),
        ({}, ["--limit", "0"], "--limit"),
        ({}, ["--data", "sum=x.jsonl"], "Did you mean 'sums'?"),
        ({}, ["--endpoint", "prod"], "no endpoint 'prod'"),
        ({}, ["--harness", "oracel"], "Did you mean 'oracle'?"),
        ({}, ["--redo", "sums"], "ROW/TASK"),
        ({}, ["-o", "sums.yaml"], "as a run folder"),
    ],
)
def test_bad_usage_calls_no_model(cli, serve, keys, flags, said):
    server = serve(right)
    assert said in cli.run(cli.sums(**keys), server, *flags, status=2).err
    assert not server.requests


def test_a_missing_url(cli):
    assert "--base-url" in cli.run(cli.sums(), None, status=2).err


def test_a_folder_that_is_no_run(cli):
    assert "not a run folder" in cli("table", ".", status=2).err


@pytest.mark.parametrize("key", ["placeholder", "anything", "12345678"])
def test_a_stand_in_for_a_key_does_not_change_replies(cli, serve, key):
    suite = cli.sums(1, target=f"{key} here", grader="exact")
    server = serve(lambda _: f"Answer: {key} here")
    assert cli.run(suite, server, EVALKIT_API_KEY=key).row["score"] == 100


def test_a_misspelt_name_in_the_config_is_pointed_out(cli, serve):
    cli.sums(1), cli.sums(1, "sums2")
    cli.write("evalkit.yaml", {"data": {"sums2": "a.csv", "elsewhere": "b.csv"}})
    assert "Warning" not in cli.run("sums.yaml", serve(right)).err
    cli.write("evalkit.yaml", {"data": {"Sum": "a.csv"}, "runners": {"os-world": "folder"}})
    said = cli.run("sums.yaml", serve(right)).err
    assert "`data.Sum` in evalkit.yaml is not used. Did you mean 'sums'?" in said
    said = cli("run", "-b", "osworld", "--results", "osworld=.", "--dry-run", status=4).err
    assert "`runners.os-world` in evalkit.yaml is not used. Did you mean 'osworld'?" in said
    cli.write("evalkit.yaml", {"runners": {"osworld": {"folder": ".", "at_onec": 2}}})
    assert "Did you mean 'at_once'?" in cli.run("sums.yaml", None, status=2).err
