import pytest

from tests.doctor.deployment import Deployment
from tests.doctor.thorough import only
from tests.support.cli import ROOT

NEEDS = ("mount", "gateway", "no_network", "allowlist", "public", "limits")


@pytest.fixture
def needs(doctor):
    """Checks those needs of the sandbox alone, and gives each one's verdict and words."""

    def run(names, status=0, **details):
        skips = [f"--skip=sandbox:{name}" for name in NEEDS if name not in names]
        checks = doctor(
            Deployment(), *only("sandbox"), *skips, status=status, tries_needs=True, **details
        )
        assert checks["sandbox"]["verdict"] == "ok"
        found = {name: checks[f"sandbox:{name}"] for name in names}
        assert all(it["fix"] for it in found.values() if it["verdict"] in ("fault", "warning"))
        return {name: f"{it['verdict']}: {it['detail']}" for name, it in found.items()}

    return run


def test_docker_has_all_that_runs_need_with_only_busybox(needs, cli, tiny_image):
    cli.write("evalkit.yaml", {"sandbox": {"default_image": tiny_image}})
    found = needs(NEEDS, sandbox="docker")
    assert all(it.startswith("ok: ") for it in found.values()), found
    assert "a program inside reaches" in found["gateway"]
    assert not list((cli.folder / "cache").glob("doctor-*"))


def test_bubblewrap_has_them_but_for_a_limit_on_cpus(needs):
    found = needs([it for it in NEEDS if it != "public"])  # It has this machine's own routes.
    assert found.pop("limits") == "warning: a sandbox got past the CPU limit"
    assert all(it.startswith("ok: ") for it in found.values()), found


CASES = {
    "Bubblewrap no_mount cannot_connect routes filters public_fails": {
        "mount": "fault: a mounted file cannot be read",
        "gateway": "fault: evalkit cannot reach a port inside",
        "no_network": "fault: a program inside reaches this machine's own servers",
        "allowlist": "fault: the list can be gone around",
        "public": "fault: no address pool is free",
    },
    "Bubblewrap copies listens_outside admits_all no_route": {
        "mount": "fault: a folder that should be read-only can be written to",
        "gateway": "fault: a program inside cannot reach evalkit",
        "allowlist": "fault: a host that is not listed is reached",
        "public": "warning: it starts, but has no default route",
    },
    "Bubblewrap cannot_isolate": {
        "no_network": "warning: it needs a cluster that enforces NetworkPolicy",
        "mount": "ok: ",
        "gateway": "ok: ",
    },
    "Docker cannot_isolate mute": {
        "limits": "ok: no sandbox got past its memory, CPU or process limit; the try of the memory "
        "limit and the CPU limit and the process limit showed nothing",
    },
    "Docker no_bash no_python3 admits_none": {
        "gateway": "ok: evalkit reaches its own port inside; the image has no bash",
        "allowlist": "fault: a listed host is not reached: HTTP/1.1 403",
    },
    "Docker no_bash routes": {
        "gateway": "ok: a program inside reaches evalkit",
        "no_network": "fault: a sandbox that should have no route out has one",
    },
    "Docker routes filters": {"no_network": "ok: it cannot reach this machine's loopback"},
}


@pytest.mark.parametrize(("faults", "expected"), CASES.items(), ids=CASES)
def test_each_fault_of_a_backend_is_named(needs, cli, base_image, faults, expected):
    cli.write("evalkit.yaml", {"sandbox": {"default_image": base_image}})
    cli.write("site/faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1\n")
    entry = f"[evalkit.sandboxes]\nfaulty = faulty_backends:{faults.split()[0]}\n"
    cli.write("site/faulty-1.dist-info/entry_points.txt", entry)
    path = f"{cli.folder / 'site'}:{ROOT / 'tests/doctor'}"
    status = int(any(it.startswith("fault") for it in expected.values()))
    found = needs(expected, status, sandbox="faulty", FAULTS=faults, PYTHONPATH=path)
    assert {name: it[: len(expected[name])] for name, it in found.items()} == expected


def test_without_a_sandbox_only_that_fails_and_skipping_it_skips_its_needs(doctor, tmp_path):
    absent = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock", "sandbox": "docker"}
    for flags in (["--expect", "sandbox=fault"], ["--skip", "sandbox"]):
        checks = doctor(Deployment(), *flags, tries_needs=True, **absent)
        assert {checks[f"sandbox:{name}"]["verdict"] for name in NEEDS} == {"skipped"}
