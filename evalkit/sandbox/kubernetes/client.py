"""The connection to a cluster's API server, in one namespace."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakSet

import aiohttp

from evalkit.core.errors import SandboxError, UnmetNeed
from evalkit.core.secrets import conceal
from evalkit.core.text import one_line
from evalkit.sandbox.allowlist import as_address
from evalkit.sandbox.kubernetes.options import KubernetesOptions

Object = dict[str, Any]
"""A pod, a node or the like, as the API's JSON has it."""
_Result = TypeVar("_Result")
_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# The first whose streams can close a program's input and go on reading.
_PROTOCOL = "v5.channel.k8s.io"
_CALL_SEC, _WATCH_SEC, _PING_EVERY_SEC = 30, 240, 30
# An API server is away for about a minute when it is upgraded.
_PATIENCE_SEC = 120
_RENEW_EVERY_SEC = 30
_PASSING = (408, 429, 500, 502, 503, 504)


class Refusal(SandboxError):
    """The API server answered, with an error."""

    def __init__(self, status: int, body: str) -> None:
        with suppress(ValueError, KeyError, TypeError):
            body = json.loads(body)["message"]
        super().__init__(f"Kubernetes: {one_line(body, 600) or status}")
        self.status = status


class Client:
    def __init__(self, api: Any, namespace: str) -> None:
        self._api, self.namespace = api, namespace
        self.server: str = api.configuration.host
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self._streams = WeakSet[aiohttp.ClientWebSocketResponse[bool]]()
        self._pinging = asyncio.create_task(self._ping())

    async def call(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        *,
        patience_sec: float = _PATIENCE_SEC,
        **query: str,
    ) -> Object:
        """Raises `Refusal`, or `SandboxError` if the server stays away for that long."""

        async def once() -> Object:
            response = await self._request(method, path, body, query, _CALL_SEC)
            return dict(await response.json(content_type=None))

        return await self._persisting(once, patience_sec)

    async def watch(self, selector: str) -> AsyncIterator[Object]:
        """Events of the pods that have those labels, for ever. A deletion may be missed."""
        query = {"watch": "true", "labelSelector": selector, "timeoutSeconds": str(_WATCH_SEC)}
        while True:
            with suppress(aiohttp.ClientError, OSError, Refusal, ValueError):
                response = await self._request("GET", self.pods, None, query, 2 * _WATCH_SEC)
                async with response:
                    async for line in response.content:
                        yield json.loads(line)
            await asyncio.sleep(1)

    async def open_exec(
        self, pod: str, container: str, argv: Sequence[str]
    ) -> aiohttp.ClientWebSocketResponse[bool]:
        """The program may be started more than once, so it must do nothing until it has input."""
        query = [("container", container), *(("command", word) for word in argv)]
        query += [(name, "true") for name in ("stdin", "stdout", "stderr")]
        rest, settings = self._api.rest_client, self._api.configuration

        async def once() -> aiohttp.ClientWebSocketResponse[bool]:
            _, url, headers, *_ = await self._prepared("GET", f"{self.pods}/{pod}/exec", None, {})
            try:
                async with asyncio.timeout(_CALL_SEC):
                    session: aiohttp.ClientSession = rest.pool_manager
                    stream = await session.ws_connect(
                        url,
                        params=query,
                        headers=headers,
                        protocols=[_PROTOCOL],
                        autoping=False,  # `ExecProcess` must see the answers.
                        proxy=rest.proxy,
                        server_hostname=settings.tls_server_name,
                        timeout=aiohttp.ClientWSTimeout(ws_close=0.1),
                    )
            except aiohttp.WSServerHandshakeError as error:
                raise Refusal(error.status, f"no exec stream (status {error.status})") from None
            self._streams.add(stream)
            return stream

        return await self._persisting(once, _PATIENCE_SEC)

    def unusable(self, error: SandboxError) -> UnmetNeed:
        """For a failure of the first calls. Without its plug-in, a login is silently anonymous."""
        said = f"The cluster at {self.server} cannot be used: {error}"
        if isinstance(error, Refusal) and (error.status == 401 or "system:anonymous" in said):
            said = (
                f"The cluster at {self.server} does not accept the login: log in again, or install "
                "the kubeconfig's login plug-in, until `kubectl get pods` works."
            )
        return UnmetNeed(said)

    async def close(self) -> None:
        self._pinging.cancel()
        await asyncio.wait([self._pinging])
        await self._api.close()

    async def _prepared(self, method: str, path: str, body: Object | None, query: Object) -> Any:
        request = await self._api.param_serialize(
            method, path, query_params=query, body=body, auth_settings=["BearerToken"]
        )
        if credential := request[2].get("authorization"):
            conceal(credential.split()[-1])
        return request

    async def _request(
        self, method: str, path: str, body: Object | None, query: Object, timeout_sec: float
    ) -> aiohttp.ClientResponse:
        request = await self._prepared(method, path, body, query)
        timeout = aiohttp.ClientTimeout(total=timeout_sec)
        response: aiohttp.ClientResponse = (await self._api.call_api(*request, timeout)).response
        if not response.ok:
            raise Refusal(response.status, await response.text(errors="replace"))
        return response

    async def _persisting(self, once: Callable[[], Awaitable[_Result]], patience: float) -> _Result:
        given_up, pause = time.monotonic() + patience, 0.2
        while True:
            try:
                return await once()
            except Refusal as refusal:
                if refusal.status not in _PASSING or time.monotonic() > given_up:
                    raise
            except (aiohttp.ClientError, OSError, ValueError) as error:
                if time.monotonic() > given_up:
                    cause = one_line(str(error)) or type(error).__name__
                    raise SandboxError(f"the API server does not answer: {cause}") from error
            await asyncio.sleep(pause := min(2 * pause, 5))

    async def _ping(self) -> None:
        """Load balancers drop idle streams, and one that nobody reads sends no pings itself."""
        while True:
            await asyncio.sleep(_PING_EVERY_SEC)
            pings = (it.ping() for it in list(self._streams) if not it.closed)
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_EVERY_SEC):
                    await asyncio.gather(*pings, return_exceptions=True)


class _Renewal:
    """Renews a token that is near its end, in a thread, and seldom.

    In a token's last five minutes, the library would run the login plug-in on the event loop for
    every request, since some plug-ins keep giving the token that they have.
    """

    def __init__(self, renew: Callable[[Any], None]) -> None:
        self._renew, self._due, self._renewing = renew, 0.0, asyncio.Lock()

    async def __call__(self, settings: Any) -> None:
        async with self._renewing:
            if time.time() >= self._due:
                # It is shown only the keys, or it would put itself back in this object's place.
                await asyncio.to_thread(self._renew, SimpleNamespace(api_key=settings.api_key))
                self._due = time.time() + _RENEW_EVERY_SEC


@asynccontextmanager
async def connected(options: KubernetesOptions) -> AsyncIterator[Client]:
    """To the cluster of the kubeconfig, or else to the one that evalkit runs in."""
    api, usual_namespace = await asyncio.to_thread(_configured, options.context)
    client = Client(api, options.namespace or usual_namespace)
    try:
        yield client
    finally:
        await client.close()


def _configured(context: str | None) -> tuple[Any, str]:
    try:
        # Not the loaders of `kubernetes.aio`, which never renew a login plug-in's token.
        from kubernetes import config
        from kubernetes.aio.client import ApiClient, Configuration
    except ImportError:
        raise UnmetNeed(
            "Kubernetes needs evalkit's extra: run `pip install '.[kubernetes]'` in its folder."
        ) from None
    settings: Any = Configuration()
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    has_file = any(Path(it).expanduser().is_file() for it in files.split(os.pathsep))
    if not (has_file or _ACCOUNT_NAMESPACE.exists()):
        raise UnmetNeed(f"There is no kubeconfig at {files}: name one in KUBECONFIG.")
    try:
        if has_file:
            config.load_kube_config(files, context, settings, persist_config=False)
            contexts, current = config.list_kube_config_contexts(files)
            chosen = next((it for it in contexts if it["name"] == context), current)
            namespace = chosen["context"].get("namespace") or "default"
        else:
            config.load_incluster_config(settings)
            namespace = _ACCOUNT_NAMESPACE.read_text().strip()
        host = urlsplit(settings.host).hostname or ""
        is_local = host == "localhost" or getattr(as_address(host), "is_loopback", False)
        settings.client_session_kwargs = {"trust_env": not is_local}  # As kubectl does.
        settings.connection_pool_maxsize = 0  # Each running program holds a connection.
        if settings.refresh_api_key_hook:
            settings.refresh_api_key_hook = _Renewal(settings.refresh_api_key_hook)
        return ApiClient(settings), namespace
    except Exception as error:  # The loaders check little, and fail in any way.
        source = f"The kubeconfig {files}" if has_file else "The account of evalkit's pod"
        cause = one_line(str(getattr(error, "problem", error)))  # YAML's would quote a token.
        raise UnmetNeed(f"{source} cannot be used: {cause.rstrip('.')}.") from None
