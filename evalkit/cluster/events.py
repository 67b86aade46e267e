"""Carries the events of a try from its worker to the driver, with files in pieces."""

import asyncio
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from msgspec import Struct

from evalkit.cluster.packing import Order
from evalkit.core.bulk import in_bulk_thread
from evalkit.core.concurrency import Switch
from evalkit.core.errors import EvalkitError, Postponed
from evalkit.core.messages import MODEL_ROLE, Message
from evalkit.core.secrets import redact
from evalkit.execution.executor import (
    Attempted,
    Channel,
    Event,
    FileKept,
    MessageAdded,
    NoteAdded,
    Resumed,
    Saved,
    WorkBegan,
)
from evalkit.store.checkpoints import Checkpoint
from evalkit.store.disk import Files, writing

PIECE = 8 << 20
_MAX_BATCH = 200


class FilePiece(Struct, frozen=True):
    """A piece of a kept file, or of a checkpoint's. An empty one ends it."""

    name: str
    content: bytes
    is_of_checkpoint: bool = False


class Ended(Struct, frozen=True):
    error: EvalkitError | None = None


class SlotWanted(Struct, frozen=True):
    """The try has its images and its room, and waits for the driver to give it a slot."""


RemoteEvent = Event | FilePiece | SlotWanted | Ended


class Sender:
    """The `Channel` of a try on a worker."""

    def __init__(self, order: Order, scratch: Path, check_budget: Callable[[], None]) -> None:
        self._store, self._check_budget = Files(scratch), check_budget
        self._messages, self._files = list(order.messages), dict(order.files)
        terms = order.checkpointing
        self._saved = set(terms.start.files if terms.start else ())
        """The checkpoints' files that the driver has."""
        self.checkpointing = (
            terms if self._saved else replace(terms, folder=scratch / "checkpoints")
        )
        self._queue: deque[Iterator[RemoteEvent]] = deque()
        self._has_news, self.stop = asyncio.Event(), Switch()
        self._came_with_slot = order.has_slot
        self._answers_for_slot = asyncio.Queue[Postponed | None]()

    def send(self, event: RemoteEvent) -> None:
        events: Iterator[RemoteEvent] = iter([event])
        match event:
            case MessageAdded(role, message) if role == MODEL_ROLE:
                self._messages.append(message)
            case NoteAdded(role, text):  # The driver may not know this worker's keys.
                events = iter([NoteAdded(role, redact(text))])
            case FileKept(name, content):
                events = self._kept(name, self._store.add(content))
            case Saved(checkpoint) | Attempted(_, Checkpoint() as checkpoint):
                events = self._with_new_files(event, checkpoint)
            case Resumed(messages):
                del self._messages[messages:]
        self._enqueue(events)

    async def keep_file(self, name: str, file: Path) -> None:
        self._enqueue(self._kept(name, await in_bulk_thread(self._store.add, file)))

    def _kept(self, name: str, digest: str) -> Iterator[RemoteEvent]:
        path = self._store.find(digest)
        assert path
        self._files[name] = path
        return _pieces(name, path)

    def _with_new_files(self, event: RemoteEvent, checkpoint: Checkpoint) -> Iterator[RemoteEvent]:
        folder, files = self.checkpointing.folder, set(checkpoint.files)
        for name in files - self._saved:
            yield from _pieces(name, folder / name, is_of_checkpoint=True)
        for name in self._saved - files:
            (folder / name).unlink(missing_ok=True)
        self._saved = files
        yield event

    def _enqueue(self, events: Iterator[RemoteEvent]) -> None:
        self._queue.append(events)
        self._has_news.set()

    def messages(self) -> list[Message]:
        return list(self._messages)

    def kept_names(self) -> list[str]:
        return list(self._files)

    def kept(self, name: str) -> Path | None:
        return self._files.get(name)

    async def take_slot(self) -> None:
        if self._came_with_slot:
            return
        self.send(SlotWanted())
        if refusal := await self._answers_for_slot.get():
            raise refusal

    def answer_for_slot(self, refusal: Postponed | None) -> None:
        self._answers_for_slot.put_nowait(refusal)

    def check_budget(self) -> None:
        self._check_budget()

    async def batch(self) -> list[RemoteEvent]:
        """Wait for events, and give them. A file is read only as fast as the driver takes it."""
        await self._has_news.wait()
        events: list[RemoteEvent] = []
        while self._queue and len(events) < _MAX_BATCH:
            event = next(self._queue[0], None)
            if event is None:
                self._queue.popleft()
                continue
            events.append(event)
            if isinstance(event, FilePiece) and event.content:
                break
        if not self._queue:
            self._has_news.clear()
        return events


def _pieces(name: str, path: Path, *, is_of_checkpoint: bool = False) -> Iterator[FilePiece]:
    with path.open("rb") as file:
        while piece := file.read(PIECE):
            yield FilePiece(name, piece, is_of_checkpoint)
    yield FilePiece(name, b"", is_of_checkpoint)


class Receiver:
    """Passes a worker's events on to the run's own channel."""

    def __init__(self, channel: Channel, on_work: Callable[[], None]) -> None:
        self._channel, self._on_work, self.has_ended = channel, on_work, False
        self._file: IO[bytes] | None = None
        self.wants_slot = asyncio.Event()

    async def take(self, event: RemoteEvent) -> None:
        match event:
            case FilePiece(name, content, True):
                path = self._channel.checkpointing.folder / name
                await asyncio.to_thread(_append, path, content)
            case FilePiece(name, b"") if self._file:
                await self._channel.keep_file(name, Path(self._file.name))
                self.close()
            case FilePiece(name, b""):
                self._channel.send(FileKept(name, b""))
            case FilePiece(_, content):
                with writing(Path(tempfile.gettempdir())):
                    self._file = self._file or tempfile.NamedTemporaryFile()  # noqa: SIM115
                await asyncio.to_thread(_append, Path(self._file.name), content)
            case SlotWanted():
                self.wants_slot.set()
            case WorkBegan():
                self._on_work()
                self._channel.send(event)
            case Ended(error):
                self.has_ended = True
                if error:
                    raise error
            case _:
                self._channel.send(event)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def _append(path: Path, piece: bytes) -> None:
    """An empty piece is the last, and forces the file to disk."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(piece)
            if not piece:
                os.fsync(file.fileno())
