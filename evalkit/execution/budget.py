"""What a run may spend, and by when it must end."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from math import inf
from typing import NoReturn

from evalkit.catalog.options import RunOptions
from evalkit.core.errors import Postponed
from evalkit.core.messages import Usage
from evalkit.endpoint.settings import Prices
from evalkit.store.activity import Spending
from evalkit.store.trials import TrialKey
from evalkit.store.writer import RunWriter

_CALLS_TO_SHOW_USAGE = 3
# The end of a command's time, in which agents finish their calls and commands but start no call.
_RESTING_SHARE = 0.02


class Budget:
    """Budgets count every command on the run folder. The deadline is this command's own."""

    def __init__(self, options: RunOptions, run: RunWriter, prices: Mapping[str, Prices]) -> None:
        self._options, self._run, self._prices = options, run, prices
        self._deadline = options.started + (options.deadline or inf)
        hours = inf if options.budget_hours is None else options.budget_hours
        self._hours_start = time.monotonic() - run.manifest.seconds
        self._hours_end = self._hours_start + hours * 3600
        self._under_way, self._noted = Counter[str](), Counter[str]()
        self._shares, self._has_changed = defaultdict[str, float](float), asyncio.Event()
        for key in run.trials if options.budget_tokens or options.budget_cost else ():
            self._note(key)

    @property
    def seconds_left(self) -> float:
        return min(self._deadline, self._hours_end) - time.monotonic()

    @property
    def resting_sec(self) -> float:
        return (self._options.deadline or 0) * _RESTING_SHARE

    @property
    def rest_at(self) -> float:
        """As a time of day, which holds on a cluster's workers too."""
        return time.time() + self._deadline - self.resting_sec - time.monotonic()

    def spending(self) -> Spending:
        """What has been used, counted as the budgets count it."""
        options, used = self._options, self._run.by_role
        is_priced = all(role in self._prices or it.cost is not None for role, it in used.items())
        return Spending(
            tokens=round(self._tokens(used)),
            cost=self._cost(used) if (used and is_priced) or options.budget_cost else None,
            seconds=round(time.monotonic() - self._hours_start, 1),
            budget_tokens=options.budget_tokens,
            budget_cost=options.budget_cost,
            budget_hours=options.budget_hours,
        )

    def check(self, seconds_needed: float = 0) -> None:
        """Raise `Postponed` if a call, or a trial of that length, may not start."""
        options, now = self._options, time.monotonic()
        if now >= self._hours_end:
            spent = f"{options.budget_hours:g} hours"
            self._refuse(f"The budget of {spent} is spent.", "--budget-hours")
        if now + seconds_needed >= self._deadline:
            self._refuse("The remaining trials could not finish before the deadline.")
        if options.budget_tokens is not None or options.budget_cost is not None:
            self._check_spending()

    def _check_spending(self) -> None:
        options = self._options
        for role, used in self._run.by_role.items():
            whole = used.calls - used.discarded_calls
            if used.unmetered_calls == whole >= _CALLS_TO_SHOW_USAGE:
                self._refuse(f"The {role}'s endpoint reports no usage, so no budget can be kept.")
        tokens, cost = self._tokens(self._run.by_role), self._cost(self._run.by_role)
        if options.budget_tokens is not None and tokens >= options.budget_tokens:
            spent = f"{tokens:,.0f} of {options.budget_tokens:,} tokens"
            self._refuse(f"The budget is spent: {spent}.", "--budget-tokens")
        if options.budget_cost is not None and cost >= options.budget_cost:
            spent = f"a cost of {cost:,.2f}, of {options.budget_cost:,.2f}"
            self._refuse(f"The budget is spent: {spent}.", "--budget-cost")

    def _refuse(self, reason: str, option: str = "") -> NoReturn:
        raise Postponed(reason + (f" Raise or drop {option} to go on." if option else ""))

    @asynccontextmanager
    async def reserve(self, key: TrialKey) -> AsyncIterator[None]:
        """Hold a trial back while those under way may need the rest, so that they can finish."""
        if not (self._options.budget_tokens or self._options.budget_cost):
            yield
            return
        while self._under_way.total() and self._claimed(key.row) > 1:
            self._has_changed.clear()
            await self._has_changed.wait()
        self._under_way[key.row] += 1
        try:
            yield
        finally:
            self._under_way[key.row] -= 1
            self._note(key)
            self._has_changed.set()

    def _note(self, key: TrialKey) -> None:
        """Learn how much a trial of this row takes. Even one that was given up shows the least."""
        if (trial := self._run.trials.get(key)) and trial.usage:
            self._shares[key.row] += self._share(trial.usage) / max(trial.tries, 1)
            self._noted[key.row] += 1

    def _claimed(self, row: str) -> float:
        """The share of the budget that is spent, or that one more trial and the others may take."""
        trials = (self._under_way + Counter([row])).items()
        expected = sum(n * self._shares[it] / max(self._noted[it], 1) for it, n in trials)
        return self._share(self._run.by_role) + expected

    def _share(self, used: Mapping[str, Usage]) -> float:
        tokens, cost = self._options.budget_tokens or inf, self._options.budget_cost or inf
        return max(self._tokens(used) / tokens, self._cost(used) / cost)

    def _tokens(self, used: Mapping[str, Usage]) -> float:
        return sum(it.tokens * _scale(it) for it in used.values())

    def _cost(self, used: Mapping[str, Usage]) -> float:
        return sum(
            _scale(it) * (self._prices[role].cost_of(it) if role in self._prices else it.cost or 0)
            for role, it in used.items()
        )


def _scale(usage: Usage) -> float:
    """The factor by which calls without a reported usage count as average ones."""
    return usage.calls / max(usage.calls - usage.unmetered_calls, 1)
