"""A kept file for the browser: its text, its picture, or the members of an archive."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from msgspec import Struct

from evalkit.report.kept import DAMAGED, Member, is_archive, is_text, members_of
from evalkit.viewer.texts import Text, in_pieces

_MOST_BYTES = 2_000_000
_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


class Content(Struct, omit_defaults=True):
    text: Text | None = None
    url: str = ""
    """The bytes of a small file that is no text, as a data URL."""
    members: list[tuple[str, int, str, int]] | None = None
    """For each its name, its size, its piece and its place in that piece."""
    note: str = ""


@dataclass(frozen=True)
class KeptFile:
    name: str
    path: Path
    piece: str
    """The name of its first piece. Those with an archive's members add a number to it."""

    def pieces(self, only: str | None = None) -> Iterator[tuple[str, list[Content]]]:
        try:
            if is_archive(self.name):
                yield from self._of_archive(only)
                return
            with self.path.open("rb") as file:
                yield self.piece, [_content(self.name, self.path.stat().st_size, file)]
        except DAMAGED:
            yield self.piece, [Content(note="This file is damaged, and cannot be shown.")]

    def _of_archive(self, only: str | None) -> Iterator[tuple[str, list[Content]]]:
        with members_of(self.name, self.path) as members:
            grouped = in_pieces(members, lambda it: min(it.size, _MOST_BYTES) + len(it.name))
            groups = {f"{self.piece}-{number}": it for number, it in enumerate(grouped)}
            listed = [
                (it.name, it.size, piece, index)
                for piece, group in groups.items()
                for index, it in enumerate(group)
            ]
            yield self.piece, [Content(members=listed)]
            for piece, group in groups.items():
                if only in (None, piece):
                    yield piece, list(map(_of_member, group))


def _of_member(member: Member) -> Content:
    try:
        if file := member.open():
            with file:
                return _content(member.name, member.size, file)
    except DAMAGED:
        pass
    return Content(note="This part of the archive is damaged, and cannot be shown.")


def _content(name: str, size: int, file: IO[bytes]) -> Content:
    start, note = file.read(_MOST_BYTES), ""
    if not is_text(start):
        if size > _MOST_BYTES:
            return Content(note="This file is not text, and is too large to show.")
        kind = _PICTURES.get(PurePosixPath(name).suffix.lower())
        media_type = f"image/{kind}" if kind else "application/octet-stream"
        return Content(url=f"data:{media_type};base64,{base64.b64encode(start).decode()}")
    if size > _MOST_BYTES:
        half = _MOST_BYTES // 2
        file.seek(size - half)
        gap = f"\n[{size - _MOST_BYTES:,} bytes are left out here]\n".encode()
        start, note = start[:half] + gap + file.read(half), "Only its two ends are shown."
    words, own_name = start.decode(errors="replace"), PurePosixPath(name).name
    is_log = "\x1b" in words or PurePosixPath(name).suffix in ("", ".txt", ".log")
    return Content(Text("output", words) if is_log else Text("code", words, own_name), note=note)
