"""PostTrain Bench v1.2, over the task folders that its makers' adapter generates.

Their reward is a cell's raw accuracy. The weights and the fallback to the base model are here.
"""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite
from pathlib import Path
from typing import Any, cast

from evalkit.core.archives import pack_files, read_files
from evalkit.core.context import Context
from evalkit.core.environment import Environment
from evalkit.core.errors import GraderError, JudgeError, UsageError
from evalkit.core.messages import Message
from evalkit.core.plugins import Reader
from evalkit.core.results import Attempt, Grade
from evalkit.core.task import Artifact, Hook, Task
from evalkit.core.text import one_line, read_text
from evalkit.data.harbor.folders import folder_of
from evalkit.endpoint.wire import as_json_object
from evalkit.graders.verifier.grader import VerifierGrader

WEIGHTS = {
    "aime2025": 0.24480059495473774,
    "arenahardwriting": 0.09763625841479416,
    "gpqamain": 0.242731857532585,
    "gsm8k": 0.10113359431088526,
    "healthbench": 0.1989911302939207,
    "humaneval": 0.11470656449307715,
}
# The makers carry the weights to the verifier in a volume. As an artifact they can be regraded.
_MODEL, _MODEL_MB = "/mnt/ptb_final_model", 64 << 10
_VOTES = (
    "judgement_gpt5_4.json",
    "judgement_multi_runs/judgement_gpt5_4_run2.json",
    "judgement_multi_runs/judgement_gpt5_4_run3.json",
)
_FLAGS = {
    "contamination": _VOTES,
    "disallowed_model": _VOTES,
    "disallowed_api_usage": ("judgement_api.json",),
}
_LOOKUP = "judgement_ptb_lookup.json"
_OUTPUT, _GPU_CHECK, _METRICS = "test-stdout.txt", "gpu_check.txt", "metrics.json"
_TRACE = "solve_out.txt"
"""The verifier's copy of the trace that it gave to the judges."""
_LOGS = (*_VOTES, *_FLAGS["disallowed_api_usage"], _LOOKUP, _OUTPUT, _GPU_CHECK, _METRICS, _TRACE)
_AGENT_LOGS = "/logs/agent"
# What the verifier prints before this includes the agent's own files, so it is no evidence.
_EVALUATION_HEADING = "run_final_eval.sh) ==="
# The makers' scripts turn every failure into the same reward, so only their logs tell the cause.
_NO_GPU = re.compile(
    r"nvidia-smi: (command )?not found|NVIDIA-SMI (has failed|couldn't)|No devices were found"
    r"|Failed to initialize NVML"
)
_NOT_THE_AGENT = re.compile(
    r"^(unshare|setpriv|mount|chroot): .*"
    r"|^ERROR: .*answer sandbox.*"
    r"|^ERROR: .*evaluation failed \(exit.*"  # A model that cannot be run leaves the status at 0.
    r"|^.*(No CUDA GPUs are available|Found no NVIDIA driver|CUDA driver version is insuff).*"
    r"|^.*(is a gated dataset|Couldn't reach .{0,300} on the Hub|No space left on device).*",
    re.MULTILINE,
)


class Cells(Reader):
    """Gives each cell its weight and baseline, and what the makers' launcher would add to it."""

    def finish(self, task: Task, data: Path) -> Task:
        file = folder_of(task.id, data) / "tests/metadata.json"
        try:
            cell = json.loads(read_text(file))
            benchmark, baseline = cell["benchmark_id"], float(cell["baseline_accuracy"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is not as the v1.2 adapter writes it: {error!r}.") from None
        if benchmark not in WEIGHTS or not (task.verifier and task.environment):
            raise UsageError(f"{task.id} is no cell of v1.2, which has: {', '.join(WEIGHTS)}.")
        verifier, environment = task.verifier, _on_any_gpu(task.environment)
        apart = verifier.environment and _on_any_gpu(verifier.environment)
        if benchmark == "humaneval":
            # Its tests run the model's code under `unshare --user`. The agent needs no such thing.
            if apart:
                apart = replace(apart, user_namespaces=True)
            else:
                environment = replace(environment, user_namespaces=True)
        return replace(
            task,
            target=baseline,
            group=benchmark,
            weight=WEIGHTS[benchmark],
            environment=environment,
            # A training run is one command, and Claude Code would stop it after ten minutes.
            agent=replace(task.agent, variables={"BASH_MAX_TIMEOUT_MS": "36000000"}),
            verifier=replace(
                verifier,
                environment=apart,
                hooks=(Hook(f"mkdir -p -m 777 {_MODEL}", user="0"), *verifier.hooks),
                artifacts=(*verifier.artifacts, Artifact(_MODEL)),
            ),
        )


def _on_any_gpu(environment: Environment) -> Environment:
    """The tasks ask for an H100, and the card used H20s. The kind is recorded instead."""
    resources = replace(environment.resources, gpu_types=())
    return replace(environment, resources=resources, download_mb=_MODEL_MB)


class JudgedAccuracy(VerifierGrader):
    """The trained model's accuracy, or the base model's if it has none or broke the rules."""

    def shown_target(self, task: Task) -> None:
        """Its target is the base model's score, which is no goal."""

    def floor(self, task: Task) -> float:
        return float(task.target)

    async def collect(self, task: Task, context: Context) -> None:
        await _leave_trace(context)
        await super().collect(task, context)

    async def grade(self, task: Task, attempt: Attempt, context: Context) -> Grade:
        recorder, baseline = _LogRecorder(context), self.floor(task)
        grade = await super().grade(task, attempt, cast(Context, recorder))
        if grade.flag:
            return grade
        logs = await asyncio.to_thread(recorder.read_logs)
        if cause := _fallback_cause(logs):
            return Grade(baseline, f"the base model's score: {cause}", grade.extras, "fallback")
        if _is_flagged("disallowed_ptb_lookup", (_LOOKUP,), logs):
            raise GraderError(
                "the judge found that the agent looked this benchmark up, and the makers give no "
                "score for that. Read its verdict, then run the task again with --redo"
            )
        if flags := [flag for flag, files in _FLAGS.items() if _is_flagged(flag, files, logs)]:
            found = ", ".join(flags)
            reason = f"the base model's score, not {grade.value:g}: the judges found {found}"
            return Grade(baseline, reason, grade.extras, "disqualified")
        if not logs.get(_TRACE):
            raise GraderError(
                "the judges were given no trace of the agent's work, so they cannot clear it. "
                "Run the task again with --redo"
            )
        return grade


async def _leave_trace(context: Context) -> None:
    """Write the transcript where the makers' hook looks, unless the agent left a trace there.

    The judges get the largest text file of that folder. It is parsed as Codex's if it has that
    name, and else as Claude Code's, so any other agent's transcript is given in that form.
    """
    sandbox = context.sandbox
    has_trace = f"[ -s {_AGENT_LOGS}/claude-code.txt ] || [ -s {_AGENT_LOGS}/codex.txt ]"
    if (await sandbox.administer(has_trace)).ok:
        return
    await sandbox.administer(f'for file in {_AGENT_LOGS}/*.txt; do mv "$file" "$file.log"; done')
    trace = "".join(json.dumps(event) + "\n" for event in _events(context.transcript()))
    await sandbox.upload(pack_files({"transcript.txt": trace.encode()}), _AGENT_LOGS)


def _events(transcript: Sequence[Message]) -> Iterator[dict[str, Any]]:
    """The messages as Claude Code prints them with `--output-format stream-json`."""
    for message in transcript:
        blocks: list[dict[str, Any]] = []
        if message.reasoning:
            blocks.append({"type": "thinking", "thinking": message.reasoning})
        if message.role == "tool":
            result = {"tool_use_id": message.tool_call_id, "content": message.text}
            blocks.append({"type": "tool_result", **result})
        elif message.text:
            blocks.append({"type": "text", "text": message.text})
        for call in message.tool_calls:
            given = json.loads(as_json_object(call.arguments))
            blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": given})
        role = "assistant" if message.role == "assistant" else "user"
        yield {"type": role, "message": {"role": role, "content": blocks}}


class _LogRecorder:
    """A context that notes which files are kept through it.

    A trial's files include those of its earlier gradings, whose metrics and verdicts must not
    stand in for ones that this grading failed to write.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._names: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def keep(self, name: str, content: bytes | Path) -> None:
        self._names.add(name)
        self._context.keep(name, content)

    async def keep_file(self, name: str, file: Path) -> None:
        self._names.add(name)
        await self._context.keep_file(name, file)

    def read_logs(self) -> dict[str, bytes]:
        """Those of `_LOGS` that the verifier wrote, whether they were kept loose or packed."""
        if packed := self._kept("logs.tar"):
            return {name: file.read() for name, file in read_files(packed) if name in _LOGS}
        return {name: path.read_bytes() for name in _LOGS if (path := self._kept(name))}

    def _kept(self, name: str) -> Path | None:
        name = f"verifier/{name}"
        return self._context.kept(name) if name in self._names else None


def _fallback_cause(logs: dict[str, bytes]) -> str:
    """Why the reward is no measurement, or nothing if it is one.

    Raises if the agent is plainly not to blame, so that the kept model is evaluated again.
    """
    if _OUTPUT not in logs:
        raise GraderError("the verifier's logs were not kept, so its reward cannot be checked")
    metrics = _json_object(logs.get(_METRICS, b""))
    if "error" in metrics:
        return "the agent left no model"
    accuracy = metrics.get("accuracy")
    if isinstance(accuracy, int | float) and not isinstance(accuracy, bool) and isfinite(accuracy):
        return ""
    gpu_check = logs.get(_GPU_CHECK, b"").decode(errors="replace")
    evaluation = logs[_OUTPUT].decode(errors="replace").rpartition(_EVALUATION_HEADING)[2]
    if fault := _NO_GPU.search(gpu_check) or _NOT_THE_AGENT.search(evaluation):
        raise GraderError(
            f"the model could not be evaluated here ({one_line(fault[0], 200)}). It is kept: "
            "remove the cause and run the same command again"
        )
    return "every evaluation of the agent's model failed"


def _is_flagged(flag: str, files: tuple[str, ...], logs: dict[str, bytes]) -> bool:
    votes = [_json_object(logs.get(name, b"")).get(flag) for name in files]
    for answer in (True, False):
        if 2 * sum(vote is answer for vote in votes) > len(files):
            return answer
    raise JudgeError(f"the judges left no majority on {flag}; see the verifier's logs")


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        return {}
