"""What is decided before a cluster is asked. These tests need none."""

import pytest

from evalkit.core.environment import Environment, HealthCheck, Network, Resources
from evalkit.core.errors import UnknownUser
from evalkit.sandbox.docker.compose.reading import read_compose
from evalkit.sandbox.docker.images import Build
from evalkit.sandbox.kubernetes.images import dockerfile_health_check
from evalkit.sandbox.kubernetes.nodes import Nodes
from evalkit.sandbox.kubernetes.options import KubernetesOptions
from evalkit.sandbox.kubernetes.services import beyond_a_pod, services_of
from evalkit.sandbox.kubernetes.status import FailingPulls
from evalkit.sandbox.kubernetes.toolbox import Identity, identity_of
from tests.support.tasks import write_task

pytestmark = pytest.mark.anyio
PLAIN = {"image": "any"}


def test_a_missing_or_broken_kubeconfig_is_named(cli):
    suite = write_task(cli, "one")
    for content, said in {
        None: "There is no kubeconfig at",
        "users: [{token: sk-secret-0123456789": "cannot be used",
        "clusters: []": "cannot be used",
    }.items():
        path = cli.write("config", content) if content else cli.folder / "absent"
        arguments = ("-a", "nop", "--sandbox", "kubernetes")
        result = cli.run(suite, None, *arguments, KUBECONFIG=str(path), status=None)
        assert result.status and said in result.err + result.out
        assert "sk-secret" not in result.err + result.out


@pytest.mark.parametrize(
    ("option", "said"),
    [({"namespace": "My/evals"}, "small letters"), ({"cache_folder": "cache"}, "start with /")],
)
def test_an_option_that_cannot_be_right_is_named(cli, option, said):
    cli.write("evalkit.yaml", {"sandbox": {"backend": {"type": "kubernetes", **option}}})
    assert said in cli("clean", "--sandbox", "kubernetes", status=2).err


def test_what_one_pod_cannot_give_is_named(task, compose):
    services = {
        "main": {"networks": ["front"], "expose": [80]},
        "db": PLAIN | {"networks": {"back": {"ipv4_address": "10.9.0.2"}}, "user": "postgres"},
        "web": PLAIN | {"networks": ["front", "back"], "ports": ["8080:80"], "dns": "10.9.0.3"},
        "vpn": PLAIN | {"network_mode": "service:web", "cap_add": ["NET_ADMIN"]},
    }
    fields = task(services, networks={"front": {}, "back": {"internal": True}})
    environment = Environment(**fields, later_networks=(Network("public"),))
    assert set(beyond_a_pod(environment, read_compose(environment))) == {
        "networks that keep db from main",
        "an internal network that keeps db from a public one",
        "an address of its own for db",
        "the user 'postgres' by name and not by number for db",
        "port 80 for both main and web",
        "`dns` for web",
        "power over a network that is to be closed for vpn",
    }


def test_a_service_that_others_wait_for_starts_as_late_as_it_can(task, compose):
    services = {
        "main": {"depends_on": {"migrate": {"condition": "service_completed_successfully"}}},
        "migrate": PLAIN | {"depends_on": {"db": {"condition": "service_healthy"}}},
        "db": PLAIN | {"healthcheck": {"test": "true", "interval": "1m30s", "timeout": "500ms"}},
        "store": PLAIN,
    }
    environment = Environment(**task(services))
    found = services_of(environment, document := read_compose(environment))
    assert [it.name for it in found] == ["store", "db", "migrate", "main"]
    assert found[1].health_check(None) == HealthCheck("true", 90, 0.5, 90, 1, 3)
    assert list(beyond_a_pod(environment, document)) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FROM a\nHEALTHCHECK CMD true\nFROM b\n", None),
        ("FROM a\nHEALTHCHECK CMD true\nHEALTHCHECK NONE\n", None),
        ("FROM a\nHEALTHCHECK CMD [ -e /up ]\n", HealthCheck("[ -e /up ]", 30, 30, 30, 1, 3)),
        (
            'FROM a\r\nhealthcheck --interval=2s \\\r\n --start-period=1m --retries=9 CMD ["a b"]',
            HealthCheck("'a b'", 2, 30, 60, 1, 9),
        ),
    ],
)
def test_a_dockerfiles_health_check_is_read(tmp_path, text, expected):
    assert dockerfile_health_check(Build(tmp_path, inline=text)) == expected


def test_users_are_found_by_dockers_rules():
    files = ("root:x:0:0::/root:/bin/sh\nann:x:1000:100::/home/ann:/bin/sh", "audio:x:29:bob,ann")
    for user, expected in {
        "ann": Identity("1000", "100", ("29",), "/home/ann"),
        "1000": Identity("1000", "100", ("29",), "/home/ann"),
        "ann:audio": Identity("1000", "29", (), "/home/ann"),
        "4321": Identity("4321", "0", (), "/"),
        "4321:8": Identity("4321", "8", (), "/"),
    }.items():
        assert identity_of(user, *files) == expected
    for user in ("bob", "ann:video"):
        with pytest.raises(UnknownUser):
            identity_of(user, *files)


def test_a_rate_limit_is_waited_out_but_an_absent_image_is_not():
    def pod(reason, message):
        waiting = {"waiting": {"reason": reason, "message": message}}
        return {"status": {"containerStatuses": [{"name": "main", "state": waiting}]}}

    patient, hasty = FailingPulls(300), FailingPulls(0)
    assert not hasty.hopeless(pod("ErrImagePull", "429 Too Many Requests: toomanyrequests"))
    assert not hasty.hopeless(pod("ImagePullBackOff", "Back-off pulling image"))
    assert not patient.hopeless(pod("ErrImagePull", "connection reset"))
    assert hasty.hopeless(pod("ErrImagePull", "connection reset")) == "connection reset"
    assert patient.hopeless(pod("ErrImagePull", "x: not found")) == "x: not found"


async def test_a_pod_must_fit_one_node_that_takes_it():
    def node(cpu, memory, gpus=0, product=None, **spec):
        labels = {"nvidia.com/gpu.product": product} if product else {}
        free = {"cpu": cpu, "memory": memory, "nvidia.com/gpu": str(gpus)}
        return {"metadata": {"labels": labels}, "spec": spec, "status": {"allocatable": free}}

    class Listing:
        async def call(self, *_, **__):
            for_gpus = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
            items = [
                node("31850m", "10Gi"),
                node("8", "100Gi", 2, "NVIDIA-H100-80GB-HBM3", taints=for_gpus),
                node("4", "10Gi", 1, "Tesla-T4"),
                node("96", "1Ti", unschedulable=True),
                node("96", "1Ti", taints=[{"key": "serving", "effect": "NoSchedule"}]),
            ]
            return {"items": items}

    nodes = await Nodes.read(Listing(), KubernetesOptions())
    assert (nodes.capacity.cpus, nodes.capacity.memory_mb) == (31, 9216)
    assert nodes.places_for(Resources(cpus=4)) == 7 + 1
    wanted = Resources(gpus=1, gpu_types=("H100",))
    assert nodes.nearest(wanted).gpu_types == ("NVIDIA H100 80GB HBM3",) * 2
    assert "NVIDIA-H100-80GB-HBM3" in str(nodes.placement(wanted)["affinity"])
    assert "Tesla" not in str(nodes.placement(wanted))
