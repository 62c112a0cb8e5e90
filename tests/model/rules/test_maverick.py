import numpy as np
import pytest

from tests.model.rules.maps import one_test
from waferscreen_model.rules.baseline import fit_baseline
from waferscreen_model.rules.maverick import FailCounts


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


def test_limits_need_six_lots():
    assert excursions({5: 1000}, lots=LOTS[:5]) == []
