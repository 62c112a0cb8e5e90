import copy

import numpy as np

from tests.model.detector.references import detrended
from waferscreen_model.detector import adaptation


def straightened(residual, line, level, gaps, limit, trend):
    """The trend is removed, then a slope and a bend against the prediction, shrunk by what chance gives."""
    row, dies, bend = detrended(residual, gaps, limit, trend), len(residual), np.where(gaps, 0, level**2)
    terms = np.array([line, np.where(gaps, 0, bend - trend.projector @ bend @ trend.basis)])
    gram, pull = terms * trend.trusted @ terms.T + 0.02 * dies * np.eye(2), row.clip(-limit, limit) * trend.trusted
    chi_square = np.linalg.solve(gram, terms @ pull) @ (terms @ pull) / (pull @ pull + 1e-9) * dies
    for _ in range(2 if chi_square > 4 else 0):
        row -= (1 - 4 / chi_square) * np.linalg.solve(gram, terms @ (row.clip(-limit, limit) * trend.trusted)) @ terms
    return row


def levelled(row, level, used, limit):
    """Divided by a straight line through its size against the level."""
    size, place = np.minimum(np.abs(row), 1.3 * limit)[used], level[used]
    together = np.cov(size, place, bias=True)[0, 1]
    slope = together / (place.var() + 0.02)
    chi_square = slope * together / (size.var() + 1e-3) * len(size)
    growth = 1.1 * max(1 - 4 / max(chi_square, 1e-9), 0) * slope / (size.mean() + 0.02)
    return row / np.clip(1 + growth * (level - place.mean()), 0.6, 3)


def widening(row, present, limit):
    """The factor at which the row's clipped mean size is a normal variable's, less what chance allows."""
    factors = np.geomspace(1, 6, 500)
    excess = np.minimum(np.abs(row) / (limit * factors[:, None]), 0.7).sum(axis=1) / present / 0.375
    return max(factors[min(np.count_nonzero(excess > 1.005), 499)] / (1 + 2 / np.sqrt(present)), 1)


def arguments(detector, wafer):
    model, trend = detector.residuals, wafer.trend
    fit = (trend.basis, trend.projector, wafer.trend_coefficients, trend.trusted)
    arrays = (wafer.sigmas, wafer.bounded, wafer.missing, model.regression.noise, model.limits.residuals, fit)
    return model.regression.residuals_of(wafer), arrays


def test_straightening_matches_its_reference(detector, normalized):
    residuals, arrays = arguments(detector, normalized)
    before, noise, limits = copy.deepcopy((residuals, normalized.sigmas)), arrays[3][:, None], arrays[4]
    lines = normalized.sigmas - residuals * noise
    levels = lines + normalized.trend_coefficients @ normalized.trend.basis[: normalized.trend_coefficients.shape[1]]
    rows = zip(residuals, lines.clip(-5, 5), levels.clip(-5, 5), normalized.missing, limits, strict=True)
    expected = np.array([straightened(*row, normalized.trend) for row in rows])
    adaptation._straighten(residuals, *arrays)
    np.testing.assert_allclose(residuals, expected, atol=0.01)
    np.testing.assert_allclose(normalized.sigmas - before[1], (residuals - before[0]) * noise, atol=2e-3)
    assert np.median(np.abs(residuals[9])) < np.median(np.abs(before[0][9]))


def test_rescaling_matches_its_reference(detector, normalized):
    (residuals, arrays), trend = arguments(detector, normalized), normalized.trend
    noise, limits, present, marginals = arrays[3][:, None], arrays[4], ~normalized.missing, normalized.bounded.copy()
    levels = (normalized.sigmas - residuals * noise + normalized.trend_coefficients @ trend.basis).clip(-5, 5)
    level = np.array([levelled(*row) for row in zip(residuals, levels, present & trend.trusted, limits, strict=True)])
    wider = np.array([widening(*row) for row in zip(level, present.sum(axis=1), limits, strict=True)])
    found, marginal_widening = adaptation._rescale(residuals, *arrays, trend.inflation)
    np.testing.assert_allclose(found, wider, rtol=0.03)
    np.testing.assert_allclose(residuals, level * trend.inflation / wider[:, None], rtol=0.03, atol=1e-3)
    np.testing.assert_allclose(marginal_widening, [widening(row, len(row), 1.96) for row in marginals], rtol=0.03)
    assert found[16] > 3


def test_values_within_the_free_steps_are_cut_to_the_limit():
    rows = np.random.default_rng(0).normal(0, 5, (6, 50)).astype(np.float32)
    free, limits = np.float32([0, 1, 3, 8, 8, 100]), np.float32([2, 2, 2, 2, 0.3, 1])
    expected = np.where(np.abs(rows.T) < free, rows.T.clip(-limits, limits), rows.T).T
    adaptation.forgive_steps(rows, free, limits)
    np.testing.assert_array_equal(rows, expected)
