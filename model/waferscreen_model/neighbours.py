"""Which dies lie next to which."""

import numpy as np
from scipy.spatial import KDTree

from waferscreen_model.wafer import Indices, Ints


def nearest(die_x: Ints, die_y: Ints, count: int) -> Indices:
    """(dies, count) rows of each die's nearest other dies, nearest first; fewer columns if there are too few dies.

    Distances are in die pitches, so sampled probing has neighbours too. Ties fall the same way in any row order.
    """
    count = min(count, len(die_x) - 1)
    if count < 1:
        return np.empty((len(die_x), 0), np.intp)
    order = np.lexsort((die_x, die_y))
    points = np.column_stack((die_x[order], die_y[order])).astype(np.float64)
    found = KDTree(points).query(points, range(2, count + 2))[1]
    neighbours = np.empty_like(found, dtype=np.intp)
    neighbours[order] = order[found]
    return neighbours
