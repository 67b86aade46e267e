"""Which of a row's tasks a resume need not make again from the data.

Nothing goes by a file's size or time: every byte of a task is digested again.
"""

from contextlib import suppress
from pathlib import Path

from evalkit.catalog.options import RunOptions
from evalkit.core.digest import digest_value, sha256_file
from evalkit.core.errors import UsageError
from evalkit.core.plugins import Harness, Reader
from evalkit.data.harbor.folders import layout_of
from evalkit.data.rows import files_in
from evalkit.planning.plan import PlannedRow
from evalkit.store.folder import RunFolder
from evalkit.store.manifest import PlannedTask, RowRecord


def source_digest(row: PlannedRow, path: Path) -> str:
    """A digest of the tables that the tasks come from, or of where the task folders lie.

    It is blank for a row with a reader, whose code may read anything.
    """
    file = row.benchmark.file
    settings = file.data.model_dump(exclude_defaults=True, exclude={"digest"})
    with suppress(OSError, UsageError):  # Reading its tasks will say what is wrong.
        if file.data.is_task_folders:
            return digest_value([layout_of(path), settings])
        if file.reader:
            return ""
        attached = [file.images, file.files] if file.images or file.files else []
        if path.is_file():
            return digest_value([sha256_file(path), settings, *attached])
        tables = [(it.name, sha256_file(it)) for it in files_in(path, file.data)]
        return digest_value([tables, settings, *attached])
    return ""


def finished_tasks(
    row: PlannedRow, options: RunOptions, run: RunFolder, record: RowRecord
) -> dict[str, PlannedTask]:
    """The tasks whose trials are all graded, if nothing else in the plan depends on them."""
    narrowings = options.limit, options.quick, options.task, options.exclude_task, options.shard
    if options.redo or any(narrowings) or _needs_every_task(row, record):
        return {}
    grader = record.grade_digest
    unfinished = {key.task for key, it in run.planned(record) if not (it and grader in it.grades)}
    tasks = record.tasks.items()
    return {id: it for id, it in tasks if it.repeats == row.repeats and id not in unfinished}


def _needs_every_task(row: PlannedRow, record: RowRecord) -> bool:
    harness = type(row.harness).deviations
    return (
        # It may give a task another digest or weight.
        type(row.benchmark.reader).finish is not Reader.finish
        # An earlier version of it did.
        or any(task.weight != 1 for task in record.tasks.values())
        # Their footnotes are found anew from the tasks, by each plan.
        or bool(record.task_judges)
        or not (harness is Harness.deviations or harness.__module__.startswith("evalkit."))
        # A folder's place gives its group.
        or (row.benchmark.file.data.is_task_folders and record.source != row.source)
    )


def is_whole_and_unchanged(row: PlannedRow, record: RowRecord) -> bool:
    """Whether the digest of its tables shows that its finished tasks are all that there are."""
    is_part_of_copy = row.is_text_subset and row.local_data  # Only the whole can be checked.
    if is_part_of_copy or row.benchmark.file.data.is_task_folders:
        return False
    is_whole = 0 < len(row.finished) == len(record.tasks) == record.available_tasks
    return is_whole and bool(row.source) and row.source == record.source
