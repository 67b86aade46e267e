"""Network allow-lists. The sandbox has no route out, only an HTTP proxy on its loopback."""

import asyncio
import base64
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from http import HTTPStatus
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from evalkit.core.environment import Network
from evalkit.sandbox import outbound
from evalkit.sandbox.relay import PIECE, Connections, Streams, copy_stream, relay
from evalkit.sandbox.settings import SandboxSettings

_CONNECT_SEC = 30
_REPLACED_HEADERS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")
Address = IPv4Address | IPv6Address


def admits(network: Network, host: str) -> bool:
    """`host` is a name or an address. `*.example.com` covers the names below it, at any depth."""
    if network.mode == "public":
        return True
    if (address := as_address(host)) is not None:
        return any(address in each for each in ranges(network))
    name = host.lower().rstrip(".")
    return any(
        name.endswith(entry[1:]) if entry.startswith("*.") else name == entry
        for entry in network.hosts
    )


def ranges(network: Network) -> list[IPv4Network | IPv6Network]:
    found = []
    for entry in network.hosts:
        with suppress(ValueError):
            found.append(ip_network(entry, strict=False))
    return found


def as_address(host: str) -> Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def is_forbidden(host: str, *, allow_loopback: bool) -> bool:
    """The proxy runs on the host, whose own services a sandbox's `localhost` does not mean."""
    if (address := as_address(host)) is None:
        return False
    if address.is_loopback:
        return not allow_loopback
    return address.is_link_local or address.is_unspecified


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        text = f"evalkit: {reason}\n".encode()
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(text)}\r\n"
        self.response = f"{head}Connection: close\r\n\r\n".encode() + text


class AllowListProxy:
    def __init__(
        self, settings: SandboxSettings, listen: Callable[[], Awaitable[socket.socket]]
    ) -> None:
        self._settings, self._listen = settings, listen
        self._network = Network()
        self._server: asyncio.Server | None = None
        self._connections = Connections(self._serve)

    @property
    def url(self) -> str | None:
        """For the processes that start now. `None` unless an allow-list is in force."""
        if not (self._server and self._network.mode == "allowlist"):
            return None
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def enforce(self, network: Network) -> None:
        """No connection outlives the policy that admitted it."""
        if network != self._network:
            self._network = network
            await self._connections.end()
        if network.mode == "allowlist" and not self._server:
            self._server = await asyncio.start_server(self._connections, sock=await self._listen())

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await self.enforce(Network())

    async def _serve(self, client: Streams) -> None:
        parser = h11.Connection(h11.SERVER)
        try:
            if isinstance(request := await _next_event(parser, client), h11.Request):
                await self._forward(request, parser, client)
        except _Refusal as refusal:
            client[1].write(refusal.response)
        except (h11.ProtocolError, ValueError):
            client[1].write(_Refusal(HTTPStatus.BAD_REQUEST, "this is an HTTP proxy").response)

    async def _forward(self, request: h11.Request, parser: h11.Connection, client: Streams) -> None:
        is_tunnel = request.method == b"CONNECT"
        url = urlsplit(("//" if is_tunnel else "") + request.target.decode())
        if not url.hostname or "@" in url.netloc or not (is_tunnel or url.scheme == "http"):
            raise ValueError(url)
        upstream = outbound.proxy_for(url.hostname, self._settings)
        server = await self._connect(url.hostname, url.port or 80, upstream)
        with closing(server[1]):
            sender = h11.Connection(h11.CLIENT)
            if is_tunnel and not upstream:
                client[1].write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server[1].write(sender.send(_onward(request, url, upstream)))
            if is_tunnel:
                return await _tunnel(parser.trailing_data[0], client, server, bool(upstream))
            # Only this request goes on: a second one could name another host.
            answering = asyncio.create_task(copy_stream(server[0], client[1]))
            try:
                while sender.our_state is h11.SEND_BODY:
                    server[1].write(sender.send(await _next_event(parser, client)) or b"")
                    await server[1].drain()
                await answering
            finally:
                answering.cancel()

    async def _connect(self, host: str, port: int, upstream: SplitResult | None) -> Streams:
        try:
            async with asyncio.timeout(_CONNECT_SEC):
                addresses = await self._admitted(host, resolve=not upstream)
                if upstream:
                    is_secure = upstream.scheme == "https"
                    port = upstream.port or (443 if is_secure else 80)
                    return await asyncio.open_connection(upstream.hostname, port, ssl=is_secure)
                return await _connect_to_any(addresses, port)
        except OSError as error:
            reason = f"cannot reach {host}: {error.strerror or type(error).__name__}"
            raise _Refusal(HTTPStatus.BAD_GATEWAY, reason) from None

    async def _admitted(self, host: str, *, resolve: bool) -> list[str]:
        """The connection goes to the very addresses that were checked."""
        network, places = self._network, [host]
        is_listed = admits(network, host)
        if resolve and (is_listed or ranges(network)):
            found = await asyncio.get_running_loop().getaddrinfo(host, 0, type=socket.SOCK_STREAM)
            places = [str(entry[4][0]) for entry in found]
        if not (places := [place for place in places if is_listed or admits(network, place)]):
            raise _Refusal(HTTPStatus.FORBIDDEN, f"{host} is not on this task's allow-list")
        loopback = self._settings.allow_host_loopback
        if not (places := [p for p in places if not is_forbidden(p, allow_loopback=loopback)]):
            raise _Refusal(HTTPStatus.FORBIDDEN, f"{host} is local to the sandbox's host")
        return places


async def _next_event(parser: h11.Connection, client: Streams) -> h11.Event:
    while not isinstance(event := parser.next_event(), h11.Event):
        parser.receive_data(await client[0].read(PIECE))
    return event


async def _connect_to_any(addresses: list[str], port: int) -> Streams:
    try:
        return await asyncio.open_connection(addresses[0], port)
    except OSError:
        if not addresses[1:]:
            raise
        return await _connect_to_any(addresses[1:], port)


async def _tunnel(early: bytes, client: Streams, server: Streams, is_upstream: bool) -> None:
    if is_upstream:
        # After a refusal, the user's proxy would take what follows as further requests.
        status = await server[0].readline()
        while (await server[0].readline()).strip():
            pass
        if status.split()[1:2] != [b"200"]:
            raise _Refusal(HTTPStatus.BAD_GATEWAY, "the host's proxy refused the tunnel")
        client[1].write(b"HTTP/1.1 200 OK\r\n\r\n")
    server[1].write(early)
    await relay(client, server)


def _onward(request: h11.Request, url: SplitResult, upstream: SplitResult | None) -> h11.Request:
    headers = [(b"Host", url.netloc.encode())]
    if request.method != b"CONNECT":
        headers.append((b"Connection", b"close"))
        given = request.headers.raw_items()
        headers += [(name, value) for name, value in given if name.lower() not in _REPLACED_HEADERS]
    if upstream and upstream.username:
        account = unquote(f"{upstream.username}:{upstream.password or ''}")
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(account.encode())))
    path = url._replace(scheme="", netloc="").geturl() or "/"
    target = request.target if upstream else path.encode()
    return h11.Request(method=request.method, target=target, headers=headers)
