"""What the arena refuses before it pays for a match, and what it keeps out of the log."""

from tests.support.agents import following
from tests.support.docker import SANDBOX
from tests.support.server import Refusal


def test_runs_that_cannot_be_matched_are_refused(cli, serve):
    model, judge = serve(lambda _: "Answer: 1"), serve(lambda _: '{"better": "tie"}')

    def run(label, *options, **keys):
        suite = cli.sums(2, metric="elo", **keys)
        cli(
            "run",
            "--suite",
            suite,
            "--base-url",
            model.url,
            "--label",
            label,
            "-o",
            label,
            *options,
        )

    def refusal(*runs):
        return cli(
            "arena", *runs, "--judge-model", "j", "--judge-base-url", judge.url, status=2
        ).err

    run("first", "--task", "t0")
    run("second", "--task", "t1")
    run("other-row", stem="more")
    cli.write("edited.jsonl", [{"id": "t0", "question": "5 + 1", "answer": "6"}])
    run("edited", "--data", "sums=edited.jsonl")
    assert "'first' shares no task of sums" in refusal("first", "second")
    assert "sums/t0 differs between 'first' and 'edited'" in refusal("first", "edited")
    assert "anchor 'other-row' has not run sums" in refusal("other-row", "first", "second")


def test_a_judge_that_repeats_a_confidential_prompt_is_not_quoted(cli, agents, serve):
    cli.write("evalkit.yaml", {"sandbox": SANDBOX})
    agent = {"harness": {"name": "tool-loop", "tools": ["bash"]}, "grader": "deliverables"}
    suite = cli.sums(1, metric="elo", prompt="Hush: {{ question }}", confidential=True, **agent)
    model = serve(following("mkdir -p /app/output; echo 1 > /app/output/sum.txt"))
    for label in ("first", "second"):
        cli("run", "--suite", suite, "--base-url", model.url, "--label", label, "-o", label)
    judge = serve(lambda _: Refusal(400, "cannot take Hush: 0 + 1"))
    judging = ("--judge-model", "j", "--judge-base-url", judge.url)
    result = cli("arena", "first", "second", *judging, status=3)
    assert "sums/t0: HTTP 400" in result.err and "Hush" not in result.err
    assert "no rating, because no match has both its trials and a verdict" in result.out
