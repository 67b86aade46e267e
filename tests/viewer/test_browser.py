import os
import shutil
import signal
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cli import right, wait_until
from tests.support.showcase import showcase

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("EVALKIT_REQUIRE_DOCKER"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_a_mark_leads_to_its_note_and_the_fix_stands_below(cli, serve, page):
    cli.run(cli.sums(2), serve(right), "-s", cli.sums(2, "judged", grader="judge"), status=4)
    page.goto(url := "file://" + str(cli.folder / cli("view", "run", "-o", "site").out.strip()))
    page.set_viewport_size({"width": 800, "height": 120})
    page.get_by_role("link", name="[1]").click()
    expect(page.get_by_role("listitem")).to_be_in_viewport()
    expect(page.locator(".card p").last).to_contain_text("Pass --judge-model")
    assert page.url == url


@pytest.mark.parametrize("is_static", [True, False])
def test_from_the_table_to_two_transcripts_with_no_markup_obeyed(cli, serve, page, is_static):
    showcase(cli, serve, "old"), showcase(cli, serve, "new", wrong={2})
    if is_static:
        url = "file://" + str(cli.folder / cli("view", "new", "old", "-o", "site").out.strip())
    else:
        server = cli.start("view", "new", "old")
        wait_until(lambda: "Serving" in server.err)
        url = server.out.strip()
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.goto(url)
    expect(page.locator(".card tbody td")).to_have_text(["<i>Sums</i>", "100.0", "75.0"])
    expect(page.locator("svg circle")).to_have_count(2)
    page.get_by_role("link", name="History").click()
    expect(page.locator(".plots circle")).to_have_count(2)
    page.get_by_role("link", name="Trials").click()
    status = page.get_by_role("status")
    page.get_by_label("Text").fill("let me look")
    expect(status).to_have_text("0 of 4 trials")
    page.get_by_role("button", name="Search whole transcripts").click()
    expect(status).to_have_text("4 of 4 trials")
    page.get_by_label("Text").fill("<script>")
    page.get_by_label("Outcome").select_option("failed")
    expect(status).to_have_text("1 of 4 trials")
    page.get_by_role("link", name="t2").click()
    sides = page.locator(".sides > section")
    expect(sides).to_contain_text(["Answer: -1", "Answer: right"])
    for words in ("<script>window.hacked=1</script>", "Let me look.", "{broken", "<b>Weighed</b>"):
        expect(sides.first).to_contain_text(words)
    expect(sides.first.locator("img").first).to_have_js_property("naturalWidth", 40)
    assert page.evaluate("window.hacked") is None and not faults
    assert all(it.startswith(url.rpartition("/")[0]) for it in requests)
    if not is_static:
        with pytest.raises(HTTPError, match="404"):
            urlopen(url.rsplit("/", 2)[0] + "/data/overview.js")
        server.send_signal(signal.SIGINT)
        cli.finish(server, 130)
