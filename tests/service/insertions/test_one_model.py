"""A model that reads the earlier insertion's results too."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.quick import QUICK
from tests.service.floor import as_file
from tests.service.insertions.conftest import Commands, Line, good_on_map, outcomes, place, shipped
from tests.service.probing import probed
from tests.service.web.browsing import signed_in, text_of
from waferscreen.operations.dossier import DieAddress, export_dossier
from waferscreen.operations.recalibration import recalibrate_stored
from waferscreen.operations.retraining import retrain, standing_options
from waferscreen.replays.replay import Candidate, replay
from waferscreen.store.lots import LotChoice
from waferscreen_model.bundle.folder import read_bundle
from waferscreen_model.errors import InputError
from waferscreen_model.simulate import Fab
from waferscreen_model.training.presets import PRESETS


def with_tester_notes(wafer):
    """A test time, which is bookkeeping at any insertion."""
    seconds = np.random.default_rng(0).uniform(1, 2, (len(wafer), 1)).astype(np.float32)
    return replace(wafer, tests=(*wafer.tests, "elapsed"), values=np.hstack([wafer.values, seconds]))


def train(commands, earlier, later, *options):
    files = [commands.file("hot", *later), f"--after=demo={commands.file('cold', *earlier)}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "default", QUICK)
        commands.run("train", *files, "--product=hot", f"--out={commands.folder / 'model'}", *options)
    return commands.folder / "model"


@pytest.fixture(scope="module")
def joint(fab, tmp_path_factory):
    lots = (map(with_tester_notes, fab.lot("TRAIN", hot=hot).wafers) for hot in (False, True))
    return train(Commands(tmp_path_factory.mktemp("joint")), *lots, f"--exclude=^{fab.names[-1]}")


@pytest.fixture(scope="module")
def lots(fab):
    return [fab.lot("L7", 1, seed=70, defect_rate=0.03, kinds=["drift"], strength=1.5, hot=hot) for hot in (0, 1)]


@pytest.fixture(scope="module")
def pair(lots):
    return [lot.wafers[0] for lot in lots]


@pytest.fixture
def line(embedded, joint):
    return Line(embedded).add(joint)


def test_tests_are_chosen_at_each_insertion_by_their_own_names(joint, fab):
    manifest = read_bundle(joint).manifest
    assert manifest.tests == (*fab.names[:-1], *(f"demo/{name}" for name in fab.names[:-1]))
    assert manifest.left_out["demo/elapsed"] == manifest.left_out["elapsed"] == "bookkeeping: test time"
    assert f"demo/{fab.names[0]}" in manifest.contact_tests and manifest.programs[-1].startswith("demo/")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_either_order_and_score_catch_the_same_drifts(floor, commands, bundle, joint, lots, pair, order):
    line = Line(floor).add(joint)
    paths = {at: line.send(("demo", "hot")[at], pair[at]) for at in order}

    before, after = line.dies(paths[0]), line.dies(paths[1])

    caught = [np.mean([dies[one.row]["decision"] == "screen" for one in lots[1].defects]) for dies in (before, after)]
    assert caught[0] < 0.3 and caught[1] > 0.8 and line.holds(paths[1]) == {}
    assert set() < line.good_on_map(paths[1]) <= shipped(before)
    scored = commands.score(joint, *pair, f"--after-model=demo={bundle}")
    assert outcomes(scored) == outcomes(after)
    assert good_on_map((commands.folder / "maps/L7_01.sinf").read_text(), scored) == line.good_on_map(paths[1])


def test_no_die_is_scored_before_its_earlier_results_arrive_or_with_another_dies(line, pair):
    cold, hot = pair
    path = line.send("hot", hot)
    assert list(line.holds(path)) == ["earlier_missing"]
    assert {die["reason"] for die in line.dies(path)} == {None, "it has no usable results at demo"}
    for x in (cold.die_x + 1, -cold.die_x):
        wrong = line.send("demo", replace(cold, die_x=x))
        assert list(line.holds(path)) == ["earlier_misfit"] and not any(die["score"] for die in line.dies(path))
        line.withdraw(wrong)
    line.send("demo", cold)
    assert line.floor.get(path)["status"] == "ok"


def test_a_retest_at_either_insertion_is_judged_with_the_other(line, pair):
    cold, hot = pair
    failed, row = int(np.argmax(~cold.passed & hot.passed)), int(np.argmax(cold.passed & hot.passed))
    line.send("demo", cold)
    path = line.send("hot", hot)
    assert line.dies(path)[failed]["reason"] == "it has no usable results at demo; it was rejected at demo"

    line.send("demo", probed(cold, failed))
    line.send("hot", probed(hot, row, "outlier"))
    line.send("hot", probed(hot, row, seed=1))

    assert line.dies(path)[failed]["score"] and line.dies(path)[row]["screened_before"]


def test_another_program_is_refused_at_this_insertion_and_holds_the_wafer_at_the_earlier(commands, line, joint, pair):
    cold, hot = pair
    foreign = replace(hot, tests=tuple(f"x{name}" for name in hot.tests), specs={})
    assert "model's 39 tests" in line.floor.post("/v1/products/hot/lots", 422, content=as_file([foreign]))["detail"]
    assert not shipped(commands.score(joint, cold.with_tests(cold.tests[:10]), hot))
    assert "Dropped tests: demo/" in commands.said


def test_an_explanation_shows_both_values_and_the_healthy_change(line, commands, joint, lots, pair):
    cold, hot = pair
    line.send("demo", cold)
    path, row = line.send("hot", hot), lots[1].defects[0].row
    test = line.dies(path)[row]["top_tests"][0].removeprefix("demo/")

    changes = line.floor.get(f"{path}/dies/{row}/explanation")["changes"]

    [change], column = [one for one in changes if one["test"] == test], hot.tests.index(test)
    assert np.float32([change["earlier"], change["later"]]).tolist() == [
        cold.values[row, column],
        hot.values[row, column],
    ]
    usual = np.median((hot.values - cold.values)[cold.passed & hot.passed, column])
    assert change["healthy_change"] == pytest.approx(usual, rel=0.01)
    assert not change["healthy_low"] <= change["later"] - change["earlier"] <= change["healthy_high"]
    assert f"{test} demo {change['earlier']:.5g} {change['later']:.5g}" in text_of(
        signed_in(line.floor).open(f"{path[3:]}/dies/{row}")
    )
    lines = commands.folder / "why.jsonl"
    commands.score(joint, *pair, f"--explain={lines}", f"--die={hot.die_x[row]},{hot.die_y[row]}")
    assert json.loads(lines.read_text())["changes"] == changes
    pairs = line.floor.get(f"{path}/pairs", test=test, product="demo")
    assert (pairs["earlier"][row], pairs["later"][row]) == (change["earlier"], change["later"])
    assert line.floor.get(f"{path}/dies/{row}/similar")["wafers_searched"] == 1


def test_a_die_lists_its_insertions_in_order_from_either_one(line, pair):
    cold, hot = pair
    paths = [line.send("demo", cold), line.send("hot", hot.take(np.arange(len(hot))[::-1]))]
    for path, row in zip(paths, (9, len(hot) - 10), strict=True):
        found = line.floor.get(f"{path}/dies/{row}/insertions")["items"]
        assert [(one["product"], place(one["die"])) for one in found] == [
            (product, (cold.die_x[9], cold.die_y[9])) for product in ("demo", "hot")
        ]


def test_a_key_for_one_product_gets_no_measurement_of_the_other(line, pair):
    cold, hot = pair
    line.send("demo", cold)
    path, row = line.send("hot", hot), int(np.argmax(cold.passed & hot.passed))
    visitor = signed_in(line.floor, "read", ["hot"])
    line.floor.client.headers.update(line.floor.key("hot only", "engineer", ["hot"]))

    tops = [
        (test, value)
        for die in line.dies(path)
        for test, value in zip(die["top_tests"], die["top_measured"], strict=True)
    ]

    assert {(test.startswith("demo/"), value is None) for test, value in tops} == {(True, True), (False, False)}
    for route in ("explanation", "reconstruction"):
        found = line.floor.get(f"{path}/dies/{row}/{route}")
        lists = found.keys() & {"measured", "expected", "deviation", "percentile", "reconstructed", "residual"}
        assert all(set(found[name][39:]) == {None} and None not in found[name][:39] for name in lists)
        assert not found.get("changes") and not any(name.startswith("demo/") for name in found["profile"])
    assert not any("demo/" in one["test"] for one in line.floor.get(f"{path}/dies/{row}/similar")["signature"])
    line.floor.call("GET", f"{path}/values", 403, params={"test": f"demo/{cold.tests[0]}"})
    line.floor.call("GET", f"{path}/pairs", 403, params={"test": cold.tests[0], "product": "demo"})
    failed = int(np.argmax(~cold.passed))
    assert "demo Not for your key no" in text_of(visitor.open(f"{path[3:]}/dies/{row}"))
    assert line.floor.get(f"{path}/dies/{failed}/insertions")["items"][0] == {
        "product": "demo",
        "rejected": True,
        "die": None,
    }


def test_retrain_recalibrate_replay_and_audit_find_the_earlier_results(line, admin, fab, tmp_path):
    service, choice = line.floor.service, LotChoice("hot")
    line.send("demo", *fab.lot("L8", 3).wafers)
    path = line.send("hot", *fab.lot("L8", 3, hot=True).wafers)

    options = replace(standing_options(service, "hot"), preset=QUICK)
    retrained, recalibrated = retrain(service, admin, choice, options), recalibrate_stored(service, admin, choice)

    assert len(retrained.manifest.tests) == 78 and recalibrated.manifest.calibration.dies > 750
    assert not len(replay(service, admin, choice, Candidate()).changes)
    assert replay(service, admin, choice, Candidate(retrained.manifest.version)).replayed["dies that ship"] > 700
    [die, *_] = [die for die in line.dies(path) if die["decision"] == "screen"]
    address = DieAddress(die["wafer_id"], die["die_row"])
    assert export_dossier(service, admin, address, datetime.now(UTC), tmp_path / "out").reproduced.matches


def test_evaluate_takes_the_earlier_files_and_every_command_asks_for_them(commands, joint, lots, pair):
    listing, hot = commands.folder / "failures.csv", commands.file("hot", pair[1])
    listing.write_text("lot,wafer,x,y\n" + "".join(f"L7,01,{one.die_x},{one.die_y}\n" for one in lots[1].defects))
    options = [hot, f"--model={joint}", f"--failures={listing}", f"--out={commands.folder / 'report.html'}"]
    said = commands.run("evaluate", *options, f"--after=demo={commands.file('cold', pair[0])}")
    assert float(said.split("AUROC")[1].split()[0]) > 0.9
    for command in (["evaluate", *options], ["score", hot, f"--model={joint}", f"--out={commands.folder / 'out.csv'}"]):
        with pytest.raises(InputError, match="add --after demo=FILE"):
            commands.run(*command)


def test_training_refuses_a_wafer_that_it_cannot_join(commands, pair):
    cold, hot = pair
    with pytest.raises(InputError, match="Wafer 01 of lot L7: The earlier insertion demo has not arrived"):
        train(commands, [replace(cold, wf_key="02")], [hot])
    with pytest.raises(InputError, match="mirrored in y"):
        train(commands, [replace(cold, die_y=-cold.die_y)], [hot])


def test_parts_are_followed_through_burn_in_by_id_though_some_do_not_come_out(commands):
    fab, rng = Fab(tests=40, dies=600, located=False), np.random.default_rng(0)

    def burned_in(lot_key, **defects):
        before, after = (fab.lot(lot_key, 1, hot=hot, **defects) for hot in (False, True))
        survivors = rng.permutation(np.flatnonzero(before.wafers[0].passed & (rng.random(600) > 0.1)))
        drifted = set(after.wafers[0].part_id[[one.row for one in after.defects]])
        return replace(before.wafers[0], wf_key=""), replace(after.wafers[0].take(survivors), wf_key=""), drifted

    before, after, _ = zip(*map(burned_in, "ABC"), strict=True)
    model = train(commands, before, after, "--unique-part-ids")
    before, after, drifted = burned_in("D", defect_rate=0.03, kinds=["drift"], strength=1.5)

    parts = commands.score(model, before, after, "--unique-part-ids")

    assert len(parts) == len(after) < 550 and {part["wafer_status"] for part in parts} == {"ok"}
    passed = [part for part in parts if part["decision"] != "fail"]
    caught, lost = (
        np.mean([not one["ships"] for one in passed if (one["part_id"] in drifted) == bad]) for bad in (1, 0)
    )
    assert caught > 0.8 and lost < 0.09
    assert not shipped(commands.score(model, before, after)) and "--unique-part-ids" in commands.said
