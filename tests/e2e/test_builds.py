"""A run knows which build it measured, and says so when that changes."""

import asyncio
import time

import pytest

from evalkit.endpoint.builds import read_build
from tests.support.builds import MODEL, like_llama_cpp, like_sglang, like_vllm, stamped
from tests.support.cli import right
from tests.support.server import Refusal, Reply

CHANGED = "the build has changed"


def build_of(cli, run="run"):
    return cli("export", run, "--format", "baseline").json["build"]


def mixture_in(row):
    return next((it["actual"] for it in row["deviations"] if it["setting"] == "builds"), None)


def port_of(server):
    return int(server.url.split(":")[2].removesuffix("/v1"))


@pytest.mark.parametrize(
    ("server", "line"),
    [
        (like_vllm("/w/bf16"), "vLLM 0.21.0, weights /w/bf16"),
        (like_sglang("/w/new"), "SGLang 0.5.9, weights /w/new"),
        (
            like_sglang("/w/new", "get_model_info", quantization="fp8", kv_cache_dtype="fp8_e5m2"),
            "SGLang 0.5.9, weights /w/new, quantization fp8, KV cache fp8_e5m2",
        ),
        (like_llama_cpp("/w/q4.gguf"), "llama.cpp b7000-abc1234, weights /w/q4.gguf"),
        (like_vllm({"not": "text"}, version=7), "vLLM"),
        ({}, ""),
    ],
    ids=["vllm", "sglang", "an older sglang", "llama.cpp", "nonsense", "silent"],
)
def test_a_run_records_what_its_server_says(cli, serve, server, line):
    cli.run(cli.sums(2), serve(right, **server))
    assert build_of(cli) == line


def test_no_secret_of_the_server_is_stored(cli, serve):
    weights = "s3://me:hunter2pass@bucket/k3?X-Amz-Signature=deadbeef"
    settings = {"api_key": "servers-own-key", "launch_command": "--api-key servers-own-key"}
    cli.run(cli.sums(1), serve(right, **like_sglang(weights, **settings)))
    assert build_of(cli) == "SGLang 0.5.9, weights s3://bucket/k3"
    for secret in (b"hunter2pass", b"deadbeef", b"servers-own-key"):
        assert secret not in cli.stored_bytes()


def test_a_page_that_hangs_costs_little_and_loses_only_its_own_facts():
    async def get(path):
        if path == "models":
            return {"data": like_vllm("/w/bf16")["models"]}
        return await asyncio.sleep(60)

    started = time.monotonic()
    assert str(asyncio.run(read_build(get, MODEL))) == "vLLM, weights /w/bf16"
    assert time.monotonic() - started < 10


def test_another_endpoint_on_a_finished_folder_is_named_beside_the_first(cli, serve):
    bf16, fp4 = serve(right), serve(right)
    endpoints = {"bf16": {"base_url": bf16.url}}
    cli.write("evalkit.yaml", {"endpoints": endpoints})
    cli.run(cli.sums(4), None)
    assert CHANGED not in cli.run("sums.yaml", None).err
    cli.write("evalkit.yaml", {"endpoints": endpoints | {"fp4": {"base_url": fp4.url}}})
    result = cli.run("sums.yaml", None, "--endpoint", "fp4")
    assert f"Before: bf16 at {bf16.url}\n  Now: fp4 at {fp4.url}" in result.err
    assert (result.row["reused"], fp4.requests, mixture_in(result.row)) == (4, [], None)
    assert build_of(cli) == "bf16"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (like_vllm("/w/bf16"), like_vllm("/w/fp4")),
        (like_sglang("/w/bf16"), like_sglang("/w/bf16", quantization="fp4")),
    ],
    ids=["weights", "quantization"],
)
def test_another_build_behind_the_same_url_is_a_footnote(cli, serve, before, after):
    cli.run(cli.sums(5), first := serve(right, **before), "--limit", 3)
    first.close()
    result = cli.run("sums.yaml", serve(right, port=port_of(first), **after))
    assert result.err.count(CHANGED) == 1
    most, fewest = mixture_in(result.row).split("; ")
    assert most.startswith("3 trials from") and most.endswith("/w/bf16")
    assert fewest.startswith("2 trials from") and fewest.endswith("fp4")
    assert mixture_in(result.row) in cli("table", "run").out


@pytest.mark.parametrize(
    ("outcome", "reply"),
    [
        ("timed_out", Reply(reasoning="So", lingers=30, rambles=True)),
        ("overflow", Refusal(400, "This model's maximum context length is 8 tokens.")),
    ],
    ids=["out of time", "overflow"],
)
def test_a_build_that_finishes_no_reply_still_owns_its_zeros(cli, serve, outcome, reply):
    cli.run(cli.sums(3, timeout=1), serve(right, **like_vllm("/w/bf16")), "--limit", 2)
    row = cli.run("sums.yaml", serve(lambda _: reply, **like_vllm("/w/fp4"))).row
    bf16, fp4 = (f"vLLM 0.21.0, weights /w/{it}" for it in ("bf16", "fp4"))
    assert (row[outcome], mixture_in(row)) == (1, f"2 trials from {bf16}; 1 trial from {fp4}")
    exported = {(it["grade"], it["build"]) for it in cli("export", "run").lines}
    assert exported == {(1, bf16), (0, fp4)}


def test_a_server_that_moves_or_says_less_has_not_changed(cli, serve):
    cli.run(cli.sums(4), first := serve(right, **like_vllm("/w/bf16")), "--limit", 2)
    result = cli.run("sums.yaml", serve(right))
    assert CHANGED not in result.err and mixture_in(result.row) is None
    assert f"holds trials from {first.url}" in result.err


def test_a_server_that_comes_back_with_other_weights_is_noticed(cli, serve):
    def restarts_at_the_third_call(asked):
        if asked.number != 2:
            return right(asked)
        server.models[0]["root"] = "/w/fp4"
        return Reply(is_reset=True)

    server = serve(restarts_at_the_third_call, **like_vllm("/w/bf16"))
    result = cli.run(cli.sums(5), server, "-n", 1)
    assert CHANGED in result.err
    assert mixture_in(result.row) == (
        "3 trials from vLLM 0.21.0, weights /w/fp4; 2 trials from vLLM 0.21.0, weights /w/bf16"
    )


@pytest.mark.parametrize(("prefix", "is_mixed"), [("vllm-0.21.0-tp8-", True), ("fp_", False)])
def test_vllms_fingerprint_counts_and_a_hosted_one_does_not(cli, serve, prefix, is_mixed):
    result = cli.run(cli.sums(4), serve(stamped(lambda asked: f"{prefix}{asked.number % 2}")))
    assert (CHANGED in result.err, bool(mixture_in(result.row))) == (is_mixed, is_mixed)


def test_replicas_of_different_builds_are_a_footnote(cli, serve):
    servers = [serve(lambda a: Reply(right(a), silence=0.2), **like_vllm(it)) for it in "ab"]
    mixture = mixture_in(cli.run(cli.sums(8), servers[0], "--base-url", servers[1].url).row)
    for weights, server in zip("ab", servers, strict=True):
        assert f"{len(server.requests)} trials from vLLM 0.21.0, weights {weights}" in mixture


def test_merged_shards_of_two_builds_are_a_footnote_until_one_build_redoes_its_part(cli, serve):
    bf16, fp4 = (serve(right, **like_vllm(it)) for it in ("/w/bf16", "/w/fp4"))
    cli.run(cli.sums(2), bf16, "--shard", "1/2", "-o", "one")
    cli.run("sums.yaml", fp4, "--shard", "2/2", "-o", "two")
    mixture = mixture_in(cli("merge", "one", "two", "-o", "run", "--json").row)
    assert "1 trial from vLLM 0.21.0, weights /w/bf16" in mixture and "/w/fp4" in mixture
    [of_fp4] = cli("export", "two").lines
    assert mixture_in(cli.run("sums.yaml", bf16, "--redo", f"sums/{of_fp4['task']}").row) is None


def test_a_stored_deviation_follows_a_change_in_the_rows_protocol(cli, serve):
    def deviations(temperature):
        suite = cli.sums(1, sampling={"temperature": temperature})
        return cli.run(suite, server, "--temperature", 0.3).row["deviations"]

    server = serve(right)
    assert deviations(1.0) == [{"setting": "temperature", "expected": 1.0, "actual": 0.3}]
    assert deviations(0.6) == [{"setting": "temperature", "expected": 0.6, "actual": 0.3}]
    assert deviations(0.3) == []
