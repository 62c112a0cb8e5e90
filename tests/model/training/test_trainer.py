from dataclasses import replace

import numpy as np
import pytest

from tests.quick import train_quickly
from waferscreen.readers.reading import read
from waferscreen_model.bundle.manifest import ChoiceOfTests
from waferscreen_model.confirmed import DieId
from waferscreen_model.detector.evidence import REASONS, Kind
from waferscreen_model.errors import InputError
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.simulate import Fab
from waferscreen_model.training.presets import DEFAULT, PAPER
from waferscreen_model.training.recalibration import recalibrate
from waferscreen_model.training.sampling import draw_sample
from waferscreen_model.wafer import Wafer


def table(dies, tests, seed):
    rng, loadings = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, tests))
    return Wafer.of(
        rng.normal(size=(dies, 2)) @ loadings + 0.3 * rng.normal(size=(dies, tests)),
        [f"t{test}" for test in range(tests)],
    )


def test_the_same_seed_gives_the_same_model_whatever_the_tester_fails_read(bundle, fab, tmp_path):
    wafers = fab.lot("TRAIN", wafers=5, seed=1).wafers
    for wafer in wafers:
        wafer.values[~wafer.passed] *= 7
    again = Model.load(train_quickly(wafers[::-1], tmp_path)).manifest
    for name in ("dit.onnx", "encoder.onnx", "statistics.npz", "calibration.npz"):
        assert again.checksums[name] == Model.load(bundle).manifest.checksums[name]


def test_calibration_holds_out_wafers_and_reports_its_uncertainty(bundle):
    calibration = Model.load(bundle).manifest.calibration
    assert calibration.held_out == "wafers"
    assert 0.92 < calibration.yield_low < 0.95 < calibration.yield_high < 0.98
    report = (bundle / "report.html").read_text()
    assert "Yield loss by held-out wafer" in report
    assert report.count("src=") == report.count('src="data:') == 5


@pytest.mark.parametrize(("dies", "tests"), [(200, 1), (400, 10), (200, 500)])
def test_any_shape_of_table_keeps_its_yield_and_catches_a_gross_die(dies, tests, tmp_path):
    model, new = Model.load(train_quickly([table(dies, tests, 1)], tmp_path)), table(2000, tests, 2)
    new.values[0, 0] += 20
    decisions = model.score(new).decision
    assert decisions[0] == Decision.SCREEN
    assert 0.015 < np.mean(decisions == Decision.SCREEN) < 0.1


def test_a_table_with_many_bad_parts_does_not_drag_the_good_ones_down(tmp_path):
    model, new = Model.load(train_quickly([table(800, 30, 1)], tmp_path)), table(1000, 30, 2)
    new.values[:250, :8] += 3
    screened = model.score(new).decision == Decision.SCREEN
    assert screened[:250].all()
    assert screened[250:].mean() < 0.09


@pytest.mark.parametrize(("dies", "target"), [(40, 0.95), (300, 0.999)])
def test_too_few_dies_for_the_yield_is_an_error_and_writes_nothing(dies, target, tmp_path):
    with pytest.raises(InputError, match=f"needs at least .* and there are {dies}"):
        train_quickly([table(dies, 5, 1)], tmp_path / "model", target_yield=target)
    assert not (tmp_path / "model").exists()


def test_bookkeeping_is_left_out_and_listed_unless_kept(fab, tmp_path):
    wafer, rng = fab.lot("A", wafers=1, seed=1).wafers[0], np.random.default_rng(0)
    noise = rng.normal(size=len(wafer))
    logged = {
        "9:Test_Time<b>": 4 + noise,
        "10:TEL_X": wafer.die_x + 3,
        "11:NB_7": rng.permutation(len(wafer)),
        "12:Trim_CRC": rng.integers(0, 255, len(wafer)),
        "13:Date_yymmdd": 0 * noise + 250128,
    }
    measured = {"14:rise_time": 5 + noise, "15:Id": 1e-3 * noise, "16:trim_code": rng.integers(0, 8, len(wafer))}
    measured |= {name: rng.integers(40, 90, len(wafer)) for name in ("17:IDDq_nA", "18:Id_off_pA")}
    columns = logged | measured
    wafer = replace(wafer, tests=(*wafer.tests, *columns), values=np.c_[wafer.values, *columns.values()].astype("f4"))
    choice = ChoiceOfTests(exclude=f"^{wafer.tests[0]}$", keep="Date")
    model = Model.load(train_quickly([wafer], tmp_path, tests=choice))
    assert set(model.manifest.left_out) == {wafer.tests[0], *logged} - {"13:Date_yymmdd"}
    assert "9:Test_Time&lt;b&gt;" in (tmp_path / "report.html").read_text()
    assert model.score(wafer).changes.added == ()


def test_past_the_budget_every_wafer_gives_the_same_seeded_share():
    wafers = Fab(tests=20, dies=1500, seed=1).lot("A", wafers=3, seed=1).wafers
    first, second = (draw_sample(wafers, np.random.default_rng(1), max_results=20 * 1500) for _ in range(2))
    assert [len(wafer) for wafer in first.wafers] == [500] * 3
    np.testing.assert_array_equal(first.wafers[2].values, second.wafers[2].values)


def test_the_papers_recipe_scores_with_fixed_noise_on_every_runtime(fab, tmp_path):
    brief = replace(PAPER.denoiser, epochs=8, learning_rate=3e-3)
    preset = replace(PAPER, width=32, depth=1, timesteps=(100, 550), denoiser=brief)
    train_quickly(fab.lot("A", wafers=2, seed=1).wafers, tmp_path, preset=preset)
    wafer = fab.lot("B", wafers=1, seed=2).wafers[0]
    onnx, torchscript = (Model.load(tmp_path, name).score(wafer) for name in ("onnx", "torchscript"))
    np.testing.assert_allclose(torchscript.score, onnx.score, rtol=1e-4)
    assert np.nanstd(onnx.score) > 0
    assert not (Model.load(tmp_path).score(wafer.take(np.arange(10))).decision == Decision.PASS).any()


def test_the_dit_catches_dies_off_a_curved_population(tmp_path):
    fab = Fab(tests=60, dies=600, seed=3, curved=True)
    model = Model.load(train_quickly(fab.lot("A", wafers=5, seed=1).wafers, tmp_path, preset=DEFAULT))
    lot = fab.lot("B", wafers=1, seed=2, defect_rate=0.05, kinds=["off_manifold"])
    seen = model.examine(lot.wafers[0]).scored.observation
    evidence, bad = seen.evidence[Kind.DIFFUSION], np.isin(seen.rows, [defect.row for defect in lot.defects])
    assert np.mean(evidence[bad] > np.quantile(evidence[~bad], 0.95)) > 0.2  # 0.05 by chance


def test_two_tests_that_go_far_out_together_are_screened_though_each_predicts_the_other(tmp_path):
    fab, rng = Fab(tests=200, dies=600, seed=7), np.random.default_rng(0)

    def with_twins(wafer, bad_dies=0):
        level = np.where(np.arange(len(wafer)) < bad_dies, 7, rng.standard_normal(len(wafer)))
        twins = 50 + level[:, None] + 0.1 * rng.standard_normal((len(wafer), 2))
        return replace(wafer, tests=(*wafer.tests, "x__a", "x__b"), values=np.c_[wafer.values, twins].astype("f4"))

    model = Model.load(train_quickly(list(map(with_twins, fab.lot("A", 3, fail_rate=0).wafers)), tmp_path))
    scores = model.score(with_twins(fab.lot("B", 1, fail_rate=0).wafers[0], bad_dies=6), target_yield=0.98)
    assert set(scores.reason[:6]) == {REASONS[Kind.OUTLIER]}


def test_recalibration_moves_only_the_threshold(bundle, fab, tmp_path):
    wafers = fab.lot("LATER", wafers=4, seed=9).wafers
    manifest = recalibrate(bundle, wafers, tmp_path)
    old, new = Model.load(bundle), Model.load(tmp_path)
    assert manifest.version != old.manifest.version
    np.testing.assert_array_equal(new.score(wafers[0]).score, old.score(wafers[0]).score)
    decisions = np.concatenate([new.score(wafer).decision[wafer.passed] for wafer in wafers])
    assert np.mean(decisions == Decision.SCREEN) == pytest.approx(0.05, abs=0.002)


def test_too_few_failures_leave_the_model_unsupervised_and_out_of_the_healthy_set(bundle, fab, tmp_path):
    wafers = fab.lot("TRAIN", wafers=5, seed=1).wafers
    failures = tuple(DieId.of(wafers[0], row) for row in np.flatnonzero(wafers[0].passed)[:2])
    manifest = Model.load(train_quickly(wafers, tmp_path, failures=failures)).manifest
    assert "too few" in manifest.failures.note
    assert manifest.failures.cut_off is None
    assert manifest.training_dies == Model.load(bundle).manifest.training_dies - 2


def test_healthy_dies_called_failures_teach_nothing(tmp_path):
    parts = table(600, 30, 1)
    parts.values[:, :15] = np.random.default_rng(0).random((600, 15)) < 0.03  # nearly constant, as real flags are
    parts.part_id[:] = np.arange(600).astype(str)
    failures = tuple(DieId(part_id=str(part)) for part in range(60))
    manifest = Model.load(train_quickly([parts], tmp_path, failures=failures)).manifest
    assert "known_failure.onnx" not in manifest.checksums
    assert "latent space after oversampling" in (tmp_path / "report.html").read_text()


def test_a_failure_that_is_not_in_the_data_is_an_error(fab, tmp_path):
    with pytest.raises(InputError, match=r"such as A/01 \(999, 0\), are not among"):
        train_quickly(fab.lot("A", wafers=1, seed=1).wafers, tmp_path, failures=(DieId("A", "01", 999, 0),))


@pytest.mark.parametrize("name", ["planted", "simulated"])
def test_on_the_sample_sets_ten_shifted_tests_are_always_screened(name, sample_data, tmp_path):
    model = Model.load(train_quickly(read([sample_data / name / "train.parquet"]), tmp_path))
    wafer, rng = read([sample_data / name / "test.parquet"])[0], np.random.default_rng(0)
    rows, sigma = rng.choice(len(wafer), 20, replace=False), wafer.values.std(axis=0)
    for row in rows:
        tests = rng.choice(len(sigma), 10, replace=False)
        wafer.values[row, tests] += 10 * sigma[tests]
    assert (model.score(wafer).decision[rows] == Decision.SCREEN).all()
