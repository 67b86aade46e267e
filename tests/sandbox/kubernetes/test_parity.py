"""What a task could tell from its container, which is as on Docker or else a deviation."""

import pytest

from evalkit.core.environment import Environment, Network, Resources

pytestmark = [pytest.mark.anyio, pytest.mark.kubernetes]


@pytest.mark.parametrize("later", [(), (Network("public"),)])
async def test_a_closed_pods_own_name_leads_to_it(open_sandbox, later):
    """Erlang, Java and MPI bind to that name's address."""
    serve = "echo served > /tmp/page; httpd -p $(hostname -i):8080 -h /tmp"
    async with open_sandbox(later_networks=later) as sandbox:
        result = await sandbox.run(f"{serve}; timeout 5 wget -qO- $(hostname):8080/page")
        assert result.output == "served\n"
        assert (await sandbox.run("grep -v ^Iface /proc/net/route")).output == ""


async def test_a_namespaces_default_limit_is_a_deviation(system, start_backend, namespace):
    assert (await start_backend(**system)).deviations(Environment()) == []
    limits = {"limits": [{"type": "Container", "default": {"cpu": "200m"}}]}
    kind = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}}
    namespace("apply", "-f", "-", given=kind | {"spec": limits})
    backend = await start_backend(**system)
    [found] = backend.deviations(Environment())
    assert (found.setting, found.actual) == ("CPU limit", "the namespace's default of 200m")
    assert backend.deviations(Environment(resources=Resources(cpus=1))) == []
