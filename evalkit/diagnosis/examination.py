"""Runs every check against one deadline, side by side where they do not depend on each other."""

import asyncio
from math import inf

from evalkit.catalog.config import Config, read_config
from evalkit.catalog.options import RUNS_FOLDER, RunOptions
from evalkit.catalog.roles import Roles
from evalkit.core.errors import UsageError
from evalkit.diagnosis import basics, images, reasoning
from evalkit.diagnosis.basics import check_window
from evalkit.diagnosis.findings import Finding, Findings, Verdict, fault, ok, skipped
from evalkit.diagnosis.host import check_host
from evalkit.diagnosis.probe import CALL_FAILURES, RETRIES, Probe, concluded
from evalkit.diagnosis.tools import check_tools
from evalkit.endpoint.model import Clients, Role
from evalkit.endpoint.settings import CARD_SAMPLING
from evalkit.graders.judge import built_in_prompt
from evalkit.graders.verdicts import ask_panel, read_json_verdict

_CAP = 4096
_NEED_A_REPLY = (
    "streaming",
    "usage",
    "effort",
    "sampling",
    "reasoning",
    "reasoning_replay",
    "tool_calls",
    "tool_ids",
    "user_images",
    "tool_images",
    "context_window",
)
_QUESTION, _TARGET = "How many days are there in three weeks?", "21"
_REPLIES = {"There are twenty-one days.": True, "There are 28 days.": False}
_FIX = (
    "Check the --judge-* options, or the judge's endpoint in evalkit.yaml. A judge must be able "
    "to write JSON, within its `max_tokens`."
)


async def examine(options: RunOptions, time_limit_sec: float) -> Findings:
    """Check the model, the judges and the host. Bad usage is raised before any call is made."""
    if not 1 <= time_limit_sec < inf:
        raise UsageError(f"--time-limit must be 1 second or more, not {time_limit_sec!r}.")
    config = read_config(options.config)
    roles, clients = Roles(options, config), Clients(RETRIES)
    model = roles.model(CARD_SAMPLING)
    judges = _judges(roles, options, config)
    deadline = asyncio.get_running_loop().time() + time_limit_sec
    cap = options.max_tokens or min(_CAP, model.sampling["max_tokens"])
    probe = Probe(model, clients.of(model), deadline).capped(cap)
    try:
        of_model, of_judges, of_host = await asyncio.gather(
            _examine_model(probe),
            _examine_judges(judges, clients, deadline),
            check_host(options.sandbox_settings(config), options.output or RUNS_FOLDER, deadline),
        )
    finally:
        await probe.client.close()
        await clients.close()
    return of_model | of_judges | of_host


def _judges(roles: Roles, options: RunOptions, config: Config) -> dict[str, Role]:
    names = [options.judge_model] if options.judge_model else config.judges
    return {judge.name: judge for name in names for judge in roles.judges(name)}


async def _examine_judges(judges: dict[str, Role], clients: Clients, deadline: float) -> Findings:
    if not judges:
        return {"judge": skipped("none is named, by --judge-model or `judges` in evalkit.yaml")}
    probes = (Probe(judge, clients.of(judge), deadline) for judge in judges.values())
    return dict(zip(judges, await asyncio.gather(*map(check_judge, probes)), strict=True))


async def _examine_model(probe: Probe) -> Findings:
    listing = await basics.list_models(probe)
    try:
        reply, rejected = await basics.first_reply(probe)
    except CALL_FAILURES as error:
        rest = dict.fromkeys(_NEED_A_REPLY, skipped("it needs a model that answers"))
        return {"model": basics.explain_no_reply(probe, listing, error), **rest}
    replay, tools, user_images, tool_images, window = await asyncio.gather(
        concluded(reasoning.check_replay(probe), reasoning.REPLAY_FIX),
        check_tools(probe),
        concluded(images.check_user_images(probe), images.USER_FIX),
        concluded(images.check_tool_images(probe), images.TOOL_FIX),
        check_window(probe, listing.get(probe.name, {})),
    )
    needed = tools["tool_calls"].verdict, user_images.verdict
    if tool_images.verdict is Verdict.FAULT and Verdict.FAULT in needed:
        tool_images = skipped("it needs working tool calls and user images")
    return {
        "model": basics.check_model(probe, listing),
        "streaming": basics.check_streaming(probe),
        "usage": basics.check_usage(reply.usage),
        "effort": basics.check_effort(probe, rejected),
        "sampling": basics.check_sampling(probe, rejected),
        "reasoning": reasoning.check_reasoning(probe, reply),
        "reasoning_replay": replay,
        **tools,
        "user_images": user_images,
        "tool_images": tool_images,
        "context_window": window,
    }


async def check_judge(judge: Probe) -> Finding:
    return await concluded(_try_both_ways(judge), _FIX)


async def _try_both_ways(judge: Probe) -> Finding:
    for reply, is_right in _REPLIES.items():
        prompt = built_in_prompt(_QUESTION, _TARGET, reply)
        if (await ask_panel([judge], prompt, read_json_verdict)).correct != is_right:
            mistake = "fails a right answer" if is_right else "passes a wrong answer"
            return fault(f"{judge.name} {mistake}", "Choose a stronger model as the judge.")
    return ok(f"{judge.name} passes a right answer and fails a wrong one")
