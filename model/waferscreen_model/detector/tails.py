"""Judges a value by its own test's tail, because real tests are heavy-tailed and quantized.

A value's rarity is the square of the normal deviate that is as rare. With d = |value - middle|, on the value's side:

    rarity = start_rarity * min(d / start, 1)²                        the body
           + 1.76 / shape * ln(1 + shape * max(d - start, 0) / scale)   a generalized Pareto tail
           + 8 * max(d / edge - 1, 0)                                 far beyond what training saw
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from waferscreen_model.compiled import fast_log, vector_kernel
from waferscreen_model.wafer import Floats, Indices

_SQUARES_PER_NEPER = 1.76  # d(z²) / d(-ln p) of a normal variable, near three sigma
_RARITY_PER_EDGE = 8.0

_SIDE_SHARE = 0.05
_MIN_TAIL_VALUES = 8
_MIN_START = 0.5  # a quantized test may have no spread at all; its rare steps are then judged on this scale
_SHAPES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.1)
# The prior is a normal variable's tail. It is worth this many values for the scale, and costs this much per unit shape.
_PRIOR_VALUES = 5
_PRIOR_SHAPE_COST = 8
_NORMAL_SCALE_PER_START = 0.28


class Tails(NamedTuple):
    """A tuple, so that compiled loops can take it. The first three are (rows,); the rest (rows, 2), upper first."""

    middle: Floats
    start_rarity: Floats
    edge: Floats
    start: Floats
    scale: Floats
    shape: Floats

    @classmethod
    def fit(cls, rows: Floats) -> "Tails":
        """NaN marks a missing value."""
        ordered = np.sort(rows, axis=1)
        count = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1), 1)
        middle = _at(ordered, count[:, None] // 2)
        in_tail = np.minimum(np.maximum((count * _SIDE_SHARE).astype(np.intp), _MIN_TAIL_VALUES), count // 4)
        rank = np.minimum(np.arange(in_tail.max(initial=0) + 1), in_tail[:, None])
        upper, lower = _at(ordered, count[:, None] - 1 - rank) - middle, middle - _at(ordered, rank)  # both descending
        least = np.maximum(0.3 * np.maximum(upper[:, -1], lower[:, -1]), _MIN_START)
        start, scale, shape = np.stack([_fit_side(side, least).T for side in (upper, lower)], axis=-1)
        # Leave out the largest 0.3%, and at least one value: they may be the defects that nobody could label.
        outer = np.minimum(np.maximum(count * 3 // 1000, 1), in_tail)[:, None]
        edge = np.maximum(2.5 * np.maximum(_at(upper, outer), _at(lower, outer))[:, 0], 8 * start.max(axis=1))
        start_rarity = ndtri(np.maximum(in_tail, 0.5) / (count + 1)) ** 2
        terms = middle[:, 0], start_rarity, edge, start, scale, shape
        return cls(*(np.ascontiguousarray(term, np.float32) for term in terms))

    def fits(self, rows: int) -> bool:
        return [term.shape for term in self] == [(rows,)] * 3 + [(rows, 2)] * 3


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


@vector_kernel
def rarity_row(row: Floats, tails: Tails, index: int, out: Floats) -> None:
    one, zero = np.float32(1), np.float32(0)
    middle, start_rarity, per_edge = tails.middle[index], tails.start_rarity[index], one / tails.edge[index]
    start, scale, shape = tails.start[index], tails.scale[index], tails.shape[index]
    per_start_up, per_start_down = one / start[0], one / start[1]
    stretch_up, stretch_down = shape[0] * start[0] / scale[0], shape[1] * start[1] / scale[1]
    gain_up, gain_down = np.float32(_SQUARES_PER_NEPER) / shape[0], np.float32(_SQUARES_PER_NEPER) / shape[1]
    for die in range(len(row)):
        value = row[die] - middle
        up = value > zero
        starts = abs(value) * (per_start_up if up else per_start_down)
        body = starts if starts < one else one
        tail = fast_log(one + (starts - body) * (stretch_up if up else stretch_down))
        beyond = abs(value) * per_edge - one
        far = np.float32(_RARITY_PER_EDGE) * (beyond if beyond > zero else zero)
        out[die] = start_rarity * body * body + tail * (gain_up if up else gain_down) + far


@vector_kernel
def rarity(rows: Floats, tails: Tails) -> Floats:
    out = np.empty_like(rows)
    for index in range(len(rows)):
        rarity_row(rows[index], tails, index, out[index])
    return out


@vector_kernel
def greatest_rarity(rows: Floats, tails: Tails, weights: Floats) -> Floats:
    """(dies,): the largest weighted `rarity` of each column, without the matrix."""
    greatest, current = np.zeros(rows.shape[1], np.float32), np.empty(rows.shape[1], np.float32)
    for index in range(len(rows)):
        rarity_row(rows[index], tails, index, current)
        weight = weights[index]
        for die in range(len(current)):
            value = current[die] * weight
            greatest[die] = value if value > greatest[die] else greatest[die]
    return greatest
