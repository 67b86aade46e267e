"""Scores, history and addresses, on the fourteen nights of `tests/support/viewed.py`."""

import os
import re

from playwright.sync_api import expect

from tests.support.cli import ROOT, number_in, right
from tests.support.server import Refusal
from tests.support.viewed import CARD, site_in


def _row(page, name):
    return page.locator(".row", has=page.get_by_role("heading", name=name))


def test_scores_say_how_far_each_metric_is_from_the_card(nights, page):
    page.goto(site_in(nights))
    worse = "{}/run is clearly worse than the card: {}Slips (lower is better)."
    expect(page.locator(".notice")).to_contain_text(
        [worse.format("night01", ""), worse.format("night14", "Sums, ")]
    )
    # The last night has 24 of 40 right. Its build has a column of its own.
    sums, slips, twice = (_row(page, it) for it in ("Sums", "Slips", "Twice"))
    expect(sums.locator(".difference")).to_have_text(["0.0", "−30.0 worse"])
    expect(sums.locator(".short .badge")).to_have_text(["different"])
    expect(slips.locator(".short .difference")).to_have_text(["+70.0 worse"] * 2)
    expect(twice.locator(".difference")).to_have_text(["0.0", "+25.0 better"] * 2)
    # Our score and the rival's are the card's own, and its mark is drawn over both.
    assert sums.locator("svg").first.evaluate("it => it.lastChild.textContent") == "Flagship: 90"
    sums.get_by_text("By group").last.click()
    expect(sums.locator(".groups td:nth-child(3)")).to_have_text(["40.0", "80.0"])
    sums.get_by_role("link", name="cut at the cap (12)").click()
    expect(page.get_by_role("status")).to_have_text("12 of 68 trials")


def test_a_mark_leads_to_its_note_and_the_fix_stands_below(cli, serve, page):
    cli.run(cli.sums(2), serve(right), "-s", cli.sums(2, "judged", grader="judge"), status=4)
    cli("view", "run", "-o", "site")
    page.goto(url := site_in(cli.folder))
    page.set_viewport_size({"width": 800, "height": 120})
    page.get_by_role("link", name="[1]").click()
    expect(page.locator(".card li")).to_be_in_viewport()
    expect(page.locator(".card p").last).to_contain_text("Pass --judge-model")
    assert page.url == url


def test_a_difference_is_that_of_compare_published_or_none(cli, serve, page):
    def model(asked):
        return Refusal(500, "down") if number_in(asked) >= 39 else right(asked)

    rows = [{"id": it, "name": it, "scores": {"Flagship": "90.0"}} for it in ("a", "b", "c")]
    cli.write("card.yaml", CARD | {"sections": [{"rows": rows}]})
    others = ("-s", cli.sums(60, "b"), "-s", cli.sums(2, "c", stand_in="other sums"))
    cli.run(cli.sums(40, "a", ungraded="worst"), serve(model), *others, "--retries", 0, status=3)
    odd = (cli.folder / "run").rename(cli.folder / "not \udcff UTF-8")
    cli("view", f"ours={odd}", f"too={odd}", odd, "--published", "card.yaml", "-o", "site")
    page.goto(site_in(cli.folder))
    # 39 of 40 with the error as worst are 97.5. With 39 of 60 graded, there is no difference.
    expect(page.locator(".row .score")).to_have_text(["100.0"] * 9)
    expect(page.locator(".difference")).to_have_text(["+7.5 better"] * 3)
    expect(page.locator(".row").first).to_contain_text("compared as 97.5")
    expect(page.locator(".row").last.locator(".facts .badge")).to_have_text(["a stand-in"] * 3)
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".change .difference").first).to_have_text("0.0")


def test_shards_are_no_points_of_the_line(cli, page):
    runs = ROOT / "tests/releases/a119324/runs"
    cli("view", *(runs / it for it in ("one-turn", "shard-1", "shard-2", "partial")), "-o", "site")
    page.goto(site_in(cli.folder) + "#page=history")
    expect(page.locator(".chart .unlike")).to_have_count(2)
    expect(page.locator(".chart .join")).to_have_count(1)


def test_history_is_dated_and_marks_what_is_unlike(nights, page):
    page.goto(site_in(nights) + "#page=history")
    chart = page.get_by_role("group", name="Sums by date")
    expect(chart.locator(".point")).to_have_count(14)
    expect(chart.locator(".join")).to_have_count(13)
    expect(chart.locator(".join.rebuilt")).to_have_count(1)
    # The lowest interval, of 24 in 40, starts at 44.6.
    expect(chart.locator(".scale")).to_have_text(["40", "60", "80", "100"])
    expect(chart.locator(".date").last).to_have_text("Mar 14")
    sample, outage = (chart.locator("a", has=page.locator(it)) for it in (".unlike", ".none"))
    expect(sample).to_have_accessible_name(re.compile("sample/run.*temperature.*tasks: 40 -> 8"))
    expect(outage).to_have_accessible_name(re.compile("outage/run.*no score.*40 endpoint errors"))
    places = [it.bounding_box()["x"] for it in chart.locator(".point").all()]
    assert abs(outage.bounding_box()["x"] + 7 - (places[9] + places[10]) / 2) < 3
    page.get_by_text("16 runs").click()
    assert len({*page.locator(".nights td:nth-child(2)").all_inner_texts()}) == 16


def test_a_night_leads_to_what_flipped_and_to_both_attempts(nights, page):
    page.goto(site_in(nights) + "#page=history")
    chart = page.get_by_role("group", name="Sums by date")
    # The sample lies between the sixth night and the seventh, and is passed over.
    chart.get_by_role("link", name="night07").click()
    expect(page.locator("#against option:checked")).to_contain_text("night06")
    expect(page.locator(".flips a")).to_have_text(["t4"])
    page.go_back()
    chart.get_by_role("link", name="night14").click()
    expect(page.locator(".change")).to_contain_text("30.0 from replies cut at the cap")
    expect(page.locator(".change .badge")).to_have_text("regression")
    expect(page.locator(".flips.worse a")).to_have_text([f"t{n}" for n in range(28, 40)])
    page.get_by_role("link", name="t30").click()
    expect(page.locator(".pane")).to_contain_text(["cut at the cap", "It is night 13."])
    now, before = (it.bounding_box() for it in page.locator(".pane").all())
    assert now["y"] == before["y"] and now["x"] + now["width"] < before["x"]
    expect(page.locator(".pane").last.locator(".titled")).to_contain_text(["Target31", "Answer31"])
    page.go_back()
    expect(page.get_by_role("link", name="t30")).to_be_focused()
    page.goto(site_in(nights) + "#page=changes&run=1&against=0")
    expect(page.locator(".change", has_text="Retired")).to_contain_text("did not run it")


def test_a_nights_report_has_the_transcripts_that_fit_and_every_outcome(cli, serve, page):
    server = serve(lambda it: right(it) if number_in(it) else "It is a long story. Answer: -1")
    command = ("nightly", "-s", cli.sums(20), "--base-url", server.url, "--baseline", "pin.json")
    command += ("-o", "nights", "--report", "report", "--pin", "all")
    for _ in range(2):
        assert "leaves out" not in cli(*command).err
    nights = sorted(cli.folder.glob("nights/2*"))
    for night in nights:  # Either of them fits in a gigabyte, but not both.
        os.truncate(night / "transcripts.jsonl", 600_000_000)
    assert "leaves out the transcripts and kept files of 1 night." in cli(*command).err
    assert len(list(cli.folder.glob("report/viewer/data/*/packs/*"))) <= 2 * 3 * 20
    page.goto(site_in(cli.folder, "report/viewer") + "#page=task&row=sums&task=t0")
    for night, shown in zip(nights, ("left out", "a long story"), strict=True):
        menu = page.get_by_label("Run").last
        menu.select_option(
            menu.locator("option", has_text=f"{night.name} ·").get_attribute("value")
        )
        pane = page.get_by_role("region", name=night.name, exact=True).last
        expect(pane.locator(".step").last).to_contain_text(shown)
        expect(pane).to_contain_text(re.compile(r"Target\s*1\s*Answer\s*-1"))


def test_an_address_keeps_its_trial_when_runs_go(nights, cli, page):
    def write(*numbers):
        cli("view", *(nights / f"night{n:02}/run" for n in numbers), "-o", "site")

    write(1, 2, 3)
    links = {}
    # The first release's addresses have a run's position.
    for position in (0, 1):
        page.goto(site_in(cli.folder) + f"#page=task&run={position}&row=sums&task=t9&repeat=0")
        expect(page.locator(".pane").first).to_contain_text(f"It is night {position + 1}.")
        links[position + 1] = page.url
    page.get_by_role("link", name="Sums").click()
    expect(page.get_by_role("status")).to_have_text("40 of 40 trials")
    write(2, 3, 4)
    page.get_by_role("link", name="t11").click()  # on the page that was left open
    expect(page.locator(".pane").first).to_contain_text("It is night 2. Answer: 12")
    page.goto("about:blank"), page.goto(links[2])
    expect(page.locator(".pane")).to_contain_text(["night 2. Answer: 10", "not among the runs"])
    page.goto(links[1])
    expect(page.get_by_role("alert")).to_contain_text("not among the runs")
    expect(page.locator(".pane")).to_have_count(0)


def test_a_filter_never_hides_a_runs_trials_unseen(nights, page):
    page.goto(site_in(nights))
    page.get_by_role("heading", name="Retired").get_by_role("link").click()
    status, runs = page.get_by_role("status"), page.get_by_label("Run", exact=True)
    expect(status).to_have_text("2 of 42 trials")
    page.get_by_label("Outcome").select_option("failed")
    expect(page).to_have_url(re.compile("outcome=failed"))
    runs.select_option(index=0)
    # Night 14 has no such row. It fails 16 sums, 16 slips, and one of `twice` twice.
    expect(status).to_have_text("34 of 68 trials")
    expect(page.get_by_role("alert")).to_contain_text("Retired")
    expect(page.get_by_label("Outcome")).to_have_value("failed")
    page.goto(page.url + "&row=retired")
    expect(page.get_by_label("Row")).to_have_value("retired")
    page.get_by_role("link", name="See this row in night01/run").click()
    expect(status).to_have_text("2 of 42 trials")


def test_a_search_is_kept_and_reads_only_the_trials_that_have_its_words(nights, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(site_in(nights) + "#page=trials")
    status = page.get_by_role("status")
    # Twelve replies are "Let me think about that for". No trial has both "think" and "night".
    by_index = [("THIN", 12, False), ("think night", 0, False)]
    for text, hits, is_read in (*by_index, ("think that", 0, True), ("think  about", 12, True)):
        requests.clear()
        page.get_by_label("Text").fill(text)
        expect(status).to_have_text("0 of 68 trials")
        page.keyboard.press("Enter")
        expect(page.locator(".searching")).to_be_empty()
        expect(status).to_have_text(f"{hits} of 68 trials")
        packs = [it for it in requests if "/packs/" in it]
        assert bool(packs) == is_read and len(packs) == len({*packs})
    page.get_by_role("link", name="t33").click()
    expect(page.locator(".found")).to_contain_text("Let me think about")
    requests.clear()
    page.go_back()
    expect(status).to_have_text("12 of 68 trials")
    expect(page.get_by_role("link", name="t33")).to_be_focused()
    assert not [it for it in requests if "pulse" not in it]
    page.reload()
    expect(status).to_have_text("12 of 68 trials")


def test_every_page_fits_a_phone_and_the_keyboard_reaches_a_task(nights, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(site_in(nights))

    def press(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent").startswith(name):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {name}")

    steps = [
        ("History", "History"),
        ("night14", "What changed"),
        ("t30", "t30"),
        ("Sums", "Trials"),
    ]
    expect(page.locator("h1")).to_contain_text("Scores")
    for link, heading in steps:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        if link == "Sums":
            assert all(it.bounding_box()["width"] > 300 for it in page.locator(".step").all())
        press(link)
        expect(page.locator("h1")).to_contain_text(heading)
        expect(page.locator("h1")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
