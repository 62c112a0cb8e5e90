import csv
import io
from dataclasses import replace

import numpy as np

from tests.service.floor import first
from waferscreen.results.dies import count_dies
from waferscreen.store.search import DieFilter


def matches(die, filters):
    tests = {
        "test": lambda test: test in die["top_tests"],
        "since": lambda time: die["received_at"] >= time,
        "until": lambda time: die["received_at"] < time,
        "rule": lambda rule: rule in die["rules"],
        "part_id": lambda part_id: part_id.lower() == die["part_id"],
        "lot_id": lambda _: die["lot_key"] == "L8",
    }
    return all(tests[name](value) if name in tests else die[name] == value for name, value in filters.items())


def test_every_filter_pages_through_exactly_its_matches(floor, admin, wafers):
    named = replace(wafers[0], lot_key="L8", part_id=np.array([f"p{row}" for row in range(len(wafers[0]))], object))
    floor.submit(*wafers)
    die = first(floor.submit(named), "screen")
    everything = floor.all_pages("/v1/dies")
    test, position, time = (
        die["top_tests"][0],
        {"die_x": die["die_x"], "die_y": die["die_y"]},
        everything[len(named) + 1]["received_at"],
    )
    floor.set_recipe(limits={"pat_sigmas": 3})
    floor.post("/v1/wafers/1/rescore")  # The first to arrive is now the last to be scored.
    everything = floor.all_pages("/v1/dies")
    flagged = next(one for one in everything if one["rules"] and one["top_tests"])
    assert len(everything) == sum(map(len, [*wafers, named]))

    for filters in (
        {"decision": "screen"},
        {"decision": "fail", "product": "demo"},
        {"decision": "pass", "lot_key": "L8"},
        {"decision": "screen", "wf_key": die["wf_key"]},
        {"decision": "screen", "since": time},
        {"decision": "screen", "wf_key": die["wf_key"], **position},
        {"test": test},
        {"test": test, "until": time},
        {"test": test, "wf_key": die["wf_key"]},
        {"test": test, "lot_key": "L7"},
        {"test": test, **position},
        {"test": test, "part_id": die["part_id"]},
        {"until": time, **position},
        {"until": time, "decision": "screen"},
        {"part_id": die["part_id"].upper()},
        {"lot_id": 2, "decision": "screen"},
        {"rule": flagged["rules"][0]},
        {"rule": flagged["rules"][0], "decision": "screen"},
        {"rule": flagged["rules"][0], "test": flagged["top_tests"][0]},
    ):
        expected = [one for one in everything if matches(one, filters)]
        assert expected, filters
        assert floor.all_pages("/v1/dies", limit=len(expected) // 3 + 1, **filters) == expected, filters
        assert count_dies(floor.service, admin, DieFilter(**filters)) == len(expected), filters
    for filters in ({"product": "other"}, {"wf_key": "none"}, {"test": test, "decision": "pass"}, {"lot_key": ""}):
        assert floor.all_pages("/v1/dies", **filters) == []


def test_the_export_has_every_match_and_a_header_even_with_none(embedded, wafers):
    [wafer] = embedded.submit(wafers[0])["wafers"]

    def export(**filters):
        return csv.DictReader(io.StringIO(embedded.call("GET", "/v1/dies.csv", 200, params=filters).text))

    rows = list(export(decision="screen"))
    assert len(rows) == wafer["screened"]
    assert set(rows[0]["top_tests"].split(";")) <= set(wafers[0].tests)
    assert "decision" in export(lot_key="none").fieldnames


def test_a_bad_query_is_refused_with_the_parameter_named(embedded):
    for name, value in (
        ("lot", "L7"),
        ("decision", "bad"),
        ("cursor", "é"),
        ("limit", 0),
        ("since", "0001-01-01T00:00+10:00"),
        ("die_x", 2**40),
    ):
        assert name in embedded.call("GET", "/v1/dies", 422, params={name: value}).json()["detail"]
    assert "NUL" in embedded.call("GET", "/v1/dies", 422, params={"lot_key": "\0"}).text
