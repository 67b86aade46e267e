"""A benchmark's tasks, checked before any model is called."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from string import ascii_uppercase
from typing import Any

from evalkit.catalog.benchmark import Benchmark
from evalkit.core.digest import digest_value, rank
from evalkit.core.environment import Environment
from evalkit.core.errors import UnmetNeed, UsageError, suggest
from evalkit.core.images import check_pages, image_path, image_values, load_image
from evalkit.core.messages import Image, Message
from evalkit.core.results import Deviation
from evalkit.core.task import Phase, Task
from evalkit.core.templates import field_names, render, render_text
from evalkit.core.text import well_formed
from evalkit.data import harbor
from evalkit.data.finished import Reading
from evalkit.data.prompts import fetch_texts
from evalkit.data.rows import Row, read_rows


def load_tasks(
    benchmark: Benchmark,
    path: Path,
    allowed_variables: Collection[str],
    digested: Collection[str] | None = None,
    reading: Reading | None = None,
) -> list[Task]:
    """`digested` names the columns that make a task what it is, by default all."""
    reading = reading or Reading()
    if benchmark.file.data.is_task_folders:
        tasks = _with_system(harbor.load_tasks(path, allowed_variables, reading), benchmark)
        tasks = [benchmark.reader.finish(task, path) for task in tasks]
        if not reading.finished:  # A reader may have given them other ids or digests.
            reading.digests = {task.id: task.digest for task in tasks}
    else:
        tasks = list(_RowTasks.of(benchmark, path, reading).read(digested))
    if not reading.digests:
        raise UsageError(f"{path} holds no tasks for {benchmark.id}.")
    return tasks


def check_task(benchmark: Benchmark, task: Task) -> None:
    """Raise `UnmetNeed` if a task cannot run under this row's harness and grader."""
    if task.unmet:
        raise UnmetNeed(task.unmet)
    benchmark.harness.plugin.check(task)
    if benchmark.file.data.is_task_folders:  # Records are checked as they are read.
        for part in task.parts:
            benchmark.grader.check(part)


def format_deviations(benchmark: Benchmark, environments: Iterable[Environment]) -> list[Deviation]:
    """Where tasks in these environments run otherwise than under their format's own harness."""
    return harbor.deviations(environments) if benchmark.file.data.is_task_folders else []


def _with_system(tasks: list[Task], benchmark: Benchmark) -> list[Task]:
    """Task folders with the row's system prompt. The oracle runs without the official one."""
    if benchmark.official and not benchmark.harness.plugin.calls_model:
        return tasks
    added = {"official": fetch_texts(benchmark.official)} if benchmark.official else {}

    def with_system(task: Task) -> Task:
        try:
            system = render_text(benchmark.system or "", {**task.fields, **added})
        except UsageError as error:
            raise UsageError(f"{benchmark.path}, for the task {task.id}: {error}") from None
        if not system:
            return task
        return replace(
            task,
            messages=[Message("system", system), *task.messages()].copy,
            steps=tuple(replace(step, task=with_system(step.task)) for step in task.steps),
        )

    return list(map(with_system, tasks))


@dataclass(frozen=True)
class _RowTasks:
    benchmark: Benchmark
    path: Path
    official_texts: dict[str, Any]
    agent: Phase
    reading: Reading

    @classmethod
    def of(cls, benchmark: Benchmark, path: Path, reading: Reading) -> "_RowTasks":
        texts = fetch_texts(benchmark.official) if benchmark.official else {}
        return cls(benchmark, path, texts, Phase(timeout_sec=benchmark.file.timeout), reading)

    def read(self, digested: Collection[str] | None) -> Iterator[Task]:
        source = self.benchmark.file.data
        places: dict[str, str] = {}
        wanted, reader = self._wanted_fields(), self.benchmark.reader

        def note_place(id: str, row: Row) -> None:
            if id in places:
                same = f"the id '{id}' is" if source.id else "the very same row is"
                raise UsageError(f"{row.place}: {same} also at {places[id]}. Keep one.")
            places[id] = row.place

        def passes_over(row: Row) -> bool:
            if id := self._id_if_finished(row):
                note_place(id, row)
            return bool(id)

        for row in read_rows(self.path, source, wanted, reader, digested, passes_over):
            try:
                task = self._task(row)
                self.benchmark.grader.check(task)
            except UsageError as error:
                raise UsageError(f"{row.place}: {error} (for {self.benchmark.path})") from None
            note_place(task.id, row)
            self.reading.digests[task.id] = task.digest
            yield task

    def _id_if_finished(self, row: Row) -> str | None:
        """Digest a row's task as `_task` does, without the cost of making and checking it."""
        if not self.reading.finished:
            return None
        file = self.benchmark.file
        with suppress(UsageError):  # Making the task will say what is wrong.
            if (id := self._id(row)) in self.reading.finished:
                digest = row.digest
                if file.images or file.files:
                    fields = self._fields(row, 0)
                    digest = self._digest(row, self._images(fields), self._inputs(fields))
                return id if self.reading.passes_over(id, digest, self._group(row)) else None
        return None

    def _id(self, row: Row) -> str:
        field = self.benchmark.file.data.id
        return _named(row, field) if field else row.digest

    def _group(self, row: Row) -> str:
        field = self.benchmark.file.data.group
        return _named(row, field) if field else ""

    def _digest(self, row: Row, images: Sequence[Any], inputs: Mapping[str, bytes | Path]) -> str:
        """A file of its own is part of the task, though not of the row."""
        attached = [*(image_path(image, self._folder) for image in images), *inputs.values()]
        if not (paths := [str(each) for each in attached if isinstance(each, Path)]):
            return row.digest
        try:
            digests = list(map(self.reading.digest_of_file, dict.fromkeys(paths)))
        except OSError as error:
            raise UsageError(f"cannot read the image {error.filename}: {error.strerror}.") from None
        return digest_value([row.digest, digests])

    def _wanted_fields(self) -> set[str]:
        file = self.benchmark.file
        templates = [self.benchmark.system, self.benchmark.prompt, file.images, file.target]
        templates += [file.shuffle, *file.files.values(), *self.benchmark.grader.templates()]
        named = {name for name in (file.data.id, file.data.group) if name}
        return named.union(*map(field_names, filter(None, templates))) - {"official"}

    def _task(self, row: Row, repeat: int = 0) -> Task:
        file, fields = self.benchmark.file, self._fields(row, repeat)
        target = render(file.target, fields) if file.target else None
        if file.target and (target in (None, []) or not str(target).strip()):
            raise UsageError("the target is empty. Give the row an answer, or remove the row.")
        images, inputs = self._images(fields), self._inputs(fields)
        if self._asks_nothing(fields) and not images:
            raise UsageError("the prompt is empty. Give the row a question, or remove the row.")
        if file.visual and (file.images or file.files) and not (images or inputs):
            raise UsageError(
                "its image or document is missing. Use a copy of the data that has it."
            )
        if file.image_marks:
            self._arranged(self._opening(fields)[-1].text, [""] * len(images))
        for image in images:
            check_pages(image, self._folder)
        task = Task(
            id=self._id(row),
            digest=self._digest(row, images, inputs),
            messages=partial(self._messages, fields),
            target=target,
            fields=fields,
            group=self._group(row),
            inputs=partial(self._inputs, fields) if inputs else dict,
            agent=self.agent,
            has_images=bool(images),
            variant=partial(self._task, row) if file.shuffle else None,
        )
        return self.benchmark.reader.finish(task, self.path)

    def _fields(self, row: Row, repeat: int) -> Mapping[str, Any]:
        added: dict[str, Any] = {"official": self.official_texts} if self.official_texts else {}
        if template := self.benchmark.file.shuffle:
            added |= _shuffled(render(template, row.fields), f"{repeat}:{row.digest}")
        return ChainMap(added, row.fields) if added else row.fields  # type: ignore[arg-type]

    def _inputs(self, fields: Mapping[str, Any]) -> dict[str, bytes | Path]:
        return input_files(self.benchmark.file.files, fields, self._folder)

    def _asks_nothing(self, fields: Mapping[str, Any]) -> bool:
        """A template's own words do not make a question of a row that is blank."""
        prompt = self._opening(fields)[-1].text
        names = (field_names(self.benchmark.prompt or "") - {"official"}) & fields.keys()
        is_blank = all(fields[name] is None or not str(fields[name]).strip() for name in names)
        return not prompt.strip() or (bool(names) and is_blank)

    @cached_property
    def _folder(self) -> Path:
        """What rows' paths start from. In a hub's repository that is its top."""
        if self.path.is_dir():
            return self.path
        source = self.benchmark.file.data
        inside = Path(source.path).parts if source.hub and source.path else ()
        is_in_place = inside and self.path.parts[-len(inside) :] == inside
        return self.path.parents[len(inside) - 1 if is_in_place else 0]

    def _images(self, fields: Mapping[str, Any]) -> list[Any]:
        template = self.benchmark.file.images
        return image_values(render(template, fields)) if template else []

    def _opening(self, fields: Mapping[str, Any]) -> list[Message]:
        system = render_text(self.benchmark.system, fields) if self.benchmark.system else ""
        user = Message("user", render_text(self.benchmark.prompt or "", fields))
        return [Message("system", system), user] if system else [user]

    def _messages(self, fields: Mapping[str, Any]) -> list[Message]:
        *system, user = self._opening(fields)
        if images := [load_image(image, self._folder) for image in self._images(fields)]:
            user = Message("user", self._arranged(user.text, images))
        return [*system, user]

    def _arranged(self, text: str, images: Sequence[str | Image]) -> tuple[str | Image, ...]:
        file = self.benchmark.file
        pieces = file.image_marks.split(text) if file.image_marks else [text]
        marked = [int(number) for number in pieces[1::2]]
        if beyond := [number for number in marked if not 1 <= number <= len(images)]:
            raise UsageError(f"the prompt marks image {beyond[0]}, but has {len(images)}.")
        parts = [images[int(it) - 1] if place % 2 else it for place, it in enumerate(pieces)]
        rest = [image for number, image in enumerate(images, 1) if number not in marked]
        return tuple(filter(None, [*rest, *parts] if file.images_first else [*parts, *rest]))


def _shuffled(options: Any, seed: str) -> dict[str, Any]:
    """The order depends on the row and the repeat alone, so it is the same on every run."""
    if not isinstance(options, list) or not 2 <= len(options) <= len(ascii_uppercase):
        raise UsageError("`shuffle` must give a list of 2 to 26 options, the right one first.")
    if not all(option is not None and str(option).strip() for option in options):
        raise UsageError("one of the options is empty.")
    order = sorted(range(len(options)), key=lambda place: rank(place, seed))
    shuffled = [options[place] for place in order]
    return {"shuffled": shuffled, "right_letter": ascii_uppercase[order.index(0)]}


def _named(row: Row, field: str) -> str:
    if field not in row.fields:
        raise UsageError(f"the row has no field '{field}'. {suggest(field, row.fields)}")
    if (value := row.fields[field]) is None or not str(value).strip():
        raise UsageError(f"the field '{field}' is empty.")
    if well_formed(name := str(value).strip()) != name:
        raise UsageError(
            f"the field '{field}' holds half of a character ({name[:60]!a}). Complete or remove it."
        )
    return name


def input_files(
    templates: Mapping[str, str], fields: Mapping[str, Any], folder: Path
) -> dict[str, bytes | Path]:
    """A name that ends in `/` is a folder for a list of files, which keep their own names."""
    files: dict[str, bytes | Path] = {}
    for name, template in templates.items():
        for number, value in enumerate(image_values(render(template, fields)), 1):
            content: bytes | Path
            if path := image_path(value, folder):
                content, own_name = _inside(folder, path), path.name
            else:
                image = load_image(value, folder)
                content = image.data
                own_name = f"image-{number}.{image.media_type.removeprefix('image/')}"
            files[str(PurePosixPath(name, own_name if name.endswith("/") else ""))] = content
    return files


def _inside(folder: Path, path: Path) -> Path:
    """The data's authors must not be able to hand the agent any file of this machine."""
    if not (path.is_relative_to(folder) and ".." not in path.relative_to(folder).parts):
        raise UsageError(f"the file {path} is outside the data's folder.")
    if not path.exists():
        raise UsageError(f"the file {path} is missing.")
    return path
