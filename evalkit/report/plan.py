"""A plan, as it is shown before a run."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import timedelta
from math import ceil
from textwrap import shorten
from typing import Any

import msgspec

from evalkit.comparison.power import Price, Reach
from evalkit.core.results import Deviation
from evalkit.core.text import count, one_line
from evalkit.data.pins import digest_of_tasks
from evalkit.planning.plan import Plan, PlannedRow, RowEstimate, Size
from evalkit.planning.record import deviations_of
from evalkit.scoring.summary import FORMAT

_FEWEST_COLUMNS = 30


def plan_as_data(plan: Plan, reaches: Mapping[str, Reach]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "model": plan.model and plan.model.model,
        "label": plan.label,
        "sandbox": plan.sandbox,
        "benchmarks": [
            _row_as_data(row, plan.sizes[row.id], reaches.get(row.id)) for row in plan.rows
        ],
        "estimate": msgspec.to_builtins(plan.estimate),
    }


def _row_as_data(row: PlannedRow, size: Size, reach: Reach | None) -> dict[str, Any]:
    return {
        "id": row.id,
        "name": row.benchmark.file.name,
        "tasks": row.task_count,
        "repeats": row.repeats,
        "planned": row.task_count * row.repeats,
        "harness": row.benchmark.harness.name,
        "judges": _judges(row),
        "downloads": list(row.downloads),
        "images": size.images,
        "images_gb": size.images_gb,
        "at_once": size.at_once,
        "longest_seconds": size.longest_seconds,
        "data_digest": _data_digest(row),
        "hardware": _hardware(row),
        "deviations": msgspec.to_builtins([it.without_kind() for it in _deviations(row)]),
        "missing": _missing(row),
        "margin": msgspec.to_builtins(reach),
    }


def _data_digest(row: PlannedRow) -> str | None:
    is_whole = row.digests and all(row.digests.values()) and not row.is_text_subset
    return digest_of_tasks(row.digests) if is_whole else None


def plan_in_brief(plan: Plan, columns: int) -> str:
    """A line a row, cut to that many columns, and then the disk and the time."""
    width = max(len(row.id) for row in plan.rows)
    lines = [_heading(plan)]
    for row in plan.rows:
        room = max(columns - width - 4, _FEWEST_COLUMNS)
        lines.append(f"  {row.id:{width}}  {shorten(_row_in_brief(row), room, placeholder='...')}")
    lines += _sizes_as_lines(plan)
    if any(_missing(row) or _deviations(row) or row.downloads for row in plan.rows):
        lines.append("With --dry-run, the same command gives the details.")
    return "\n".join(lines)


def plan_as_text(plan: Plan) -> str:
    """The plan, with all that each row needs, lacks and does otherwise."""
    lines = [_heading(plan)]
    width = max(len(row.id) for row in plan.rows)
    for row in plan.rows:
        first, *rest = _row_as_lines(row, plan.sizes[row.id])
        lines += [f"  {row.id:{width}}  {first}", *(f"  {'':{width}}  {line}" for line in rest)]
    if plan.has_downloads:
        lines.append(
            "A run fetches what it lacks; `evalkit fetch` with the same rows does so ahead."
        )
    return "\n".join(lines)


def _heading(plan: Plan) -> str:
    trials = sum(row.trials for row in plan.rows)
    where = f" of {plan.model.model} at {plan.model.address}" if plan.model else ""
    sandboxes = f", sandboxes by {plan.sandbox}" if plan.sandbox else ""
    shard = " in shard {}/{}".format(*plan.options.shard) if plan.options.shard else ""
    return f"Plan: {count(trials, 'trial')}{shard}{where}{sandboxes}"


def _row_in_brief(row: PlannedRow) -> str:
    if row.reason:
        return f"not run: {one_line(row.reason, 1000)}"
    facts = _facts(row)
    if row.unmet:
        facts.append(f"{len(row.unmet):,} cannot run here")
    if row.stand_in:
        facts.append("a stand-in")
    if deviations := len(_deviations(row)) - bool(row.stand_in):
        facts.append(count(deviations, "deviation"))
    return ", ".join(facts)


def _facts(row: PlannedRow) -> list[str]:
    facts = [f"{count(row.task_count, 'task')} x {row.repeats}", row.benchmark.harness.name]
    if judges := _judges(row):
        facts.append(f"judged by {' + '.join(judges)}")
    return facts


def _row_as_lines(row: PlannedRow, size: Size) -> list[str]:
    if row.reason:
        return [f"not run: {one_line(row.reason, 1000)}"]
    facts = _facts(row)
    if size.images:
        facts.append(count(size.images, "image"))
    if size.images_gb:
        facts.append(f"about {size.images_gb:,.0f} GB of images")
    if size.longest_seconds:
        facts.append(f"up to {_duration(size.longest_seconds)}")
    hardware = _hardware(row)
    return [
        ", ".join(facts),
        *([f"needs: {', '.join(hardware)}"] if hardware else []),
        *(f"download: {download}" for download in row.downloads),
        *(f"deviation: {deviation}" for deviation in _deviations(row)),
        *(f"missing: {one_line(need, 1000)}" for need in _missing(row)[:5]),
    ]


def _hardware(row: PlannedRow) -> list[str]:
    """What its largest tasks ask for, or what its file says while they have not been read."""
    if row.expected:
        return list(row.benchmark.file.needs)
    asked = [each.resources for task in row.tasks for each in row.environments(task)]
    cpus, memory_mb, gpus = (
        max((getattr(each, name) for each in asked), default=0)
        for name in ("cpus", "memory_mb", "gpus")
    )
    kinds = " or ".join(sorted({kind for each in asked for kind in each.gpu_types}))
    return [
        *([f"{cpus:g} CPU{'' if cpus == 1 else 's'}"] if cpus else []),
        *([f"{memory_mb / 1024:.3g} GB"] if memory_mb else []),
        *([f"{count(gpus, 'GPU')} {kinds and f'({kinds})'}".strip()] if gpus else []),
    ]


def _judges(row: PlannedRow) -> list[str]:
    return [judge.model for panel in row.all_judges.values() for judge in panel]


def _deviations(row: PlannedRow) -> list[Deviation]:
    found = deviations_of(row)
    if row.stand_in and not row.reason:
        found.append(Deviation("benchmark", "the card's", row.stand_in))
    available = len(row.digests) or row.benchmark.file.data.expected_tasks or 0
    if 0 < row.task_count < available:
        found.append(Deviation("tasks", available, row.task_count))
    if row.repeats != row.benchmark.file.repeats:
        found.append(Deviation("repeats", row.benchmark.file.repeats, row.repeats))
    return found


def _missing(row: PlannedRow) -> list[str]:
    if row.reason:
        return [row.reason]
    needs = Counter(row.unmet.values()).most_common()
    return [f"{count(tasks, 'task')}: {need}" for need, tasks in needs]


def dry_run_as_text(plan: Plan, reaches: Mapping[str, Reach]) -> str:
    lines = [plan_as_text(plan), *_sizes_as_lines(plan), *_margins_as_lines(reaches)]
    return "\n".join([*lines, _estimate_as_text(plan), ""])


def _margins_as_lines(reaches: Mapping[str, Reach]) -> list[str]:
    if not reaches:
        return []
    width = max(map(len, reaches))
    lines = ["The margin that two such runs of one model clear nine times in ten:"]
    for id, reach in reaches.items():
        source = f", by the repeats in {reach.noise_from}" if reach.noise_from else " at worst"
        lines.append(f"  {id:{width}}  {ceil(reach.reachable * 10) / 10:.1f} points{source}")
        if reach.wanted is not None:
            lines.append(f"  {'':{width}}  a margin of {reach.wanted:g} {_price(reach.price)}")
    if not all(reach.noise_from for reach in reaches.values()):
        lines.append(
            "Repeats usually agree more. To allow for that, estimate from a run with -k 2."
        )
    return lines


def _price(price: Price | None) -> str:
    if not price:
        return "is out of reach"
    trials = count(price.tasks * price.repeats, "trial")
    figures = _figures([price.estimate]) if price.estimate else trials
    return f"takes {count(price.tasks, 'task')} at -k {price.repeats} in each run: {figures}"


def _estimate_as_text(plan: Plan) -> str:
    estimate = plan.estimate
    if not (estimate and estimate.rows):
        return "For the cost and the likely time, name an earlier run with --estimate-from."
    ids, known = [row.id for row in plan.rows if row.trials], estimate.rows
    lines = dict.fromkeys(ids, "unknown")
    lines |= {
        id: f"{_figures([it])}, {round(it.at_once, 1):g} at a time" for id, it in known.items()
    }
    if len(ids) > 1:
        lines["in all" if len(known) == len(ids) else "at least"] = _figures(known.values())
    width = max(map(len, lines))
    title = (
        f"Estimate from {estimate.source}, with at most {estimate.concurrency} trials at a time:"
    )
    return "\n".join([title, *(f"  {name:{width}}  {line}" for name, line in lines.items())])


def _sizes_as_lines(plan: Plan) -> list[str]:
    """A line each on the disk and the time that the plan takes, where anything is known."""
    left = (row for row in plan.rows if row.runnable or (row.trials and not row.finished))
    sizes = {row.id: plan.sizes[row.id] for row in left}
    return list(filter(None, [_disk(sizes, plan), _time(sizes, plan)]))


def _disk(sizes: Mapping[str, Size], plan: Plan) -> str:
    gigabytes = sum(size.images_gb or 0 for size in sizes.values())
    unsized = sum(size.images for size in sizes.values() if size.images_gb is None)
    parts = [f"about {gigabytes:,.0f} GB of images"] if gigabytes else []
    if unsized:
        parts.append(f"{count(unsized, 'image')} of unknown size")
    if not parts:
        return ""
    free_mb = plan.capacity.storage_mb
    free = f"; {free_mb * 2**20 / 1e9:,.0f} GB free" if free_mb else ""
    held = "all kept" if plan.keeps_images else "held a few at a time"
    return f"Disk: {' and '.join(parts)}, {held}{free}"


def _time(sizes: Mapping[str, Size], plan: Plan) -> str:
    measured = {id: it.seconds for id, it in plan.estimate.rows.items()} if plan.estimate else {}
    rest = {id: size for id, size in sizes.items() if id not in measured}
    limited = [size for size in rest.values() if size.longest_seconds]
    parts = []
    if seconds := sum(measured.values()):
        parts.append(f"about {_duration(seconds)}")
    if limited:
        fewest, most = (round(pick(it.at_once for it in limited)) for pick in (min, max))
        at_once = f"{fewest} to {most}" if fewest < most else str(most)
        seconds = sum(size.longest_seconds or 0 for size in limited)
        parts.append(f"up to {_duration(seconds)} at the agents' time limits, {at_once} at a time")
        if any(it.waiting_at_once > it.at_once for it in limited):
            parts[-1] += " (more while they wait for the model)"
    if parts and (unknown := sum(size.longest_seconds is None for size in rest.values())):
        parts.append(f"{count(unknown, 'row')} of unknown length")
    return f"Time: {', plus '.join(parts)}" if parts else ""


def _duration(seconds: float) -> str:
    """In the largest unit of which there are two."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def _figures(rows: Collection[RowEstimate]) -> str:
    costs = [row.cost for row in rows]
    cost = "unknown" if None in costs else f"{sum(filter(None, costs)):,.2f}"
    time = timedelta(seconds=round(sum(row.seconds for row in rows)))
    trials, tokens = sum(row.trials for row in rows), sum(row.tokens for row in rows)
    return f"{count(trials, 'trial')}, {tokens:,} tokens, cost {cost}, time {time}"
