"""No die ships from a later insertion that an earlier one has rejected."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.service.floor import as_file, packaged, without_results
from tests.service.insertions.conftest import Line, good_on_map, outcomes, place, renamed, shipped
from tests.service.probing import probed, with_dies
from waferscreen.operations.dossier import DieAddress, export_dossier
from waferscreen.operations.retention import Retention, prune
from waferscreen.replays.replay import Candidate, replay
from waferscreen.screening.recipe import Recipe
from waferscreen.store.lots import LotChoice


@pytest.fixture
def line(embedded, second):
    return Line(embedded).add(second)


@pytest.fixture
def unordered(embedded, bundle, tmp_path):
    """Only the temperature tells the two products apart."""
    return Line(embedded).add(renamed(bundle, tmp_path / "hot", "hot", temperature="125"))


@pytest.mark.parametrize("order", [("demo", "hot"), ("hot", "demo")])
def test_either_order_and_score_give_one_map(floor, commands, bundle, second, cold, again, order):
    line, wafers = Line(floor).add(second), {"demo": cold, "hot": again}
    paths = {product: line.send(product, wafers[product]) for product in order}

    before, after = line.dies(paths["demo"]), line.dies(paths["hot"])

    rejected = {place(die): die["decision"] for die in before if not die["ships"]}
    assert set(rejected.values()) == {"fail", "screen"}
    expected = {place(die) for die in after if die["decision"] == "pass"} - rejected.keys()
    assert line.good_on_map(paths["hot"]) == shipped(after) == expected
    assert {place(die) for die in after if "rejected at demo" in (die["reason"] or "")} == rejected.keys()
    summary = floor.get(paths["hot"])["summary"]
    assert summary["loss"]["earlier"] > 5 and sum(summary["loss"].values()) == len(again) - len(expected)
    scored = commands.score(second, cold, again, f"--after-model=demo={bundle}")
    assert outcomes(scored) == outcomes(after)
    assert good_on_map((commands.folder / "maps/L7_01.sinf").read_text(), scored) == expected


def test_score_says_that_it_knows_only_the_testers_fails_without_the_earlier_model(commands, second, cold, again):
    dies = commands.score(second, cold, again)
    assert [die["rejected_at"] == "demo" for die in dies] == (~cold.passed).tolist()
    assert "--after-model demo=DIR" in commands.said


def test_a_wafer_waits_for_its_earlier_insertion_and_again_when_that_is_withdrawn(line, cold, again):
    hot = line.send("hot", again)
    assert line.holds(hot) == {"earlier_missing": "The earlier insertion demo has not arrived."}
    line.send("demo", cold.take(np.arange(200)))
    assert "for 100 of 300" in line.holds(hot)["earlier_missing"]

    earlier = line.send("demo", replace(cold.take(np.arange(200, 300)), lot_key="l07", wf_key="1"))

    assert line.floor.get(hot)["status"] == "ok"
    line.withdraw(earlier)
    assert line.floor.get(hot)["status"] == "hold"
    line.floor.dispose(hot, "release")
    assert line.good_on_map(hot)


def test_a_few_dies_that_were_not_tested_before_do_not_ship_and_skipped_ones_are_ordinary(line, cold, again, good):
    line.send("demo", cold.take(np.delete(np.arange(len(cold)), good[0])))
    hot = line.send("hot", again.take(cold.passed))
    [die] = [die for die in line.dies(hot) if die["in_doubt"]]
    assert (die["reason"], die["ships"], die["wafer_status"]) == ("it has no test at demo", False, "ok")


def test_a_later_reprobe_or_disposition_reaches_the_later_map_and_the_change_feed(floor, second, cold, again, good):
    line = Line(floor).add(second)
    earlier, hot = line.send("demo", cold), line.send("hot", again)
    dies, after = line.dies(hot), line.dies(earlier)
    [screened, *_] = [
        one["die_row"]
        for one in dies
        if one["rejected_at"] and one["decision"] == "pass" and cold.passed[one["die_row"]]
    ]

    def changed_by(act):
        before, seen = line.good_on_map(hot), floor.get("/v1/changes")["next_after"]
        act()
        assert [one["product"] for one in floor.get("/v1/changes", after=seen)["items"]] == ["demo", "hot"]
        return before ^ line.good_on_map(hot)

    assert "rejected at demo" in floor.dispose(f"{hot}/dies/{screened}", "release", 409)["detail"]
    assert changed_by(lambda: floor.dispose(f"{earlier}/dies/{screened}", "release")) == {place(after[screened])}
    assert changed_by(lambda: floor.dispose(f"{earlier}/dies/{good[0]}", "scrap")) == {place(after[good[0]])}
    assert place(after[good[1]]) in changed_by(lambda: line.send("demo", probed(cold, good[1], "fail")))
    changed_by(lambda: floor.dispose(earlier, "scrap"))
    assert not line.good_on_map(hot) and not any(die["ships"] for die in floor.all_pages("/v1/dies", product="hot"))
    assert 'turned_bad_total{product="hot"} 0' not in floor.call("GET", "/metrics", 200).text


def test_a_hold_at_the_earlier_insertion_is_released_only_there(line, cold, again):
    earlier, hot = line.send("demo", without_results(cold)), line.send("hot", again)
    assert line.holds(hot) == {"earlier_held": "The wafer is held at demo; settle that hold there."}
    assert "release it there" in line.floor.dispose(hot, "release", 409)["detail"]

    line.floor.dispose(earlier, "release")

    assert set() < line.good_on_map(hot) <= shipped(line.dies(earlier))


def test_insertions_of_unknown_order_bind_each_other_and_neither_waits(unordered, cold, again, good):
    line = unordered
    hot = line.send("hot", with_dies(again, good[:1], probed(again, good[0], "fail")))
    assert line.floor.get(hot)["status"] == "ok"
    other = line.send("demo", cold)
    assert line.good_on_map(hot) == line.good_on_map(other) and line.dies(other)[good[0]]["rejected_at"] == "hot"

    line.send("hot", probed(again, good[0], seed=1))

    assert line.dies(other)[good[0]]["ships"] and line.dies(hot)[good[0]]["ships"]


def test_two_insertions_that_hold_each_other_are_each_released_once(unordered, cold, again):
    paths = [unordered.send(name, without_results(one)) for name, one in (("demo", cold), ("hot", again))]
    for path, statuses in zip(paths, (["hold", "hold"], ["released", "released"]), strict=True):
        unordered.floor.dispose(path, "release")
        assert [unordered.floor.get(one)["status"] for one in paths] == statuses


def test_follows_links_products_of_any_part_type_and_through_one_another(line, bundle, tmp_path, cold, again):
    line.add(renamed(bundle, tmp_path / "last", "last", part_type="")).set_recipe("last", follows=["hot"])
    last = line.send("last", again)
    line.send("hot", again)
    assert line.holds(last).keys() == {"earlier_missing", "earlier_held"}
    earlier = line.send("demo", cold)
    assert set() < line.good_on_map(last) <= shipped(line.dies(earlier))


@pytest.mark.parametrize(("product", "recipe"), [("demo", {"advisory_only": True}), ("hot", {"follows": []})])
def test_a_product_on_trial_or_one_that_is_not_followed_binds_nothing(line, cold, again, product, recipe):
    line.set_recipe(product, **recipe)
    hot = line.send("hot", again)
    line.send("demo", without_results(cold))
    assert (line.floor.get(hot)["status"], line.floor.get(hot)["revision"]) == ("ok", 1)


@pytest.mark.parametrize(("move", "told"), [(lambda x: x + 1, "shifted by 1 in x"), (lambda x: -x, "mirrored in x")])
def test_maps_that_do_not_line_up_are_held_and_a_release_ships_nothing(line, commands, second, cold, again, move, told):
    moved = replace(again, die_x=move(again.die_x))
    line.send("demo", cold)
    hot = line.send("hot", moved)
    assert told in line.holds(hot)["earlier_misfit"]
    assert not shipped(commands.score(second, cold, moved)) and told in commands.said
    line.floor.dispose(hot, "release")
    assert not shipped(line.dies(hot))
    assert line.floor.get(hot)["summary"]["unmappable"] if "shifted" in told else not line.good_on_map(hot)

    line.withdraw(hot)

    assert line.send("hot", again) == hot and len(line.good_on_map(hot)) > 250


def test_each_sublot_follows_its_own_wafer(line, fab, cold, again):
    [other] = fab.lot("L7", wafers=1, seed=71).wafers
    line.send("demo", other, params={"sublot": "A"})
    hot = line.send("hot", again, params={"sublot": "B"})
    assert "do not resemble" in line.holds(hot)["earlier_misfit"]
    earlier = line.send("demo", cold, params={"sublot": "b"})
    assert set() < line.good_on_map(hot) <= shipped(line.dies(earlier))


def test_packaged_parts_follow_the_wafers_of_their_lot_by_a_unique_id(line, cold, again):
    line.set_recipe("hot", follows=["demo"])
    earlier = line.send("demo", replace(cold, part_id=packaged(cold).part_id))
    hot = line.send("hot", packaged(again))
    assert "unique_part_ids" in line.holds(hot)["earlier_missing"]
    line.set_recipe("hot", follows=["demo"], unique_part_ids=True)
    line.floor.post(f"{hot}/rescore")
    line.floor.dispose(f"{earlier}/dies/5", "scrap")
    assert [bool(die["rejected_at"]) for die in line.dies(hot)] == [not die["ships"] for die in line.dies(earlier)]


def test_both_insertions_may_arrive_at_once(floor, second, cold, again):
    line = Line(floor).add(second)
    sent = [(name, replace(one, lot_key=lot)) for lot in "ABCD" for name, one in (("demo", cold), ("hot", again))]
    with ThreadPoolExecutor(2) as pool:
        paths = list(pool.map(lambda pair: line.send(*pair), sent))
    for earlier, hot in zip(paths[::2], paths[1::2], strict=True):
        assert set() < line.good_on_map(hot) <= shipped(line.dies(earlier))


def test_a_damaged_file_of_another_product_is_not_named(line, cold, again):
    line.send("demo", cold, params={"filename": "secret.parquet"})
    [file] = line.floor.post("/v1/products/demo/lots", content=as_file([cold]))["files"]
    line.floor.service.files.path(file["sha256"]).write_bytes(b"")
    detail = line.floor.post("/v1/products/hot/lots", 409, content=as_file([again]))["detail"]
    assert detail == "A stored file of this lot at demo is damaged; send its files there again."


def test_replay_and_audit_follow_and_prune_keeps_what_they_need(line, admin, tmp_path, cold, again, good):
    service, earlier, hot = line.floor.service, line.send("demo", cold), line.send("hot", again)
    before = datetime.now(UTC)
    line.floor.dispose(f"{earlier}/dies/{good[0]}", "scrap")
    die, now = DieAddress(line.floor.get(hot)["id"], int(good[0])), datetime.now(UTC)

    assert prune(service, admin, Retention(now, "demo")) == []

    for name, time, ships in (("before", before, True), ("now", now, False)):
        dossier = export_dossier(service, admin, die, time, tmp_path / name)
        assert (dossier.reproduced.matches, dossier.reproduced.ships) == (True, ships)
        assert all((tmp_path / name / path).exists() for path in dossier.earlier[0].inputs[0].files)
    assert not len(replay(service, admin, LotChoice("hot"), Candidate()).changes)
    alone = replay(service, admin, LotChoice("hot"), Candidate(recipe=Recipe(follows=())))
    assert len(alone.changes) == line.floor.get(hot)["summary"]["loss"]["earlier"]
    assert len(prune(service, admin, Retention(now))) == 2
