"""A name or a wording never decides what evalkit does: a type does."""

import json
import signal

import pytest

from tests.support.cli import number_in, right, wait_until
from tests.support.server import Refusal, Reply

LEGEND = "Elo is a rating"
AGREES = json.dumps({"reasoning": "So.", "correct": True})


def test_the_elo_legend_goes_by_the_metric_or_the_cited_unit(cli, serve):
    cli.run(cli.sums(2, name="Eloquence"), serve(right))
    assert LEGEND not in cli("table", "run").out
    cli.run(cli.sums(2, "duels", metric="elo"), serve(right))
    assert LEGEND in cli("table", "run", "--published", "none").out
    assert LEGEND in cli("table").out


def test_an_extra_value_is_no_figure_by_its_name_alone(cli, serve):
    extras = "{'confidence': 0.7, 'claims': 3}"
    cli.write("rule.py", f"import evalkit\ngrade = lambda *_: evalkit.Grade(1, '', {extras})")
    grader, server = {"type": "python", "path": "rule.py"}, serve(right)
    assert cli.run(cli.sums(200, grader=grader), server).row["figures"] == {}
    asked = cli.run(cli.sums(200, grader=grader, beside=["calibration", "claim-count"]), server).row
    # One bin of the two counts, and it is 0.3 too doubtful.
    expected = {"calibration error": 100 * (0.3**2 / 2) ** 0.5, "claims a reply": 3}
    assert asked["figures"] == pytest.approx(expected)


def test_a_run_of_the_first_format_keeps_its_figure_and_what_its_endpoint_imposed(cli, serve):
    def capped(asked):
        if asked.body["max_completion_tokens"] > 4096:
            return Refusal(400, "It supports at most 4096 completion tokens.")
        return right(asked) + "\nConfidence: 70%"

    row = cli.sums(200, grader={"type": "judge", "confidence": True})
    judge = ("--judge-model", "j", "--judge-base-url", serve(lambda _: AGREES).url)
    cli.run(row, serve(capped), *judge)
    manifest = json.loads((cli.folder / "run/manifest.json").read_text())
    [record] = manifest["rows"]
    for key in ("attempt_options", "grade_options", "plugins", "beside"):
        del record[key]
    del manifest["minor"], record["deviations"][0]["kind"]
    cli.write("run/manifest.json", json.dumps(manifest))
    assert "calibration error 21.2" in cli("table", "run").out
    imposed = {"setting": "max_tokens", "expected": 131072, "actual": 4096}
    assert cli.run(row, serve(right), *judge).row["deviations"] == [imposed]


def test_a_declared_deviation_is_not_taken_for_a_judges_or_an_endpoints(cli, serve):
    declared = [{"setting": name, "actual": "ours"} for name in ("judge", "temperature")]
    cli.run(cli.sums(2, deviations=declared), server := serve(right))
    cli("regrade", "run")
    assert "judge (ours) and temperature (ours)" in cli("table", "run").out
    assert cli.run(cli.sums(2), server).row["deviations"] == []


def test_what_a_server_imposes_is_stored_before_the_first_grade(cli, serve):
    def answer(asked):
        if asked.body["max_completion_tokens"] > 4096:
            return Refusal(400, "It supports at most 4096 completion tokens.")
        return Reply(right(asked), silence=30 * number_in(asked))

    server = serve(answer)
    running = cli.start("run", "-s", cli.sums(2), "--base-url", server.url, "-o", "run", "-n", 1)
    wait_until(lambda: len(server.requests) == 3)
    running.send_signal(signal.SIGKILL)
    cli.finish(running, None)
    assert "4,096 instead of 131,072" in cli("table", "run").out
