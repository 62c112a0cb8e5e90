"""Judges a value by its own test's tail, because real tests are heavy-tailed and quantized.

A value's rarity is the square of the normal deviate that is as rare. Up to the tail's start it grows with the value's
square; past it, it follows a generalized Pareto tail.
"""

import numpy as np

from waferscreen_model.compiled import fast_log, vector_kernel
from waferscreen_model.wafer import Floats

Tails = Floats
"""(rows, TERMS): the middle; the rarity at which the tails start; the edge; then then the upper and lower start, scale
and shape. The edge is far beyond what training saw: past it rarity grows fast, however heavy the tail.
"""
TERMS = 9

_SQUARES_PER_NEPER = 1.76  # d(z²) / d(-ln p) of a normal variable, near three sigma
_RARITY_PER_EDGE = 8.0


@vector_kernel
def rarity_row(row: Floats, terms: Floats, out: Floats) -> None:
    one, zero = np.float32(1), np.float32(0)
    middle, start_rarity, per_edge = terms[0], terms[1], one / terms[2]
    per_start_up, per_start_down = one / terms[3], one / terms[4]
    stretch_up, stretch_down = terms[7] * terms[3] / terms[5], terms[8] * terms[4] / terms[6]
    gain_up, gain_down = np.float32(_SQUARES_PER_NEPER) / terms[7], np.float32(_SQUARES_PER_NEPER) / terms[8]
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
        rarity_row(rows[index], tails[index], out[index])
    return out


@vector_kernel
def greatest_rarity(rows: Floats, tails: Tails) -> Floats:
    """(dies,): the largest `rarity` of each column, without the matrix."""
    greatest, current = np.zeros(rows.shape[1], np.float32), np.empty(rows.shape[1], np.float32)
    for index in range(len(rows)):
        rarity_row(rows[index], tails[index], current)
        for die in range(len(current)):
            greatest[die] = current[die] if current[die] > greatest[die] else greatest[die]
    return greatest
