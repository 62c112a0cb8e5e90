"""Fits each row's two generalized Pareto tails."""

import numpy as np
from scipy.special import ndtri, softmax

from waferscreen_model.detector.tails import Tails
from waferscreen_model.wafer import Floats, Indices

_SIDE_SHARE = 0.05
_MIN_TAIL_VALUES = 8
_MIN_START = 0.5  # a quantized test may have no spread at all; its rare steps are then judged on this scale
_SHAPES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.1)
# The prior is a normal variable's tail. It is worth this many values for the scale, and costs this much per unit shape.
_PRIOR_VALUES = 5
_PRIOR_SHAPE_COST = 8
_NORMAL_SCALE_PER_START = 0.28


def fit_tails(rows: Floats) -> Tails:
    """NaN marks a missing value."""
    ordered = np.sort(rows, axis=1)
    count = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1), 1)
    middle = _at(ordered, count[:, None] // 2)
    in_tail = np.minimum(np.maximum((count * _SIDE_SHARE).astype(np.intp), _MIN_TAIL_VALUES), count // 4)
    rank = np.minimum(np.arange(in_tail.max() + 1), in_tail[:, None])
    upper, lower = _at(ordered, count[:, None] - 1 - rank) - middle, middle - _at(ordered, rank)  # both descending
    least = np.maximum(0.3 * np.maximum(upper[:, -1], lower[:, -1]), _MIN_START)
    sides = np.stack([_fit_side(side, least) for side in (upper, lower)], axis=-1)  # (rows, 3, 2)
    # Leave out the largest 0.3%, and at least one value: they may be the defects that nobody could label.
    outer = np.minimum(np.maximum(count * 3 // 1000, 1), in_tail)[:, None]
    edge = np.maximum(2.5 * np.maximum(_at(upper, outer), _at(lower, outer))[:, 0], 8 * sides[:, 0].max(axis=1))
    start_rarity = ndtri(np.maximum(in_tail, 0.5) / (count + 1)) ** 2
    return np.column_stack((middle, start_rarity, edge, sides.reshape(len(rows), -1))).astype(np.float32)


def _at(ordered: Floats, ranks: Indices) -> Floats:
    return np.nan_to_num(np.take_along_axis(ordered, ranks, axis=1))


def _fit_side(descending: Floats, least: Floats) -> Floats:
    """(rows, 3): start, scale and shape, averaged over a grid of shapes by their posterior."""
    start = np.maximum(descending[:, -1], least)
    excess = np.maximum(descending - start[:, None], 0)
    prior, count = _NORMAL_SCALE_PER_START * start, np.count_nonzero(excess, axis=1).astype(np.float32)
    scales, evidence = [], []
    scale = prior + excess[:, excess.shape[1] // 2]
    for shape in _SHAPES:
        for _ in range(3):  # a fixed point of the likelihood's equation for the scale
            pull = (excess / (1 + (shape / scale)[:, None] * excess)).sum(axis=1)
            scale = ((1 + shape) * pull + _PRIOR_VALUES * prior) / (count + _PRIOR_VALUES)
        misfit = (1 + 1 / shape) * np.log1p((shape / scale)[:, None] * excess).sum(axis=1)
        scales.append(scale)
        evidence.append(-count * np.log(scale) - misfit - _PRIOR_SHAPE_COST * shape)
    posterior = softmax(np.array(evidence), axis=0)
    return np.column_stack((start, (posterior * scales).sum(axis=0), np.array(_SHAPES) @ posterior))
