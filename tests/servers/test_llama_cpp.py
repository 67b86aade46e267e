"""llama.cpp's server with SmolLM2's real weights. Nothing here is scripted."""

import pytest

from tests.servers.runs import deviations, examine, run

pytestmark = pytest.mark.servers
GREEDY = ("--temperature", 0)


def questions(cli, *texts):
    benchmark = cli.sums()
    rows = [{"id": n, "question": text, "answer": "42"} for n, text in enumerate(texts)]
    cli.write("sums.jsonl", rows)
    return benchmark


def test_a_run_grades_an_answer_and_an_overflow(cli, front_ends):
    benchmark = questions(cli, "What is 12 + 30?", "word " * 600)
    row = run(cli, benchmark, front_ends.llama_cpp(512), *GREEDY).row
    assert (row["score"], row["graded"], row["errors"], row["incidents"]) == (50, 2, 0, {})
    assert deviations(row)["context_window"] == 512
    assert row["usage"]["model"]["calls"] == 1
    [column] = cli("table", "run", "--published", "none", "--format", "json").json["columns"]
    assert column["build"].startswith("llama.cpp b") and "smollm2.gguf" in column["build"]


def test_a_reply_that_runs_into_the_window_is_truncated(cli, front_ends):
    benchmark = questions(cli, "word " * 460 + "Tell a long story.")
    row = run(cli, benchmark, front_ends.llama_cpp(512, "--ignore-eos"), *GREEDY).row
    usage = row["usage"]["model"]
    assert (row["score"], row["truncated"], deviations(row)["context_window"]) == (0, 1, 512)
    assert usage["prompt_tokens"] + usage["completion_tokens"] == 512


def test_the_doctor_finds_its_window_and_which_format_it_enforces(cli, front_ends):
    """This release answers in prose to `json_object` without a schema."""
    names = ("model", "usage", "long_stream", "context_window", "response_format")
    url, flags = front_ends.llama_cpp(2048), (*GREEDY, "--expect", "long_stream=3s")
    checks = examine(cli, url, names, *flags, "--max-tokens", 200, status=1)
    assert [checks[name]["verdict"] for name in names] == ["ok", "ok", "ok", "fault", "fault"]
    assert checks["context_window"]["measured"] == {"tokens": 2048}
    assert "is not JSON; `json_schema`: obeyed" in checks["response_format"]["detail"]
