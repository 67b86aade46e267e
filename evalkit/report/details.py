"""What a run or a regrade came to, row by row, in words."""

from evalkit.core.text import count, one_line
from evalkit.report.advice import fixes_of_incidents
from evalkit.report.causes import in_a_line
from evalkit.report.table import format_score
from evalkit.scoring.agreement import Agreement
from evalkit.scoring.summary import OUTCOMES, RowSummary, RunSummary


def details_of(summary: RunSummary) -> str:
    rows = [row for row in summary.benchmarks if row.status != "not_run"]
    width = max((len(one_line(row.name)) for row in rows), default=0)
    lines = [f"{one_line(row.name):{width}}  {'; '.join(_facts(row))}" for row in rows]
    lines += [f"Failures in {row.id}: {in_a_line(row.causes)}." for row in rows if row.causes]
    advice = [fix for row in rows for fix in fixes_of_incidents(row)]
    advice += [
        f"{row.id}: {row.reason}." for row in rows if row.status == "complete" and row.reason
    ]
    return "\n".join([*lines, *dict.fromkeys(advice)])


def _facts(row: RowSummary) -> list[str]:
    interval = " (95%: {:.1f} to {:.1f})".format(*row.ci95) if row.ci95 else ""
    facts = [f"{format_score(row.score):>5}{interval}", f"{row.graded:,} of {row.planned:,} graded"]
    if row.errors:
        facts.append(count(row.errors, "error"))
    facts += [f"{n:,} {name.replace('_', ' ')}" for name in OUTCOMES if (n := getattr(row, name))]
    facts += [f"{trials:,} {kind}" for kind, trials in row.incidents.items()]
    usages = row.usage.values()
    if tokens := sum(
        used[kind] or 0 for used in usages for kind in ("prompt_tokens", "completion_tokens")
    ):
        facts.append(f"{tokens:,} tokens")
    if row.tokens_per_second:
        facts.append(f"{row.tokens_per_second:,.0f} tokens/s per stream")
    if row.usage:
        facts.append("cost unknown" if row.cost is None else f"cost {row.cost:,.2f}")
    return facts


def agreement_as_text(row: Agreement) -> str:
    before, after = format_score(row.before), format_score(row.after)
    said = f"{one_line(row.name)}: {before} before, {after} now."
    if row.compared:
        kappa = "" if row.kappa is None else f", kappa {row.kappa:.2f}"
        share = row.agreed / row.compared
        said += f" {row.agreed:,} of {row.compared:,} grades agree ({share:.1%}{kappa})."
    return f"{said}\n" + (f"  Changed: {one_line(', '.join(row.changed))}\n" if row.changed else "")
