"""Sockets in a container's network: handed over if the engine can do that, and else tunnelled."""

import asyncio
import socket
from contextlib import AsyncExitStack
from pathlib import Path

from evalkit.core.concurrency import shielded
from evalkit.core.errors import SandboxError, SetupError
from evalkit.sandbox.docker.helper_containers import Helpers
from evalkit.sandbox.sockets import receive_socket
from evalkit.sandbox.tunnel import Tunnel


class Sockets:
    def __init__(self, helpers: Helpers, container: str) -> None:
        self._container = container
        self._helpers, self._network = helpers, f"container:{container}"
        self._tunnel: Tunnel | None = None
        self._opening, self._has_tunnel = asyncio.Lock(), asyncio.Event()
        self._opened = AsyncExitStack()

    async def listen(self) -> socket.socket:
        return await self._handed_over() or await (await self._open_tunnel()).listen()

    async def connect(self, host: str, port: int) -> socket.socket:
        made = await self._handed_over(host, port)
        return made or await (await self._open_tunnel()).connect(host, port)

    def check(self) -> None:
        """Raises `SandboxError` if the tunnel has broken."""
        if self._tunnel:
            self._tunnel.check()

    async def watch(self) -> None:
        """Raise as `check` does, as soon as it would."""
        await self._has_tunnel.wait()
        assert self._tunnel
        await self._tunnel.until_broken()

    async def close(self) -> None:
        await shielded(self._opened.aclose())

    async def _handed_over(self, *address: object) -> socket.socket | None:
        """`None` if the engine cannot. A socket that arrives is proof that it can."""
        helpers = self._helpers
        if self._tunnel or helpers.passes_sockets is False:
            return None

        async def run_helper(channel: Path) -> str:
            return await helpers.run_script(
                ["socket", "", channel, *address],
                {str(channel.parent): channel.parent},
                NetworkMode=self._network,
                SecurityOpt=["label=disable"],
            )

        try:
            made = await receive_socket(run_helper)
        except SandboxError:
            if helpers.passes_sockets or not await helpers.is_running(self._container):
                raise
            return None
        helpers.passes_sockets = True
        return made

    async def _open_tunnel(self) -> Tunnel:
        async with self._opening:
            if not self._tunnel:
                async with AsyncExitStack() as opening:
                    helper = self._helpers.running(Tunnel.COMMAND, self._network)
                    tunnel = Tunnel(await opening.enter_async_context(helper))
                    opening.push_async_callback(tunnel.close)
                    await _try_out(tunnel)
                    self._opened, self._tunnel = opening.pop_all(), tunnel
                self._has_tunnel.set()
                self._helpers.passes_sockets = bool(self._helpers.passes_sockets)
            return self._tunnel


async def _try_out(tunnel: Tunnel) -> None:
    try:
        (await tunnel.listen()).close()
    except SandboxError as error:
        raise SetupError(
            f"{error}. Its image must have `python3`: set `sandbox.helper_image` to one that does"
        ) from None
