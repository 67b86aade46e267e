import os
import re
from functools import partial

import pytest

from tests.support.cli import ROOT
from tests.support.docker import TINY_IMAGE
from tests.support.tasks import write_compose


@pytest.fixture
def system(namespace):
    return namespace.tiny_settings()


@pytest.fixture
def task(tmp_path):
    return partial(write_compose, tmp_path, TINY_IMAGE)


@pytest.fixture
def apply_from_docs(namespace):
    """Applies the manual's block that has that text, in the test's namespace."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S)
    applied = []

    def apply(text):
        [block] = [it for it in blocks if text in it]
        applied.append(block.replace("evals", namespace.name))
        namespace("apply", "-f", "-", given=applied[-1])

    yield apply
    for block in applied:
        namespace("delete", "--ignore-not-found", "-f", "-", given=block)


@pytest.fixture
def registry(request):
    """One that the Docker engine here can push to, and the nodes can pull from."""
    if not (name := os.environ.get("EVALKIT_TEST_REGISTRY")):
        pytest.skip("Name a registry for built images in EVALKIT_TEST_REGISTRY.")
    request.getfixturevalue("docker_engine")
    return name
