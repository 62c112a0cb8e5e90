from collections import Counter

import numpy as np
import pytest

from tests.model.rules.maps import one_test
from waferscreen_model.rules.baseline import fit_baseline
from waferscreen_model.rules.maverick import FailCounts, FailHistory
from waferscreen_model.wafer import ABSENT


def wafer(fails, dies=2000, lot_key=""):
    bins = np.ones(dies, int)
    bins[: sum(fails.values())] = np.repeat(list(fails), list(fails.values()))
    return one_test(np.zeros(dies), hard_bin=bins, passed=bins == 1, lot_key=lot_key)


# Bin 5 takes 3%, 5% and 7% twice over: mean 5%, deviation 1.789%. The limits are 10.37% and 12.16%.
LOTS = [wafer({5: count}, lot_key=str(lot)) for lot, count in enumerate([60, 100, 140] * 2)]


def excursions(fails, dies=2000, lots=LOTS):
    return fit_baseline(lots).fails.excursions(FailCounts.of(wafer(fails, dies)), 3)


def test_three_sigmas_need_review_and_four_quarantine():
    assert excursions({5: 207}) == []
    assert [(found.bin, found.quarantine) for found in excursions({5: 208})] == [(None, False), (5, False)]
    assert [found.quarantine for found in excursions({5: 244})] == [True, True]
    assert excursions({5: 208})[0].limit == pytest.approx(0.1037, abs=1e-4)


def test_a_new_bin_is_an_excursion_though_the_yield_is_usual():
    assert [found.bin for found in excursions({5: 80, 9: 20})] == [9]


def test_what_chance_explains_is_no_excursion():
    assert excursions({5: 100, 9: 1}) == []
    assert excursions({5: 3}, dies=10) == []


def test_a_steady_history_keeps_its_limits_at_three_and_four_sigmas():
    # Chance alone gives 2,000 dies at 5% a sigma of 9.75 dies, and these lots vary by 9.86.
    steady = [wafer({5: count}, lot_key=str(lot)) for lot, count in enumerate([91, 109] * 3)]
    found = [[one.quarantine for one in excursions({5: count}, lots=steady)] for count in (129, 130, 139, 140)]
    assert found == [[], [False] * 2, [False] * 2, [True] * 2]


def test_a_smaller_wafer_has_a_wider_sigma():
    # At 200 dies, sigma is the root of 1.789%² + 5% * 95% * (1/200 - 1/2000).
    assert excursions({5: 23}, dies=200) == []
    assert excursions({5: 24}, dies=200)[0].limit == pytest.approx(0.05 + 3 * 0.0231, abs=1e-4)


@pytest.mark.parametrize(("dies", "most"), [(2000, 0.06), (500, 0.04), (50, 0.02)])
def test_few_healthy_wafers_are_held(dies, most):
    """Five fail bins, whose rates vary by a fifth from wafer to wafer, and 200 histories of 30 wafers."""
    rng, rates = np.random.default_rng(0), np.array([0.03, 0.01, 0.005, 0.002, 0.0005])

    def healthy(size):
        counts = rng.binomial(size, rates * rng.lognormal(0, 0.2, len(rates))).tolist()
        return FailCounts(size, Counter(dict(enumerate(counts, 2)) | {ABSENT: sum(counts)}))

    histories = [FailHistory.fit([healthy(2000) for _ in range(30)]) for _ in range(200)]
    found = [history.excursions(healthy(dies), 3) for history in histories for _ in range(50)]
    held, quarantined = np.mean([(bool(wafer), any(one.quarantine for one in wafer)) for wafer in found], axis=0)
    print(f"{dies} dies: {held:.1%} held, {quarantined:.1%} past quarantine")
    assert held < most and quarantined < most / 3


def test_limits_need_six_lots():
    assert excursions({5: 1000}, lots=LOTS[:5]) == []
