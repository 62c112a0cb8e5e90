"""An engineer's work from start to end, in headless Chromium against a real service on Postgres."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.floor import LOTS, Floor, as_file, die_path, first, without_results
from tests.service.web.browsing import csv_rows, die_page, drawn, place_on_screen, redrawing
from waferscreen.store.bundles import pack


@pytest.fixture
def line(served):
    floor = Floor(served.client)
    floor.set_recipe()
    return floor


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def decide(page, within, comment, button):
    page.locator(within).get_by_placeholder("Why?").last.fill(comment)
    press(page, button)


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_text()


def of_lot(name, wafers):
    return [replace(wafer, lot_key=name) for wafer in wafers]


def test_a_hold_leads_to_its_setting_and_a_what_if_to_the_yield(page, line, wafers):
    [wafer] = line.submit(*of_lot("TUNE", [without_results(wafers[0])]))["wafers"]
    page.failing = ["/recipe"]
    page.goto(f"/wafers/{wafer['id']}")
    page.get_by_role("link", name="sampled_testing").click()
    page.locator(":target select").select_option("bad")
    page.get_by_label("gdbn", exact=True).check()
    page.get_by_label("test_rules.tests").first.fill("no such test")
    page.get_by_label("test_rules.side").first.select_option("high")
    press(page, "Save recipe")
    expect(page.get_by_role("alert")).to_contain_text("no test like")
    page.get_by_label("test_rules.tests").first.fill("idd*")
    press(page, "Save recipe")
    expect(page.locator("#history")).to_contain_text("dynamic_pat, idd*, 6.0, high")

    page.goto(f"/lots/{wafer['lot_id']}")
    press(page, "Rescore lot")
    page.locator(".gallery a").click()
    drawn(page, "scores")
    page.get_by_label("At a target yield of").fill("99")
    press(page, "What if?")
    page.get_by_role("link", name="Try it on recent lots").click()
    expect(page.locator("#what-if")).to_contain_text("TUNE")
    press(page, "Make 99% the target yield")
    page.get_by_role("link", name="Models").click()

    expect(page.locator(".stats")).to_contain_text("99.0% set by the recipe")
    recipe = line.get("/v1/products/demo/recipe")["recipe"]
    assert (recipe["target_yield"], recipe["binding"], recipe["sampled_testing"]) == (0.99, ["gdbn"], "bad")
    assert line.get(f"/v1/wafers/{wafer['id']}")["status"] == "ok"


def test_a_list_of_returns_leads_to_scrapping_the_look_alikes_and_holding_the_lot(page, line, wafers):
    reply = line.submit(*of_lot("840138.000", wafers))
    die, lot = first(reply, "screen"), f"/lots/{reply['wafers'][0]['lot_id']}"
    for wafer in reply["wafers"]:
        line.call("GET", f"/v1/wafers/{wafer['id']}/maps/sinf", 200)
    rows = (
        f'RMA;Lot;Wafer;X;Y;Comment\nR1;840138;1;{die["die_x"]};{die["die_y"]};"Leaks & ""hums"""\nR2;840138;9;0;0;\n'
    )
    page.goto("/products/demo/failures")
    page.get_by_label("File").set_input_files({"name": "rma.csv", "mimeType": "text/csv", "buffer": rows.encode()})
    press(page, "Match the rows")
    expect(page.locator("#rows")).to_contain_text(re.compile("rma.csv, row 3.*no wafer '9'", re.S))
    assert line.get(die_path(die))["failures"] == []
    press(page, "Record 1 failure and leave out 1 row")
    page.locator("a.die").first.click()

    page.get_by_label("Found by").fill("customer return")
    page.locator("input[name=comment]").press("Enter")
    page.locator("input[name=comment]").fill("Cracked too")
    press(page, "Record confirmed failure")
    expect(page.locator("#dispositions")).to_contain_text(re.compile('Leaks & "hums".*Cracked too', re.S))
    page.get_by_label("Select all of these dies").check()
    expect(page.locator("#selected")).to_have_text("25 dies selected")
    decide(page, "#selection", "Like R1", "Scrap selected")
    expect(page.get_by_text("Recorded: 25 dispositions.")).to_be_visible()
    decide(page, "#dispositions", "By mistake", "Release die")
    expect(page.locator("h1")).to_have_text("Release a confirmed failure?")
    page.get_by_role("link", name="Cancel").click()
    page.get_by_text("Recorded by mistake?").click()
    decide(page, "details", "It was another die", "Withdraw failure")
    expect(page.locator("#dispositions")).to_contain_text("taken back by setting:admin: It was another die")

    for path in ("/", lot):
        page.goto(path)
        expect(page.get_by_role("alert")).to_contain_text("of its good dies must not ship")
    decide(page, "#contain", "Until the lab reports", "Hold lot")
    expect(page.locator(".outcome").first).to_contain_text("Shipping0 ")
    decide(page, "#contain", "The lab found nothing", "Release lot")
    press(page, "Close lot")
    expect(page.locator("h1")).to_have_text("Close lot 840138.000?")
    press(page, "Close lot")
    expect(page.get_by_text("Closed by")).to_be_visible()
    assert not line.get(die_path(die))["die"]["ships"]


def test_a_reprobe_is_shown_die_by_die_and_withdrawn_from_its_page(page, line, fab):
    [wafer], [mended] = (fab.lot("AGAIN", wafers=1, seed=3, fail_rate=rate).wafers for rate in (0.05, 0))
    die = first(line.submit(wafer), "fail")
    again = mended.take(np.flatnonzero(~wafer.passed)[:3])
    page.goto(f"/wafers/{die['wafer_id']}")
    line.post(LOTS, 201, content=as_file([again]), params={"filename": "reprobe.parquet"})

    press(page, "SINF")
    expect(page.locator("main")).to_contain_text("now at revision 2")
    assert "RowData" in downloaded(page, page.get_by_role("button", name="Download the newer file"))
    page.goto(f"/wafers/{die['wafer_id']}")
    expect(page.locator("#changed")).to_contain_text("reprobe.parquet tested 3 dies again")
    with redrawing(page, "map"):
        press(page, "Show on the map")
    expect(page.locator("#legend")).to_contain_text("Retested, changed: 3")
    changed = csv_rows(downloaded(page, page.locator("#changed").get_by_role("link", name="Download CSV")))
    assert [row["previous_decision"] for row in changed if row["retested"] == "true"] == ["fail"] * 3

    page.get_by_role("link", name="Revision 1").click()
    page.wait_for_url("**?revision=1")
    page.mouse.click(*place_on_screen(page, die["die_x"], die["die_y"]))
    expect(page.locator("main")).to_contain_text("as it was in revision 1 of 2")
    expect(page.locator("h1 + .badge")).to_have_text("fail")
    page.goto(f"/wafers/{die['wafer_id']}")
    decide(page, "#dispositions", "Is this the right file?", "Hold wafer")
    expect(page.locator(".notice.warning")).to_contain_text("Held by setting:admin: Is this the right file?")
    page.get_by_role("link", name="reprobe.parquet").first.click()
    decide(page, "main", "The wrong wafer", "Withdraw submission")
    expect(page.get_by_role("alert")).to_contain_text("of its good dies must not ship")
    assert line.get(die_path(die))["die"]["decision"] == "fail"


def test_an_admin_compares_activates_and_rolls_back_a_model(page, line, wafers, second_bundle, tmp_path):
    active = line.submit(*of_lot("SWAP", wafers[:1]))["model_version"]
    candidate = line.post("/v1/products/demo/models", 201, content=pack(second_bundle, tmp_path / "m.zip").read_bytes())
    page.goto("/products")
    expect(page.locator("#retrain")).to_have_text("waferscreen retrain demo")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("#comparison")).to_contain_text("Dies screened")
    for button in ("Activate the candidate", "Activate"):
        press(page, button)
    expect(page.locator(".stats")).to_contain_text(candidate["version"])
    for button in (f"Roll back to {active}", "Roll back"):
        press(page, button)
    expect(page.locator(".stats")).to_contain_text(active)


def test_a_search_forgives_and_neither_a_lost_network_nor_a_lost_sign_in_loses_text(page, line, served, wafers):
    in_amperes = {test: replace(spec, unit="A") for test, spec in wafers[0].specs.items()}
    die = first(line.submit(replace(wafers[0], lot_key="FIND", specs=in_amperes)), "screen")
    test, expected = die["top_tests"][0], line.get("/v1/dies", lot_key="FIND", test=die["top_tests"][0])["items"]
    page.goto("/dies?decision=screen")
    page.get_by_label("Lot", exact=True).fill("find")
    for box in ("Arrived from", "Through"):
        page.get_by_label(box).fill(expected[0]["received_at"][:10])
    page.get_by_label("Among the top tests").fill(test[-4:].upper())
    expect(page.locator(f"#tests option[value='{test}']")).to_be_attached()
    assert len(csv_rows(downloaded(page, page.get_by_role("button", name="Download CSV")))) == len(expected)
    press(page, "Filter")
    expect(page.locator("#count")).to_contain_text(f"{len(expected)} die")

    page.goto(die_page(die))
    for row in page.locator("#explanation tr:has([data-test])").all()[:4]:
        with redrawing(page, "distribution"):
            row.get_by_role("button").click()
        expect(page.locator("#distribution .xtitle")).to_have_text(row.locator("td.key").inner_text())
    page.failing = ["/similar"]
    page.context.set_offline(True)
    press(page, "Search the latest wafers")
    expect(page.locator("#similar-status")).to_contain_text("The service cannot be reached")
    page.context.set_offline(False)
    page.context.clear_cookies()
    decide(page, "#dispositions", "Typed before lunch", "Release die")
    page.get_by_label("API key").fill(served.key)
    press(page, "Sign in")
    press(page, "Send it")
    expect(page.locator("#dispositions .log")).to_contain_text("Typed before lunch")


def test_every_page_fits_a_phone_with_long_names(page, line, wafers):
    reply = line.submit(replace(without_results(wafers[0]), lot_key="LONG_" * 40, wf_key="W" * 200))
    die, product = first(reply, "screen"), "/products/demo"
    line.post(f"{die_path(die)}/failures", 201, json={"source": "s" * 100, "comment": "c" * 500})
    page.set_viewport_size({"width": 375, "height": 740})
    page.failing = ["/mistyped"]
    for path in (
        *(
            "/",
            f"/lots/{reply['wafers'][0]['lot_id']}",
            f"/wafers/{die['wafer_id']}",
            die_page(die),
            "/dies?decision=screen",
        ),
        *("/dies/find", f"/submissions/{reply['id']}", "/mistyped", product, f"{product}/recipe"),
        *(f"{product}/what-if?percent=99", f"{product}/failures"),
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
        assert all(cell.bounding_box()["width"] < 200 for cell in page.locator("td.key:visible").all()[:3]), path
