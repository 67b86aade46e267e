"""The viewer's targets, in Chromium: a page opens in 2 s and loads 5 MB, served or written."""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from bench.bench import Bench

_MOST_SEC, _MOST_MB, _PATIENCE_MS = 2, 5, 600_000
_TASK = "page=task&row=questions&task="
_PAGES_OF_MANY = {
    "page=scores": ".metric .score",
    "page=history": ".chart .point",
    "page=changes": ".change .headline",
    "page=trials": ".excerpt:not(:empty)",
    f"{_TASK}49999": ".pane:nth-child(2) .step.assistant",
}
"""Each address, with what shows that its page is whole."""
_PAGES_OF_LONG = {f"{_TASK}0": ".pane:nth-child(2) li:last-child .step .text"}
_LOADED_BYTES = """
window.loadedBytes = 0;
const parse = JSON.parse;
JSON.parse = (text) => ((window.loadedBytes += new Blob([JSON.stringify(text)]).size), parse(text));
"""


def speed(bench: Bench, image: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        bench.questions(50_000)
        many = []
        for model in ("instant", "essay-4"):
            bench.run(model, "-n", 64)
            many.append(bench.last_run)
        for how, url in _sites(bench, many, "two runs of 50,000 trials"):
            _open_pages(bench, browser, url, _PAGES_OF_MANY, f"50,000 trials, {how}")
            _search(bench, browser, url, how)
        long = []
        bench.questions(1, harness="tool-loop", sandbox={"image": image})
        for model in ("essay-5000", "essays-150"):
            bench.run(model)
            long.append(bench.last_run)
            if (bench.last_run / "transcripts.jsonl").stat().st_size < 5e6:
                sys.exit(f"The transcript of {model} is under 5 MB.")
        for how, url in _sites(bench, long, "two transcripts of 5 MB"):
            _open_pages(bench, browser, url, _PAGES_OF_LONG, f"two transcripts of 5 MB, {how}")


def _sites(bench: Bench, runs: Sequence[Path], what: str) -> Iterator[tuple[str, str]]:
    command = [sys.executable, "-m", "evalkit", "view", *map(str, runs)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().decode().strip()
            print(f"Starting the server of {what} took {time.perf_counter() - started:.1f} s.")
            yield "served", url
        finally:
            server.kill()
    cost = bench.evalkit("view", *runs, "-o", site := bench.folder / f"site-of-{runs[0].name}")
    print(f"Writing the viewer of {what} took {cost.seconds:.0f} s and {cost.megabytes:.0f} MB.")
    yield "written", (site / "index.html").as_uri()


@contextmanager
def _new_page(browser: Browser) -> Iterator[Page]:
    with browser.new_page() as page:
        page.set_default_timeout(_PATIENCE_MS)
        page.add_init_script(_LOADED_BYTES)
        yield page


def _megabytes(page: Page) -> float:
    return float(page.evaluate("loadedBytes")) / 1e6


def _open_pages(
    bench: Bench, browser: Browser, url: str, pages: Mapping[str, str], what: str
) -> None:
    times, sizes = [], []
    for place, sign in pages.items():
        with _new_page(browser) as page:
            started = time.perf_counter()
            page.goto(f"{url}#{place}")
            page.locator(sign).first.wait_for()
            times.append(time.perf_counter() - started)
            page.wait_for_timeout(500)  # for the texts that follow
            sizes.append(_megabytes(page))
    bench.report(f"Longest time to open a page: {what}", max(times), _MOST_SEC, "s")
    bench.report(f"Most data that a page loads: {what}", max(sizes), _MOST_MB, "MB")


def _search(bench: Bench, browser: Browser, url: str, how: str) -> None:
    """A phrase of the commonest words is the worst case: the index rules no trial out."""
    with _new_page(browser) as page:
        page.goto(f"{url}#page=trials")
        page.get_by_label("Text").fill("is 49999 + 42")
        before, started = _megabytes(page), time.perf_counter()
        page.keyboard.press("Enter")
        progress = page.locator(".searching", has_text=re.compile(r"\d of \d"))
        hit = page.get_by_role("link", name="49999")
        progress.or_(hit).first.wait_for()
        waited = time.perf_counter() - started
        bench.report(f"Time until a search shows progress or hits, {how}", waited, _MOST_SEC, "s")
        hit.wait_for()
        print(f"The first search, {how}, took {time.perf_counter() - started:.1f} s.")
        sizes = [_megabytes(page) - before]
        page.get_by_label("Text").fill("therefore the value")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Read the rest").wait_for()
        sizes.append(_megabytes(page) - before - sizes[0])
        bench.report(f"Most data that a search loads unasked, {how}", max(sizes), _MOST_MB, "MB")
