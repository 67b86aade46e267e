import shutil
from types import SimpleNamespace

import pytest

from evalkit.diagnosis.disks import check_disks
from tests.doctor.deployment import Deployment, fair_judge
from tests.support.server import Refusal


def test_every_judge_of_the_settings_is_tried(doctor, cli, serve):
    scripts = {
        "fair": fair_judge,
        "lenient": lambda asked: '{"correct": true}',
        "harsh": lambda asked: '{"correct": false}',
        "vague": lambda asked: "Perhaps.",
        "locked": lambda asked: Refusal(401),
    }
    endpoints = {name: {"base_url": serve(script).url} for name, script in scripts.items()}
    judges = {"default": "fair", "panel": list(scripts)}
    cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": judges})
    checks = doctor(Deployment(), status=1)
    assert [checks[f"judge:{name}"]["verdict"] for name in scripts] == ["ok"] + ["fault"] * 4
    assert "passes a wrong answer" in checks["judge:lenient"]["detail"]
    assert "fails a right answer" in checks["judge:harsh"]["detail"]
    assert "no readable verdict" in checks["judge:vague"]["detail"]
    assert "EVALKIT_JUDGE_API_KEY" in checks["judge:locked"]["detail"]


def test_a_judge_from_flags_keeps_its_own_sampling(doctor, serve):
    judge = serve(fair_judge)
    checks = doctor(Deployment(), "--judge-model", "referee", "--judge-base-url", judge.url)
    assert checks["judge:referee"]["verdict"] == "ok"
    assert ["temperature" in asked.body for asked in judge.requests] == [False, False]
    assert all("response_format" in asked.body for asked in judge.requests)


def test_docker_runs_a_command(doctor, cli, base_image):
    cli.write("evalkit.yaml", {"sandbox": {"default_image": base_image}})
    check = doctor(Deployment(), sandbox=None)["sandbox"]
    assert (check["verdict"], check["detail"].split()[0]) == ("ok", "docker")


@pytest.mark.parametrize(("chosen", "verdict"), [("docker", "fault"), (None, "warning")])
def test_without_an_engine(doctor, tmp_path, chosen, verdict):
    absent = f"unix://{tmp_path}/absent.sock"
    checks = doctor(Deployment(), sandbox=chosen, status=int(bool(chosen)), DOCKER_HOST=absent)
    assert checks["sandbox"]["verdict"] == verdict
    assert "Docker" in checks["sandbox"]["fix"]


def test_a_run_folder_that_cannot_be_made(doctor, cli):
    cli.write("taken", "a file")
    check = doctor(Deployment(), "-o", "taken/run", status=1)["disk"]
    assert check["detail"] == "taken/run, for runs, cannot be written to"


@pytest.mark.parametrize(("gb", "verdict"), [(1, "fault"), (20, "warning"), (200, "ok")])
def test_the_fullest_disk_decides(tmp_path, monkeypatch, gb, verdict):
    (images := tmp_path / "images").mkdir()
    free = {tmp_path: 500e9, images: gb * 1e9}
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free[path]))
    finding = check_disks({"runs": tmp_path / "not/yet"}, {"Docker": images})
    assert finding.verdict == verdict
    assert f"500.0 GB for runs, {gb}.0 GB for Docker" in finding.detail


def test_a_suite_s_judges_are_checked_and_a_missing_one_is_a_fault(doctor, cli, serve):
    gone, heir = serve(lambda _: Refusal(404, "The model does not exist")), serve(fair_judge)
    names = {"o3-mini-2025-01-31": gone, "gpt-5.6-sol": heir, "unused": gone}
    endpoints = {name: {"base_url": server.url} for name, server in names.items()}
    cli.write("evalkit.yaml", {"endpoints": endpoints, "judges": {name: name for name in names}})
    checks = doctor(Deployment(), "--suite", "reasoning", status=1)
    assert {id: it["verdict"] for id, it in checks.items() if id.startswith("judge")} == {
        "judge:o3-mini-2025-01-31": "fault",
        "judge:gpt-5.6-sol": "ok",
        "judge:gemini-3.5-flash": "fault",
        "judge:gpt-oss-120b": "fault",
    }
    assert "2026-10-23" in (fix := checks["judge:o3-mini-2025-01-31"]["fix"]) and "5.6-sol" in fix
    assert checks["judge:gpt-oss-120b"]["detail"].endswith("cannot run: perceptionbench")
    assert [asked.body["temperature"] for asked in heir.requests] == [0, 0]
