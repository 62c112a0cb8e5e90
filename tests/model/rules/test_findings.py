from dataclasses import replace

import numpy as np
import pytest

from waferscreen_model.bundle.arrays import flatten, unflatten
from waferscreen_model.rules.baseline import Baseline, fit_baseline
from waferscreen_model.rules.findings import Strictness, apply_rules
from waferscreen_model.rules.flags import Rule
from waferscreen_model.simulate import Fab

FAB = Fab(tests=100, dies=700, seed=2)


@pytest.fixture(scope="module")
def baseline():
    return fit_baseline([wafer for lot in "ABCDEF" for wafer in FAB.lot(lot, 2).wafers])


def test_findings_do_not_depend_on_row_order_or_on_saving_the_baseline(baseline, tmp_path):
    wafer = FAB.lot("N", 1, defect_rate=0.05, strength=3, gap_rate=0.02, fail_rate=0.1).wafers[0]
    order = np.random.default_rng(0).permutation(len(wafer))
    np.savez(tmp_path / "baseline.npz", **flatten(baseline))
    loaded = unflatten(Baseline, np.load(tmp_path / "baseline.npz"))
    first = apply_rules(wafer, baseline, Strictness())
    second = apply_rules(replace(wafer.take(order), values=wafer.values[order].copy("C")), loaded, Strictness())
    assert np.bitwise_or.reduce(first.flags) == ~Rule.ZPAT
    assert np.array_equal(first.flags[order], second.flags)
    assert np.array_equal(first.drift.sigmas, second.drift.sigmas)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dies", [0, 1, 5, 25])
@pytest.mark.parametrize("state", ["usual", "failed", "empty", "huge"])
def test_degenerate_wafers_are_judged_without_error(baseline, dies, state):
    wafer = FAB.lot("N", 1, fail_rate=0).wafers[0].take(np.arange(dies))
    wafer.passed[:] = state != "failed"
    wafer.values[:] = {"empty": np.nan, "huge": 3e38}.get(state, wafer.values)
    findings = apply_rules(wafer, baseline, Strictness())
    assert findings.untested.tolist() == [state == "empty"] * dies
    assert (findings.flags & Rule.STATIC_PAT > 0).all() or state != "huge"
    assert fit_baseline([wafer]).resolution.shape == (100,)


def drift_share(baseline, lot):
    drifts = [apply_rules(wafer, baseline, Strictness()).drift for wafer in lot.wafers]
    return np.mean([drift.share(drift.drifted) for drift in drifts])


def test_one_sigma_in_a_tenth_of_the_tests_stands_out_from_the_wander_of_lots(baseline):
    assert max(drift_share(baseline, FAB.lot(f"H{lot}", 2)) for lot in range(10)) < 0.03
    assert min(drift_share(baseline, FAB.lot(f"S{lot}", 2, shift_share=0.1)) for lot in range(10)) > 0.03
