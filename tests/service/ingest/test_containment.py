from dataclasses import replace

from tests.service.floor import die_path, first, retested, without_results


def statuses(floor):
    return [wafer["status"] for wafer in floor.get("/v1/lots/1")["wafers"]]


def select(floor, dies, action, expect=201, **more):
    chosen = [{"wafer_id": die["wafer_id"], "die_row": die["die_row"], **more} for die in dies]
    return floor.dispose("/v1/dies", action, expect, dies=chosen)


def test_an_engineers_hold_outlasts_a_rescore_and_a_retest_and_says_who_and_why(floor, wafers):
    floor.submit(wafers[0])
    floor.dispose("/v1/wafers/1", "hold", comment="Scratch under the microscope")
    floor.set_recipe(target_yield=0.96)
    floor.post("/v1/wafers/1/rescore")

    reply = floor.submit(retested(wafers[0], 0, like=1))

    assert reply["wafers"][0]["status"] == "hold" and not any(die["ships"] for die in reply["dies"])
    assert "Held by setting:admin: Scratch" in floor.call("GET", "/v1/wafers/1/maps/notice", 200).text
    floor.call("GET", "/v1/wafers/1/maps/sinf", 409)
    floor.dispose("/v1/wafers/1/dies/0", "hold", 422)
    floor.dispose("/v1/wafers/1", "release")
    assert [one["status"] for one in floor.get("/v1/wafers/1/revisions")["items"]] == ["hold", "hold", "released"]
    floor.dispose("/v1/wafers/1", "scrap")
    floor.dispose("/v1/wafers/1", "hold", 409)


def test_a_lots_hold_takes_in_later_wafers_and_its_release_undoes_no_scrap(floor, wafers):
    floor.submit(*wafers[:2])
    floor.dispose("/v1/wafers/1", "scrap")
    seen = floor.get("/v1/lots/1")["sequence"]
    assert floor.dispose("/v1/lots/1", "hold", sequence=seen) == floor.dispose("/v1/lots/1", "hold", sequence=seen)
    seen = floor.get("/v1/lots/1")["sequence"]

    assert not any(die["ships"] for die in floor.submit(wafers[2])["dies"])

    assert "Wafer 03 has changed" in floor.dispose("/v1/lots/1", "release", 409, sequence=seen)["detail"]
    assert statuses(floor) == ["scrapped", "hold", "hold"]
    floor.dispose("/v1/lots/1", "release")
    floor.submit(replace(wafers[2], wf_key="04"))
    assert statuses(floor) == ["scrapped", "released", "released", "ok"]
    floor.dispose("/v1/lots/1", "scrap")
    assert statuses(floor) == ["scrapped"] * 4
    assert {"lot.hold", "lot.release", "lot.scrap", "wafer.hold"} < {
        one["action"] for one in floor.all_pages("/v1/audit")
    }
    floor.post("/v1/lots/1/dispositions", 403, json={"action": "hold", "comment": "x"}, headers=floor.key("r", "read"))


def test_a_selection_is_acted_on_whole_or_not_at_all(floor, wafers):
    replies = [floor.submit(wafers[0]), floor.submit(replace(wafers[1], lot_key="OTHER"))]
    good, screened, failed = ([first(reply, kind) for reply in replies] for kind in ("pass", "screen", "fail"))

    assert "never ships" in select(floor, screened + failed, "release", 409)["detail"]
    assert floor.get("/v1/wafers/1/dispositions")["items"] == []
    assert select(floor, good, "scrap") == select(floor, good, "scrap")
    assert "has scrapped" in select(floor, good, "release", 409)["detail"]
    select(floor, screened, "release")

    assert [floor.get(die_path(die))["die"]["ships"] for die in good + screened] == [False, False, True, True]
    select(floor, good, "hold")
    assert [wafer["status"] for wafer in floor.get("/v1/wafers")["items"]] == ["hold", "hold"]


def test_a_wrong_map_and_a_void_release_are_warned_of_until_they_are_settled(embedded, wafers):
    def warnings():
        [lot] = embedded.get("/v1/lots")["items"]
        assert [one["message"] for one in lot["warnings"]] == embedded.get("/v1/wafers/1")["warnings"]
        return " ".join(one["message"] for one in lot["warnings"])

    held = without_results(wafers[0])
    reply = embedded.submit(held)
    screened, good = first(reply, "screen"), first(reply, "pass")
    embedded.dispose("/v1/wafers/1", "release")
    embedded.call("GET", "/v1/wafers/1/maps/sinf", 200)
    embedded.dispose(die_path(screened), "release")
    assert "out of date: it lacks 1 " in warnings()
    embedded.dispose(die_path(good), "scrap")
    assert "is wrong: 1 of its good dies" in warnings()
    embedded.call("GET", "/v1/wafers/1/maps/e142", 200)
    assert warnings() == ""

    embedded.submit(retested(held, screened["die_row"], like=good["die_row"]))

    assert all(words in warnings() for words in ("Recall it", "wafer's release by", "release of 1 of its dies is void"))
    embedded.dispose("/v1/wafers/1", "release")
    embedded.dispose(die_path(screened), "scrap")
    embedded.call("GET", "/v1/wafers/1/maps/sinf", 200)
    assert warnings() == ""


def test_a_map_is_wrong_once_its_wafer_is_known_to_lie_another_way(embedded, wafers):
    embedded.set_recipe(maps={"flat": "down"})
    embedded.submit(replace(wafers[0], setup=replace(wafers[0].setup, flat=None)))
    embedded.call("GET", "/v1/wafers/1/maps/sinf", 200)
    embedded.set_recipe(maps={"flat": "left"})
    embedded.post("/v1/wafers/1/rescore")
    assert "another flat or axis" in embedded.get("/v1/wafers/1")["warnings"][0]
