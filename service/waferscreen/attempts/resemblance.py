"""Whether a retest is of the same silicon as the test before it."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.wafer import Doubles, Indices, Wafer

LEAST_RESEMBLANCE = 0.75
"""Halfway between another wafer's and a perfect retest's."""

# From this many dies on, another wafer is over three standard errors short of the least resemblance.
_LEAST_DIES = 20
_MOST_DIES, _MOST_TESTS = 500, 500
_PEERS = np.array([-2, -1, 1, 2])
_CAP_SIGMAS = 3  # so that the one test that a defect or a poor contact moved does not decide


@dataclass(frozen=True)
class Resemblance:
    dies: int
    share: float
    """How often a retest is nearer to its own die's earlier results than to a neighbour's: 0.5 for another wafer."""


def resemblance(rows: Wafer, before: Indices, after: Indices) -> Resemblance | None:
    """`before` and `after` have a row for each die. None if too few dies passed in two different rows.

    The neighbours are on the same site, since position and site make dies alike on any two wafers.
    """
    measured = rows.passed & ~np.isnan(rows.values).all(axis=1)
    dies = np.flatnonzero(measured[before])
    dies = dies[np.lexsort([ids[before[dies]] for ids in (rows.die_x, rows.die_y, rows.site)])]
    places = np.flatnonzero(((after != before) & measured[after])[dies])
    if len(places) < _LEAST_DIES:
        return None
    chosen, tests = _spread(places, _MOST_DIES), _spread(np.argsort(rows.tests), _MOST_TESTS)

    def results(of: Indices, at: Indices) -> Doubles:
        return np.asarray(rows.values[np.ix_(of[dies[at % len(dies)]], tests)], np.float64)

    own, retest = results(before, chosen), results(after, chosen)
    retest -= _medians(retest - own)  # Another tester or another day may shift a test as a whole.
    sigma = _medians(np.abs(own - results(before, chosen + 1)))
    sigma[sigma == 0] = np.nan
    nearer = []
    for step in _PEERS:
        peer = results(before, chosen + step)
        to_own, to_peer = (np.minimum(np.abs(retest - first) / sigma, _CAP_SIGMAS) for first in (own, peer))
        nearer.append(np.sign(np.nansum(to_peer - to_own, axis=1)))
    signs = np.concatenate(nearer)
    return Resemblance(len(places), float((signs[signs != 0] > 0).mean())) if signs.any() else None


def _spread(items: Indices, most: int) -> Indices:
    return items[:: -(-len(items) // most)]


def _medians(values: Doubles) -> Doubles:
    """By test, and NaN for one with no results."""
    middle = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0) // 2
    return np.asarray(np.sort(values, axis=0)[middle, np.arange(values.shape[1])])
