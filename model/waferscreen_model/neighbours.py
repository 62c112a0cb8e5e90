"""Which dies lie next to which."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from waferscreen_model.wafer import Indices, Ints, Mask

_WHOLE_RINGS = (4, 8, 12)
_STEPS = np.array([-1, 1, 0, 0, -1, 1, -1, 1, -2, 2, 0, 0]) + (np.array([0, 0, -1, 1, -1, -1, 1, 1, 0, 0, -2, 2]) << 32)


def nearest(die_x: Ints, die_y: Ints, count: int) -> Indices:
    """(dies, count) rows of each die's nearest other dies, nearest first; fewer columns if there are too few dies.

    Distances are in die pitches, so sampled probing has neighbours too. Ties fall the same way in any row order.
    """
    count = min(count, len(die_x) - 1)
    if count < 1:
        return np.empty((len(die_x), 0), np.intp)
    order = np.lexsort((die_x, die_y))
    points = np.column_stack((die_x[order], die_y[order])).astype(np.float64)
    found, gapped = _on_the_grid(die_x[order] + (die_y[order].astype(np.int64) << 32), count)
    found[gapped] = KDTree(points).query(points[gapped], range(2, count + 2))[1]
    neighbours = np.empty_like(found)
    neighbours[order] = order[found]
    return neighbours


def _on_the_grid(places: NDArray[np.int64], count: int) -> tuple[Indices, Mask]:
    """Most dies have whole rings around them, which are quicker to look up than to search for. Also which do not."""
    if count not in _WHOLE_RINGS or not np.diff(places).all():
        return np.empty((len(places), count), np.intp), np.ones(len(places), np.bool_)
    wanted = places + _STEPS[:count, None]
    found = np.searchsorted(places, wanted).clip(max=len(places) - 1)
    return found.T.copy(), np.asarray((places[found] != wanted).any(axis=0))
