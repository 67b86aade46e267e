"""Gives a row its tasks: finds the data, checks it, selects, and fetches what they need."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalkit.catalog.config import Config
from evalkit.catalog.options import RunOptions
from evalkit.core.digest import rank
from evalkit.core.errors import UnmetNeed, UsageError, blaming_plugins, suggest
from evalkit.core.results import Deviation
from evalkit.core.task import Task
from evalkit.core.text import count
from evalkit.data.columns import columns_of, digested_columns
from evalkit.data.finished import Reading
from evalkit.data.harbor.folders import Shortest
from evalkit.data.pins import matches_pin
from evalkit.data.sources import is_cached, locate
from evalkit.data.tasks import check_task, load_tasks
from evalkit.planning.finished import finished_tasks, is_whole_and_unchanged, source_digest
from evalkit.planning.plan import PlannedRow
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import RowRecord

_log = logging.getLogger("evalkit")


@dataclass(frozen=True)
class TaskLoader:
    options: RunOptions
    config: Config
    earlier: RunFolder | None
    """What the run folder holds already."""
    may_download: bool

    async def load(self, row: PlannedRow, stored: RowRecord | None = None) -> PlannedRow:
        """The row with the tasks that the options select, or with those of a `stored` row.

        If its data is bad or cannot be had, the row is left out with the reason.
        """
        if row.reason:
            return row
        try:
            row = self._on_source(row, stored.data if stored else self._source_so_far(row))
            if self._must_wait_for_download(row):
                return self._unread(row)
            path, ids = self._locate(row)
            record = stored or self._record_so_far(row)
            columns = record.columns if record else ()
            row = replace(row, source=source_digest(row, path), columns=columns)
            if self.earlier and record:
                finished = finished_tasks(row, self._options_for(row), self.earlier, record)
                row = replace(row, finished=finished)
                if is_whole_and_unchanged(row, record):
                    digests = {id: plan.digest for id, plan in finished.items()}
                    row = replace(row, expected=len(finished), digests=digests)
                    return self._checked_against_pin(row)
            with blaming_plugins(reveal=not row.benchmark.file.confidential):
                # A regrade makes no attempt and keeps no grade, so it may read any new column.
                digested = columns if stored else digested_columns(row.benchmark, columns)
                row = self._read(row, path, ids, digested or None)
                return await self._provided_for(self._selected(row, path, stored), path)
        except UnmetNeed as need:
            return row.left_out(need)
        except UsageError as fault:
            return replace(row.left_out(fault), has_bad_data=True, digests={})

    @property
    def _allowed_variables(self) -> set[str]:
        return {*self.options.allow_env, *self.config.allow_env}

    def _options_for(self, row: PlannedRow) -> RunOptions:
        """The options, with the limit of the row's suite unless a flag asks for something else."""
        options, limit = self.options, row.benchmark.limit
        if not limit or options.limit or options.task:
            return options
        if options.quick and limit >= row.benchmark.file.quick_count:
            return options
        return options.model_copy(update={"limit": limit})

    def _record_so_far(self, row: PlannedRow) -> RowRecord | None:
        records = self.earlier.manifest.rows if self.earlier else ()
        return next((record for record in records if record.id == row.id), None)

    def _source_so_far(self, row: PlannedRow) -> str | None:
        """The data of the attempts that the folder holds, in the words of its record."""
        record = self._record_so_far(row)
        if record and self.earlier and row.benchmark.file.fallback:
            return record.data if row.id in self.earlier.attempted_rows() else None
        return None

    def _on_source(self, row: PlannedRow, began_on: str | None) -> PlannedRow:
        """Move the row to its fallback data if its own cannot be fetched.

        A run stays with the data that it began on, since other data would void its trials.
        """
        source, fallback = row.benchmark.file.data, row.benchmark.on_fallback()
        if fallback is None or row.local_data:
            return row
        if began_on == fallback.file.data.describe():
            return replace(row, benchmark=fallback)
        if self.may_download and began_on != source.describe():
            try:
                locate(source, row.benchmark.data_folder, None)
            except UnmetNeed as need:
                _log.warning(f"{row.id}: {need} Trying its fallback, as a deviation.")
                return replace(row, benchmark=fallback)
        return row

    def _shortest(self, row: PlannedRow) -> Shortest | None:
        """The tasks of `--quick`, where the data can say which are the shortest."""
        options, file = self._options_for(row), row.benchmark.file
        if options.quick and not options.task and isinstance(file.quick, int):
            return Shortest.of(file.data, options.limit or file.quick)
        return None

    def _part_to_fetch(self, row: PlannedRow) -> Shortest | None:
        source = row.benchmark.file.data
        is_absent = source.git and row.local_data is None and not is_cached(source)
        return self._shortest(row) if is_absent else None

    def _must_wait_for_download(self, row: PlannedRow) -> bool:
        source, part = row.benchmark.file.data, self._part_to_fetch(row)
        is_here = row.local_data or is_cached(source) or (part and part.is_cached)
        # Data whose size the row does not state is fetched even so, to count its tasks.
        return bool(source.tasks) and not (self.may_download or is_here)

    def _unread(self, row: PlannedRow) -> PlannedRow:
        options, file, part = self._options_for(row), row.benchmark.file, self._part_to_fetch(row)
        amount = count(part.number, "task") if part else file.data.size
        download = f"{amount} of {file.data.describe()}" if amount else file.data.describe()
        available = file.data.expected_tasks or 0
        unlimited = file.quick_count if options.quick else available
        most = options.limit or len(options.task) or unlimited
        downloads = (download, *row.harness.downloads())
        return replace(row, downloads=downloads, expected=min(most, available))

    def _locate(self, row: PlannedRow) -> tuple[Path, list[str]]:
        """Where the data is, and the ids of all its tasks if only some of them are there."""
        if part := self._part_to_fetch(row):
            return part.fetch()
        benchmark = row.benchmark
        return locate(benchmark.file.data, benchmark.data_folder, row.local_data or row.listed), []

    def _read(
        self, row: PlannedRow, path: Path, ids: Sequence[str], digested: Collection[str] | None
    ) -> PlannedRow:
        benchmark, expected = row.benchmark, row.benchmark.file.data.expected_tasks
        reading = Reading(row.finished)
        tasks = tuple(load_tasks(benchmark, path, self._allowed_variables, digested, reading))
        passed = reading.digests.keys() - {task.id for task in tasks}
        columns = {*columns_of(tasks, digested), *(row.columns if passed else ())}
        row = replace(
            row,
            finished={id: it for id, it in row.finished.items() if id in passed},
            columns=tuple(sorted(columns)),
            source="" if reading.files else row.source,
        )
        digests = dict.fromkeys(ids, "") | reading.digests
        if row.local_data is None and expected and expected != len(digests):
            raise UsageError(
                f"{benchmark.path}: the data should have {count(expected, 'task')}, "
                f"but {path} has {len(digests):,}. Check the pin, or correct `data.tasks`."
            )
        row = self._checked_against_pin(replace(row, tasks=tasks, digests=digests))
        if row.is_text_subset:
            tasks = tuple(task for task in tasks if not task.has_images)
            kept = passed | {task.id for task in tasks}
            row = replace(row, tasks=tasks, digests={k: v for k, v in digests.items() if k in kept})
        if not tasks:
            row = replace(row, expected=len(passed))
        return row.deviating(*benchmark.reader.deviations(path))

    def _checked_against_pin(self, row: PlannedRow) -> PlannedRow:
        """Make a copy that differs from the pin a stand-in, and footnote an unchecked one."""
        source, allowed = row.benchmark.file.data, self._allowed_variables
        if not row.local_data or source.unpublished:
            return row
        matches = matches_pin(row.benchmark, row.local_data, row.digests, allowed)
        fallback = None if matches else row.benchmark.on_fallback()
        if fallback and matches_pin(fallback, row.local_data, row.digests, allowed):
            return replace(row, benchmark=fallback)
        is_pinned = source.is_remote or bool(source.digest or source.access or source.listed_by)
        row = replace(row, is_other_data=is_pinned and matches is False)
        if source.expected_tasks not in (None, len(row.digests)):
            actual = f"a local copy of {len(row.digests):,}"
            return row.deviating(Deviation("data", f"{source.expected_tasks:,} tasks", actual))
        if matches is None and is_pinned:
            actual = "a local copy, which could not be checked"
            return row.deviating(Deviation("data", None, actual))
        if matches is None and (source.tasks is None or source.sample):
            return row.deviating(Deviation("data", source.describe(), "a local copy"))
        return row

    def _selected(self, row: PlannedRow, path: Path, stored: RowRecord | None) -> PlannedRow:
        if stored:
            return replace(row, tasks=tuple(it for it in row.tasks if it.id in stored.tasks))
        shortest = self._shortest(row)
        quick = shortest.among(path) if shortest else row.benchmark.file.quick
        tasks = tuple(_select(row.tasks, quick, self._options_for(row)))
        return replace(row, tasks=tasks, elsewhere=_of_other_shards(row.id, tasks, self.options))

    async def _provided_for(self, row: PlannedRow, path: Path) -> PlannedRow:
        """Leave out the tasks that cannot run, and fetch what the others need beyond the data."""
        unmet, reader = {}, row.benchmark.reader
        for task in row.runnable:
            try:
                check_task(row.benchmark, task)
            except UnmetNeed as need:
                unmet[task.id] = str(need)
        row = replace(row, unmet=unmet)
        if not row.runnable:
            return row
        if not self.may_download:
            downloads = (*reader.downloads(row.runnable, path), *row.harness.downloads())
            if downloads:
                return replace(row, downloads=downloads)
        return replace(row, mounts=(*reader.fetch(row.runnable, path), *await row.harness.fetch()))


def _select(tasks: Sequence[Task], quick: int | Sequence[str], options: RunOptions) -> list[Task]:
    """The tasks that the options ask for, in the data's order."""
    wanted, unwanted, limit = set(options.task), set(options.exclude_task), options.limit
    if options.quick and not wanted:
        if isinstance(quick, int):
            limit = limit or quick
        else:
            wanted = {task.id for task in tasks} & set(quick)
            # A user's own copy of the data may have other ids.
            limit = limit or (None if wanted else len(quick))
    chosen = [t for t in tasks if (not wanted or t.id in wanted) and t.id not in unwanted]
    if limit is None or limit >= len(chosen):
        return chosen
    first = set(sorted((task.id for task in chosen), key=lambda id: rank(options.seed, id))[:limit])
    return [task for task in chosen if task.id in first]


def _of_other_shards(row: str, tasks: Sequence[Task], options: RunOptions) -> frozenset[str]:
    """Deal tasks out in the order that `--limit` takes them, so a larger limit moves none."""
    if options.shard is None:
        return frozenset()
    ids = sorted((task.id for task in tasks), key=lambda id: rank(options.seed, id))
    return frozenset(ids) - {ids[place] for place in shard_places(row, len(ids), options.shard)}


def shard_places(row: str, tasks: int, shard: tuple[int, int]) -> range:
    """The places, among so many of a row's tasks, of those that are dealt to a shard."""
    own, shards = shard
    first = int.from_bytes(rank(0, row)[:4])
    return range((own - 1 - first) % shards, tasks, shards)


def narrowed(rows: list[PlannedRow], options: RunOptions) -> list[PlannedRow]:
    """Drop the rows that `--task` and `--exclude-task` leave nothing of."""
    if not (options.task or options.exclude_task):
        return rows
    known = {task for row in rows for task in row.digests}
    are_all_read = all(row.digests or row.is_unpublished for row in rows)
    for name in (*options.task, *options.exclude_task):
        if are_all_read and name not in known:
            raise UsageError(f"No chosen benchmark has the task '{name}'. {suggest(name, known)}")
    has_all_asked_for = options.task and known.issuperset(options.task)
    kept = [row for row in rows if row.tasks or not (row.digests or has_all_asked_for)]
    if not kept:
        raise UsageError("Every task has been excluded.")
    return kept
