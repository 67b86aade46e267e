"""Runs every check against one deadline, side by side where they do not depend on each other."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from math import inf

from evalkit.catalog.config import read_config
from evalkit.catalog.options import RUNS_FOLDER, RunOptions
from evalkit.catalog.roles import Roles
from evalkit.core.errors import UsageError
from evalkit.core.messages import Completion
from evalkit.diagnosis import (
    basics,
    constraints,
    images,
    long_prompt,
    long_stream,
    reasoning,
    window,
)
from evalkit.diagnosis.call_rates import check_early_calls, check_late_calls
from evalkit.diagnosis.cost import Expense, expenses
from evalkit.diagnosis.disks import check_disks_of_runs
from evalkit.diagnosis.findings import Finding, Findings, Verdict, skipped
from evalkit.diagnosis.judges import check_judge, needed_judges
from evalkit.diagnosis.probe import CALL_FAILURES, RETRIES, Probe, concluded
from evalkit.diagnosis.sandboxes import check_sandboxes
from evalkit.diagnosis.terms import (
    JUDGE,
    OF_EARLY_CALLS,
    OF_FIRST_REPLY,
    OF_LATE_CALLS,
    OF_SANDBOX,
    OF_TOOLS,
    Terms,
)
from evalkit.diagnosis.tools import check_tools
from evalkit.endpoint.listing import Listing
from evalkit.endpoint.model import Clients
from evalkit.endpoint.settings import CARD_SAMPLING

_CAP = 4096
_PLAIN_SEC, _THOROUGH_SEC = 60, 1200


class Examination:
    """The checks of the model, the judges and the host. Making one calls nothing."""

    def __init__(
        self,
        options: RunOptions,
        time_limit_sec: float | None = None,
        thorough: bool = False,
        skip: Sequence[str] = (),
        expect: Sequence[str] = (),
    ) -> None:
        if time_limit_sec is not None and not 1 <= time_limit_sec < inf:
            raise UsageError(f"--time-limit must be 1 second or more, not {time_limit_sec!r}.")
        self._options, self._config = options, read_config(options.config)
        roles = Roles(options, self._config)
        self._model = roles.model(CARD_SAMPLING)
        self._judges, self._lacking = needed_judges(roles, options, self._config)
        self._judge_names = list(self._judges | self._lacking)
        self._terms = terms = Terms.read(thorough, skip, expect, self._judge_names)
        self._cap = options.max_tokens or min(_CAP, self._model.sampling["max_tokens"])
        stream_sec = terms.figures["long_stream"] if terms.wants("long_stream") else 0
        usual_sec = _THOROUGH_SEC + stream_sec if thorough else _PLAIN_SEC
        self.time_limit_sec = time_limit_sec or usual_sec
        if self.time_limit_sec <= stream_sec:
            raise UsageError(
                f"--time-limit leaves no time for a stream of {stream_sec:,g} s. Raise it, or pass "
                "--expect long_stream=TIME or --skip long_stream."
            )

    def expenses(self) -> list[Expense]:
        judges = {name: it.role for name, it in self._judges.items()}
        return expenses(self._terms, self._model, judges, self._cap)

    async def carry_out(self) -> Findings:
        clients, options = Clients(RETRIES), self._options
        deadline = asyncio.get_running_loop().time() + self.time_limit_sec
        probe = Probe(self._model, clients.of(self._model), deadline).capped(self._cap)
        sandbox = options.sandbox_settings(self._config)
        of_judges = (
            self._one(name, check_judge, Probe(it.role, clients.of(it.role), deadline), it)
            for name, it in self._judges.items()
        )
        try:
            found = await _together(
                self._examine_model(probe),
                *of_judges,
                self._some(OF_SANDBOX, check_sandboxes, sandbox, self._terms, deadline),
                self._one("disk", check_disks_of_runs, sandbox, options.output or RUNS_FOLDER),
            )
        finally:
            await probe.client.close()
            await clients.close()
        found |= self._lacking
        found[JUDGE] = skipped(
            "the chosen rows need none"
            if options.suite or options.benchmark
            else "none is named, by --judge-model or `judges` in evalkit.yaml"
        )
        names = (*self._terms.of_model, *(self._judge_names or [JUDGE]), *OF_SANDBOX, "disk")
        return {name: self._terms.applied(name, found.get(name)) for name in names}

    async def _one(
        self, name: str, check: Callable[..., Awaitable[Finding]], *given: object, fix: str = ""
    ) -> Findings:
        """Make a check unless it is skipped. `fix` is for a call of it that fails."""
        return {name: await concluded(check(*given), fix)} if self._terms.wants(name) else {}

    async def _some(
        self, names: Sequence[str], check: Callable[..., Awaitable[Findings]], *given: object
    ) -> Findings:
        """Make checks that share their calls, unless all of them are skipped."""
        return await check(*given) if self._terms.wants(*names) else {}

    async def _examine_model(self, probe: Probe) -> Findings:
        terms = self._terms
        if not terms.wants(*terms.of_model):
            return {}
        listing = await basics.list_models(probe)
        if not terms.wants(*OF_FIRST_REPLY):
            return await self._examine_further(probe, listing)
        try:
            reply, rejected = await basics.first_reply(probe)
        except CALL_FAILURES as error:
            reason = basics.explain_no_reply(probe, listing, error)
            # Leniency towards `model` must not let the other checks pass unmade.
            is_shown = terms.wants("model") and "model" not in terms.verdicts
            rest = skipped("it needs a model that answers") if is_shown else reason
            return dict.fromkeys(terms.of_model, rest) | {"model": reason}
        first = _of_first_reply(probe, listing, reply, rejected)
        return await self._examine_further(probe, listing) | first

    async def _examine_further(self, probe: Probe, listing: Listing) -> Findings:
        terms, one = self._terms, self._one
        expected = int(terms.figures["context_window"])
        listed = basics.entry_of(probe, listing)
        found = await _together(
            one("reasoning_replay", reasoning.check_replay, probe, fix=reasoning.REPLAY_FIX),
            self._some(OF_TOOLS, check_tools, probe),
            one("user_images", images.check_user_images, probe, fix=images.USER_FIX),
            one("tool_images", images.check_tool_images, probe, fix=images.TOOL_FIX),
            one("context_window", window.check_window, probe, listed, expected),
        )
        faults = {name for name, it in found.items() if it.verdict is Verdict.FAULT}
        causes = (faults & {"tool_calls", "user_images"}) - terms.skips - terms.verdicts.keys()
        if "tool_images" in faults and causes:
            found["tool_images"] = skipped("it needs working tool calls and user images")
        found["streaming"] = basics.check_streaming(probe)
        seconds = terms.figures["long_stream"]
        found |= await _together(
            self._examine_at_length(probe, found.get("context_window")),
            one("long_stream", long_stream.check_long_stream, probe, seconds, fix=long_stream.FIX),
        )
        if {"context_window", "long_prompt"} <= found.keys():
            stated = found["context_window"]
            found["context_window"] = window.revised(stated, found["long_prompt"], expected)
        return found

    async def _examine_at_length(self, probe: Probe, of_window: Finding | None) -> Findings:
        """One after another, since the long prompt alone can fill the server's cache."""
        terms, one = self._terms, self._one
        stated = of_window and of_window.measured.get("tokens")
        size = terms.long_prompt_window(stated or probe.client.writer.limits.context_window)
        found = await _together(
            one("tool_choice", constraints.check_tool_choice, probe),
            one("response_format", constraints.check_response_format, probe),
            self._some(OF_EARLY_CALLS, check_early_calls, probe, terms.figures),
        )
        found |= await self._some(OF_LATE_CALLS, check_late_calls, probe, terms.figures)
        check = long_prompt.check_long_prompt
        return found | await one("long_prompt", check, probe, size, fix=long_prompt.FIX)


async def _together(*checks: Awaitable[Findings]) -> Findings:
    return {name: it for found in await asyncio.gather(*checks) for name, it in found.items()}


def _of_first_reply(
    probe: Probe, listing: Listing, reply: Completion, rejected: dict[str, str]
) -> Findings:
    return {
        "model": basics.check_model(probe, listing),
        "usage": basics.check_usage(reply.usage),
        "effort": basics.check_effort(probe, rejected),
        "sampling": basics.check_sampling(probe, rejected),
        "reasoning": reasoning.check_reasoning(probe, reply),
    }
