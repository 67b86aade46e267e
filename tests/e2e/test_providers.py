"""Whole runs on other providers' APIs, as the model under test and as judges."""

import json

import pytest

from tests.doctor.deployment import Deployment
from tests.support.agents import finish, shell
from tests.support.cli import right
from tests.support.official_types import check_messages, check_responses
from tests.support.providers import BOUND, SIGNERS, Claude, Gpt
from tests.support.server import Call, Refusal, Reply
from tests.support.tasks import write_task

KEY = "sk-canary-0123456789abcdef"
DEFAULT = "the server's default"
STEPS = ["echo 20 > /tmp/first", "expr $(cat /tmp/first) + 22 > /tmp/done"]
CHECKS = {"anthropic": check_messages, "responses": check_responses, "chat": lambda body: None}
ENDPOINTS = {
    "anthropic": {"model": "claude-opus-5-5", "provider": "anthropic"},
    "responses": {"model": "gpt-6-sol", "provider": "openai"},
    "chat": {"model": "gemini-3.1-pro-preview", "provider": "gemini"},
}


def configure(cli, api, server):
    path = cli.folder / "evalkit.yaml"
    endpoints = {"endpoints": {"default": ENDPOINTS[api] | {"base_url": server.url}}}
    earlier = path.read_text() if path.exists() else ""
    path.write_text(earlier + cli.write("endpoints.yaml", endpoints).read_text())


def deviations(row):
    return {it["setting"]: (it["expected"], it["actual"]) for it in row["deviations"]}


def fetching(cli, **harness):
    """A row whose tool answers at once, since it is asked for no page that could be fetched."""
    return cli.sums(1, harness={"name": "tool-loop", **harness}, tools=["web_fetch"])


def fetch(asked):
    return Reply(f"I have {KEY}.", f"The key is {KEY}.", [Call("web_fetch", {"url": "none"})])


def test_the_tool_loop_carries_claudes_thoughts_and_stores_them_without_the_key(cli, serve):
    claude = Claude(lambda asked: fetch(asked) if asked.turn < 2 else right(asked))
    configure(cli, "anthropic", server := serve(claude))
    row = cli.run(fetching(cli), None, EVALKIT_API_KEY=KEY).row
    assert (row["score"], claude.verified, claude.refusals) == (100, 1 + 2, [])
    assert deviations(row) == {"top_p": (0.95, DEFAULT), "max_tokens": (131_072, 128_000)}
    assert server.requests[0].headers["x-api-key"] == KEY
    assert row["usage"]["model"]["reasoning_tokens"] == 3 * 12
    stored = cli.stored_bytes()
    assert (b"opaque1==" in stored, KEY.encode() in stored) == (True, False)
    refusal = cli.run(fetching(cli), None, "--api", "chat", status=2).err
    assert "made with other settings" in refusal


def test_thoughts_that_a_compaction_has_voided_are_left_out_as_a_deviation(cli, serve):
    def script(asked):
        if asked.body.get("tool_choice") == {"type": "none"}:
            return "My notes"
        if "My notes" in asked.prompt:
            return right(asked) if asked.turn == 3 else fetch(asked)
        return Refusal(400, "prompt is too long") if asked.turn == 2 else fetch(asked)

    server = serve(claude := Claude(script))
    row = cli.run(fetching(cli, compact_at=10_000), server, "--api", "anthropic").row
    assert (row["score"], claude.refusals) == (100, [BOUND])
    assert list(deviations(row)) == ["earlier reasoning"]
    turns = [it["content"] for it in server.requests[-1].messages if it["role"] == "assistant"]
    assert [blocks[0]["type"] for blocks in turns] == ["text", "thinking", "thinking"]


def test_runs_on_two_apis_can_be_compared(cli, serve):
    cli.run(cli.sums(2), serve(right))
    cli.run(cli.sums(2), serve(Gpt(right)), "--api", "responses", "-o", "other")
    row = cli("compare", "run", "other", "--json").row
    assert (row["difference"], row["deviations"]) == (0, [])


def test_a_judge_goes_on_without_the_temperature_that_it_refuses(cli, serve):
    def judge(asked):
        if "temperature" in asked.body and asked.body["model"] == "thinker":
            return Refusal(400, "'temperature' is not supported with this model.")
        return json.dumps({"reasoning": "It is.", "correct": True})

    suite = cli.sums(2, grader={"type": "judge", "sampling": {"temperature": 0}})
    model, url = serve(right), serve(Gpt(judge, check_responses)).url
    flags = ("--judge-base-url", url, "--judge-api", "responses", "--judge-model")
    for _ in ("run", "resumed"):
        row = cli.run(suite, model, *flags, "thinker").row
        expected = {"temperature of the judge thinker": (0, DEFAULT)}
        assert (row["score"], deviations(row)) == (100, expected)
    cli("regrade", "run", *flags, "other")
    assert deviations(cli.run(suite, model, *flags, "other").row) == {}


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_doctor_passes_a_sound_provider(cli, serve, api):
    def script(asked):
        if "enter_code" in asked.tools:
            return (
                Reply("Done.") if asked.turn else Reply(calls=[Call("enter_code", {"code": 449})])
            )
        return Deployment().reply(asked, "")

    server = serve(SIGNERS[api](script), models=["m"])
    skips = ("--skip", "sandbox,disk,context_window")
    checks = cli("doctor", "--base-url", server.url, "--api", api, "-m", "m", "--json", *skips).json
    verdicts = [it["verdict"] for it in checks["checks"]]
    assert verdicts == ["ok"] * 11 + ["skipped"] * 10


def test_doctor_leads_from_claudes_chat_api_to_its_own(cli, serve):
    server = serve(lambda asked: "391", models=["claude-opus-5-5"])
    configure(cli, "anthropic", server)
    skips = ("--skip", "sandbox,disk,context_window")
    report = cli("doctor", "--api", "chat", "--json", *skips, status=1).json
    checks = {it["id"]: it for it in report["checks"]}
    for name in ("effort", "reasoning", "reasoning_replay"):
        assert checks[name]["verdict"] == "fault"
        assert "api: anthropic" in checks[name]["fix"]


def test_a_run_on_claudes_chat_api_is_told_once_that_its_effort_is_ignored(cli, serve):
    configure(cli, "anthropic", serve(right))
    result = cli.run(cli.sums(3), None, "--api", "chat")
    assert result.err.count("ignores the reasoning effort on this API. Set `api: anthropic`") == 1
    assert deviations(result.row)["reasoning_effort"][1].startswith("ignored")


def _programs():
    """Each of the gateway's dialects, on each kind of signature."""
    for program in ("claude-code", "codex", "kimi-code"):
        for api in SIGNERS:
            is_quick = (program, api) == ("claude-code", "anthropic")
            yield pytest.param(program, api, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.usefixtures("agents")
@pytest.mark.parametrize(("program", "api"), list(_programs()))
def test_signed_reasoning_survives_a_real_agent_program(cli, serve, program, api):
    def script(asked):
        if asked.tools and asked.turn < len(STEPS):
            return shell(asked, STEPS[asked.turn], content="Next." if asked.turn else "")
        return finish(asked)

    provider = SIGNERS[api](script, CHECKS[api])
    configure(cli, api, serve(provider))
    offline = '[environment]\nnetwork_mode = "no-network"\n'
    row = cli.run(write_task(cli, "add", "grep -qx 42 /tmp/done", offline), None, "-a", program).row
    assert (row["score"], provider.refusals, provider.verified) == (100, [], 1 + 2)
    assert "earlier reasoning" not in deviations(row)
