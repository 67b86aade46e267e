"""What each bundled row needs, and how it runs."""

from collections.abc import Sequence
from typing import Any

from evalkit.catalog.benchmark import Benchmark, Choices, RowFile
from evalkit.core.text import one_line
from evalkit.harness.external.harness import Runner


def describe_row(file: RowFile) -> dict[str, Any]:
    benchmark = file.load(Choices())
    return {
        "id": benchmark.id,
        "name": benchmark.file.name,
        "suite": benchmark.suite,
        "harness": benchmark.harness.name,
        "needs": needs_of(benchmark),
        "public": not benchmark.file.data.unpublished,
        "limit": benchmark.limit,
        "repeats": benchmark.repeats,
        "metric": " / ".join(metric.name for metric in benchmark.metrics),
        "description": benchmark.file.description,
    }


def rows_as_text(rows: Sequence[dict[str, Any]]) -> str:
    limit = ["limit"] if any(row["limit"] for row in rows) else []
    keys = ("suite", "id", "name", "harness", *limit, "repeats", "needs")
    lines = [[key.upper() for key in keys]]
    for row in rows:
        shown = row | {"limit": row["limit"] or "all", "needs": ", ".join(row["needs"])}
        lines.append([one_line(str(shown[key])) for key in keys])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def needs_of(benchmark: Benchmark) -> list[str]:
    file = benchmark.file
    derived = {
        "own tasks": bool(file.data.unpublished),
        "data access": bool(file.data.access),
        "sandbox": benchmark.harness.plugin.needs_sandbox(None) or file.data.is_task_folders,
        "judge": bool(benchmark.judge_names),
        "search": any(tool.needs_search for tool in benchmark.tools),
        "official runner": isinstance(benchmark.harness.plugin, Runner),
    }
    return list(dict.fromkeys([*filter(derived.get, derived), *file.needs]))
