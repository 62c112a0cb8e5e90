"""What training does about outliers, instrument steps, contact tests and confirmed failures."""

from dataclasses import replace

import numpy as np
import pytest

from tests.quick import train_quickly
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.confirmed import DieId
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.simulate import Fab
from waferscreen_model.training.bookkeeping import bookkeeping
from waferscreen_model.wafer import Setup, Spec, Wafer


def parts(dies, seed, tests=20, **more):
    rng, loadings = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, tests))
    values = 20 + rng.normal(size=(dies, 2)) @ loadings + 0.5 * rng.normal(size=(dies, tests))
    columns = [make(rng, dies) for make in more.values()]
    return Wafer.of(np.column_stack((values, *columns)), [*(f"t{test}" for test in range(tests)), *more])


def screened(model, wafer, target=None):
    return model.score(wafer, target).decision == Decision.SCREEN


def test_gross_outliers_in_training_are_screened_at_any_yield_and_reported(tmp_path):
    past, new = parts(4000, 1), parts(4000, 2)
    for wafer in (past, new):
        wafer.values[::100, 3] += np.linspace(25, 200, 40) * wafer.values[:, 3].std()
    model = Model.load(train_quickly([past], tmp_path, target_yield=0.999))
    assert screened(model, new)[::100].all()
    assert np.delete(screened(model, new), np.s_[::100]).mean() <= 0.003
    assert "40 training dies (1.00%) are gross outliers, on t3 (40)" in model.manifest.warnings[0]
    assert "expect to lose 1.05%" in model.manifest.warnings[0]
    assert model.manifest.calibration.yield_low < 0.9895 < model.manifest.calibration.yield_high


def test_a_leak_on_many_related_tests_is_caught_though_training_has_such_dies(tmp_path):
    past, new = parts(3000, 1, tests=40), parts(3000, 2, tests=40)
    for wafer in (past, new):
        wafer.values[::50, :15] += np.geomspace(4, 12, 60)[:, None] * wafer.values[:, :15].std(axis=0)
    assert screened(Model.load(train_quickly([past], tmp_path)), new)[::50].all()


def test_up_to_three_instrument_steps_are_no_evidence_and_many_are(tmp_path):
    coarse = {"coarse": lambda rng, dies: 0.7 + 0.01 * np.round(0.2 * rng.normal(size=dies))}
    model, new = Model.load(train_quickly([parts(1000, 1, **coarse)], tmp_path)), parts(1000, 2, **coarse)
    before = screened(model, new)
    new.values[:90, -1], new.values[90:100, -1] = 0.7 + 0.01 * np.resize([1, -2, 3], 90), 0.78
    assert screened(model, new)[:90].mean() < before[:90].mean() + 0.05
    assert screened(model, new)[90:100].all()


def test_contact_tests_count_for_less_unless_overridden(tmp_path):
    pins = {f"ContVDD_pin{pin}": lambda rng, dies: 0.6 + 0.001 * rng.normal(size=dies) for pin in range(4)}
    past, new = parts(1500, 1, **pins), parts(3000, 2, **pins)
    new.values[:40, -1] = 0.6042
    default = Model.load(train_quickly([past], tmp_path / "a"))
    equal = Model.load(train_quickly([past], tmp_path / "b", tests=ChoiceOfTests(contact="none")))
    assert (default.manifest.contact_tests, equal.manifest.contact_tests) == (tuple(pins), ())
    assert screened(default, new)[:40].mean() < 0.4 < 0.8 < screened(equal, new)[:40].mean()
    assert "ContVDD_pin3" in (tmp_path / "a" / "report.html").read_text()
    assert equal.manifest.options.contact == "none"


def test_confirmed_failures_only_add_screens_at_every_yield(tmp_path):
    fab, defects = Fab(tests=24, dies=500, seed=7), {"kinds": ["recurring"], "strength": 1.5}
    past = fab.lot("PAST", wafers=5, seed=1, defect_rate=0.008, **defects)
    returns = tuple(DieId(die.lot_key, die.wf_key, die.die_x, die.die_y) for die in past.defects)
    model = Model.load(train_quickly(past.wafers, tmp_path, failures=returns))
    unaided, wafers = replace(model.detector, known=None), fab.lot("NEW", wafers=6, seed=2).wafers
    scored = [model.examine(wafer).scored for wafer in wafers]
    aided, plain = np.hstack([(one.score, unaided.score(one.observation).score) for one in scored])
    assert model.detector.known and (aided >= plain).all()
    assert 0 < np.mean(aided > model.threshold()) - np.mean(plain > model.threshold()) < 0.015


@pytest.mark.parametrize("name", ["Id_standby_nA", "wafer_bow_um", "pll_lock_total_time", "serial_port_delay", "Id"])
def test_whole_number_measurements_are_not_taken_for_bookkeeping(name):
    values = np.random.default_rng(0).integers(40, 90, (200, 3))
    wafer = Wafer.of(values, [name, "wafer_id", "NB_total_time"], specs={"Id": Spec("nA")})
    assert list(bookkeeping([wafer])) == ["wafer_id", "NB_total_time"]


def test_a_test_that_float32_cannot_resolve_is_named_and_a_large_move_on_it_is_still_screened(tmp_path):
    carrier = {"carrier_hz": lambda rng, dies: 2.4e9 + 20 * rng.normal(size=dies)}
    model, new = Model.load(train_quickly([parts(500, 1, **carrier)], tmp_path)), parts(500, 2, **carrier)
    new.values[:5, -1] += 2000
    assert "float32" in model.manifest.warnings[0] and "carrier_hz (steps of 256)" in model.manifest.warnings[0]
    assert screened(model, new)[:5].all()


@pytest.mark.parametrize(
    ("other", "message"),
    [(Setup("A", temperature="125 C"), "temperature"), (Setup("B", temperature="25"), "part type")],
)
def test_wafers_that_scoring_would_not_mix_are_refused(other, message, tmp_path):
    setups = (Setup("A", temperature="25"), Setup("A", temperature="27.5C"), other)
    wafers = [replace(parts(100, at), wf_key=str(at), setup=setup) for at, setup in enumerate(setups)]
    with pytest.raises(InputError, match=f"Wafer 2 has {message}"):
        train_quickly(wafers, tmp_path)


def test_training_says_when_no_test_varies(tmp_path):
    with pytest.raises(InputError, match="No test varies"):
        train_quickly([Wafer.of(np.ones((100, 3)), ["a", "b", "c"])], tmp_path)


def test_training_points_out_that_each_wafer_has_a_lot_of_its_own(fab, bundle, tmp_path):
    wafers = [replace(wafer, lot_key=f"K7_0930{wafer.wf_key}") for wafer in fab.lot("K7", wafers=2).wafers]
    assert "--id-pattern" in " ".join(Model.load(train_quickly(wafers, tmp_path)).manifest.warnings)
    assert "--id-pattern" not in " ".join(Model.load(bundle).manifest.warnings)
