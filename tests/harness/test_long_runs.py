"""Compaction, the step limit and the forced answer."""

import pytest

from tests.support.server import Call, Refusal, Reply


def row(cli, **options):
    return cli.sums(1, harness={"name": "tool-loop", **options}, tools=["web_fetch"])


def step(asked, **details):
    call = Call("web_fetch", {"url": "ftp://nowhere"}, f"id{asked.number}")
    return Reply(reasoning=f"Thought for id{asked.number}", calls=[call], **details)


def test_five_hundred_steps_keep_calls_paired_and_reasoning_whole(cli, serve):
    def model(asked):
        for before, message in zip(asked.messages, asked.messages[1:], strict=False):
            if message["role"] == "tool" or before.get("tool_calls"):
                assert message["tool_call_id"] == before["tool_calls"][0]["id"]
                assert before["reasoning_content"] == f"Thought for {message['tool_call_id']}"
        assert asked.messages[0]["content"] == "0 + 1" and len(asked.messages) < 110
        if asked.body.get("tool_choice") == "none":
            is_last = "final answer now" in asked.messages[-1]["content"]
            return "Answer: 1" if is_last else f"Notes {asked.number}"
        return step(
            asked, usage={"prompt_tokens": 100 * len(asked.messages), "completion_tokens": 9}
        )

    server = serve(model)
    result = cli.run(row(cli, max_steps=500, compact_at=10_000, force_answer=True), server).row
    assert (result["score"], result["step_limit"]) == (100, 1)
    assert sum("tool_choice" not in asked.body for asked in server.requests) == 500
    summaries = [asked.number for asked in server.requests if "tool_choice" in asked.body][:-1]
    assert len(summaries) >= 9
    assert server.requests[-1].messages[1]["content"].endswith(f"Notes {summaries[-1]}")
    assert len(cli.stored_bytes()) < 500 * 1400, "a step stores two messages and two short records"


def test_an_overflow_is_met_by_compaction(cli, serve):
    """Reported elsewhere: an overflow in new words is not recognised.

    https://github.com/NVIDIA-NeMo/Evaluator/pull/1101
    """

    def model(asked):
        if "tool_choice" in asked.body:
            return "My notes"
        if "My notes" in asked.prompt:
            return "Answer: 1"
        return Refusal(400, "prompt is too long") if asked.turn == 3 else step(asked)

    result = cli.run(row(cli, compact_at=10_000), serve(model)).row
    assert (result["score"], result["overflow"]) == (100, 0)


@pytest.mark.parametrize("parses", [True, False])
def test_notes_and_an_answer_are_had_from_a_server_that_ignores_tool_choice(cli, serve, parses):
    def model(asked):
        if "tool_choice" in asked.body and not parses:
            return '<|open|>tools<|sep|><|open|>call tool="web_fetch" index="1"<|sep|>'
        if asked.tools:
            return step(asked, usage={"prompt_tokens": 100 * asked.turn, "completion_tokens": 1})
        if "final answer now" in asked.prompt:
            return "Answer: 1" if "It is one" in asked.prompt else "I have forgotten."
        return "It is one"

    result = cli.run(row(cli, max_steps=4, compact_at=200, force_answer=True), serve(model)).row
    assert (result["score"], result["step_limit"]) == (100, 1)


def test_earlier_turns_are_not_cleared_for_empty_notes(cli, serve):
    def model(asked):
        if "tool_choice" in asked.body:
            return ""
        return "Answer: 1" if asked.turn == 3 else step(asked)

    assert cli.run(row(cli, max_steps=5, compact_at=1), serve(model)).row["score"] == 100
