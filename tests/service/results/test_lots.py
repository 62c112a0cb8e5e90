from collections import Counter
from dataclasses import replace

import pytest

from tests.service.floor import without_results


def test_lots_with_a_hold_come_first_until_it_is_released(floor, wafers):
    [held] = floor.submit(replace(without_results(wafers[0]), lot_key="held"))["wafers"]
    for name in ("100%", "1000"):
        floor.submit(replace(wafers[0], lot_key=name))

    def names(**filters):
        return [lot["lot_key"] for lot in floor.all_pages("/v1/lots", limit=1, **filters)]

    assert names() == ["held", "1000", "100%"]
    assert (names(search="0%"), names(held=True), names(until="2001-01-01")) == (["100%"], ["held"], [])
    assert [wafer["lot_key"] for wafer in floor.all_pages("/v1/wafers", limit=1, status="ok")] == ["1000", "100%"]
    floor.dispose(f"/v1/wafers/{held['id']}", "release")
    assert names(held=True) == []


def test_a_lot_adds_up_its_dies(floor, wafers):
    reply = floor.submit(*wafers)
    path = f"/v1/lots/{reply['wafers'][0]['lot_id']}"
    screened = [die for die in reply["dies"] if die["decision"] == "screen"]

    lot, stack = floor.get(path), floor.get(f"{path}/stack")

    assert (lot["wafer_count"], lot["dies"], lot["loss"]["model"]) == (3, len(reply["dies"]), len(screened))
    assert lot["dies"] - sum(lot["loss"].values()) == lot["shipped"]
    assert {site["site"]: site["screened"] for site in lot["sites"] if site["screened"]} == Counter(
        die["site"] for die in screened
    )
    leads = Counter(die["top_tests"][0] for die in screened)
    assert all(entry["leads"] == leads[entry["test"]] for entry in lot["pareto"])
    assert lot["pareto"][0]["leads"] == max(leads.values())
    stacked = {
        (x, y): count for x, y, count in zip(stack["die_x"], stack["die_y"], stack["screened"], strict=True) if count
    }
    assert stacked == Counter((die["die_x"], die["die_y"]) for die in screened)
    [realized] = floor.get("/v1/products/demo/yield")["items"]
    assert realized["realized_yield"] == pytest.approx(lot["passed"] / (lot["passed"] + lot["screened"]))
