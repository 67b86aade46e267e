"""Fixtures for tests on the current kubeconfig's cluster. Each test has a namespace of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.docker import BASE_IMAGE, TINY_IMAGE


def kubectl(*arguments, given=None):
    text = given if given is None or isinstance(given, str) else json.dumps(given)
    done = subprocess.run(["kubectl", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Namespace:
    def __init__(self, nodes):
        self.name, self._nodes = f"evalkit-test-{uuid4().hex[:8]}", nodes
        kubectl("create", "namespace", self.name)

    def __call__(self, *arguments, given=None):
        return kubectl("--namespace", self.name, *arguments, given=given)

    def pods(self):
        return json.loads(self("get", "pods", "-o", "json"))["items"]

    def image(self, name=BASE_IMAGE):
        """Tests pull only an image that they were told of."""
        variable = "EVALKIT_TEST_IMAGE" if name == BASE_IMAGE else "EVALKIT_TEST_TINY_IMAGE"
        if variable in os.environ:
            return os.environ[variable]
        if not all(f"/{name}:" in str(node["status"].get("images")) for node in self._nodes):
            pytest.skip(f"Load {name} on the nodes, or name an image like it in {variable}.")
        return name

    def settings(self, image=BASE_IMAGE, **options):
        """For the `sandbox` section."""
        return {
            "backend": {"type": "kubernetes", "namespace": self.name, **options},
            "default_image": self.image(image),
            "helper_image": self.image(),
        }

    def tiny_settings(self, **options):
        return self.settings(TINY_IMAGE, **options)

    def need_node_here(self):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if any(node["status"]["nodeInfo"]["bootID"] != boot for node in self._nodes):
            pytest.skip("This test looks at the node, which must be this machine.")


@pytest.fixture(scope="session")
def cluster_nodes():
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(Path(it).expanduser().is_file() for it in files.split(os.pathsep)):
        pytest.skip("There is no kubeconfig.")
    if not shutil.which("kubectl"):
        pytest.skip("kubectl is not installed.")
    return json.loads(kubectl("get", "nodes", "-o", "json"))["items"]


@pytest.fixture
def namespace(cluster_nodes):
    """Fails a test that leaves a pod."""
    made = Namespace(cluster_nodes)
    yield made
    left = [it["metadata"] for it in made.pods()]
    made("delete", "pods", "--all", "--wait=false")
    kubectl("delete", "namespace", made.name, "--wait=false")
    assert [it["name"] for it in left if "deletionTimestamp" not in it] == []


@pytest.fixture(autouse=True)
def _no_cluster_unless_asked_for(request, monkeypatch):
    """`evalkit clean` would look into the developer's own."""
    if not request.node.get_closest_marker("kubernetes"):
        monkeypatch.setenv("KUBECONFIG", os.devnull)
