"""A script for a pod's helper, which takes the pod's network away or gives it back.

remove          delete every interface but the loopback, which takes over the pod's address
cut FILE        take them down, and note in the file what that loses
restore FILE    bring them up as they were

It speaks netlink itself, since the helper's image has Python but need not have `ip`.
"""

import errno
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

_HEAD, _LINK = struct.Struct("=IHHII"), struct.Struct("=BxHiII")
_ADDRESS, _LOCAL = struct.Struct("=BBBBI"), 2
# For each kind of object, `_NEW` is followed by the message that deletes one, then by the dump.
_LINKS, _ADDRESSES, _ROUTES, _NEIGHBOURS = 16, 20, 24, 28
_ERROR, _DONE = 2, 3
_REQUEST_AND_ACK, _DUMP, _CREATE = 0x5, 0x300, 0x400
_UP, _LOOPBACK, _PERMANENT = 0x1, 0x8, 0x80
# Reserved for examples. A datagram socket that connects looks for a route, and sends nothing.
_ANYWHERE = ((socket.AF_INET, "192.0.2.1"), (socket.AF_INET6, "2001:db8::1"))


def _messages(data: bytes) -> list[tuple[int, bytes]]:
    found = []
    while data:
        size, kind, *_ = _HEAD.unpack_from(data)
        found.append((kind, data[_HEAD.size : size]))
        data = data[(size + 3) & ~3 :]
    return found


def _packed(kind: int, flags: int, body: bytes) -> bytes:
    message = _HEAD.pack(_HEAD.size + len(body), kind, flags, 0, 0) + body
    return message + bytes(-len(message) % 4)


def _ask(kind: int, body: bytes, flags: int = 0) -> list[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_packed(kind, _REQUEST_AND_ACK | flags, body))
        answers: list[bytes] = []
        while True:
            for answer, content in _messages(kernel.recv(1 << 16)):
                if answer == _ERROR and (number := -struct.unpack_from("=i", content)[0]):
                    raise OSError(number, errno.errorcode.get(number, "netlink"))
                if answer in (_ERROR, _DONE):
                    return answers
                answers.append(content)


def _dump(kind: int) -> list[bytes]:
    return _ask(kind + 2, bytes(_LINK.size), _DUMP)


def _links_that_are_up() -> list[int]:
    links = (_LINK.unpack_from(it) for it in _dump(_LINKS))
    return [index for _, _, index, flags, _ in links if flags & _UP and not flags & _LOOPBACK]


def _switch(index: int, flags: int) -> bytes:
    return _LINK.pack(0, 0, index, flags, _UP)


def _has_route() -> bool:
    for family, address in _ANYWHERE:
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))
            return True
    return False


def _keep_own_name() -> None:
    """/etc/hosts still has the pod's address for its name, and some programs bind to that."""
    with suppress(OSError):
        for family, *_, place in socket.getaddrinfo(socket.gethostname(), 0, 0, socket.SOCK_STREAM):
            address = socket.inet_pton(family, str(place[0]))
            head = _ADDRESS.pack(family, 8 * len(address), 0, 0, socket.if_nametoindex("lo"))
            _ask(_ADDRESSES, head + struct.pack("=HH", 4 + len(address), _LOCAL) + address, _CREATE)


def _cut(notes: str = "") -> None:
    links = _links_that_are_up()
    if notes and links:
        lost = [(_LINKS, _switch(index, _UP)) for index in links]
        lost += [(kind, it) for kind in (_ADDRESSES, _ROUTES) for it in _dump(kind)]
        lost += [(_NEIGHBOURS, it) for it in _dump(_NEIGHBOURS) if it[8] & _PERMANENT]
        Path(notes).write_bytes(b"".join(_packed(kind, 0, body) for kind, body in lost))
    for index in links:
        _ask(_LINKS, _switch(index, 0))
        if not notes:
            with suppress(OSError):  # It is down, at least.
                _ask(_LINKS + 1, _switch(index, 0))
    if not notes:
        _keep_own_name()
    if _links_that_are_up() or _has_route():
        sys.exit("it still has a route out")


def _restore(notes: str) -> None:
    lost = _messages(Path(notes).read_bytes())
    # Twice, since a route may need one that follows it. The kernel makes some by itself.
    for kind, body in lost * 2:
        with suppress(OSError):
            _ask(kind, body, _CREATE)
    # A route's second byte is the length of its destination, which is 0 for a default route.
    had_way_out = any(kind == _ROUTES and not body[1] and body[7] == 1 for kind, body in lost)
    if not _links_that_are_up() or (had_way_out and not _has_route()):
        sys.exit("it has no route out")


if __name__ == "__main__":
    try:
        (_restore if sys.argv[1] == "restore" else _cut)(*sys.argv[2:])
    except OSError as failure:
        sys.exit(f"the kernel refuses: {failure.strerror}")
