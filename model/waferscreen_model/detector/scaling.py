"""Puts every test's results in sigmas from the wafer's centre.

From here on matrices are (tests, dies), so that one test's results are contiguous.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.compiled import fast_log, vector_kernel
from waferscreen_model.quantiles import row_medians, row_quantiles
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Mask, Wafer

MIN_WAFER_DIES = 30
"""With fewer, a wafer's own centre is too easily pulled to a bad die."""
MIN_SITE_DIES = 12

LARGEST_SIGMAS = 1e4
KNEE_SIGMAS = 5.0
"""This far down, a logarithm goes on as its tangent, so that a reading of zero is not infinitely odd."""

_MIN_BOUND_SIGMAS = 8
_CHUNK_TESTS = 256


@dataclass(frozen=True, eq=False)
class Scaling:
    """What training fixes about each test. A wafer supplies its own centre."""

    logged: Mask
    scale: Floats
    """One sigma, in the test's unit or, if logged, in nepers."""
    bound: Floats
    """In sigmas. A result beyond it says nothing about other tests or other dies."""
    centre: Floats
    step: Floats
    """The training wafers' median and the instrument's step, in the test's unit."""
    sites: Ints
    site_offsets: Floats
    """(tests, 1 + sites), in sigmas; column 0 is for a site that training did not see."""

    @classmethod
    def fit(cls, wafers: Sequence[Wafer], logged: Mask, step: Floats) -> Self:
        """The wafers hold only training dies, and all have the same tests."""
        site = np.concatenate([wafer.site for wafer in wafers])
        sites, counts = np.unique(site, return_counts=True)
        sites = sites[counts >= MIN_SITE_DIES]
        chunks = (slice(start, start + _CHUNK_TESTS) for start in range(0, len(logged), _CHUNK_TESTS))
        parts = [_measure([wafer.values.T[chunk] for wafer in wafers], logged[chunk], site, sites) for chunk in chunks]
        scale, bound, centre, offsets = (np.concatenate(each).astype(np.float32) for each in zip(*parts, strict=True))
        return cls(logged, scale, bound, centre, step, sites, offsets)

    def to_sigmas(self, values: Floats, rows: Indices, site: Ints, centre: Floats) -> tuple[Floats, Mask, Mask]:
        """The `rows` of a (dies, tests) matrix in sigmas from `centre`, the gaps, and the dies beyond a bound.

        sigmas = (result - centre) / scale - site offset, with ln(result / centre) for a logged test.
        """
        sigmas = np.empty((values.shape[1], len(rows)), np.float32)
        missing, wild_dies = np.empty(sigmas.shape, np.bool_), np.zeros(len(rows), np.bool_)
        results, columns = np.ascontiguousarray(values.T), self._site_columns(site)
        test_arrays = (centre, self.logged, self.scale, self.bound, self.site_offsets)
        _to_sigmas(results, rows.astype(np.uint32), columns.astype(np.uint32), test_arrays, sigmas, missing, wild_dies)
        return sigmas, missing, wild_dies

    def to_units(self, sigmas: Floats, tests: Indices, site: Ints, centre: Floats) -> Floats:
        """The inverse of `to_sigmas`, for a (k, dies) matrix of the given tests."""
        away: Doubles = (sigmas + self.site_offsets[tests, self._site_columns(site)]) * self.scale[tests].astype(float)
        values = np.where(self.logged[tests], centre[tests] * np.exp(np.clip(away, -60, 60)), centre[tests] + away)
        return np.asarray(np.clip(values, -3e38, 3e38), np.float32)

    def step_sigmas(self, centre: Floats) -> Floats:
        """Each instrument's step in sigmas, on a wafer with this centre."""
        sigma = np.where(self.logged, centre.astype(np.float64), 1) * self.scale
        return np.asarray(np.minimum(self.step / sigma, LARGEST_SIGMAS), np.float32)

    def _site_columns(self, site: Ints) -> Indices:
        return np.where(np.isin(site, self.sites), np.searchsorted(self.sites, site) + 1, 0)


def _measure(
    wafers: Sequence[Floats], logged: Mask, site: Ints, sites: Ints
) -> tuple[Doubles, Doubles, Floats, Doubles]:
    """The scale, bound, centre and site offsets of some tests."""
    centre = np.nan_to_num(row_medians(np.hstack(wafers)), nan=1.0)
    middles = [row_medians(results) if results.shape[1] >= MIN_WAFER_DIES else centre for results in wafers]
    away = np.hstack([_away(results, middle, logged) for results, middle in zip(wafers, middles, strict=True)])
    # The spread between sites stays in the scale, so a test that only tells the sites apart is no hair trigger.
    low, high = np.nan_to_num(row_quantiles(away, 0.01, 0.99))
    spread, rare_spread = _root_mean_square(np.clip(away, low[:, None], high[:, None])), _root_mean_square(away)
    finest = np.where(logged, 1e-7, np.spacing(np.abs(centre).clip(1e-23, 1e37)))
    scale = np.clip(np.where(spread > 0, spread, rare_spread), finest, 1e36)
    offsets = np.zeros((len(away), 1 + len(sites)))
    for column, number in enumerate(sites, start=1):
        offsets[:, column] = np.nan_to_num(row_medians(away[:, site == number])) / scale
    bound = np.fmax(_MIN_BOUND_SIGMAS, 2 * row_quantiles(np.abs(away), 0.98)[0].astype(np.float64) / scale)
    return scale, bound, centre, offsets


def _away(results: Floats, middle: Floats, logged: Mask) -> Floats:
    """Each result's distance from its row's middle; as a log ratio for the logged rows."""
    results, middle = np.clip(results, -1e37, 1e37), np.clip(middle, -1e37, 1e37)[:, None]
    away = results - middle
    away[logged] = np.log(np.maximum(results[logged], 1e-36) / np.maximum(middle[logged], 1e-36).astype(np.float64))
    return away


def _root_mean_square(rows: Floats) -> Doubles:
    present = ~np.isnan(rows)
    squares = np.square(rows, dtype=np.float64).sum(axis=1, where=present)
    return np.asarray(np.sqrt(squares / np.maximum(present.sum(axis=1), 1)))


@vector_kernel
def _to_sigmas(
    results: Floats,
    rows: Indices,
    site: Indices,
    test_arrays: tuple[Floats, Mask, Floats, Floats, Floats],
    sigmas: Floats,
    missing: Mask,
    wild_dies: Mask,
) -> None:
    centre, logged, scale, bound, site_offsets = test_arrays
    largest, offset = np.float32(LARGEST_SIGMAS), np.empty(len(rows), np.float32)
    for test in range(len(results)):
        source, row, gaps, offsets = results[test], sigmas[test], missing[test], site_offsets[test]
        middle, gain, limit = centre[test], np.float32(1) / scale[test], bound[test]
        for die in range(len(rows)):
            row[die] = source[rows[die]]
            offset[die] = offsets[site[die]]
        for die in range(len(rows)):
            gaps[die] = row[die] != row[die]
        if logged[test]:
            knee = np.float32(np.exp(-min(KNEE_SIGMAS * scale[test], 60.0)))
            for die in range(len(rows)):
                ratio = row[die] / middle
                above = ratio if ratio > knee else knee
                row[die] = fast_log(above) + (np.float32(0) if ratio > knee else ratio / knee - np.float32(1))
            middle = np.float32(0)
        for die in range(len(rows)):
            value = np.float32(0) if gaps[die] else (row[die] - middle) * gain - offset[die]
            row[die] = largest if value > largest else (-largest if value < -largest else value)
            wild_dies[die] |= abs(value) > limit
