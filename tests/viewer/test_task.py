"""The page of a task."""

import asyncio
import threading

import pytest
from playwright.sync_api import expect

from tests.support.cli import number_in, right, wait_until
from tests.support.server import Refusal, Reply
from tests.support.viewed import served, site_in

SUM = "#page=task&row=sums&task=t0"


@pytest.mark.slow
def test_a_long_failed_trial_of_claude_code_can_be_read(long_trial, page):
    page.goto(site_in(long_trial) + "#page=trials")
    expect(page.locator(".excerpt")).to_contain_text("test_total")
    page.get_by_role("link", name="ledger").click()
    expect(page.locator(".test")).to_contain_text("the ledger is out of balance")
    expect(page.locator(".test")).to_be_in_viewport()
    expect(page.locator("[data-step] > summary > b")).to_have_text(
        [f"Step {n + 1}" for n in range(150)]
    )
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    expect(page.locator(".step.system").first).not_to_have_attribute("open", "")
    expect(page.locator(".step.user strong")).to_have_text("ledger")

    def step(number):
        return page.locator(f"[data-step='{number}']")

    page.get_by_role("button", name="Next error (1)").click()
    expect(step(75).locator(".command")).to_have_text("cat /nowhere/ledger")
    expect(step(75).get_by_text("No such file or directory")).to_be_in_viewport()
    page.get_by_role("button", name="End").click()
    expect(step(150).locator("math mfrac")).to_be_in_viewport()
    step(40).locator("summary").press("Enter")
    output = step(40).locator(".result")
    expect(output).to_contain_text("2000 of many")
    expect(output).not_to_contain_text("1500 of many")
    output.get_by_role("button", name="Show all").click()
    expect(output).to_contain_text("1500 of many")
    page.get_by_label("Show the text as it was written").check()
    expect(page.locator(".step.user strong")).to_have_count(0)
    expect(output).to_contain_text("1500 of many")
    step(40).get_by_role("link", name="Link to step 40").click()
    page.reload()
    expect(step(40).locator(".command")).to_be_in_viewport()

    page.get_by_text("Kept files").click()
    page.get_by_text("verifier/notes.txt").click()
    expect(page.get_by_text("a zebra crossed")).to_be_visible()
    page.locator("summary", has_text=".tar").first.click()
    page.locator(".file .file summary", has_text=".jsonl").first.click()
    expect(page.locator(".file .file .text")).to_be_visible()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert step(40).locator(".result").bounding_box()["width"] > 300


def test_a_reply_is_rendered_and_a_long_one_shows_its_end(cli, serve, page):
    first, second = "שלום עולם", "מה שלומך"
    reply = f"# Plan\n\n{first} evalkit {second}\n\n```python\nimport os\n```\n\\[ x^2 \\]\n"
    thought = "I begin.\n" + "On and on. " * 30_000 + "\n中文的答案 Here I stop."
    cli.run(cli.sums(1), serve(lambda _: Reply(reply + "Answer: 2", reasoning=thought)))
    cli("view", "run", "-o", "site")
    page.goto(site_in(cli.folder) + SUM)
    expect(page.locator(".titled")).to_contain_text(["Target1", "Answer2"])
    expect(page.locator(".rendered h1")).to_have_text("Plan")
    expect(page.locator(".rendered pre .kn")).to_have_text("import")
    expect(page.locator("math[display=block] msup")).to_have_text("x2")
    left_edges = """it => [0, it.textContent.length - 1].map(at => {
        const range = new Range();
        range.setStart(it.firstChild, at), range.setEnd(it.firstChild, at + 1);
        return range.getBoundingClientRect().left;
    })"""
    start, end = page.get_by_text(first).last.evaluate(left_edges)
    assert start > end + 100
    page.get_by_text("Reasoning").click()
    expect(page.locator(".aside pre")).to_contain_text(["I begin.", "Here I stop."])
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    page.get_by_label("Show the text as it was written").check()
    expect(page.locator(".step.assistant")).to_contain_text("\\[ x^2 \\]")
    page.goto(site_in(cli.folder) + "#page=trials&whole=1&text=文的答")
    page.get_by_role("link", name="t0").click()
    expect(page.locator(".aside pre").last).to_be_in_viewport()


def test_each_try_is_by_itself_and_a_confidential_error_has_its_cause(cli, serve, page):
    replies = [Refusal(500, "the kernel crashed on '0 + 1'"), "Answer: 1"]
    server, suite = serve(lambda asked: replies[asked.number]), cli.sums(1, confidential=True)
    cli.run(suite, server, "--retries", 0, status=3)
    cli("view", "run", "-o", "site")
    page.goto(site_in(cli.folder) + SUM)
    expect(page.locator(".why")).to_contain_text("HTTP 500")
    assert b"0 + 1" not in cli.stored_bytes("site") and b"kernel" not in cli.stored_bytes("site")
    cli.run(suite, server)
    cli("view", "run", "-o", "site", "--reveal")
    pane = page.locator(".pane")
    expect(pane).to_contain_text("Answer: 1")  # The open page takes up the new files.
    expect(pane).not_to_contain_text("crashed")
    page.get_by_label("Try").select_option("1")
    expect(pane).to_contain_text("the kernel crashed")
    expect(pane).not_to_contain_text("Answer: 1")


def test_a_judges_conversation_is_folded_under_its_name(cli, serve, page):
    judge = serve(lambda _: '{"reasoning": "It is one too many.", "correct": false}')
    judged = ("--judge-model", "referee", "--judge-base-url", judge.url)
    cli.run(cli.sums(1, grader="judge"), serve(right), *judged)
    cli("view", "run", "-o", "site")
    page.goto(site_in(cli.folder) + SUM)
    page.get_by_text("The conversation of the judge referee").click()
    expect(page.locator(".step.assistant")).to_contain_text(["one too many", "Answer: 1"])


def test_a_run_that_is_going_updates_by_itself(cli, serve, page):
    may_answer = [threading.Event() for _ in range(3)]

    async def model(asked):
        while not may_answer[number_in(asked)].is_set():
            await asyncio.sleep(0.05)
        return right(asked)

    may_answer[0].set()
    server = serve(model)
    run = cli.start("run", "-s", cli.sums(3), "--base-url", server.url, "-o", "run")
    wait_until(lambda: len(server.requests) == 3)
    page.goto(served(cli, "run")[1] + "#page=trials")
    banner, badges = page.get_by_role("complementary"), page.locator(".trials .badge")
    expect(banner).to_contain_text("run is going: 1 of 3 trials graded")
    expect(badges).to_have_text(["passed", "running", "running"])
    cli("view", "run", "-o", "site")
    page.get_by_label("Text").fill("t")
    may_answer[1].set()
    expect(badges).to_have_text(["passed", "passed", "running"])
    expect(page.get_by_label("Text")).to_be_focused()
    page.get_by_role("link", name="t2").click()
    expect(page.locator(".step")).to_contain_text(["2 + 1"])
    may_answer[2].set()
    expect(page.locator(".step")).to_contain_text(["2 + 1", "Answer: 3"])
    cli.finish(run)
    expect(banner).to_contain_text("run has ended: 3 of 3 trials graded")
    page.goto(site_in(cli.folder))
    expect(banner).to_contain_text("was still going when these files were written")
