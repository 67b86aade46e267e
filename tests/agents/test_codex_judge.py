"""A verifier that runs real Codex 0.144.5 reaches the row's judge."""

import pytest

from tests.support.agents import following
from tests.support.codex import START, calling, running
from tests.support.judge_images import codex_image
from tests.support.server import Call, Reply
from tests.support.tasks import write_task

APPROVE = "id -un > approved"
KEYED = '[verifier.env]\nCODEX_API_KEY = "${OPENAI_API_KEY}"\n'


@pytest.fixture
def score(cli, agents, serve):
    """Of a task that passes if the judge has run `APPROVE`, and if Codex met no error."""

    def run(judge, options=""):
        test = f"""#!/bin/bash
        {START}
        judge {options} 'Is the work sound?' > /logs/verifier/codex.txt
        grep -q '"type":"error"' /logs/verifier/codex.txt && rm approved
        grep -cx nobody approved > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt
        """
        toml = f'[environment]\ndocker_image = "{codex_image()}"\nallow_internet = false\n{KEYED}'
        benchmark = write_task(cli, "judged", toml=toml, **{"tests/test.sh": test})
        flags = ("-a", "nop", "--judge-model", "referee", "--judge-base-url", judge.url)
        return cli.run(benchmark, None, *flags).row["score"]

    return run


def test_the_judge_runs_commands_and_is_told_that_it_cannot_search(score, serve):
    replies = [calling("web__run", {"search_query": [{"q": "it"}]}), running(APPROVE), "Sound."]
    judge = serve(lambda asked: replies[asked.turn])
    assert score(judge) == 100
    first, second, _ = judge.requests
    assert (first.body["model"], "Is the work sound?" in first.prompt) == ("referee", True)
    assert "Web search is not available" in second.results[0]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--disable remote_compaction_v2"])
def test_a_judge_that_fills_its_window_goes_on_from_its_own_summary(score, serve, options):
    nearly_full = {"prompt_tokens": 360_000, "completion_tokens": 5}  # Codex assumes 372,000.
    replies = [running("echo clue-$((6*7))", usage=nearly_full), "I saw 42.", running(APPROVE), "."]
    judge = serve(lambda asked: replies[asked.number])
    assert score(judge, options) == 100
    _, summing_up, resumed, _ = judge.requests
    assert ("clue-42" in summing_up.results[0], summing_up.body["tool_choice"]) == (True, "none")
    assert "Is the work sound?" in resumed.prompt and "I saw 42." in resumed.prompt
    assert resumed.results == []


def test_the_judge_can_hand_work_to_a_helper(score, serve):
    order = {"task_name": "helper", "message": "Sign it off.", "fork_turns": "none"}
    calls = [Call("collaboration__spawn_agent", order), Call("collaboration__wait_agent", {})]

    def script(asked):
        if "Is the work sound?" in asked.prompt:
            return Reply(calls=[calls[asked.turn]]) if asked.turn < 2 else "Sound."
        assert "Sign it off." in asked.prompt
        return "Signed." if asked.turn else running(APPROVE)

    judge = serve(script)
    assert score(judge) == 100
    assert "Signed." in judge.requests[-1].prompt


def test_codex_as_the_agent_keeps_its_model_while_it_is_lent_a_judge(cli, agents, serve):
    toml = '[environment.env]\nOPENAI_API_KEY = "${OPENAI_API_KEY}"\n' + KEYED
    benchmark = write_task(cli, "lent", toml=toml)
    model = serve(following("grep -q openai_base_url /etc/codex/config.toml && touch /tmp/done"))
    judge = serve(lambda asked: "Wrong door.")
    flags = ("-a", "codex", "--judge-model", "referee", "--judge-base-url", judge.url)
    assert (cli.run(benchmark, model, *flags).row["score"], judge.requests) == (100, [])
