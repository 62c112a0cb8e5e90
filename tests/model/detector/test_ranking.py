import numpy as np
import pytest

from waferscreen_model.detector.calibration import Calibration, expected_loss
from waferscreen_model.detector.ranking import Ranking
from waferscreen_model.detector.resemblance import EXTRA_SHARE, ResemblanceScale

HEALTHY, NEW = np.random.default_rng(0).chisquare(20, (2, 20_000))


def loss(evidence):
    ranking = Ranking.fit(HEALTHY, max_stretch=2)
    return np.mean(ranking.matched(evidence, np.arange(len(evidence))) > np.quantile(HEALTHY, 0.95))


def test_a_wafer_that_is_noisier_throughout_keeps_the_yield():
    assert loss(1.4 * NEW + 3) == pytest.approx(0.05, abs=0.005)


def test_a_wafer_with_more_defects_still_loses_more():
    assert loss(np.where(np.arange(len(NEW)) % 10, NEW, NEW + 40)) > 0.11


def test_past_the_bounds_a_wafers_difference_counts_against_its_dies():
    assert loss(5 * NEW) > 0.5


@pytest.mark.parametrize("target", [0.95, 0.99, 0.999])
def test_gross_outliers_take_at_most_half_the_budget_from_the_others(target):
    calibration = Calibration.fit(HEALTHY, 200, np.empty(0))
    screened = 200 + np.count_nonzero(calibration.threshold(target) < HEALTHY)
    assert screened / 20_200 == pytest.approx(expected_loss(target, 200 / 20_200), abs=2e-4)
    assert calibration.above_all(np.zeros(1)) > calibration.threshold(0.9999)


@pytest.mark.parametrize("target", [0.95, 0.99])
def test_resemblance_costs_its_share_at_every_yield(target):
    resemblance = np.random.default_rng(1).exponential(size=(2, 100_000))
    worth = ResemblanceScale.fit(resemblance[0], HEALTHY).scores(resemblance[1])
    assert np.mean(worth > np.quantile(HEALTHY, target)) == pytest.approx(EXTRA_SHARE * (1 - target), rel=0.25)
