import pytest

from evalkit.endpoint import client


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT_SEC", 0.001)
