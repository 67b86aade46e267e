import fcntl
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import viewed
from tests.support.cli import Cli

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """A page of Chromium. The test fails if a script does, or its policy refuses anything."""
    if not (chromium := shutil.which("chromium")) and not os.environ.get("EVALKIT_REQUIRE_DOCKER"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(60_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        yield page
    assert not faults


def _made_once(factory, name, make):
    """A folder that one worker fills, and that the tests of all workers only read."""
    root = factory.getbasetemp()
    folder = (root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root) / f"viewed-{name}"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "site/index.html").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(cli := Cli(folder))
            cli.close()
    return folder


@pytest.fixture(scope="session")
def nights(tmp_path_factory):
    return _made_once(tmp_path_factory, "nights", viewed.write_nights)


@pytest.fixture(scope="session")
def long_trial(tmp_path_factory, base_image):
    return _made_once(
        tmp_path_factory, "agent", lambda cli: viewed.write_long_trial(cli, base_image)
    )
