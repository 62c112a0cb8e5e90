"""Quantiles of many rows at once, where rows have gaps."""

import numpy as np

from waferscreen_model.wafer import Floats


def row_quantiles(rows: Floats, *shares: float) -> Floats:
    """(shares, rows): quantiles of each row's numbers, or NaN for a row with none.

    Each is one of the row's own values, on the side nearer the middle, so that even among few dies the most extreme
    one is left out. One sort of the matrix does it, where `np.nanquantile` loops over the rows in Python.
    """
    if not rows.shape[1]:
        return np.full((len(shares), len(rows)), np.nan, np.float32)
    ordered = np.sort(rows, axis=1)
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0)
    ranks = [(np.ceil if share <= 0.5 else np.floor)(last * share).astype(np.intp) for share in shares]
    return np.asarray(ordered[np.arange(len(rows)), ranks])


def row_medians(rows: Floats) -> Floats:
    return np.asarray(row_quantiles(rows, 0.5)[0])
