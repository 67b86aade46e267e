import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest

from evalkit.core.environment import Environment
from evalkit.core.errors import UnmetNeed
from evalkit.sandbox.backend import choose_backend
from evalkit.sandbox.settings import SandboxSettings


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _own_cache_and_no_proxy(monkeypatch, tmp_path):
    monkeypatch.setenv("EVALKIT_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("SSL_CERT_FILE", "HTTPS_PROXY", "https_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def logs():
    return {}


@pytest.fixture
async def start_backend():
    async with AsyncExitStack() as stack:

        async def start(**settings):
            try:
                backend = await choose_backend(SandboxSettings(**settings), [])
            except UnmetNeed as reason:
                if isinstance(settings.get("backend"), dict):  # Its cluster is known to be there.
                    raise
                pytest.skip(str(reason))
            stack.push_async_callback(backend.close)
            return backend

        yield start


ON_A_CLUSTER = [
    pytest.param(it, marks=pytest.mark.kubernetes) for it in ("kubernetes", "kubernetes-busybox")
]
DAEMONS = {"podman": "podman_daemon", "rootless": "rootless_daemon", "far": "far_daemon"}
ON_OTHER_ENGINES = [pytest.param(it, marks=pytest.mark.slow) for it in DAEMONS]


@pytest.fixture(params=["docker", "docker-busybox", "bubblewrap", *ON_A_CLUSTER, *ON_OTHER_ENGINES])
def system(request):
    """The settings of each backend that must keep the contract."""
    if request.param == "bubblewrap":
        return {"backend": "bubblewrap"}
    if request.param.startswith("kubernetes"):
        namespace = request.getfixturevalue("namespace")
        return namespace.tiny_settings() if "busybox" in request.param else namespace.settings()
    if request.param in DAEMONS:
        base, tiny, use = map(request.getfixturevalue, ("base_image", "tiny_image", "use_daemon"))
        use(request.getfixturevalue(DAEMONS[request.param]), base, tiny)
        if request.param == "far":
            return {"backend": "docker", "default_image": tiny, "helper_image": base}
        return {"backend": "podman", "default_image": base}
    image = request.getfixturevalue("base_image" if request.param == "docker" else "tiny_image")
    return {"backend": "docker", "default_image": image}


@pytest.fixture
def has_cgroup(request):
    is_rootless = request.node.callspec.params["system"] == "rootless"
    if is_rootless and not Path("/sys/fs/cgroup/cgroup.controllers").exists():
        pytest.skip("Without root, Podman gives a container no cgroup of version 1.")


@pytest.fixture
def open_sandbox(system, start_backend, logs):
    @asynccontextmanager
    async def open(settings=(), **environment):
        backend = await start_backend(**system, **dict(settings))
        async with backend.open(Environment(**environment), logs.__setitem__) as sandbox:
            yield sandbox

    return open


@pytest.fixture
async def sandbox(open_sandbox):
    async with open_sandbox() as opened:
        yield opened


@pytest.fixture
def eventually():
    async def wait(condition):
        async with asyncio.timeout(60):
            while not await condition():
                await asyncio.sleep(0.05)

    return wait
