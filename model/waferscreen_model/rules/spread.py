"""Robust statistics of each test, over a wafer or over each of its sites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from waferscreen_model.compiled import kernel, vector_kernel
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Wafer

MIN_RESULTS = 20
"""AEC-Q001 warns that quartiles of fewer results are no guide."""
MIN_SITE_DIES = 30
IQR_PER_SIGMA = 1.35
_RELATIVE_FLOOR = 1e-6
_TESTS_IN_CACHE = 64


@dataclass(frozen=True, eq=False)
class Spread:
    """The last axis is the tests. All but `count` are NaN for a test with too few results."""

    count: Doubles
    median: Doubles
    iqr: Doubles
    middle: Doubles
    """The mean of the middle half: unlike the median, it does not jump on a quantized or bimodal test."""

    def sigma(self, resolution: Doubles | float) -> Doubles:
        """AEC-Q001's robust sigma. A quantized test's quartiles may coincide, so they count as one step apart."""
        floor = np.maximum(resolution, _RELATIVE_FLOOR * np.abs(self.median))
        return np.asarray(np.maximum(self.iqr, floor) / IQR_PER_SIGMA)


@dataclass(frozen=True, eq=False)
class SiteSpread:
    sites: Ints
    """The sites that have statistics of their own, in order."""
    spread: Spread
    """(sites + 1, tests). The last row is for the dies of every other site."""

    def centre(self, table: Floats, site: Ints) -> None:
        """Take each die's site median off its row of the (dies, tests) table."""
        _centre(table, site_rows(self.sites, site), self.spread.median.astype(np.float32))


def good_rows(wafer: Wafer) -> Indices:
    """The dies that the tester passed and that have any result."""
    good = wafer.passed & ~wafer.aborted
    doubtful = np.flatnonzero(good & np.isnan(wafer.values[:, :1]).all(axis=1))
    good[doubtful] = ~np.isnan(wafer.values[doubtful]).all(axis=1)
    return np.flatnonzero(good)


def spread_of(values: Floats) -> Spread:
    return Spread(*_statistics(values, [np.arange(len(values))])[0])


def spread_by_site(values: Floats, site: Ints, rows: Indices, min_dies: int = MIN_SITE_DIES) -> SiteSpread:
    """Statistics of `rows` on each site that has enough of them, then of all `rows`."""
    grouped = rows[np.argsort(site[rows], kind="stable")]
    sites, starts, counts = np.unique(site[grouped], return_index=True, return_counts=True)
    enough = counts >= min_dies
    own, ends = sites[enough], starts + counts
    parts = _statistics(values, [grouped[start:end] for start, end in zip(starts[enough], ends[enough], strict=True)])
    # Sorting is most of the rules' time, so the whole wafer is sorted only if some test of some site needs it.
    complete = 0 < len(own) == len(sites) and all(part[0].min(initial=MIN_RESULTS) >= MIN_RESULTS for part in parts)
    whole = _pooled(np.array(parts)) if complete else _statistics(values, [rows])[0]
    parts = [np.where(part[0] >= MIN_RESULTS, part, whole) for part in parts]
    return SiteSpread(own, Spread(*np.stack([*parts, whole], axis=1)))


def site_rows(sites: Ints, site: Ints) -> Indices:
    """For each die, its row in a `SiteSpread` of these `sites`."""
    return np.where(np.isin(site, sites), np.searchsorted(sites, site), len(sites))


def _pooled(parts: Doubles) -> Doubles:
    counts = parts[:, :1]
    pooled: Doubles = (parts * counts).sum(axis=0) / counts.sum(axis=0)
    pooled[0] = counts.sum(axis=0)
    return pooled


def _statistics(values: Floats, groups: Sequence[Indices]) -> list[Doubles]:
    """For each group of rows. All groups take their turn at some tests while those are in the cache."""
    columns, outs = np.ascontiguousarray(values.T), [np.full((4, values.shape[1]), np.nan) for _ in groups]
    for start in range(0, len(columns), _TESTS_IN_CACHE):
        some = columns[start : start + _TESTS_IN_CACHE]
        for rows, out in zip(groups, outs, strict=True):
            block = np.empty((len(some), len(rows)), np.float32)
            _gather(some, rows, block)
            block.sort(axis=1)
            _read_sorted(block, out, start)
    return outs


@kernel
def _gather(columns: Floats, rows: Indices, block: Floats) -> None:
    for test in range(len(columns)):
        column, out = columns[test], block[test]
        for die in range(len(rows)):
            out[die] = column[np.uintp(rows[die])]


@vector_kernel
def _read_sorted(block: Floats, out: Doubles, start: int) -> None:
    for test in range(len(block)):
        results, count = block[test], block.shape[1]
        while count and np.isnan(results[count - 1]):
            count -= 1
        out[0, start + test] = count
        if count >= MIN_RESULTS:
            middle, total = results[count // 4 : count - count // 4], 0.0
            for index in range(len(middle)):
                total += middle[index]
            out[1, start + test] = _quantile(results, count, 0.5)
            out[2, start + test] = _quantile(results, count, 0.75) - _quantile(results, count, 0.25)
            out[3, start + test] = total / len(middle)


@kernel
def _quantile(results: Floats, count: int, share: float) -> float:
    place = share * (count - 1)
    below = np.float64(results[int(place)])
    return float(below + (place - int(place)) * (results[int(place) + 1] - below))


@kernel
def _centre(table: Floats, group: Indices, medians: Floats) -> None:
    for die in range(len(table)):
        results, median = table[die], medians[group[die]]
        for test in range(len(results)):
            results[test] -= median[test]
