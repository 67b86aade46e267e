"""What `evalkit doctor` will cost, and what it found."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from evalkit.core.secrets import redact
from evalkit.core.text import count, one_line
from evalkit.diagnosis.cost import Expense
from evalkit.diagnosis.findings import Finding, Findings, Verdict, is_fit
from evalkit.scoring.summary import FORMAT

_LABELS = {verdict: verdict.value for verdict in Verdict} | {
    Verdict.FAULT: "FAULT",
    Verdict.UNKNOWN: "could not tell",
}
_NARROWEST = 30


def findings_as_data(findings: Findings) -> dict[str, Any]:
    checks = [
        {
            "id": name,
            "verdict": finding.verdict.value,
            "detail": _plain(finding.detail),
            "fix": finding.fix and _plain(finding.fix),
            **({"measured": dict(finding.measured)} if finding.measured else {}),
            **({} if finding.is_accepted is None else {"accepted": finding.is_accepted}),
        }
        for name, finding in findings.items()
    ]
    return {"format": FORMAT, "fit": is_fit(findings), "checks": checks}


def findings_as_text(findings: Findings, width: int) -> str:
    """A width of zero leaves lines whole."""
    label_width = max(len(_label(finding)) for finding in findings.values())
    name_width = max(map(len, findings))
    lines = []
    for name, finding in findings.items():
        margin = f"{_label(finding):{label_width}}  {name:{name_width}}  "
        said = [_plain(finding.detail), *([f"Fix: {_plain(finding.fix)}"] if finding.fix else [])]
        if (room := width - len(margin)) >= _NARROWEST:
            said = [line for text in said for line in _wrapped(text, room)]
        lines.append(margin + f"\n{' ' * len(margin)}".join(said))
    return "\n".join([*lines, "", _conclusion(findings), ""])


def _label(finding: Finding) -> str:
    label = _LABELS[finding.verdict]
    if finding.is_accepted is None or finding.verdict is Verdict.OK:
        return label
    return f"{label.lower()}, accepted" if finding.is_accepted else f"{label}, NOT ACCEPTED"


def _plain(text: str) -> str:
    return one_line(redact(text), 1000)


def _wrapped(text: str, width: int) -> list[str]:
    """Flags and URLs stay whole, to be copied."""
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _conclusion(findings: Findings) -> str:
    opening = {
        True: "Fit to measure with",
        False: "Not fit to measure with",
        None: "No fault found, but not everything could be checked",
    }[is_fit(findings)]
    counts = Counter(finding.verdict for finding in findings.values())
    tally = (
        count(counts[verdict], verdict)
        if verdict in (Verdict.FAULT, Verdict.WARNING)
        else f"{counts[verdict]} {_LABELS[verdict]}"
        for verdict in Verdict
        if counts[verdict]
    )
    accepted = [n for n, it in findings.items() if it.is_accepted and it.verdict is not Verdict.OK]
    waived = f" Accepted by --expect: {', '.join(accepted)}." if accepted else ""
    return f"{opening}: {', '.join(tally)}.{waived}"


def cost_as_data(expenses: Sequence[Expense]) -> dict[str, Any]:
    parts = [it._asdict() | {"checks": list(it.checks)} for it in expenses]
    total = _total(expenses)._asdict()
    del total["checks"]
    return {"format": FORMAT, "estimate": total | {"parts": parts}}


def cost_as_text(expenses: Sequence[Expense]) -> str:
    rows = [["Checks", "Calls", "Prompt tokens", "Output at most", "Cost at most"]]
    for it in (*expenses, _total(expenses)):
        name = f"{it.checks[0]} and {len(it.checks) - 1} more" if it.checks[2:] else ""
        numbers = (f"{number:,}" for number in (it.calls, it.prompt_tokens, it.completion_tokens))
        cost = "unknown" if it.cost is None else f"{it.cost:,.2f}"
        rows.append([name or ", ".join(it.checks), *numbers, cost])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    lines.append("Prompt tokens are estimates. Second tries and cache discounts are not counted.")
    if any(it.cost is None for it in expenses):
        lines.append("For the cost in money, set the endpoint's `prices` in evalkit.yaml.")
    return "\n".join(lines)


def _total(expenses: Sequence[Expense]) -> Expense:
    costs = [it.cost for it in expenses]
    return Expense(
        ("In all",),
        sum(it.calls for it in expenses),
        sum(it.prompt_tokens for it in expenses),
        sum(it.completion_tokens for it in expenses),
        None if None in costs else sum(filter(None, costs)),
    )
