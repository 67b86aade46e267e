"""Which judges are needed, and whether each tells a right answer from a wrong one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalkit.catalog.benchmark import Benchmark, Choices
from evalkit.catalog.config import Config
from evalkit.catalog.judges import DEFAULT_JUDGE, retirement_of
from evalkit.catalog.options import RunOptions
from evalkit.catalog.roles import Roles
from evalkit.catalog.suites import select_rows
from evalkit.core.errors import UnmetNeed
from evalkit.diagnosis.findings import Finding, Findings, fault, ok
from evalkit.diagnosis.probe import Probe, concluded
from evalkit.endpoint.model import Role
from evalkit.graders.judge import built_in_prompt
from evalkit.graders.judged import Judged, schema_for
from evalkit.graders.verdicts import ask_panel, read_json_verdict
from evalkit.graders.verifier.grader import VerifierGrader

_QUESTION, _TARGET = "How many days are there in three weeks?", "21"
_REPLIES = {"There are twenty-one days.": True, "There are 28 days.": False}
_FIX = (
    "Check the --judge-* options, or the judge's endpoint in evalkit.yaml. A judge must be able "
    "to write JSON, within its `max_tokens`."
)


@dataclass(frozen=True)
class NeededJudge:
    role: Role
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """What a row will ask of it."""
    advice: str = ""
    """For when its calls fail, if it has been retired."""


def needed_judges(
    roles: Roles, options: RunOptions, config: Config
) -> tuple[dict[str, NeededJudge], Findings]:
    """Those of the chosen rows, or else all that are set up; and a fault for each that is not."""
    if not (options.suite or options.benchmark or options.exclude):
        names = [options.judge_model] if options.judge_model else config.judges
        return {it.name: NeededJudge(it) for name in names for it in roles.judges(name)}, {}
    needed, lacking = dict[str, NeededJudge](), dict[str, tuple[str, list[str]]]()
    for file in select_rows(options.suite, options.benchmark, options.exclude):
        row = file.load(Choices())
        if row.file.data.unpublished and row.id not in config.data:
            continue
        for name in _judges_of(row):
            try:
                panel = roles.judges(name, row.file)
            except UnmetNeed as need:
                lacking.setdefault(f"judge:{name}", (str(need), []))[1].append(row.id)
                continue
            for role in panel:
                needed[role.name] = _as_asked_by(row, role, needed.get(role.name))
    faults = {
        name: fault(
            f"not set up, so these cannot run: {', '.join(rows)}", f"Each is left out since {need}"
        )
        for name, (need, rows) in lacking.items()
    }
    return needed, faults


def _judges_of(row: Benchmark) -> Iterator[str]:
    """Only its tasks show whether a verifier needs a judge, so one that the row names counts."""
    yield from row.judge_names
    if isinstance(row.grader, VerifierGrader) and row.grader.judge != DEFAULT_JUDGE:
        yield row.grader.judge


def _as_asked_by(row: Benchmark, role: Role, so_far: NeededJudge | None) -> NeededJudge:
    grader, retired, so_far = row.grader, row.file.retired_judges, so_far or NeededJudge(role)
    sampling = dict(so_far.sampling)
    if isinstance(grader, Judged):
        sampling |= grader.with_successors(retired).sampling_for(role.model)
    return NeededJudge(role, sampling, so_far.advice or retirement_of(role.model, retired))


async def check_judge(judge: Probe, needed: NeededJudge) -> Finding:
    return await concluded(_try_both_ways(judge, needed.sampling), needed.advice or _FIX)


async def _try_both_ways(judge: Probe, sampling: Mapping[str, Any]) -> Finding:
    options = {**sampling, **schema_for("correct")}
    for reply, is_right in _REPLIES.items():
        prompt = built_in_prompt(_QUESTION, _TARGET, reply)
        verdict = await ask_panel([judge], prompt, read_json_verdict, options)
        if verdict.correct != is_right:
            mistake = "fails a right answer" if is_right else "passes a wrong answer"
            return fault(f"{judge.name} {mistake}", "Choose a stronger model as the judge.")
    return ok(f"{judge.name} passes a right answer and fails a wrong one")
