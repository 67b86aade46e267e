"""Whether a judge tells a right answer from a wrong one."""

from evalkit.diagnosis.findings import Finding, fault, ok
from evalkit.diagnosis.probe import Probe, concluded
from evalkit.graders.judge import built_in_prompt
from evalkit.graders.judged import schema_for
from evalkit.graders.verdicts import ask_panel, read_json_verdict

_QUESTION, _TARGET = "How many days are there in three weeks?", "21"
_REPLIES = {"There are twenty-one days.": True, "There are 28 days.": False}
_FIX = (
    "Check the --judge-* options, or the judge's endpoint in evalkit.yaml. A judge must be able "
    "to write JSON, within its `max_tokens`."
)


async def check_judge(judge: Probe) -> Finding:
    return await concluded(_try_both_ways(judge), _FIX)


async def _try_both_ways(judge: Probe) -> Finding:
    for reply, is_right in _REPLIES.items():
        prompt = built_in_prompt(_QUESTION, _TARGET, reply)
        verdict = await ask_panel([judge], prompt, read_json_verdict, schema_for("correct"))
        if verdict.correct != is_right:
            mistake = "fails a right answer" if is_right else "passes a wrong answer"
            return fault(f"{judge.name} {mistake}", "Choose a stronger model as the judge.")
    return ok(f"{judge.name} passes a right answer and fails a wrong one")
