"""Fixes each test's transform and scale."""

from collections.abc import Sequence

import numpy as np

from waferscreen_model.detector.normalize import MIN_WAFER_DIES, Normalized, Scaling, normalize, row_medians
from waferscreen_model.training.regression import fit_regression
from waferscreen_model.wafer import Doubles, Floats, Ints, Mask, Wafer

_CHOICE_DIES = 4000
_CHUNK_TESTS = 256
_MIN_SITE_DIES = 12
_MIN_LOG_GAIN = 0.003  # nepers a die; for less, keep the test's linear relations to other tests
_MIN_LOG_SPREAD = 0.02  # below it the logarithm is as good as a straight line
_MIN_GROSS_SIGMAS = 8


def fit_scaling(wafers: Sequence[Wafer]) -> Scaling:
    """The wafers hold only training dies, and all have the same tests."""
    few = wafers[:: max(1, sum(map(len, wafers)) // _CHOICE_DIES)]
    few = [wafer.take(np.arange(0, len(wafer), -(-len(wafer) // _CHOICE_DIES))) for wafer in few]
    not_positive = sum(np.count_nonzero(wafer.values < 1e-36, axis=0) for wafer in wafers)
    return _measure(wafers, _choose_logs(few, np.asarray(not_positive <= 0.001 * sum(map(len, wafers)))))


def normalize_all(wafers: Sequence[Wafer], scaling: Scaling) -> list[Normalized]:
    return [normalize(w, np.arange(len(w)), scaling, by_reference=len(w) < MIN_WAFER_DIES) for w in wafers]


def usual_magnitude(wafers: Sequence[Wafer]) -> Floats:
    """Each test's median absolute value; NaN for a test that a wafer may show a hundred times larger or smaller."""
    step = max(1, sum(map(len, wafers)) // _CHOICE_DIES)
    low, middle, high = _quantiles(np.abs(np.hstack([wafer.values.T[:, ::step] for wafer in wafers])), 0.1, 0.5, 0.9)
    return np.where((low > 0) & (high < 30 * low), middle, np.nan).astype(np.float32)


def _choose_logs(wafers: Sequence[Wafer], positive: Mask) -> Mask:
    """Take a test's log where its residual, given the other tests, is then more likely."""
    scalings = _measure(wafers, np.zeros_like(positive)), _measure(wafers, positive)
    linear, logs = (np.hstack([part.bounded for part in normalize_all(wafers, scaling)]) for scaling in scalings)
    values = np.hstack([wafer.values.T for wafer in wafers])
    missing = np.isnan(values)
    jacobian = np.log(np.fmax(values, 1e-36)).sum(axis=1, where=~missing) / np.maximum((~missing).sum(axis=1), 1)
    worthwhile = positive & (scalings[1].scale > _MIN_LOG_SPREAD) & (linear.std(axis=1) > 0.3)

    def better_logged(predicted: Floats) -> Mask:
        misfit = [np.log(_misfit(z, predicted) * s.scale) for z, s in zip((linear, logs), scalings, strict=True)]
        return np.asarray(worthwhile & (misfit[0] - misfit[1] - jacobian > _MIN_LOG_GAIN))

    chosen = better_logged(np.zeros_like(linear))
    for _ in range(2):
        current = np.where(chosen[:, None], logs, linear)
        regression = fit_regression(current)
        residuals = regression.residuals(current, current.copy(), missing)
        chosen = better_logged(current - residuals * regression.noise[:, None])
    return chosen


def _misfit(sigmas: Floats, predicted: Floats) -> Doubles:
    slope = (sigmas * predicted).sum(axis=1) / ((predicted**2).sum(axis=1) + 1e-12)
    return np.asarray(np.abs(sigmas - slope[:, None] * predicted).mean(axis=1, dtype=np.float64) + 1e-12)


def _measure(wafers: Sequence[Wafer], logged: Mask) -> Scaling:
    site = np.concatenate([wafer.site for wafer in wafers])
    sites, counts = np.unique(site, return_counts=True)
    sites = sites[counts >= _MIN_SITE_DIES]
    chunks = (slice(start, start + _CHUNK_TESTS) for start in range(0, len(logged), _CHUNK_TESTS))
    parts = [
        _measure_tests([wafer.values.T[chunk] for wafer in wafers], logged[chunk], site, sites) for chunk in chunks
    ]
    scale, gross, centre, offsets = (np.concatenate(arrays).astype(np.float32) for arrays in zip(*parts, strict=True))
    return Scaling(logged, scale, gross, centre, sites, offsets)


def _measure_tests(
    wafers: Sequence[Floats], logged: Mask, site: Ints, sites: Ints
) -> tuple[Doubles, Doubles, Floats, Doubles]:
    centre = np.nan_to_num(row_medians(np.hstack(wafers)), nan=1.0)
    middles = [row_medians(results) if results.shape[1] >= MIN_WAFER_DIES else centre for results in wafers]
    steps = np.hstack([_steps(results, middle, logged) for results, middle in zip(wafers, middles, strict=True)])
    offsets = np.zeros((len(steps), 1 + len(sites)))
    # The spread between sites stays in the scale, so a test that only tells the sites apart is no hair trigger.
    low, high = _quantiles(steps, 0.01, 0.99)
    spread = _deviation(np.clip(steps, low[:, None], high[:, None]))
    rare_steps = _deviation(steps)
    constant = np.where(logged, 1e-6, 1e-6 * np.abs(centre) + 1e-30)
    scale = np.clip(np.where(spread > 0, spread, np.where(rare_steps > 0, rare_steps, constant)), 1e-36, 1e36)
    for column, number in enumerate(sites, start=1):
        offsets[:, column] = np.nan_to_num(row_medians(steps[:, site == number])) / scale
    gross = np.maximum(_MIN_GROSS_SIGMAS, 2 * _quantiles(np.abs(steps), 0.98)[0] / scale)
    return scale, gross, centre, offsets


def _steps(results: Floats, middle: Floats, logged: Mask) -> Floats:
    """Each result's distance from its row's middle; as a log ratio for the logged rows."""
    results, middle = np.clip(results, -1e37, 1e37), np.clip(middle, -1e37, 1e37)[:, None]
    steps = results - middle
    steps[logged] = np.log(np.maximum(results[logged], 1e-36) / np.maximum(middle[logged], 1e-36).astype(np.float64))
    return steps


def _quantiles(rows: Floats, *shares: float) -> Doubles:
    """(shares, rows), of each row's numbers; 0 for a row with none."""
    ordered = np.sort(rows, axis=1)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0)
    # Rounded towards the middle, so that even among few dies the one most extreme is left out.
    ranks = [(np.ceil if share < 0.5 else np.floor)(last * share).astype(np.intp) for share in shares]
    return np.nan_to_num(np.array([ordered[np.arange(len(rows)), rank] for rank in ranks], np.float64))


def _deviation(rows: Floats | Doubles) -> Doubles:
    """The root mean square of each row's numbers."""
    present = ~np.isnan(rows)
    squares = np.square(rows, dtype=np.float64).sum(axis=1, where=present)
    return np.asarray(np.sqrt(squares / np.maximum(present.sum(axis=1), 1)))
