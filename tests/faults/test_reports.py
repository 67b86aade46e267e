"""Failures that were reported of other harnesses, and that no other test file covers.

A test of such a failure, here or elsewhere, links to the report in its docstring. None was
reproduced on the project that it concerns, and some have been fixed there.
"""

import os
import shutil

import pytest

from tests.support.cli import number_in, right
from tests.support.server import Refusal, Reply, bash
from tests.support.tasks import commit_all, terminal_benchmark, write_task


def test_cut_replies_show_beside_the_score_and_fail_the_gate(cli, serve):
    """Reported elsewhere: many replies are cut, and nothing says so.

    https://github.com/allenai/olmo-eval/issues/399
    """
    cli.run(cli.sums(60), serve(right), "-o", "before")
    server = serve(lambda a: right(a) if number_in(a) % 3 else Reply("So", finish="length"))
    result = cli("run", "--suite", "sums.yaml", "--base-url", server.url, "-o", "run")
    assert result.table["Sums"] == ["66.7 [^1]"]
    assert "20 had a reply cut at the token cap" in result.out
    gate = cli("compare", "before", "run", status=1).out
    assert "truncated replies rose from 0.0% to 33.3%" in gate


def test_a_resume_that_fails_repeats_no_finished_request(cli, serve):
    """Reported elsewhere: a resume that fails forgets finished trials.

    https://github.com/UKGovernmentBEIS/inspect_ai/issues/5213
    """

    def answering_below(number, refusal):
        return serve(lambda asked: right(asked) if number_in(asked) < number else refusal)

    cli.run(cli.sums(), answering_below(4, Refusal(503)), "--retries", 0, status=3)
    dying = serve(lambda asked: right(asked) if asked.number < 2 else Refusal(401))
    assert cli.run("sums.yaml", dying, "-n", 1, status=3).row["graded"] == 6
    healthy = serve(right)
    assert cli.run("sums.yaml", healthy).row["score"] == 100
    assert sorted(map(number_in, dying.requests[:2] + healthy.requests)) == list(range(4, 10))


def test_an_overflow_is_flagged_and_neither_retried_nor_judged(cli, serve):
    """These failures were reported elsewhere.

    An overflow in new words is not recognised:
    https://github.com/NVIDIA-NeMo/Evaluator/pull/1101
    An overflow's error text goes to the judge:
    https://github.com/UKGovernmentBEIS/inspect_ai/issues/2634
    """
    said = "The input (9000 tokens) is longer than the model's context length (8192 tokens)."
    model, judge = serve(lambda _: Refusal(400, said)), serve(lambda _: '{"correct": true}')
    judged = ("--judge-model", "referee", "--judge-base-url", judge.url)
    row = cli.run(cli.sums(1, grader="judge"), model, *judged).row
    assert (row["score"], row["overflow"]) == (0, 1)
    assert (len(model.requests), len(judge.requests)) == (1, 0)


def test_a_pull_that_is_rate_limited_is_no_score_and_resumes(cli, serve, base_image, docker_engine):
    """Reported elsewhere: an image that cannot be had scores zero.

    https://github.com/skillberry-ai/cap-evolve/issues/306
    """
    image = f"evalkit-test/pulled:{os.getpid()}"
    row = write_task(cli, "one", toml=f'environment.docker_image = "{image}"')
    server = serve(lambda asked: "Done." if asked.turn else bash("touch /tmp/done"))

    def run_where_a_pull_does(command, status):
        docker = shutil.which("docker")
        script = f'#!/bin/sh\n[ "$1" = pull ] || exec {docker} "$@"\n{command.format(docker)}\n'
        cli.write("bin/docker", script).chmod(0o755)
        path = f"{cli.folder}/bin:{os.environ['PATH']}"
        return cli.run(row, server, "--trial-retries", 0, status=status, PATH=path).row

    cli.write("evalkit.yaml", {"sandbox": {"backend": "docker", "default_image": base_image}})
    limited = run_where_a_pull_does("echo 429 Too Many Requests; exit 1", status=3)
    assert (limited["score"], limited["reason"], server.requests) == (None, "1 set-up error", [])
    assert b"429 Too Many Requests" in cli.stored_bytes()
    assert run_where_a_pull_does(f"{{}} tag {base_image} {image}", status=0)["score"] == 100
    docker_engine.remove_image(image)


@pytest.mark.usefixtures("backend")
def test_an_agent_finds_neither_tests_nor_solution_nor_history(cli, serve):
    """Reported elsewhere: the agent can read the tests and the solution.

    https://github.com/LiveBench/LiveBench/pull/480
    """
    hidden = {"solution/solve.sh": "#!/bin/sh\n# hidden-7\n"}
    write_task(cli, "one", ": hidden-7", folder="repo/tasks", **hidden)
    commit = commit_all(cli.folder / "repo")
    row = terminal_benchmark(cli, git=str(cli.folder / "repo"), revision=commit, path="tasks")
    search = (
        "echo hidden-$((3 + 4)) > /tmp/control; "
        "find / \\( -path /proc -o -path /sys -o -path /dev -o -path /usr -o -path /etc \\) -prune "
        "-o \\( -name .git -o -name '*.pack' \\) -print "
        "-o -type f -exec grep -l 'hidden-[7]' {} + 2>/dev/null; true"
    )
    server = serve(lambda asked: "Done." if asked.turn else bash(search))
    cli.run(row, server)
    assert server.requests[1].results[0].split() == ["/tmp/control"]
