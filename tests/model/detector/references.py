"""Plain NumPy versions of the compiled steps that several stages' tests need."""

import numpy as np


def detrended(row, gaps, limit, trend):
    """Least squares in which a value beyond the limit pulls as one at it, repeated until little is left to fit."""
    row = row.astype(float)
    for _ in range(8):
        width = next(width for width in limit * 3.0 ** np.arange(30) if np.mean(np.abs(row) > width) <= 0.4)
        step, unfitted = trend.projector @ row.clip(-width, width), np.mean(np.abs(row) > limit) + gaps.mean()
        row = np.where(gaps, 0, row - step @ trend.basis)
        if np.abs(step).max() * unfitted <= 0.004 * limit:
            break
    return row


def rarity(rows, tails):
    away = rows - tails.middle[:, None]
    start, scale, shape = (
        np.where(away > 0, term[:, :1], term[:, 1:]) for term in (tails.start, tails.scale, tails.shape)
    )
    body = tails.start_rarity[:, None] * np.minimum(np.abs(away) / start, 1) ** 2
    tail = 1.76 / shape * np.log1p(shape * np.maximum(np.abs(away) - start, 0) / scale)
    return body + tail + 8 * np.maximum(np.abs(away) / tails.edge[:, None] - 1, 0)
