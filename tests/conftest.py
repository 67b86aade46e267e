import shutil

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.cli import Cli  # noqa: E402
from tests.support.server import ScriptedServer  # noqa: E402

pytest_plugins = [
    "tests.support.docker",
    "tests.support.agents",
    "tests.support.registry",
    "tests.support.daemons",
    "tests.support.kubernetes",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    cli.close()


@pytest.fixture
def serve():
    """Starts scripted servers. An assertion that fails inside a script fails the test."""
    servers = []

    def start(script, **details):
        servers.append(ScriptedServer(script, **details))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
    for server in servers:
        for fault in server.faults:
            raise fault


@pytest.fixture(params=["bubblewrap", "docker"])
def backend(request, cli):
    """Makes the test's runs use each sandbox backend in turn."""
    settings = {"backend": request.param}
    if request.param == "docker":
        settings["default_image"] = request.getfixturevalue("base_image")
    elif not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    cli.write("evalkit.yaml", {"sandbox": settings})
