"""vLLM's own validation and K3 renderer see every request before a scripted model does."""

import io
import json

import pytest
from PIL import Image

from tests.doctor.thorough import CHECKS, Thorough
from tests.servers import k3
from tests.servers.front_ends import MODEL, ask
from tests.servers.runs import STEPS, THOUGHTS, deviations, examine, run, two_step_task
from tests.support.agents import finish, shell
from tests.support.cli import right
from tests.support.server import Raw

pytestmark = pytest.mark.servers


@pytest.fixture
def vllm(front_ends, engine):
    """Gives an engine with the `prompts` that vLLM rendered, and its `refusals`."""

    def start(script, window, is_listed=True):
        url = front_ends.vllm(window)

        def validated(asked):
            status, text = ask(f"{url}/chat/completions/render", asked.body)
            if status != 200:
                server.refusals.append(json.loads(text)["error"]["param"])
                return Raw(text.encode(), status, "application/json")
            server.prompts.append(k3.text_of_tokens(json.loads(text)["token_ids"]))
            return script(asked)

        listing = json.loads(ask(f"{url}/models")[1])["data"]
        server = engine(validated, models=listing if is_listed else [MODEL])
        server.prompts, server.refusals = [], []
        return server

    return start


def stepping(asked):
    thought = {"reasoning": f"thought {asked.turn}", "reasoning_field": "reasoning"}
    if asked.tools and asked.turn < len(STEPS):
        return shell(asked, STEPS[asked.turn], **thought)
    return finish(asked, **thought)


@pytest.mark.usefixtures("agents")
@pytest.mark.parametrize("harness", ["tool-loop", "claude-code", "codex", "kimi-code"])
def test_an_agents_requests_are_accepted_with_their_reasoning(cli, vllm, harness):
    server = vllm(stepping, 1_048_576)
    row = run(cli, two_step_task(cli), server.url, "-a", harness).row
    assert (row["score"], row["incidents"], server.refusals) == (100, {}, [])
    assert k3.inside("think", server.prompts[-1]) == THOUGHTS
    assert set(STEPS) <= set(k3.inside("argument", server.prompts[-1]))
    assert all("thinking_effort=max" in prompt for prompt in server.prompts)


def test_an_image_is_accepted(cli, vllm):
    picture = io.BytesIO()
    Image.new("RGB", (56, 56), "red").save(picture, "PNG")
    cli.write("red.png", picture.getvalue())
    server = vllm(right, 1_048_576)
    assert run(cli, cli.sums(1, images="red.png"), server.url).row["score"] == 100
    assert server.refusals == [] and "<|media_pad|>" in server.prompts[0]


def test_the_thorough_checks_send_nothing_that_is_refused(cli, vllm):
    server = vllm(Thorough(), 1_048_576)
    flags = ("--expect", "long_stream=1s", "--expect", "long_prompt=50000")
    checks = examine(cli, server.url, CHECKS, *flags)
    assert {checks[name]["verdict"] for name in CHECKS} == {"ok"} and server.refusals == []


@pytest.mark.parametrize("is_listed", [True, False])
def test_only_a_prompt_that_is_too_long_by_itself_overflows(cli, vllm, is_listed):
    """A byte is a token here, and the template adds under 400."""
    server, benchmark = vllm(right, 4096, is_listed), cli.sums()
    paddings = enumerate((0, 3500, 4096, 20_000))
    rows = [{"id": n, "question": f"{'x' * size} {n} + 1", "answer": n + 1} for n, size in paddings]
    cli.write("sums.jsonl", rows)
    row = run(cli, benchmark, server.url).row
    assert (row["score"], row["graded"], row["errors"], row["incidents"]) == (50, 4, 0, {})
    assert deviations(row)["context_window"] == 4096
    assert set(server.refusals) == {"max_completion_tokens", "input_tokens"}


def test_a_wrong_model_or_effort_stops_the_run(cli, vllm):
    url, benchmark = vllm(right, 1_048_576).url, cli.sums(2)
    for flags, said in (
        (("-m", "other"), "does not serve the model 'other'"),
        (("--reasoning-effort", "xhigh"), "rejected the setting reasoning_effort"),
    ):
        result = cli("run", "-s", benchmark, "--base-url", url, *flags, status=None)
        assert result.status != 0 and said in result.err
