"""What a model or a task writes is shown, and is never obeyed."""

import io
import signal
import tarfile
import zipfile
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.cli import right
from tests.support.showcase import HOSTILE, showcase
from tests.support.viewed import served, site_in


@pytest.mark.parametrize("is_static", [True, False])
def test_from_the_table_to_two_transcripts_with_no_markup_obeyed(cli, serve, page, is_static):
    showcase(cli, serve, "old"), showcase(cli, serve, "new", wrong={2})
    if is_static:
        url = "file://" + str(cli.folder / cli("view", "new", "old", "-o", "site").out.strip())
    else:
        server, url = served(cli, "new", "old")
    requests, logged = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: logged.append(message.text))
    page.goto(url)
    expect(page.locator(".card tbody td")).to_have_text(["<i>Sums</i>", "100.0", "75.0"])
    page.get_by_role("link", name="History").click()
    expect(page.locator(".chart .point")).to_have_count(2)
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".flips.worse a")).to_have_text(["t2"])
    page.get_by_role("link", name="Trials").click()
    page.get_by_label("Text").fill("<script>window")
    page.get_by_role("button", name="Search whole transcripts").click()
    expect(page.get_by_role("status")).to_have_text("4 of 4 trials")
    page.get_by_label("Outcome").select_option("failed")
    expect(page.get_by_role("status")).to_have_text("1 of 4 trials")
    page.get_by_role("link", name="t2").click()
    panes = page.locator(".pane")
    expect(panes).to_contain_text(["Answer: -1", "Answer: right"])
    for words in ("<script>window.hacked=1</script>", "Let me look.", "{broken", "<b>Weighed</b>"):
        expect(panes.first).to_contain_text(words)
    expect(panes.first.locator("img").first).to_have_js_property("naturalWidth", 40)
    assert page.evaluate("window.hacked") is None and not logged
    assert all(it.startswith(url.rpartition("/")[0]) for it in requests)
    if not is_static:
        with pytest.raises(HTTPError, match="404"):
            urlopen(url.rsplit("/", 2)[0] + "/data/overview.js")
        server.send_signal(signal.SIGINT)
        cli.finish(server, 130)
        expect(page.get_by_role("alert")).to_contain_text("server has stopped")


HARNESS = """
from pathlib import Path
from evalkit import Attempt, Harness

class Keeper(Harness):
    async def run(self, task, context):
        for path in Path("kept").iterdir():
            context.keep(path.name, path.read_bytes())
        return Attempt("Answer: 0")
"""


def _archives():
    members = {"out/page.html": HOSTILE.encode(), "out/deep/tale.md": b"an aardvark sleeps"}
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    Image.new("RGBA", (24, 8)).save(picture := io.BytesIO(), "png")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("clear.png", picture.getvalue())
        archive.writestr("blob", b"\0\1\2")
    return {"work.tar.gz": tar.getvalue(), "plots.zip": zipped.getvalue(), "torn.tar": b"torn"}


@pytest.mark.parametrize("is_static", [True, False])
def test_every_kept_file_opens_as_text_and_is_searched(cli, serve, page, is_static):
    drawing = b'<svg xmlns="http://www.w3.org/2000/svg" onload="window.hacked=1"/>'
    log = b"first line\n" + b"filler\n" * 400_000 + b"\x1b[31mthe last line\x1b[0m\n"
    for name, content in {"drawing.svg": drawing, "huge.log": log, **_archives()}.items():
        cli.write(f"kept/{name}", content)
    cli.write("plugins/keeper.py", HARNESS)
    cli.write("plugins/keeper-1.dist-info/METADATA", "Name: keeper\nVersion: 1\n")
    points = "[evalkit.harnesses]\nkeeper = keeper:Keeper\n"
    cli.write("plugins/keeper-1.dist-info/entry_points.txt", points)
    cli.run(cli.sums(1, harness="keeper"), serve(right), PYTHONPATH="plugins")
    if is_static:
        cli("view", "run", "-o", "site")
    page.emulate_media(color_scheme="dark")
    page.goto((site_in(cli.folder) if is_static else served(cli, "run")[1]) + "#page=trials")
    page.get_by_label("Text").fill("an Aardvark sleeps")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="t0").click()
    expect(page.get_by_text("an aardvark sleeps")).to_be_in_viewport()

    def opened(name):
        (summary := page.locator("summary", has_text=name)).click()
        return summary.locator("..")

    expect(opened("page.html")).to_contain_text("<script>window.hacked=1</script>")
    expect(opened("torn.tar")).to_contain_text("damaged")
    expect(huge := opened("huge.log")).to_contain_text("first line")
    expect(huge.locator("pre").last).to_contain_text("filler\nthe last line")
    opened("plots.zip")
    picture = opened("clear.png").locator("img")
    expect(picture).to_have_js_property("naturalWidth", 24)
    expect(picture).to_have_css("background-color", "rgb(255, 255, 255)")
    for name, content in {"drawing.svg": drawing, "blob": b"\0\1\2"}.items():
        with page.expect_download() as download:
            opened(name).get_by_role("link", name="Download").click()
        assert download.value.path().read_bytes() == content
    expect(page.get_by_text('onload="window.hacked=1"')).to_be_visible()
    assert page.evaluate("window.hacked") is None
