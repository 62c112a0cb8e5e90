import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tests.service.floor import die_path, first
from tests.service.web.browsing import csv_rows, die_page, links, signed_in, text_of


def count_on(page):
    return int(re.search(r'id="count">([\d,]+)', page)[1].replace(",", ""))


def test_one_day_in_both_boxes_is_that_day_on_the_page_and_in_its_download(embedded, wafers):
    [wafer], visitor = embedded.submit(wafers[0])["wafers"], signed_in(embedded)
    day = datetime.fromisoformat(embedded.get("/v1/wafers/1")["received_at"]).astimezone(UTC).date()
    for when, found in ((day, 1), (day - timedelta(1), 0), (day + timedelta(1), 0)):
        form = {"since": when, "until": when, "product": "", "decision": "screen"}
        for page, export, count in (("/", "/lots/export", found), ("/dies", "/dies/export", found * wafer["screened"])):
            assert count_on(visitor.open(page, **form)) == len(csv_rows(visitor.open(export, **form))) == count


def test_a_wafers_lists_the_look_alikes_and_the_failures_have_counts_and_downloads(embedded, wafers):
    reply, visitor = embedded.submit(*wafers), signed_in(embedded)
    die, screened = first(reply, "screen"), reply["wafers"][0]["screened"]
    for comment in ("=Leaks", "Cracked"):
        embedded.post(f"{die_path(die)}/failures", 201, json={"comment": comment})

    def download(page):
        return csv_rows(visitor.open(next(link for link in links(page) if ".csv" in link)))

    wafer, failures = visitor.open("/wafers/1"), visitor.open("/products/demo/failures")
    assert f"of {screened} Download" in text_of(wafer) and len(download(wafer)) == screened
    assert count_on(failures) == 1
    assert [(row["comment"], row["notes"]) for row in download(failures)] == [("'=Leaks", "Cracked")]
    similar = visitor.open(f"{die_page(die)}/similar", limit=3)
    rows, shipped = download(similar), sum(one["shipped"] for one in reply["wafers"])
    close = sum(float(row["similarity"]) >= 0.5 for row in rows)
    assert len(rows) > 25 and f"The closest 3 of {shipped} shipped dies on 3 wafers. {close} die" in text_of(similar)


def test_an_unnamed_lots_links_list_only_its_own_dies(embedded, wafers):
    [wafer], visitor = embedded.submit(replace(wafers[0], lot_key=""))["wafers"], signed_in(embedded)
    embedded.submit(wafers[1])
    screened = next(link for link in links(visitor.open("/lots/1")) if "lot_id" in link)
    assert count_on(visitor.open(screened)) == wafer["screened"]


def test_a_test_is_found_by_part_of_its_name_or_else_suggested(embedded, wafers):
    test = first(embedded.submit(wafers[0]), "screen")["top_tests"][0]
    visitor, expected = signed_in(embedded), embedded.get("/v1/dies", test=test)["items"]
    part, group = test.rpartition("_")[2].upper(), test.partition("_")[0]

    assert count_on(visitor.open("/dies", test=part)) == len(csv_rows(visitor.open("/dies/export", test=part))) > 0
    assert embedded.get("/v1/dies", test=part)["items"] == expected
    assert embedded.get("/v1/wafers/1/values", test=part)["test"] == test
    assert embedded.get("/v1/tests", search=part)["items"] == [test]
    for typed in (group, f"{test}x"):
        assert test in text_of(visitor.open("/dies", test=typed)).partition("Which test do you mean?")[2]
