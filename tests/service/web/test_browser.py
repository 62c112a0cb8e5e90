"""The pages with their scripts, in headless Chromium against a real service."""

from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.floor import Floor, as_file, first
from tests.service.insertions.conftest import renamed
from tests.service.probing import probed
from tests.service.web.browsing import MARKUP, ODD_LOT, die_page, drawn, place_on_screen, redrawing, with_odd_names
from waferscreen.store.bundles import pack
from waferscreen_model.simulate import Fab


def test_an_engineer_goes_from_the_lots_to_a_dies_explanation_releases_it_and_takes_the_map(page, served, wafers):
    floor = Floor(served.client)
    die = first(floor.submit(*wafers), "screen")
    wafer = f"/v1/wafers/{die['wafer_id']}"
    before = served.client.get(f"{wafer}/maps/sinf").text
    page.reload()

    page.get_by_role("link", name="L7").click()
    drawn(page, "map")
    page.locator(f"canvas[data-wafer='{die['wafer_id']}'][data-drawn]").click()
    page.mouse.click(*place_on_screen(page, die["die_x"], die["die_y"]))

    expect(page.locator("h1")).to_have_text(f"Die ({die['die_x']}, {die['die_y']})")
    expect(page.locator("#explanation [data-test]").first).to_have_text(die["top_tests"][0])
    expect(page.locator("#distribution")).to_contain_text("this die")
    with redrawing(page, "flow"):
        page.get_by_label("What to show").select_option("residual")
    page.get_by_role("button", name="Search the latest wafers").click()
    expect(page.locator("#similar-dies a.die")).to_have_count(25)

    page.locator("#dispositions").get_by_placeholder("Why?").fill("Reviewed on the bench")
    page.get_by_role("button", name="Release die").click()
    expect(page.locator("#dispositions")).to_contain_text("Reviewed on the bench")
    page.get_by_role("link", name=f"Wafer {die['wf_key']}").click()
    expect(page.locator("#legend")).to_contain_text("Shipping, released: 1")
    with page.expect_download() as download:
        page.get_by_role("button", name="SINF").click()
    assert download.value.path().read_bytes().count(b"E0") == before.count("E0") - 1


def test_the_map_takes_each_colouring_and_another_yield_and_lies_as_on_the_prober(page, served, wafers):
    floor, setup = Floor(served.client), replace(wafers[0].setup, flat="left", x_grows="left", y_grows="up")
    die = first(floor.submit(replace(wafers[0], lot_key="TURNED", setup=setup)), "screen")
    page.goto(f"/wafers/{die['wafer_id']}")

    (x, y), (next_x, next_y) = place_on_screen(page, 0, 0), place_on_screen(page, 1, 1)
    assert next_x < x
    assert next_y < y
    assert page.locator("#map").get_by_text("flat").bounding_box()["x"] < place_on_screen(page, 9, 0)[0]

    for colouring, legend in {
        "score": "no score",
        "hard_bin": "hard bin 1",
        "soft_bin": "soft",
        "site": "site 3",
    }.items():
        page.get_by_label("Colour by").select_option(colouring)
        expect(page.locator("#legend")).to_contain_text(legend)
    with redrawing(page, "map"):
        page.get_by_label("Test", exact=True).fill(wafers[0].tests[3])
        page.keyboard.press("Enter")
    page.mouse.move(*place_on_screen(page, die["die_x"], die["die_y"]))
    expect(page.locator("#readout")).to_contain_text("Screened")
    shown = float(page.locator("#readout").inner_text().split(" · ")[1].split()[0])
    assert shown == pytest.approx(wafers[0].values[die["die_row"], 3], rel=1e-4)

    answer = floor.get(f"/v1/wafers/{die['wafer_id']}/what-if", target_yield=0.8)
    page.get_by_label("At a target yield of").fill("80")
    page.get_by_role("button", name="What if?").click()
    expect(page.locator("#legend")).to_contain_text(f"Would be screened: {len(answer['newly_screened'])}")


def test_odd_names_stay_text_in_the_charts(page, served, wafers):
    odd, plain = with_odd_names(wafers[1]), wafers[1]
    # The model's tests, so that it is scored, and one more with an odd name and unit.
    tests, values = (*plain.tests, odd.tests[0]), plain.values[:, [*range(len(plain.tests)), 0]]
    reply = Floor(served.client).submit(replace(odd, tests=tests, values=values, specs=plain.specs | odd.specs))

    page.goto(die_page(first(reply, "pass")))
    drawn(page, "distribution")
    page.get_by_label("Test", exact=True).fill(odd.tests[0])
    page.keyboard.press("Enter")
    expect(page.locator("#distribution .xtitle")).to_have_text(MARKUP)
    page.goto("/products")
    drawn(page, "yields").evaluate(
        "chart => Plotly.Fx.hover(chart, [{curveNumber: 1, pointNumber: chart.data[1].x.at(-1)}])"
    )
    expect(page.locator("#yields .hovertext")).to_contain_text(ODD_LOT)


def test_parts_without_coordinates_can_be_clicked_and_50_000_dies_zoomed(page, served):
    floor = Floor(served.client)
    parts = floor.submit(*Fab(tests=40, dies=100, located=False).lot("PARTS", wafers=1).wafers)["dies"]
    page.goto(f"/wafers/{parts[0]['wafer_id']}")
    page.mouse.click(*place_on_screen(page, 3, 2))
    expect(page.locator("h1")).to_have_text(f"Die {parts[23]['part_id']}")

    die = floor.submit(*Fab(tests=40, dies=50_000).lot("BIG", wafers=1).wafers)["dies"][0]
    page.goto(f"/wafers/{die['wafer_id']}")
    with redrawing(page, "map"):
        page.get_by_label("Colour by").select_option("score")
    page.mouse.move(*place_on_screen(page, -20, -20))
    page.mouse.down()
    page.mouse.move(*place_on_screen(page, 20, 20), steps=2)
    page.mouse.up()
    page.wait_for_function("() => map.layout.xaxis.range[1] < 30")
    page.mouse.dblclick(*place_on_screen(page, 0, 0))
    page.wait_for_function("() => map.layout.xaxis.range[1] > 100")
    page.wait_for_timeout(600)
    page.mouse.click(*place_on_screen(page, 0, 0))
    expect(page.locator("h1")).to_contain_text("Die (")


def test_a_dies_page_shows_its_insertions_and_plots_a_test_against_its_earlier_value(
    page, served, bundle, fab, tmp_path
):
    floor, name = Floor(served.client), MARKUP.replace("/", "")
    later = f"/v1/products/{quote(name, safe='')}"
    version = floor.post(
        f"{later}/models",
        201,
        content=pack(renamed(bundle, tmp_path / "m", name, part_type=""), tmp_path / "m.zip").read_bytes(),
    )["version"]
    floor.post(f"{later}/models/{version}/activate")
    floor.call("PUT", f"{later}/recipe", 200, json={"follows": ["demo"]})
    [wafer] = fab.lot("TWICE", wafers=1).wafers
    earlier = first(floor.submit(wafer), "screen")
    again = floor.post(f"{later}/lots", 201, content=as_file([probed(wafer, np.arange(len(wafer)))]))

    page.goto(die_page(again["dies"][earlier["die_row"]]))

    expect(page.locator("#insertions a")).to_have_text(["demo", name])
    assert drawn(page, "pairs").evaluate("chart => chart.data.map(trace => trace.x.length)") == [len(wafer), 1]
    with redrawing(page, "pairs"):
        page.locator("#test").fill(wafer.tests[3])
        page.locator("#test").press("Enter")
    expect(page.locator("#pairs-readout")).to_contain_text(f"{wafer.tests[3]}: this die read")
    page.locator("#insertions a").first.click()
    page.wait_for_url(die_page(earlier))
