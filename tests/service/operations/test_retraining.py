from dataclasses import replace

import numpy as np
import pytest

from tests.quick import QUICK, train_quickly
from tests.service.floor import die_path, first, without_results
from waferscreen.operations.recalibration import recalibrate_stored
from waferscreen.operations.retraining import retrain, standing_options
from waferscreen.products.models import activate, upload_model
from waferscreen.store.lots import LotChoice
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import ABSENT

ALL = LotChoice("demo")
NO_RATE_HOLD = {"screen_factor": 1000}


def retrained(floor, admin, choice=ALL):
    options = replace(standing_options(floor.service, "demo"), preset=QUICK)
    return retrain(floor.service, admin, choice, options)


def active_version(floor):
    return floor.get("/v1/products")["items"][0]["model_version"]


@pytest.fixture
def usable_dies(embedded, wafers):
    """Stores two sound wafers with one confirmed failure, a held one with another, and a scrapped one."""
    embedded.set_recipe(limits=NO_RATE_HOLD)
    sound, held = embedded.submit(*wafers[:2]), embedded.submit(without_results(wafers[2]))
    scrapped = embedded.submit(replace(wafers[0], wf_key="scrapped"))
    embedded.dispose(f"/v1/wafers/{scrapped['wafers'][0]['id']}", "scrap")
    for reply in (sound, held):
        embedded.post(f"{die_path(first(reply, 'pass'))}/failures", 201, json={})
    assert sum(wafer["screened"] for wafer in sound["wafers"]) > 0
    return sum(wafer["passed"] + wafer["screened"] for wafer in sound["wafers"]) - 1


def test_retraining_uses_screened_dies_but_no_held_wafer_or_failure(embedded, admin, usable_dies):
    before, learned = active_version(embedded), retrained(embedded, admin)
    assert (learned.manifest.training_dies, learned.training_set.failures_withheld) == (usable_dies, 1)
    assert active_version(embedded) == before
    assert embedded.get("/v1/products/demo/models")["items"][0]["version"] == learned.manifest.version


def test_recalibration_also_leaves_out_the_lots_that_trained_the_model(embedded, admin, fab, usable_dies):
    embedded.submit(*fab.lot("TRAIN", wafers=2, seed=1).wafers)
    assert recalibrate_stored(embedded.service, admin, ALL).manifest.calibration.dies == usable_dies
    with pytest.raises(InputError, match="trained model"):
        recalibrate_stored(embedded.service, admin, replace(ALL, lot_keys=("TRAIN",)))


def test_a_candidate_is_activated_only_on_request(embedded, command, usable_dies):
    before = active_version(embedded)
    assert "not active" in command("recalibrate", "demo") and active_version(embedded) == before
    assert active_version(embedded) not in command("recalibrate", "demo", "--activate")
    assert active_version(embedded) != before


def test_the_retrain_command_says_what_it_left_out(embedded, command, usable_dies):
    output = command("retrain", "demo", "--activate")
    assert f"model {active_version(embedded)}, from 2 wafers" in output
    assert "too few to learn from" in output and "1 confirmed failures are on held" in output


def test_renamed_and_rescaled_tests_are_learned_as_one_and_exclusions_stand(embedded, admin, fab, wafers, tmp_path):
    renamed, rescaled, excluded = [name for name in fab.names if fab.specs[name].unit == "V"][:3]
    history = fab.lot("TRAIN", wafers=5, seed=1).wafers
    folder = train_quickly(history, tmp_path / "model", tests=ChoiceOfTests(exclude=f"^{excluded}$"))
    old = upload_model(embedded.service, admin, folder)
    activate(embedded.service, admin, "demo", old.version)
    embedded.set_recipe(aliases={"new name": renamed}, approved_rescaled=[rescaled], limits=NO_RATE_HOLD)

    def revised(wafer):
        values, spec = wafer.values.copy(), wafer.specs[rescaled]
        values[:, wafer.tests.index(rescaled)] *= 1000
        specs = {**wafer.specs, rescaled: replace(spec, unit="mV", low=spec.low * 1000, high=spec.high * 1000)}
        tests = tuple("new name" if name == renamed else name for name in wafer.tests)
        return replace(wafer, tests=tests, values=values, specs=specs)

    embedded.submit(wafers[0])
    embedded.submit(*map(revised, wafers[1:]))
    manifest = retrained(embedded, admin).manifest
    assert (manifest.training_wafers, len(manifest.tests), manifest.units[rescaled]) == (3, old.tests, "V")
    assert renamed in manifest.tests and excluded in manifest.left_out


def test_a_failure_with_no_ids_in_an_older_lot_is_still_learned(embedded, admin, wafers):
    embedded.set_recipe(limits=NO_RATE_HOLD)
    nowhere, unnamed = np.full(len(wafers[0]), ABSENT, np.int32), np.full(len(wafers[0]), "", object)
    parts = embedded.submit(replace(wafers[0], lot_key="", wf_key="", die_x=nowhere, die_y=nowhere, part_id=unnamed))
    embedded.post(f"{die_path(first(parts, 'pass'))}/failures", 201, json={})
    embedded.submit(*wafers[1:])
    manifest = retrained(embedded, admin, replace(ALL, last=1)).manifest
    assert (manifest.training_wafers, len(manifest.failures.dies)) == (3, 1)


def test_returns_teach_the_next_model_to_screen_their_look_alikes(embedded, admin, fab):
    def defective(lot_key, seed, rate):
        lot = fab.lot(lot_key, wafers=5, seed=seed, defect_rate=rate, kinds=["recurring"])
        dies = {(die["wf_key"], die["die_x"], die["die_y"]): die for die in embedded.submit(*lot.wafers)["dies"]}
        return [dies[defect.wf_key, defect.die_x, defect.die_y] for defect in lot.defects]

    embedded.set_recipe(limits=NO_RATE_HOLD)
    returns = defective("FIELD", seed=11, rate=0.014)
    table = "".join(f"FIELD,{die['wf_key']},{die['die_x']},{die['die_y']}\n" for die in returns)
    recorded = embedded.post("/v1/products/demo/failures", 201, content="lot_key,wf_key,die_x,die_y\n" + table)
    assert 15 <= recorded["recorded"] <= 25 and any(die["decision"] == "pass" for die in returns)

    embedded.post(f"/v1/products/demo/models/{retrained(embedded, admin).manifest.version}/activate")
    look_alikes = defective("NEXT", seed=12, rate=0.02)
    known = [die for die in look_alikes if "resembles known failure" in (die["reason"] or "")]
    assert len(known) > len(look_alikes) / 2 and {die["decision"] for die in known} == {"screen"}
    names = [f"FIELD/{die['wf_key']} ({die['die_x']}, {die['die_y']})" for die in returns]
    assert all(any(name in die["reason"] for name in names) for die in known)
