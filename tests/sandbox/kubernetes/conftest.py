import os
import re

import pytest
import yaml

from tests.support.cli import ROOT
from tests.support.docker import TINY_IMAGE


@pytest.fixture
def system(namespace):
    return namespace.tiny_settings()


@pytest.fixture
def task(tmp_path):
    """Writes a compose file, and gives the fields of its environment."""

    def write(services, image=TINY_IMAGE, **sections):
        file = tmp_path / "environment/docker-compose.yaml"
        (file.parent / "www").mkdir(parents=True, exist_ok=True)
        (file.parent / "www/page").write_text("served\n")
        file.write_text(yaml.safe_dump({"services": services, **sections}))
        return {"compose": file, "image": image}

    return write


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
