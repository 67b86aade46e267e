"""`evalkit nightly`: what it pins, what fails it, which nights go on, and `make nightly`."""

import asyncio
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.builds import like_vllm, stamped
from tests.support.cli import ROOT, number_in, right, wait_until
from tests.support.nights import wrong_on
from tests.support.server import Refusal

JUDGED = {"grader": {"type": "judge"}}


class Job:
    """A nightly job on the folder `suite`, which starts with a row of 20 sums."""

    def __init__(self, cli, server):
        self.cli, self.server = cli, server
        self.baseline, self.report = cli.folder / "baseline.json", cli.folder / "report"
        cli.sums(20, "suite/sums")

    def start(self, *options, model=right, **variables):
        self.server.drain()
        self.server.script = model
        self.server.requests.clear()
        places = ("--baseline", self.baseline.name, "-o", "nights", "--report", "report")
        run = ("--suite", "suite", "--base-url", self.server.url, "--retries", 0)
        return self.cli.start("nightly", *places, *run, *options, **variables)

    def __call__(self, *options, status=0, **details):
        return self.cli.finish(self.start(*options, **details), status)

    def cut_off(self, number=signal.SIGTERM, model=right):
        """End a night once it has graded the first 5 tasks, and waits for the next."""
        command = self.start("-n", 1, model=hanging_from(5, model))
        wait_until(lambda: self.calls > 5)
        log = self.nights[-1] / "trials.jsonl"
        wait_until(lambda: log.read_text().count('"graded"') == 5)
        command.send_signal(number)
        self.cli.finish(command, status=None)

    @property
    def calls(self):
        """Of the last command."""
        return len(self.server.requests)

    @property
    def nights(self):
        return sorted((self.cli.folder / "nights").glob("2*"))

    @property
    def summary(self):
        return (self.report / "summary.md").read_text()

    @property
    def cases(self):
        """JUnit's verdict on each case, by its name."""
        suite = ElementTree.parse(self.report / "junit.xml").getroot()
        tags = {it.get("name"): {part.tag for part in it} - {"system-out"} for it in suite}
        cases = {name: "".join(found) or "passed" for name, found in tags.items()}
        assert int(suite.get("errors")) == list(cases.values()).count("error")
        return cases


def hanging_from(first, model=right):
    return lambda asked: model(asked) if number_in(asked) < first else asyncio.sleep(600)


def failing_on(tasks):
    return lambda asked: Refusal(500) if number_in(asked) in tasks else right(asked)


def failing_on_other(asked):
    return Refusal(500) if asked.prompt.startswith("Other") else right(asked)


@pytest.fixture
def job(cli, serve):
    return Job(cli, serve(right))


def test_the_first_night_is_pinned_and_each_later_one_is_held_to_it(job, cli):
    page = cli.write("page.md", "An earlier step.\n")
    first = job(GITHUB_STEP_SUMMARY=str(page))
    assert first.out == job.summary and page.read_text() == f"An earlier step.\n{job.summary}"
    assert job.cases == {"Sums (pinned)": "passed"}
    pinned = job.baseline.read_text()
    job()
    assert (job.calls, job.cases) == (20, {"Sums": "passed"})
    worse = job("--json", model=wrong_on(range(12)), status=1).json
    assert worse["outcome"] == "regression" and worse["summary"]["benchmarks"][0]["score"] == 40
    assert job.summary.startswith("**Worse than the baseline: Sums.**")
    assert job.cases == {"Sums": "failure"} and job.baseline.read_text() == pinned
    assert len(job.nights) == 3 and (job.report / "viewer/index.html").is_file()


def test_a_night_with_errors_is_pinned_only_once_they_are_mended(job):
    job(model=failing_on([3]), status=3)
    assert not job.baseline.exists() and job.cases["Sums (not pinned)"] == "error"
    job("--allow-skips")
    assert job.calls == 1 and job.baseline.exists()


@pytest.mark.parametrize("gap", ["missing", "skipped", "not pinned"])
def test_a_gap_shows_and_fails_the_night_unless_it_is_allowed(job, cli, serve, gap):
    cli.sums(4, "suite/other", **JUDGED)
    judge = ("--judge-model", "j", "--judge-base-url", serve(lambda _: '{"correct": true}').url)
    if gap == "not pinned":
        job(status=3)
    else:
        job(*judge)
    tonight = {"missing": ("-x", "other"), "skipped": (), "not pinned": judge}[gap]
    job(*tonight, status=3)
    assert job.summary.startswith("**Not fully checked: Other.**")
    assert job.cases == {"Sums": "passed", f"Other ({gap})": "error"}
    job(*tonight, "--allow-skips")
    assert job.cases[f"Other ({gap})"] == "skipped" and f"| Other | {gap}, " in job.summary


def test_a_night_that_measures_nothing_does_not_pass(job, cli):
    cli.sums(4, "suite/sums", **JUDGED)
    job("--allow-skips", status=3)
    assert "No row was compared or pinned" in job.summary and not job.baseline.exists()


def test_rows_can_be_added_to_the_baseline_and_pinned_anew(job, cli):
    job()
    cli.sums(20, "suite/other")
    worse = wrong_on(range(12))
    job("--pin", "missing", model=worse, status=1)
    assert job.cases == {"Sums": "failure", "Other (not pinned)": "error"}
    job("--pin", "missing", "-b", "other", "--allow-skips", "--stop-early")
    assert job.cases == {"Other (pinned)": "passed", "Sums (missing)": "skipped"}
    job("--pin", "all", "-b", "sums", model=worse)
    job(model=worse, status=1)
    assert job.cases == {"Sums": "passed", "Other": "failure"}
    (cli.folder / "suite/other.yaml").unlink()
    job("--pin", "all")
    job()
    assert job.cases == {"Sums": "passed"}


@pytest.mark.parametrize("model", [failing_on([3]), wrong_on(range(20), "!!!!")])
def test_a_night_with_errors_or_a_dead_model_replaces_no_baseline(job, model):
    job()
    pinned = job.baseline.read_text()
    job("--pin", "all", "--allow-skips", model=model, status=3)
    assert job.baseline.read_text() == pinned


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_night_that_was_cut_off_says_so_and_is_resumed_once(job, number):
    job()
    job.cut_off(number)
    assert job.summary.startswith("**The night is incomplete.**")
    assert job.cases["The night is complete"] == "error"
    job()
    assert job.calls == 15 and "resumed, with 5 trials" in job.summary
    job()
    assert (job.calls, len(job.nights)) == (20, 3)


def test_a_fault_of_tonight_does_not_cost_the_night_that_was_cut_off(job):
    job.cut_off()
    for _ in range(2):
        job("--endpoint", "absent", status=2)
    assert "has no endpoint 'absent'" in job.summary and "error" in job.cases.values()
    job(model=lambda _: Refusal(401), status=3)
    job()
    assert job.calls == 15


@pytest.mark.parametrize("change", [("--temperature", 0), ("--fresh",)])
def test_a_new_night_takes_the_place_of_one_that_is_not_to_go_on(job, change):
    job.cut_off()
    job(*change)
    assert job.calls == 20
    job("--allow-differences")
    assert job.calls == 20


def test_a_lasting_error_does_not_keep_later_nights_from_being_measured(job):
    job()
    job(model=failing_on(range(3)), status=3)

    def worse(asked):
        return Refusal(500) if number_in(asked) < 3 else "Answer: -1"

    scores = job("--json", model=worse, status=None).json["summary"]["benchmarks"]
    assert (scores[0]["score"], job.calls) == (0, 3 + 20)


def test_a_night_with_an_error_and_a_verdict_is_finished(job):
    job()
    job(model=failing_on([3]))
    assert job.cases == {"Sums": "passed", "Sums (errors)": "skipped"}
    job(model=wrong_on(range(12)), status=1)
    assert job.calls == 20


def test_errors_in_a_row_that_is_not_judged_fail_the_night_but_do_not_hold_up_the_next(job, cli):
    cli.sums(4, "suite/other", prompt="Other: {{ question }}")
    job()
    job("--no-compare", "other", "--allow-skips", model=failing_on_other, status=3)
    assert job.cases == {"Sums": "passed", "Other (errors)": "error"}
    job("--no-compare", "other")
    assert job.calls == 24


def test_a_night_that_could_get_no_verdict_is_not_paid_for(job):
    job()
    for change in (("--temperature", 0), ("--limit", 10), ("--limit", 10, "--dry-run")):
        assert "--pin all" in job(*change, status=2).err
        assert (job.calls, len(job.nights)) == (0, 1)


def test_rows_that_no_night_could_fail_are_named(job, cli):
    cli.sums(4, "suite/small")
    cli.sums(20, "suite/hard", target="-7")
    cli.sums(20, "suite/flawless", target="-7", lower_is_better=True)
    for _ in range(2):
        assert job("--json").json["cannot_fail"] == ["hard", "small"]
        assert "**Unable to fail: Hard, Small.**" in job.summary


def test_a_pin_in_place_of_a_lost_baseline_says_so(job):
    assert "was lost" not in job().out
    job.baseline.unlink()
    assert "was lost" in job().out


def test_a_night_is_resumed_only_on_the_build_that_began_it(job, serve):
    job.server = serve(right, **like_vllm("/bf16"))
    job.cut_off()
    job.server = serve(right, **like_vllm("/bf16"))
    job()
    assert job.calls == 15
    job.cut_off()
    job.server = serve(right, **like_vllm("/fp4"))
    job(model=wrong_on(range(12)), status=1)
    assert job.calls == 20 and "/bf16, and the build is now vLLM 0.21.0" in job.summary
    # The viewer's scores have one column for the job, whichever builds its nights met.
    assert (job.report / "viewer/data/scores.js").read_text().count("(measured, max)") == 1


def test_a_change_of_build_that_only_replies_show_begins_a_new_night_too(job):
    job.cut_off(model=stamped(lambda _: "vllm-old"))
    job(model=stamped(lambda _: "vllm-new"))
    assert job.calls == 15 + 20 and "vllm-old" not in job.baseline.read_text()


def test_old_trials_alone_pass_no_night(job, cli):
    cli.sums(4, "suite/other", prompt="Other: {{ question }}")
    job()
    job(model=failing_on_other, status=3)
    job()
    assert job.calls == 4 and "dates from then: Sums." in job.summary
    job(model=failing_on_other, status=3)
    job("-x", "other", "--allow-skips", model=wrong_on(range(12)), status=1)
    assert job.calls == 20


def test_a_row_that_ran_only_in_part_is_pinned_and_shows_as_a_gap(job, cli):
    for task, settings in (("small", ""), ("large", "[environment]\ngpus = 64\n")):
        shutil.copytree(ROOT / "tests/releases/a119324/tasks/easy", cli.folder / "tasks" / task)
        cli.write(f"tasks/{task}/task.toml", settings)
    data = {"path": "../tasks", "format": "harbor"}
    cli.write("suite/shell.yaml", {"name": "Shell", "data": data, "grader": "verifier"})
    job("-b", "shell", "-a", "oracle", "--sandbox", "bubblewrap", status=3)
    assert job.cases == {"Shell (pinned)": "passed", "Shell (partly skipped)": "error"}


def test_a_spent_budget_is_that_of_one_night(job):
    for _ in range(2):
        job("--budget-tokens", 45, "-n", 1, status=3)
        assert job.calls == 3


def test_a_night_whose_last_trial_hangs_until_every_command_ends_is_given_up(job):
    job.cut_off()
    for _ in range(2):
        command = job.start("-n", 1, model=hanging_from(0))
        wait_until(lambda: job.calls)
        command.send_signal(signal.SIGKILL)
        command.wait()
    job()
    assert job.calls == 20 and "given up" in job.summary


def test_a_night_runs_to_its_end_unless_it_may_stop_early(job, cli):
    cli.sums(300, "suite/sums")
    job("--stop-early")
    assert job.calls == 300
    job(model=wrong_on(range(300)), status=1)
    assert job.calls == 300
    for _ in range(2):
        job("--stop-early", "-n", 2, model=wrong_on(range(300)), status=1)
        assert 0 < job.calls < 100


def test_old_nights_are_deleted_but_never_the_baseline(job):
    job()
    [first] = job.nights
    job.baseline.unlink(), job.baseline.symlink_to(first)
    for _ in range(2):
        job("--keep", 1)
    assert len(job.nights) == 2 and first in job.nights


def test_a_night_without_work_pushes_no_other_out(job, cli):
    notes = cli.write("nights/20200101-000000/notes.txt", "No night.")
    job("--keep", 1)
    kept = job.nights
    job("--keep", 1, model=lambda _: Refusal(401), status=3)
    assert job.nights[:2] == kept
    job("--keep", 1)
    assert len(job.nights) == 2 and notes.exists() and not kept[1].exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--margin", "sumz=3"), "Did you mean 'sums'"),
        (("--no-compare", "sumz"), "Did you mean 'sums'"),
        (("--limit", 0), "--limit"),
        (("--baseline", "suite/sums.jsonl", "--pin", "all"), "not a baseline file"),
        (("--baseline", "suite", "--pin", "all"), "--format baseline"),
    ],
)
def test_bad_usage_costs_nothing_and_leaves_no_stale_report(job, cli, options, message):
    cli.write("report/summary.md", "**No regression found.**")
    assert message in job(*options, status=2).err
    assert not job.calls and job.summary.startswith("**The night is incomplete.**")


def test_a_dry_run_plans_the_rest_of_the_night_and_changes_nothing(job, cli):
    job.cut_off()
    before = cli.stored_bytes("nights") + cli.stored_bytes("report")
    assert job("--dry-run", "--json").json["estimate"]["rows"]["sums"]["trials"] == 15
    assert not job.calls and before == cli.stored_bytes("nights") + cli.stored_bytes("report")


def test_a_dry_run_promises_no_margin_that_the_baseline_has_too_few_repeats_for(job):
    job()
    once, often = (job("--dry-run", "-k", k).out for k in (1, 40))
    [margin] = [line for line in once.splitlines() if "points at worst" in line]
    assert margin in often


def make_nightly(cli, serve, model, **settings):
    server = serve(lambda asked: model(asked) if " + 1" in asked.prompt else "A probe.")
    variables = {
        "EVALKIT_BASE_URL": server.url,
        "EVALKIT_SANDBOX": "bubblewrap",
        "NIGHTLY_RUNS": f"{cli.folder}/nights",
        "NIGHTLY_REPORT": f"{cli.folder}/report",
        **{f"NIGHTLY_{name}": value for name, value in settings.items()},
    }
    command = ["make", "-C", ROOT, "nightly", "INSTALLED=", f"BIN={Path(sys.executable).parent}"]
    status = subprocess.run(command, env=cli.variables | variables).returncode
    return status, (cli.folder / "report/summary.md").read_text()


def test_make_nightly_takes_the_options_of_run_compare_and_doctor(cli, serve):
    cli.sums(40, "suite/ignored"), cli.sums(40, "suite/falling")
    run = f"--suite {cli.folder}/suite --limit 30"
    status, summary = make_nightly(cli, serve, right, RUN=run, DOCTOR="--skip nothing")
    assert status == 0 and "The doctor could not run" in summary
    others = {"COMPARE": "-x ignored --margin 1 --format text", "DOCTOR": "--skip disk"}
    status, summary = make_nightly(cli, serve, wrong_on(range(20)), RUN=run, **others)
    assert status and summary.startswith("**Worse than the baseline: Falling.**")
    assert "| Ignored | " in summary and "Not fit to measure with" in summary
    assert (cli.folder / "report/viewer/index.html").is_file()


def test_make_nightly_keeps_the_baseline_link_of_an_earlier_release(cli, serve):
    release, night = ROOT / "tests/releases/a119324", cli.folder / "nights/20261201-021700"
    shutil.copytree(release / "runs/one-turn", night)
    (link := night.with_name("baseline")).symlink_to(night.name)
    run = f"--suite {release}/sums.yaml"
    status, summary = make_nightly(cli, serve, right, RUN=run)
    assert status == 0 and "| 75.0 | 100.0 |" in summary and link.is_symlink()
    stored = cli.stored_bytes(night)
    assert make_nightly(cli, serve, right, RUN=f"{run} --pin all")[0] == 0
    assert link.is_file() and cli.stored_bytes(night) == stored


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "cannot take"),
        (400, "unknown field reasoning_effort in"),
        (402, "no credit for"),
        (500, "failed on"),
        (429, "try again in 3s with"),
    ],
)
def test_a_server_that_repeats_a_confidential_prompt_is_not_quoted(job, cli, status, words):
    def model(asked):
        return Refusal(status, f"{words} {asked.prompt}")

    def published(**keys):
        cli.sums(1, "suite/sums", prompt="Hush: {{ question }}", **keys)
        result = job("--fresh", "--retries", 1, model=model, status=3)
        reports = [it.read_text() for it in job.report.rglob("*") if it.is_file()]
        return "".join([result.out, result.err, *reports])

    said = published(confidential=True)
    assert f"HTTP {status}" in said and "Hush" not in said
    assert f"{words} Hush".encode() in cli.stored_bytes("nights")
    assert f"{words} Hush" in published()
