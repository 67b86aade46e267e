"""A real LiteLLM proxy between evalkit and scripted providers that check their signatures."""

import pytest

from tests.servers.front_ends import FrontEnds
from tests.servers.runs import STEPS, deviations, run, two_step_task
from tests.support.providers import Claude, Gpt
from tests.support.server import ScriptedServer, bash

pytestmark = pytest.mark.servers

KEY = "sk-master-0123456789abcdef"


def script(asked):
    return bash(STEPS[asked.turn], content="Next.") if asked.turn < len(STEPS) else "Done."


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """Its URL, and the servers behind it. It takes long to start, so the tests share it."""
    front_ends = FrontEnds(tmp_path_factory.mktemp("litellm"))
    servers = {"claude": ScriptedServer(None), "gpt": ScriptedServer(None)}
    models = {
        "claude": {
            "model": "anthropic/claude-opus-5-5",
            "api_base": servers["claude"].url.removesuffix("/v1"),
            "api_key": "unused",
        },
        "gpt": {"model": "openai/gpt-6-sol", "api_base": servers["gpt"].url, "api_key": "unused"},
    }
    try:
        yield front_ends.litellm(models, KEY), servers
    finally:
        front_ends.close()
        for server in servers.values():
            server.close()


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("model", ["claude", "gpt"])
def test_a_conversation_with_tools_survives_the_round_trip(cli, proxy, model, api):
    url, servers = proxy
    server = servers[model]
    # When LiteLLM translates, it moves a thought that follows a text to the front.
    claude = Claude(script, interleaves=api == "anthropic")
    server.script = provider = claude if model == "claude" else Gpt(script)
    flags = ("--model", model, "--api", api, "--sandbox", "bubblewrap", "--retries", 0)
    row = run(cli, two_step_task(cli), url, *flags, EVALKIT_API_KEY=KEY, status=None).row
    assert (row["score"], provider.refusals, provider.verified) == (100, [], 1 + 2)
    assert "earlier reasoning" not in deviations(row)
    last = server.requests[-1].body
    assert last["output_config" if model == "claude" else "reasoning"]["effort"] == "max"
    usage = row["usage"]["model"]
    assert (usage["calls"], usage["completion_tokens"], usage["cached_tokens"]) == (3, 60, 300)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(
    ("model", "key", "words"),
    [("gpt", "sk-another-0123456789", "refused the API key"), ("other", KEY, "does not serve")],
)
def test_a_wrong_key_or_model_stops_the_run(cli, proxy, api, model, key, words):
    flags = ("--model", model, "--api", api)
    result = run(cli, cli.sums(3), proxy[0], *flags, EVALKIT_API_KEY=key, status=None)
    assert words in result.err
