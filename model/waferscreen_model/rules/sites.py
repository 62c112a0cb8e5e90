"""Finds a test site that is unlike the others: by its results, which the detector centres away, or by its yield."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.quantiles import row_medians
from waferscreen_model.rules.maverick import beyond_chance
from waferscreen_model.wafer import ABSENT, Doubles, Floats, Indices, Ints, Wafer

_MIN_DIES, _MEDIAN_DIES = 12, 41
_MOST_SITES = 256
_MOVED_SIGMAS = 4.0
_FREE_STEPS = 3.5
_USUAL_SPREADS = 4.0
# A new probe card or tester moves every site on a whole stretch of tests, by about as much as sites differed before.
_ADJACENT_TESTS, _CARD_SPREADS, _MOST_CARD_SPREADS = 12, 8.0, 12.0
_YIELD_LEEWAY = 0.02


@dataclass(frozen=True)
class MovedSite:
    test: int
    site: int
    sigmas: float


@dataclass(frozen=True)
class WeakSite:
    site: int
    own_yield: float
    others_yield: float


@dataclass(frozen=True, eq=False)
class SiteOffsets:
    sites: Ints
    offsets: Doubles
    """(sites, tests): each site's median less the median of the other sites', in the test's unit."""

    @classmethod
    def of(cls, wafer: Wafer, rows: Indices, table: Floats) -> Self:
        """`table` has the results of `rows`. Their order does not depend on the input's, if they have coordinates."""
        sites, counts = np.unique(wafer.site[rows], return_counts=True)
        sites = sites[(counts >= _MIN_DIES) & (sites != ABSENT)]
        if not 1 < len(sites) <= _MOST_SITES:
            return cls(sites[:0], np.empty((0, len(wafer.tests))))
        own = [np.flatnonzero(wafer.site[rows] == site) for site in sites]
        if wafer.located.all():
            own = [dies[:: -(-len(dies) // _MEDIAN_DIES)] for dies in own]
        medians = np.column_stack([row_medians(np.ascontiguousarray(table[dies].T)) for dies in own]).clip(-1e37, 1e37)
        # Of many sites, one hardly moves the median of all.
        others = [row_medians(np.delete(medians, at, axis=1)) for at in range(len(sites))] if len(sites) <= 8 else []
        return cls(sites, (medians.T - np.array(others or [row_medians(medians)])).astype(np.float64))


@dataclass(frozen=True, eq=False)
class SiteReference:
    usual: SiteOffsets
    spread: Doubles
    """(tests,): how far the sites of a training wafer lay from each other."""

    @classmethod
    def fit(cls, wafers: Sequence[SiteOffsets]) -> Self:
        site = np.concatenate([wafer.sites for wafer in wafers])
        offsets, sites = np.nan_to_num(np.concatenate([wafer.offsets for wafer in wafers])), np.unique(site)
        usual = np.reshape([offsets[site == one].mean(axis=0) for one in sites], (len(sites), offsets.shape[1]))
        return cls(SiteOffsets(sites, usual), np.sqrt(np.square(offsets).sum(axis=0) / max(len(offsets), 1)))

    def moved(self, found: SiteOffsets, sigma: Doubles, step: Doubles) -> list[MovedSite]:
        """The worst site of each test that has one. `sigma` is the spread within a site."""
        if not len(found.sites):
            return []
        change, known = np.nan_to_num(found.offsets), np.isin(found.sites, self.usual.sites)
        change[known] -= self.usual.offsets[np.searchsorted(self.usual.sites, found.sites[known])]
        sigma = np.maximum(sigma, 1e-37)
        change, spread, moved = change / sigma, self.spread / sigma, []
        limit = np.max(
            [np.full_like(sigma, _MOVED_SIGMAS), _USUAL_SPREADS * spread, _FREE_STEPS * step / sigma], axis=0
        )
        for test in np.flatnonzero(np.abs(change).max(axis=0) > limit):
            site = np.abs(change[:, test]).argmax()
            sides = slice(max(test - _ADJACENT_TESTS, 0), test + 1), slice(test, test + _ADJACENT_TESTS + 1)
            if abs(change[site, test]) > max(_card_change(change[:, near], spread[near]) for near in sides):
                moved.append(MovedSite(int(test), int(found.sites[site]), float(change[site, test])))
        return sorted(moved, key=lambda one: -abs(one.sigmas))


def _card_change(change: Doubles, spread: Doubles) -> float:
    """The most that a change of probe card explains on a stretch of tests, going by its other sites and tests."""
    if len(spread) < 3:
        return 0.0
    return float(min(_CARD_SPREADS * np.nanmedian(np.abs(change)), _MOST_CARD_SPREADS * np.nanmedian(spread)))


def weak_sites(wafer: Wafer, gap: float) -> list[WeakSite]:
    """The sites whose tester yield is over `gap` below the other sites' together, and by more than chance."""
    judged = wafer.has_verdict & (wafer.site != ABSENT)
    sites, index, dies = np.unique(wafer.site[judged], return_inverse=True, return_counts=True)
    if not 1 < len(sites) <= _MOST_SITES:
        return []
    fails = np.bincount(index, ~wafer.passed[judged]).astype(int)
    own, others = fails / dies, (fails.sum() - fails) / (dies.sum() - dies)
    return [
        WeakSite(int(sites[at]), float(1 - own[at]), float(1 - others[at]))
        for at in np.flatnonzero((own - others > gap) & (dies.sum() - dies >= _MIN_DIES))
        if beyond_chance(fails[at], dies[at], others[at] + _YIELD_LEEWAY)
    ]
