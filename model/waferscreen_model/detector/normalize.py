"""Normalization by wafer: the same code in training and serving.

From here on matrices are (tests, dies), so that one test's results are contiguous.
"""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.compiled import fast_log, vector_kernel
from waferscreen_model.detector.trend import Trend, clip_row
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Mask, Wafer

MIN_WAFER_DIES = 30
"""With fewer, a wafer's own centre is too easily pulled to a bad die."""

_MEDIAN_DIES = 63  # the median only has to be near: the trend's intercept does the rest
_LARGEST_SIGMAS = 1e4
_MIN_TRUSTED_SHARE = 0.7
_KNEE_SIGMAS = 5.0  # this far down, a logarithm goes on as its tangent, so that a reading of zero is not infinitely odd


@dataclass(frozen=True, eq=False)
class Scaling:
    """What training fixes about each test. The wafer supplies the centre, but never the spread."""

    logged: Mask
    scale: Floats  # one sigma, in the test's unit or, if logged, in nepers
    gross: Floats  # sigmas beyond which a result says nothing about other tests or other dies
    centre: Floats  # the training wafers' median, in the test's unit
    sites: Ints
    site_offsets: Floats  # (tests, 1 + sites), in sigmas; column 0 is for a site that training did not see

    def site_columns(self, site: Ints) -> Indices:
        return np.where(np.isin(site, self.sites), np.searchsorted(self.sites, site) + 1, 0)

    def to_sigmas(self, values: Floats, rows: Indices, site: Ints, centre: Floats) -> tuple[Floats, Mask, Mask]:
        """The `rows` of a (dies, tests) matrix in sigmas from `centre`, which are missing, and which dies are gross."""
        sigmas = np.empty((values.shape[1], len(rows)), np.float32)
        missing, gross_dies = np.empty(sigmas.shape, np.bool_), np.zeros(len(rows), np.bool_)
        results, columns = np.ascontiguousarray(values.T), self.site_columns(site)
        test_arrays = (centre, self.logged, self.scale, self.gross, self.site_offsets)
        _to_sigmas(results, rows.astype(np.uint32), columns.astype(np.uint32), test_arrays, sigmas, missing, gross_dies)
        return sigmas, missing, gross_dies

    def to_units(self, sigmas: Floats, tests: Indices, site: Ints, centre: Floats) -> Floats:
        """The inverse of `to_sigmas`, for a (k, dies) matrix of the given tests."""
        steps: Doubles = (sigmas + self.site_offsets[tests, self.site_columns(site)]) * self.scale[tests].astype(float)
        values = np.where(self.logged[tests], centre[tests] * np.exp(np.clip(steps, -60, 60)), centre[tests] + steps)
        return np.asarray(np.clip(values, -3e38, 3e38), np.float32)


@dataclass(frozen=True, eq=False)
class Normalized:
    """The dies of one wafer that get a score, in sigmas from their site's and place's trend; 0 where missing."""

    dies: Wafer  # ids only
    sigmas: Floats
    bounded: Floats  # `sigmas`, cut off at gross
    missing: Mask
    centre: Floats
    trend: Trend
    trend_coefficients: Floats


def normalize(
    wafer: Wafer, rows: Indices, scaling: Scaling, *, by_reference: bool = False, suspect: Mask | None = None
) -> Normalized:
    """Centre `rows` of the wafer on themselves or, `by_reference`, on the training wafers.

    Gross outliers have no say in the centre, and nor have the rows marked `suspect`.
    """
    dies = wafer.without_results().take(rows)
    centre = scaling.centre if by_reference else _rough_centre(wafer.values, rows, scaling)
    sigmas, missing, gross = scaling.to_sigmas(wafer.values, rows, dies.site, centre)
    trusted = ~gross if gross.mean() <= 1 - _MIN_TRUSTED_SHARE else np.ones(len(rows), np.bool_)
    if suspect is not None and (trusted & ~suspect).mean() >= 0.5:
        trusted = trusted & ~suspect
    trend = Trend.none(len(rows)) if by_reference else Trend.over(dies, trusted)
    coefficients = trend.remove(sigmas, missing, scaling.gross)
    return Normalized(dies, sigmas, cut_off(sigmas, scaling.gross), missing, centre, trend, coefficients)


def z_scores(wafer: Wafer, rows: Indices) -> tuple[Floats, Doubles, Doubles]:
    """The paper's normalization, by the wafer's own mean and standard deviation; also returns those two."""
    values = np.ma.masked_invalid(wafer.values[rows].T.astype(np.float64))
    mean = values.mean(axis=1, keepdims=True).filled(0)
    deviation = np.maximum(values.std(axis=1, keepdims=True).filled(0), 1e-7 * np.abs(mean) + 1e-38)
    return np.ascontiguousarray(((values - mean) / deviation).filled(0), np.float32), mean[:, 0], deviation[:, 0]


def row_medians(rows: Floats) -> Floats:
    """The upper median of each row's numbers; NaN for a row with none."""
    ordered = np.sort(rows, axis=1)
    return np.asarray(ordered[np.arange(len(rows)), np.count_nonzero(~np.isnan(ordered), axis=1) // 2])


def _rough_centre(values: Floats, rows: Indices, scaling: Scaling) -> Floats:
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MEDIAN_DIES)).astype(np.intp)]
    sampled = values.T.take(sample, axis=1)
    centre = row_medians(sampled)
    sparse = np.flatnonzero(np.isnan(sampled).mean(axis=1) > 0.5)
    centre[sparse] = row_medians(values.T[np.ix_(sparse, rows)])
    usable = (np.abs(centre) < 1e37) & ~(scaling.logged & (centre < 1e-37))
    return np.where(usable, centre, scaling.centre)


@vector_kernel
def _to_sigmas(
    results: Floats,
    rows: Indices,
    site: Indices,
    test_arrays: tuple[Floats, Mask, Floats, Floats, Floats],
    sigmas: Floats,
    missing: Mask,
    gross_dies: Mask,
) -> None:
    centre, logged, scale, gross, site_offsets = test_arrays
    largest, offset = np.float32(_LARGEST_SIGMAS), np.empty(len(rows), np.float32)
    for test in range(len(results)):
        source, row, gaps, offsets = results[test], sigmas[test], missing[test], site_offsets[test]
        middle, gain, limit = centre[test], np.float32(1) / scale[test], gross[test]
        for die in range(len(rows)):
            row[die] = source[rows[die]]
            offset[die] = offsets[site[die]]
        for die in range(len(rows)):
            gaps[die] = row[die] != row[die]
        if logged[test]:
            knee = np.float32(np.exp(-min(_KNEE_SIGMAS * scale[test], 60.0)))
            for die in range(len(rows)):
                ratio = row[die] / middle
                above = ratio if ratio > knee else knee
                row[die] = fast_log(above) + (np.float32(0) if ratio > knee else ratio / knee - np.float32(1))
            middle = np.float32(0)
        for die in range(len(rows)):
            value = np.float32(0) if gaps[die] else (row[die] - middle) * gain - offset[die]
            row[die] = largest if value > largest else (-largest if value < -largest else value)
            gross_dies[die] |= abs(value) > limit


def cut_off(sigmas: Floats, limits: Floats) -> Floats:
    out = np.empty_like(sigmas)  # by NumPy, which asks for huge pages
    _cut_off(sigmas, limits, out)
    return out


@vector_kernel
def _cut_off(sigmas: Floats, limits: Floats, out: Floats) -> None:
    for test in range(len(sigmas)):
        clip_row(sigmas[test], limits[test], out[test])
