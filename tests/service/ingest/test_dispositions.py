import hashlib
from dataclasses import replace

import numpy as np

from tests.service.floor import die_path, first, retested, without_results


def ships(floor, die):
    """As the query, the die's own record and the ink map all have it."""
    place = {name: die[name] for name in ("lot_key", "wf_key", "die_x", "die_y")}
    [stored] = floor.get("/v1/dies", **place)["items"]
    detail = floor.get(die_path(die))
    rows = floor.call("GET", f"/v1/wafers/{die['wafer_id']}/maps/sinf", 200).text.split("RowData:")[1:]
    assert sum(row.split().count("01") for row in rows) == detail["wafer"]["shipped"]
    assert stored["ships"] == detail["die"]["ships"]
    return stored["ships"]


def typical(reply, near):
    """A healthy die whose results would be at home in the place of `near`."""
    passed = [die for die in reply["dies"] if die["decision"] == "pass" and die["site"] == near["site"] and die != near]
    passed.sort(key=lambda die: np.hypot(die["die_x"] - near["die_x"], die["die_y"] - near["die_y"]))
    return min(passed[:4], key=lambda die: die["score"])["die_row"]


def test_the_last_disposition_decides_and_all_stay_on_record(floor, wafers):
    die = first(floor.submit(wafers[0]), "screen")
    assert not ships(floor, die)
    floor.dispose(die_path(die), "release")
    assert ships(floor, die)
    floor.dispose(die_path(die), "scrap")
    assert not ships(floor, die)
    made = floor.get(die_path(die))["dispositions"]
    assert [(one["action"], one["created_by"]) for one in made] == [
        ("release", "setting:admin"),
        ("scrap", "setting:admin"),
    ]


def test_a_stale_disposition_is_refused_and_a_double_click_acts_once(floor, wafers):
    [seen] = floor.submit(without_results(wafers[0]))["wafers"]
    path = f"/v1/wafers/{seen['id']}"
    scrap = floor.dispose(path, "scrap", sequence=seen["sequence"])
    assert floor.dispose(path, "scrap", sequence=seen["sequence"]) == scrap

    for state in ({"sequence": seen["sequence"]}, {"revision": seen["revision"]}, {}):
        assert "has scrapped the wafer" in floor.dispose(path, "release", 409, **state)["detail"]

    assert (floor.get(path)["status"], floor.get(f"{path}/dispositions")["items"]) == ("scrapped", [scrap])
    floor.dispose(path, "release", sequence=floor.get(path)["sequence"])
    assert floor.get(path)["status"] == "released"


def test_a_disposition_goes_stale_with_a_retest_but_not_with_one_of_another_die(embedded, wafers):
    reply = embedded.submit(wafers[0])
    one, two, three = [die_path(die) for die in reply["dies"] if die["decision"] == "screen"][:3]
    seen = {"sequence": reply["wafers"][0]["sequence"]}
    embedded.dispose(one, "scrap", **seen)
    embedded.dispose(two, "release", **seen)
    embedded.dispose(one, "release", 409, **seen)
    embedded.submit(retested(wafers[0], 0, like=1))
    assert "revision 2" in embedded.dispose(three, "release", 409, **seen)["detail"]


def test_only_what_is_stopped_can_be_released_and_never_a_tester_fail(embedded, wafers):
    reply = embedded.submit(wafers[0])
    assert "never ships" in embedded.dispose(die_path(first(reply, "fail")), "release", 409)["detail"]
    embedded.dispose(die_path(first(reply, "pass")), "release", 409)
    embedded.dispose(f"/v1/wafers/{reply['wafers'][0]['id']}", "release", 409)
    embedded.dispose(die_path(first(reply, "screen")), "release", 409, revision=2)
    embedded.dispose(die_path(first(reply, "screen")), "release", 422, comment=" ")
    embedded.dispose(die_path(first(reply, "screen") | {"die_row": 10**6}), "scrap", 404)


def test_a_retest_clears_neither_a_screen_nor_a_scrap_and_voids_a_release(floor, wafers):
    reply = floor.submit(wafers[0])
    screened, released, untouched = sorted(reply["dies"], key=lambda die: -(die["score"] or 0))[:3]
    scrapped = first(reply, "pass")
    for die, action in ((released, "release"), (untouched, "release"), (scrapped, "scrap")):
        floor.dispose(die_path(die), action)

    for die in (screened, released, scrapped):
        floor.submit(retested(wafers[0], die["die_row"], like=typical(reply, die)))

    assert floor.get(die_path(screened))["die"]["decision"] == "pass"
    assert [ships(floor, die) for die in (screened, released, scrapped, untouched)] == [False, False, False, True]
    floor.dispose(die_path(screened), "release")
    assert ships(floor, screened)


def test_the_same_measurements_sent_again_are_no_retest(embedded, wafers):
    die = first(embedded.submit(wafers[0]), "screen")
    embedded.dispose(die_path(die), "release")
    assert embedded.submit(wafers[0], wafers[1])["wafers"][0]["revision"] == 2
    assert ships(embedded, die)


def test_a_held_wafer_has_a_notice_and_no_map_until_released(floor, wafers):
    held = without_results(wafers[0])
    reply = floor.submit(held)
    [wafer], path = reply["wafers"], f"/v1/wafers/{reply['wafers'][0]['id']}"
    assert (wafer["status"], wafer["shipped"]) == ("hold", 0)
    assert not any(die["ships"] for die in reply["dies"])
    assert wafer["holds"][0]["message"] in floor.call("GET", f"{path}/maps/notice", 200).text
    floor.call("GET", f"{path}/maps/e142", 409)

    floor.dispose(path, "release")
    assert ships(floor, first(reply, "pass"))
    assert not ships(floor, first(reply, "unscored"))

    floor.submit(retested(held, first(reply, "screen")["die_row"], like=typical(reply, first(reply, "screen"))))
    floor.call("GET", f"{path}/maps/sinf", 409)


def test_a_scrapped_wafer_loses_its_map_and_its_dies_count_as_turned_bad(embedded, wafers):
    [wafer] = embedded.submit(wafers[0])["wafers"]
    path = f"/v1/wafers/{wafer['id']}"
    embedded.call("GET", f"{path}/maps/sinf", 200)
    embedded.dispose(path, "scrap")
    assert "scrapped" in embedded.call("GET", f"{path}/maps/sinf", 409).text
    assert f'dies_turned_bad_total{{product="demo"}} {wafer["shipped"]}.0' in embedded.client.get("/metrics").text


def test_each_issued_map_is_recorded_once_with_its_revision_and_checksum(floor, wafers):
    reply = floor.submit(wafers[0])
    path = f"/v1/wafers/{reply['wafers'][0]['id']}"
    fetched = [
        floor.call("GET", f"{path}/maps/{kind}", 200) for kind in ("sinf", "sinf", "e142", "png", "csv", "parquet")
    ]
    floor.dispose(die_path(first(reply, "pass")), "scrap")
    fetched.append(floor.call("GET", f"{path}/maps/sinf", 200))

    issued = floor.get(f"{path}/issued-maps")["items"]

    checksums = [hashlib.sha256(fetched[index].content).hexdigest() for index in (0, 2, 6)]
    assert [(one["revision"], one["sha256"]) for one in issued] == [(1, checksum) for checksum in checksums]
    assert fetched[0].headers["X-Checksum-SHA256"] == checksums[0] != checksums[2]


def test_the_change_feed_follows_revisions_holds_and_releases(floor, wafers):
    floor.submit(wafers[0], without_results(wafers[1]))
    feed = floor.get("/v1/changes")
    sound, held = feed["items"]
    assert (sound["withheld"], held["status"]) == ([], "hold")
    assert floor.get("/v1/changes", after=feed["next_after"]) == {"items": [], "next_after": feed["next_after"]}

    floor.dispose(f"/v1/wafers/{held['id']}", "release")
    floor.submit(wafers[0].take(np.arange(5)))

    later = floor.get("/v1/changes", after=feed["next_after"])["items"]
    assert [(one["id"], one["status"], one["revision"]) for one in later] == [
        (held["id"], "released", 1),
        (sound["id"], "ok", 2),
    ]


def test_names_stay_text_in_headers_file_names_and_exports(floor, wafers):
    lot_key, wf_key = '=cmd|"../<b>é', "+1\r\nX-Evil: 1;'"
    [wafer] = floor.submit(replace(wafers[0], lot_key=lot_key, wf_key=wf_key))["wafers"]

    for kind in ("sinf", "e142", "png", "csv", "parquet"):
        headers = floor.call("GET", f"/v1/wafers/{wafer['id']}/maps/{kind}", 200).headers
        name = headers["Content-Disposition"].removeprefix('attachment; filename="').removesuffix('"')
        assert name[0].isalnum()
        assert name.isascii()
        assert not set(name) & set("/\\\"'<>\r\n ;|")
        assert "X-Evil" not in headers
    assert floor.get("/v1/dies", lot_key=lot_key, wf_key=wf_key)["items"][0]["wf_key"] == wf_key
    assert [lot["lot_key"] for lot in floor.get("/v1/lots", search='CMD|"')["items"]] == [lot_key]
    assert floor.call("GET", "/v1/dies.csv", 200).text.splitlines()[1].startswith("\"'=cmd")


def test_failures_are_recorded_singly_or_from_a_file_and_all_or_none(floor, wafers):
    one, two, three = floor.submit(wafers[0])["dies"][:3]
    route = "/v1/products/demo/failures"

    def listing(*dies):
        return "Lot,Wafer,X,Y\n" + "".join(f"{d['lot_key']},{d['wf_key']},{d['die_x']},{d['die_y']}\n" for d in dies)

    floor.post(f"{die_path(one)}/failures", 201, json={"source": "burn-in"})
    assert "die_x 999" in floor.post(route, 422, content=listing(three, two | {"die_x": 999}))["detail"]
    assert floor.post(route, 201, content=listing(one, two), params={"source": "burn-in"}) == {
        "recorded": 1,
        "already_known": 1,
    }

    assert [failure["die_row"] for failure in floor.all_pages(route, limit=1)] == [two["die_row"], one["die_row"]]
    assert floor.get(die_path(two))["failures"][0]["source"] == "burn-in"
