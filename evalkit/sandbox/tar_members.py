"""Reads the headers of a tar archive's members, and writes them again under other names.

`tarfile` cannot copy a sparse member as it is, rounds times, and is several times slower.
"""

from dataclasses import dataclass
from typing import IO

BLOCK = 512
END = bytes(2 * BLOCK)
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_KIND, _LINK, _MAGIC = slice(156, 157), slice(157, 257), slice(257, 263)
_PREFIX = slice(345, 500)
_HARD_LINK, _EXTENDED = b"1", b"x"
_LONG_NAMES = {b"L": b"path", b"K": b"linkpath"}
_SPARSE_NAME = b"GNU.sparse.name"
_LONGEST_EXTENSION = 1 << 24


@dataclass(frozen=True)
class Member:
    """What an archive says of one file. Its content follows."""

    header: bytes
    records: dict[bytes, bytes]
    """Those of the extended header, which override the plain one."""

    @property
    def path(self) -> bytes:
        name = _text(self.header[_NAME])
        if self.header[_MAGIC] == b"ustar\0" and (prefix := _text(self.header[_PREFIX])):
            name = prefix + b"/" + name
        name = self.records.get(_SPARSE_NAME) or self.records.get(b"path") or name
        return b"/" + name.removeprefix(b"./").rstrip(b"/")

    @property
    def is_hard_link(self) -> bool:
        return self.header[_KIND] == _HARD_LINK

    @property
    def content_length(self) -> int:
        """With the padding."""
        return _padded(int(self.records.get(b"size") or _number(self.header[_SIZE])))

    def headers(self, path: bytes, mtime: bytes, link_to: bytes | None = None) -> bytes:
        """Its headers for a file at that absolute path, or for a hard link, which has no content.

        `mtime` is for a member whose own has only whole seconds.
        """
        header, records = bytearray(self.header), {b"mtime": mtime, **self.records}
        name = records[b"path"] = b"." + path
        _put(header, _NAME, name)
        _put(header, _PREFIX, b"")
        if link_to:
            records = {b"path": name, b"linkpath": b"." + link_to, b"mtime": records[b"mtime"]}
            _put(header, _KIND, _HARD_LINK)
            _put(header, _LINK, b"." + link_to)
            _put(header, _SIZE, b"%011o" % 0)
        elif _SPARSE_NAME in records:
            records[_SPARSE_NAME] = name
        body = b"".join(_record(key, value) for key, value in records.items())
        extension = bytearray(header)
        _put(extension, _KIND, _EXTENDED)
        _put(extension, _LINK, b"")
        _put(extension, _SIZE, b"%011o" % len(body))
        _put(extension, slice(_MAGIC.start, _MAGIC.stop + 2), b"ustar\x0000")
        return _sealed(extension) + body.ljust(_padded(len(body)), b"\0") + _sealed(header)


def read_member(file: IO[bytes]) -> Member | None:
    """Read up to the next member's content. `None` is a block of zeros. Raises `ValueError`."""
    records: dict[bytes, bytes] = {}
    while (header := file.read(BLOCK)) != END[:BLOCK]:
        if len(header) < BLOCK or _number(header[_CHECKSUM]) != _checksum(header):
            raise ValueError("a header is damaged")
        kind = header[_KIND]
        if kind != _EXTENDED and kind not in _LONG_NAMES:
            return Member(header, records)
        size = _number(header[_SIZE])
        if size > _LONGEST_EXTENSION:
            raise ValueError("a header is too long")
        body = file.read(_padded(size))[:size]
        records |= _records(body) if kind == _EXTENDED else {_LONG_NAMES[kind]: _text(body)}
    return None


def _records(body: bytes) -> dict[bytes, bytes]:
    records, start = {}, 0
    while start < len(body):
        space = body.index(b" ", start)
        end = start + int(body[start:space])
        if end <= space:
            raise ValueError("a record is damaged")
        key, _, value = body[space + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records


def _record(key: bytes, value: bytes) -> bytes:
    rest = b" %s=%s\n" % (key, value)
    # The length counts its own digits.
    return b"%d%s" % (len(rest) + len(str(len(rest) + len(str(len(rest))))), rest)


def _number(field: bytes) -> int:
    number = int.from_bytes(field[1:]) if field[0] & 0x80 else int(_text(field).strip() or b"0", 8)
    if number < 0:
        raise ValueError("a number is negative")
    return number


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _padded(size: int) -> int:
    return size + -size % BLOCK


def _put(header: bytearray, field: slice, value: bytes) -> None:
    width = field.stop - field.start
    header[field] = value[:width].ljust(width, b"\0")


def _checksum(header: bytes | bytearray) -> int:
    return sum(header) - sum(header[_CHECKSUM]) + sum(b" " * 8)


def _sealed(header: bytearray) -> bytes:
    _put(header, _CHECKSUM, b"%06o\0 " % _checksum(header))
    return bytes(header)
