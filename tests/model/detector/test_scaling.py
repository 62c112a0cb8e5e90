import numpy as np

from tests.model.detector.references import detrended
from waferscreen_model.detector.scaling import KNEE_SIGMAS, LARGEST_SIGMAS


def test_sigmas_match_the_formula_and_turn_back_into_results(detector, wafer):
    scaling, rows = detector.residuals.scaling, np.arange(len(wafer))
    sigmas, missing, wild = scaling.to_sigmas(wafer.values, rows, wafer.site, scaling.centre)
    values, knee = wafer.values.astype(float), np.exp(-KNEE_SIGMAS * np.minimum(scaling.scale, 10))
    ratio = values / scaling.centre
    logs = np.log(np.maximum(ratio, knee)) + np.minimum(ratio / knee - 1, 0)
    away = np.where(scaling.logged, logs, values - scaling.centre) / scaling.scale
    expected = np.nan_to_num(away.T - scaling.site_offsets[:, wafer.site + 1])
    assert scaling.logged.any()
    np.testing.assert_allclose(sigmas, expected.clip(-LARGEST_SIGMAS, LARGEST_SIGMAS), rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(missing, np.isnan(values.T))
    np.testing.assert_array_equal(wild, (np.abs(expected) > scaling.bound[:, None]).any(axis=0))
    back = scaling.to_units(sigmas, np.arange(len(sigmas))[:, None], wafer.site, scaling.centre)
    usual = ~missing & (np.abs(sigmas) < 4)
    np.testing.assert_allclose(back[usual], values.T[usual], rtol=1e-4)


def test_normalizing_matches_clipped_least_squares(detector, wafer, normalized):
    scaling = detector.residuals.scaling
    sigmas, missing, _ = scaling.to_sigmas(wafer.values, np.arange(len(wafer)), wafer.site, normalized.centre)
    expected = [detrended(*row, normalized.trend) for row in zip(sigmas, missing, scaling.bound, strict=True)]
    np.testing.assert_allclose(normalized.sigmas, expected, atol=0.01)
    np.testing.assert_array_equal(normalized.bounded.T, normalized.sigmas.T.clip(-scaling.bound, scaling.bound))
