"""Nearest-neighbour residual: a result against the median of the passing dies around it."""

import numpy as np

from waferscreen_model.compiled import kernel
from waferscreen_model.neighbours import nearest
from waferscreen_model.rules.pat import NO_TEST, PatLimits, Sigmas, transposed
from waferscreen_model.rules.spread import MIN_RESULTS, spread_of
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints

NEIGHBOURS = 8
_SAMPLE_DIES = 512


def nnr_worst_tests(centred: Floats, die_x: Ints, die_y: Ints, resolution: Doubles, sigmas: Sigmas) -> Indices:
    """For each die, the test whose residual is farthest outside its robust limits, or NO_TEST.

    `centred` is row-major, less each site's median, and in map order, so the dies that set the limits cover the wafer.
    """
    if len(centred) < MIN_RESULTS:
        return np.full(len(centred), NO_TEST, np.intp)
    residuals = neighbour_residuals(centred, die_x, die_y)
    count = min(len(centred), _SAMPLE_DIES)
    sample = residuals[np.arange(count) * len(centred) // count]
    spread = spread_of(transposed(sample, np.arange(sample.shape[1])).T)
    limits = PatLimits.around(np.empty(0, np.int32), spread.median[None], spread.sigma(resolution)[None], sigmas)
    return limits.worst_tests(residuals, np.zeros(len(centred), np.int32))


def neighbour_residuals(centred: Floats, die_x: Ints, die_y: Ints) -> Floats:
    residuals = np.empty_like(centred)
    _subtract_neighbours(centred, nearest(die_x, die_y, NEIGHBOURS), residuals)
    return residuals


@kernel
def _known(value: np.float32) -> np.float32:
    """A neighbour without a result stands at its site's median."""
    return value if value == value else np.float32(0)


@kernel
def _order(a: np.float32, b: np.float32) -> tuple[np.float32, np.float32]:
    return a if a < b else b, a if a > b else b


@kernel
def _sort_four(a: np.float32, b: np.float32, c: np.float32, d: np.float32) -> tuple[np.float32, ...]:
    a, b = _order(_known(a), _known(b))
    c, d = _order(_known(c), _known(d))
    a, c = _order(a, c)
    b, d = _order(b, d)
    b, c = _order(b, c)
    return a, b, c, d


@kernel
def _subtract_neighbours(table: Floats, neighbours: Indices, residuals: Floats) -> None:
    """The median of eight is found by a sorting network, which has no branches and so takes many tests at once."""
    for die in range(len(table)):
        near, own, out = neighbours[die], table[die], residuals[die]
        p, q, r, s = table[near[0]], table[near[1]], table[near[2]], table[near[3]]
        t, u, v, w = table[near[4]], table[near[5]], table[near[6]], table[near[7]]
        for test in range(len(own)):
            a, b, c, d = _sort_four(p[test], q[test], r[test], s[test])
            h, g, f, e = _sort_four(t[test], u[test], v[test], w[test])
            # Pairing one sorted four with the other reversed splits the eight into the lower and the upper half.
            (a, e), (b, f), (c, g), (d, h) = _order(a, e), _order(b, f), _order(c, g), _order(d, h)
            fourth = _order(_order(a, b)[1], _order(c, d)[1])[1]
            fifth = _order(_order(e, f)[0], _order(g, h)[0])[0]
            out[test] = own[test] - (fourth + fifth) * np.float32(0.5)
