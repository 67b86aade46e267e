"""The same questions in lm-eval and in Inspect, with every sample logged."""

import json
import os
import sys

from bench.bench import Bench, Cost

_INSPECT_TASK = """\
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import match


@task
def questions():
    fields = FieldSpec(input="question", target="answer")
    return Task(json_dataset("questions.jsonl", fields), scorer=match())
"""


def lm_eval(bench: Bench, questions: int, at_once: int) -> Cost:
    task = {
        "task": "questions",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "Answer: {{answer}}",
        "metric_list": [{"metric": "exact_match"}],
    }
    (folder := bench.folder / "lm-eval").mkdir()
    (folder / "task.yaml").write_text(json.dumps(task))
    model = f"model=instant,base_url={bench.url}/chat/completions,num_concurrent={at_once}"
    command = (
        f"--model local-chat-completions --model_args {model} --apply_chat_template "
        "--include_path lm-eval --tasks questions --log_samples --output_path lm-eval/out"
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "cache")}
    return _whole(bench, questions, os.environ.get("LM_EVAL", "lm_eval"), command, offline)


def inspect(bench: Bench, questions: int, at_once: int) -> Cost:
    return _whole(bench, questions, *_inspect(bench, "instant", at_once))


def inspect_streaming(bench: Bench, model: str, at_once: int) -> Cost:
    program, command, variables = _inspect(bench, model, at_once)
    return bench.measure(program, *command.split(), "-M", "stream=true", **variables)


def _inspect(bench: Bench, model: str, at_once: int) -> tuple[str, str, dict[str, str]]:
    (bench.folder / "task.py").write_text(_INSPECT_TASK)
    command = (
        f"eval task.py --model openai-api/local/{model} --max-connections {at_once} --display none"
    )
    variables = {"LOCAL_BASE_URL": bench.url, "LOCAL_API_KEY": "none"}
    return os.environ.get("INSPECT", "inspect"), command, variables


def _whole(
    bench: Bench, questions: int, program: str, command: str, variables: dict[str, str]
) -> Cost:
    bench.requests()
    cost = bench.measure(program, *command.split(), **variables)
    if (asked := len(bench.requests())) != questions:
        sys.exit(f"{program} made {asked} requests, not {questions}.")
    return cost
