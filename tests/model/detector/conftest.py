import numpy as np
import pytest

from waferscreen_model.detector.normalize import normalize
from waferscreen_model.scoring.model import Model


@pytest.fixture(scope="module")
def detector(bundle):
    return Model.load(bundle).detector


@pytest.fixture
def wafer(fab):
    """With gaps, a few wild dies, and a test that is bent and one that is noisy."""
    wafer, rng = fab.lot("NEW", wafers=1, seed=7, fail_rate=0, gap_rate=0.02).wafers[0], np.random.default_rng(0)
    middle, spread = np.nanmedian(wafer.values, axis=0), np.nanstd(wafer.values, axis=0)
    wafer.values[:, 9] += 0.5 * (wafer.values[:, 9] - middle[9]) ** 2 / spread[9]
    wafer.values[:, 16] += 3 * spread[16] * rng.normal(size=len(wafer))
    wafer.values[[3, 90], ::5] *= -40
    return wafer


@pytest.fixture
def normalized(detector, wafer):
    return normalize(wafer, np.arange(len(wafer)), detector.residuals.scaling)
