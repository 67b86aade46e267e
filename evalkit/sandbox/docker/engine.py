"""The connection to a Docker engine, or to Podman's service, which has the same API."""

import asyncio
import logging
import re
import shutil
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from docker import APIClient
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException
from urllib3.exceptions import HTTPError

from evalkit.core.errors import SandboxError, UnmetNeed
from evalkit.core.text import one_line
from evalkit.sandbox.docker.address import OWN_SERVICE, Address, docker_addresses, podman_addresses
from evalkit.sandbox.docker.link import Link
from evalkit.sandbox.owner import has_died

_log = logging.getLogger("evalkit")
_Result = TypeVar("_Result")
_CALLS_AT_ONCE = 64
_GREETING_SEC, _CALL_SEC = 15, 600
# A stream to a machine that has gone ends after about two minutes of silence.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}
# Engines differ in the status that they give a name which no image can have.
_NO_IMAGE = re.compile("no such image|invalid reference format", re.I)


class EngineRefusal(SandboxError):
    """The engine answered, with an error."""

    def __init__(self, error: APIError) -> None:
        super().__init__(f"Docker: {one_line(str(error.explanation or error))}")
        self.not_found = error.status_code == 404 or bool(_NO_IMAGE.search(str(self)))


@dataclass(frozen=True)
class Stream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    wire: asyncio.WriteTransport
    """The connection below TLS, which alone can be closed in one direction."""

    def write_eof(self) -> None:
        if self.wire.is_closing():
            return
        if self.wire is not self.writer.transport:
            if self.writer.transport.get_write_buffer_size():
                asyncio.get_running_loop().call_later(0.01, self.write_eof)
                return
            # TLS would answer the engine's farewell, and that failure would discard unread output.
            self.wire.write = lambda data: None  # type: ignore[method-assign]
        with suppress(OSError):
            self.wire.write_eof()


class Engine:
    def __init__(self, address: Address) -> None:
        """Raises `DockerException` or `OSError`."""
        self.address, self.host = address, address.url
        self._link: Link | None = None
        self._tls = address.tls.for_streams() if address.tls else None
        with ExitStack() as opened:
            if address.url.startswith(("ssh:", OWN_SERVICE)):
                self._link = opened.enter_context(closing(Link(address.url)))
                self.host = f"unix://{self._link.path}"
            self._greet()
            self._opened = opened.pop_all()
        self.disk_folder: Path | None = None
        """One of ours that is on the engine's disk."""
        self.reported_free_bytes: int | None = None
        """What a container last said of a disk that cannot be seen from here."""
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "docker")
        self._failed_removals: dict[str, Callable[[], Awaitable[object]]] = {}

    def _greet(self) -> None:
        self._serve()
        try:
            with closing(self._client(DEFAULT_DOCKER_API_VERSION)) as asking:
                self.api = self._client(asking.version(api_version=False)["ApiVersion"])
        except (OSError, KeyError) as error:
            raise OSError((self._link and self._link.last_words()) or error) from error
        self.info: dict[str, Any] = self.api.info()
        self.is_podman = "BuildahVersion" in self.info
        self.api.timeout = _CALL_SEC

    def _client(self, version: str) -> APIClient:
        tls = self.address.tls.for_calls() if self.address.tls else False
        api = APIClient(self.host, version, _GREETING_SEC, tls, max_pool_size=_CALLS_AT_ONCE)
        api.trust_env = False  # The web's proxy and certificates are not those of the engine.
        return api

    @property
    def identity(self) -> list[str | None]:
        """Tells it from other engines. Podman makes its id up anew for each answer."""
        return [self.address.url, self.info.get("DockerRootDir" if self.is_podman else "ID")]

    @property
    def link_number(self) -> int:
        """It changes when the way to the engine is made anew. All earlier streams have been cut."""
        return self._link.starts if self._link else 0

    def has_outlived(self, owner: str) -> bool:
        """Whether the process that made something in this engine has died."""
        return has_died(owner, is_elsewhere=not self.address.may_be_local)

    def command_variables(self) -> dict[str, str]:
        """They lead the `docker` command to this engine."""
        return {"DOCKER_HOST": self.host, "DOCKER_CONTEXT": "", **self.address.tls_variables()}

    def entering(self, container: str) -> str:
        """The command with which a user gets a shell in a container."""
        return f"{'podman' if self.is_podman else 'docker'} exec -it {container} sh"

    async def call(self, function: Callable[..., _Result], *args: Any, **options: Any) -> _Result:
        """Run a blocking call of the SDK. Raises `SandboxError`."""
        work = partial(self.call_now, function, *args, **options)
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def call_now(self, function: Callable[..., _Result], *args: Any, **options: Any) -> _Result:
        """As `call`, in this thread."""
        try:
            self._serve()
            return function(*args, **options)
        except APIError as error:
            raise EngineRefusal(error) from error
        except (DockerException, HTTPError, OSError) as error:
            raise SandboxError(f"a call to Docker failed: {one_line(str(error))}") from error

    async def find(self, function: Callable[..., _Result], *args: Any, **options: Any) -> Any:
        """As `call`, but `None` if the engine has no such thing."""
        try:
            return await self.call(function, *args, **options)
        except EngineRefusal as refusal:
            if refusal.not_found:
                return None
            raise

    async def remove(self, name: str, removal: Callable[[], Awaitable[object]]) -> None:
        """A failure is left to `retry_removals`: a trial's result must not be lost over it."""
        try:
            await removal()
        except SandboxError:
            self._failed_removals[name] = removal

    async def retry_removals(self) -> None:
        """An engine that was restarted still has the containers of the tries that it ended."""
        while self._failed_removals:
            name, removal = self._failed_removals.popitem()
            try:
                await removal()
            except SandboxError as error:
                left = ", ".join([*self._failed_removals, name])
                _log.warning("Could not remove %s; `evalkit clean` will. %s", left, error)
                self._failed_removals.clear()

    async def open_stream(self) -> Stream:
        parts = urlsplit(self.host)
        if parts.scheme == "unix":
            reader, writer = await asyncio.open_unix_connection(parts.path)
            return Stream(reader, writer, writer.transport)
        parts = urlsplit(self.api.base_url)  # With the default port.
        reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
        stream, connection = (
            Stream(reader, writer, writer.transport),
            writer.get_extra_info("socket"),
        )
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in _KEEP_ALIVE.keys() & vars(socket).keys():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEP_ALIVE[option])
        if self._tls:
            await writer.start_tls(self._tls, server_hostname=parts.hostname)
        return stream

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.api.close()
        self._opened.close()

    def _serve(self) -> None:
        if self._link:
            self._link.serve()


def connect() -> Engine:
    """The engine that the `docker` command would use, or else a Podman service that is running.

    Raises `UnmetNeed` if none answers.
    """
    return _first_of(docker_addresses(), lambda engine: True)


def connect_to_podman() -> Engine:
    """A service that is running, or else one of evalkit's own. Raises `UnmetNeed`."""
    addresses = podman_addresses()
    if shutil.which("podman"):
        addresses.append(Address(OWN_SERVICE))
    return _first_of(addresses, lambda engine: engine.is_podman)


def running_engines() -> Iterator[Engine]:
    """Docker and Podman, as far as they can be had. Each is closed when the next is asked for."""
    for reach in (connect, connect_to_podman):
        with suppress(UnmetNeed), closing(reach()) as engine:
            yield engine
            if engine.is_podman:
                return


def _first_of(addresses: Sequence[Address], will_do: Callable[[Engine], bool]) -> Engine:
    reasons = []
    for address in addresses:
        try:
            engine = Engine(address)
        except (DockerException, OSError, ValueError) as error:
            reasons.append(address.without_password(_explain(address, one_line(str(error), 2000))))
            if address.url.startswith(("ssh:", "tcp:")):
                break  # Work that is meant for another machine must not run on this one.
        else:
            if will_do(engine):
                return engine
            engine.close()
    reasons.append("Podman is not here: install it, or name its socket in CONTAINER_HOST.")
    raise UnmetNeed(reasons[0])


def _explain(address: Address, error: str) -> str:
    url = address.url
    if url == OWN_SERVICE:
        return f"`podman system service` does not start ({error}): see `podman info`."
    if url.startswith("ssh:"):
        return (
            f"No engine answers at {url} ({error}). `ssh` must get in without a question, and be "
            "allowed to forward to the engine's socket, whose path may follow the host's name."
        )
    if address.tls:
        cause = error.rpartition("Caused by ")[2]
        return (
            f"No engine answers at {url} with the certificates in {address.tls.folder} ({cause}): "
            "check the address and DOCKER_CERT_PATH."
        )
    if "Permission denied" in error:
        return f"This user may not use {url}: join the group `docker`."
    if "HTTP request to an HTTPS server" in error:
        return f"The engine at {url} speaks TLS: set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH."
    return f"No Docker engine answers at {url}: start it, or install one (`apt install docker.io`)."
