"""Where a product's dies lie, as far as its training wafers show."""

import numpy as np

from waferscreen_model.wafer import Indices, Wafer

Outline = tuple[tuple[int, int, int], ...]
"""For each row of dies: its y, its lowest x and its highest x."""


def row_ends(outline: Outline) -> Indices:
    """(2, dies): the x and y of the dies at both ends of each row."""
    y, first, last = np.array(outline, np.intp).reshape(-1, 3).T
    return np.array([[*first, *last], [*y, *y]], np.intp)


def including(outline: Outline, wafer: Wafer) -> Outline:
    located = wafer.located
    x, y = np.hstack([row_ends(outline), [wafer.die_x[located], wafer.die_y[located]]])
    order = np.lexsort((x, y))
    rows, starts, counts = np.unique(y[order], return_index=True, return_counts=True)
    return tuple(zip(rows.tolist(), x[order[starts]].tolist(), x[order[starts + counts - 1]].tolist(), strict=True))
