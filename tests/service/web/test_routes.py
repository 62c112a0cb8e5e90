import csv
import html
import io
import re
import shutil
from dataclasses import replace

import numpy as np

from tests.quick import train_quickly
from tests.service.floor import as_file, first, retested, without_results
from tests.service.web.browsing import MARKUP, ODD_LOT, ODD_WAFER, die_page, links, signed_in, with_odd_names
from waferscreen.products.models import activate, upload_model
from waferscreen_model.bundle.folder import read_bundle, seal, write_bundle
from waferscreen_model.bundle.manifest import FailureSummary
from waferscreen_model.simulate import Fab


def test_pages_with_nothing_to_show_say_so(embedded):
    visitor = signed_in(embedded)
    assert "No lot has arrived" in visitor.open("/")
    assert "No die matches" in visitor.open("/dies/find", lot_key="none")
    assert "No lot has been scored" in visitor.open("/products")
    assert "No failure has been recorded" in visitor.open("/products/demo/failures")


def test_lots_are_filtered_by_a_form_with_blank_fields_and_holds_come_first(embedded, wafers):
    embedded.submit(replace(without_results(wafers[0]), lot_key="HELD"))
    embedded.submit(wafers[1])
    visitor = signed_in(embedded)

    def listed(**fields):
        form = dict.fromkeys(("search", "product", "held", "since", "until"), "") | fields
        return re.findall(r'href="/lots/\d+"><b>(.*?)<', visitor.open("/", **form))

    assert listed() == listed(since="2001-01-01") == ["HELD", "L7"]
    assert listed(search=" l7 ") == listed(held="false") == ["L7"]
    assert listed(until="2001-01-01") == []
    assert "since" in visitor.open("/", 422, since="yesterday")


def test_a_test_in_the_lots_pareto_leads_to_its_dies_and_their_export(embedded, wafers):
    embedded.submit(*wafers)
    visitor, worst = signed_in(embedded), embedded.get("/v1/lots/1")["pareto"][0]
    page = visitor.open(next(link for link in links(visitor.open("/lots/1")) if "test=" in link))
    dies = {die_page(die) for die in embedded.get("/v1/dies", test=worst["test"])["items"]}
    assert {link for link in links(page) if re.search(r"/dies/\d", link)} == dies
    export = visitor.open("/dies/export", lot_id=1, test=worst["test"])
    assert len(list(csv.DictReader(io.StringIO(export)))) == len(dies) == worst["appears"]


def test_any_die_is_found_by_its_place_and_explained_if_it_has_a_score(embedded, wafers):
    reply, visitor = embedded.submit(without_results(wafers[0])), signed_in(embedded)
    expected = {"pass": "Deviation", "screen": "Deviation", "fail": "tester failed", "unscored": "is unscored"}
    for decision, words in expected.items():
        die = first(reply, decision)
        page = visitor.open("/dies/find", **{name: die[name] for name in ("lot_key", "wf_key", "die_x", "die_y")})
        assert f"<h1>Die ({die['die_x']}, {die['die_y']})</h1>" in page
        assert words in page
        assert re.findall(r'data-test="(.*?)"', page)[: len(die["top_tests"])] == die["top_tests"]


def test_a_die_whose_measurements_are_lost_still_shows_its_record(embedded, wafers):
    die = first(embedded.submit(wafers[0]), "screen")
    shutil.rmtree(embedded.service.settings.data_dir / "files")
    page = signed_in(embedded).open(die_page(die))
    assert "restore a backup" in page
    assert "Release die" in page


def test_packaged_parts_are_found_by_id_and_offered_no_map(embedded):
    part = first(embedded.submit(*Fab(tests=40, dies=300, located=False).lot("P1", wafers=1).wafers), "screen")
    visitor = signed_in(embedded)
    assert "no neighbours" in visitor.open("/dies/find", part_id=part["part_id"])
    assert "Stacked map" not in visitor.open("/lots/1")
    assert set(re.findall(r"/maps/(\w+)", visitor.open("/wafers/1"))) - {"notice"} == {"csv", "parquet"}


def test_releasing_a_held_wafer_brings_its_ink_map(floor, wafers):
    floor.submit(without_results(wafers[0]))
    visitor = signed_in(floor, "engineer")
    assert "sinf" not in re.findall(r"/maps/(\w+)", visitor.open("/wafers/1"))
    assert "unscored" in visitor.send("/wafers/1/maps/sinf", 409).text
    assert "on_hold" in visitor.client.get("/wafers/1/map").json()["outcome"]

    visitor.send("/wafers/1/dispositions", 422, action="release", comment="  ")
    visitor.send("/wafers/1/dispositions", action="release", comment="Probe card cleaned", revision=1)

    assert "Probe card cleaned" in visitor.open("/wafers/1")
    assert visitor.send("/wafers/1/maps/sinf", 200).content == floor.client.get("/v1/wafers/1/maps/sinf").content
    assert floor.get("/v1/wafers/1/issued-maps")["items"][0]["created_by"] == "engineer"


def test_a_release_from_a_page_opened_before_a_scrap_is_refused_and_a_double_click_acts_once(floor, wafers):
    floor.submit(without_results(wafers[0]))
    one, other = signed_in(floor, "engineer"), signed_in(floor)
    [sequence] = set(re.findall(r'name="sequence" value="(.*?)"', other.open("/wafers/1")))
    for _ in range(2):
        one.send("/wafers/1/dispositions", action="scrap", comment="Cracked", sequence=sequence)

    refused = other.send("/wafers/1/dispositions", 409, action="release", comment="Looks fine", sequence=sequence)

    assert "Cracked" in refused.text and floor.get("/v1/wafers/1")["status"] == "scrapped"
    assert len(floor.get("/v1/wafers/1/dispositions")["items"]) == 1


def test_the_pages_of_withdrawn_wafers_and_dies_open(embedded, wafers):
    pieces = [embedded.submit(wafers[0].take(rows)) for rows in np.array_split(np.arange(len(wafers[0])), 2)]
    visitor = signed_in(embedded)
    for piece in pieces:
        embedded.withdraw(piece)
        pages = [visitor.open(path) for path in ("/", "/lots/1", "/products", "/wafers/1", "/wafers/1/dies/0")]
        assert "This die is withdrawn" in pages[-1] and "Release die" not in pages[-1]
    assert "Every submission of the wafer was withdrawn" in pages[-2]


def test_a_release_from_a_page_that_a_reprobe_has_overtaken_is_refused(embedded, wafers):
    reply, visitor = embedded.submit(wafers[0]), signed_in(embedded)
    die = first(reply, "screen")
    embedded.submit(retested(wafers[0], die["die_row"], first(reply, "pass")["die_row"]))

    visitor.send(die_page(die) + "/dispositions", 409, action="release", comment="stale", revision=1)

    assert "An earlier test of this die was screened" in visitor.open(die_page(die))
    assert die_page(die) in links(visitor.open("/wafers/1"))
    earlier = visitor.open("/wafers/1", revision=1)
    assert "This is revision 1 of 2" in earlier
    assert "/dispositions" not in earlier


def test_closing_a_lot_and_rescoring_with_a_new_model_show_on_the_pages(embedded, admin, wafers, second_bundle):
    embedded.submit(*wafers)
    visitor, version = signed_in(embedded), upload_model(embedded.service, admin, second_bundle).version
    activate(embedded.service, admin, "demo", version)
    visitor.send("/lots/1/close", confirmed="yes")
    assert "Closed by" in visitor.open("/lots/1")
    assert version in visitor.open(visitor.send("/wafers/1/rescore").headers["Location"])
    assert f"<h2>Model {version}" in visitor.open("/products/demo")
    assert embedded.get(f"/v1/products/demo/models/{version}/manifest")["version"] == version
    report = visitor.client.get(f"/products/demo/models/{version}/report").raise_for_status()
    assert report.headers["Content-Security-Policy"].startswith("sandbox")


def test_a_models_page_says_what_came_of_its_confirmed_failures(embedded, admin, bundle, tmp_path):
    stored = read_bundle(bundle)
    manifest = stored.manifest.model_copy(update={"failures": FailureSummary(dies=(), note="Too few to help.")})
    write_bundle(seal(manifest, stored.files), tmp_path / "noted")
    version = upload_model(embedded.service, admin, tmp_path / "noted").version
    assert "Too few to help." in signed_in(embedded).open("/products/demo", version=version)


def test_a_wafer_with_no_scored_die_and_no_names_has_pages(embedded, wafers):
    dead = replace(wafers[0], lot_key="", wf_key="", passed=np.zeros(len(wafers[0]), bool))
    embedded.submit(dead)
    visitor = signed_in(embedded)
    assert all("(unnamed)" in visitor.open(path) for path in ("/", "/lots/1", "/wafers/1", "/wafers/1/dies/0"))


def test_odd_names_stay_text_in_pages_exports_and_file_names(embedded, admin, fab, wafers, tmp_path):
    folder = train_quickly([with_odd_names(one) for one in fab.lot("T", 1).wafers], tmp_path / "odd", product="a?#<b>")
    activate(embedded.service, admin, "a?#<b>", upload_model(embedded.service, admin, folder).version)
    reply = embedded.post("/v1/products/a%3F%23<b>/lots", 201, content=as_file([with_odd_names(wafers[0])]))
    visitor, die = signed_in(embedded), first(reply, "screen")
    visitor.send(die_page(die) + "/dispositions", action="release", comment=MARKUP)
    visitor.send(die_page(die) + "/failures", source="<img src=x>", comment=MARKUP)

    product = next(link for link in links(visitor.open("/products")) if link.startswith("/products/a"))
    for path in ("/", "/lots/1", "/wafers/1", "/dies", product + "/failures", die_page(die)):
        page = visitor.open(path)
        assert ODD_LOT in html.unescape(page)
        assert "<img src=x" not in page
    assert "<img" not in visitor.open(die_page(die) + "/similar")
    assert "<img src=x" not in visitor.open(product) + visitor.open("/dies", test=MARKUP)
    assert ">screen<" in visitor.open(next(link for link in links(visitor.open("/lots/1")) if "test=" in link))
    assert "<h1>Die" in visitor.open("/dies/find", lot_key=ODD_LOT, wf_key=ODD_WAFER, die_x=0, die_y=0)

    download = visitor.send("/wafers/1/maps/csv", 200)
    assert re.fullmatch(r'attachment; filename="[\w%+=@,.~-]+\.csv"', download.headers["Content-Disposition"])
    for text in (download.text, visitor.open("/dies/export")):
        cells = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
        assert f"'{ODD_LOT}" in cells
        assert not any(cell.startswith(("=", "+", "@")) for cell in cells)
