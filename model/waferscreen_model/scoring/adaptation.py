"""Fits the residuals to their own wafer, so that what all of its dies share is held against none of them.

Every fit is bounded or clipped: a few bad dies must not be able to hide themselves or to taint the others.
"""

import numpy as np

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.normalize import Normalized
from waferscreen_model.trend import clip_row, remove_row, subtract_fit
from waferscreen_model.wafer import Floats, Mask

_CURVE_SIGMAS = 4.0  # the curve is flat beyond this
_CURVE_RIDGE = 0.02
_CURVE_CHI_SQUARE = 4.0  # a curve no stronger than this is noise, and a stronger one is shrunk by as much
_MAX_WIDENING = 6.0
_WIDENING_ERRORS = 2.0
# A normal variable whose 95th percentile of magnitude is 1 has this mean magnitude when cut off at `_SPREAD_CUT`.
_SPREAD_CUT, _USUAL_SPREAD = 0.7, 0.375
_MARGINAL_LIMIT = 1.96


def adapt(wafer: Normalized, residuals: Floats, marginals: Floats, noise: Floats, limits: Floats) -> Floats:
    """Changes both matrices in place. Returns the factor by which each test's residuals were narrowed.

    1. They are detrended again: dies too mildly bad to be left out of the first fit can still shift a tight relation
       between tests by many times its noise.
    2. Few tests are straight functions of the others, so a lot that sits elsewhere on a test's curve has another slope.
    3. A test that is noisier on the whole wafer, as with a dirty probe, is judged by that noise; never a quieter one.
    """
    trend, narrowing = wafer.trend, np.ones(len(residuals), np.float32)
    if len(trend.basis):
        fit = (trend.basis, trend.projector, trend.inflation, wafer.trend_coefficients)
        _adapt(residuals, marginals, wafer.sigmas, wafer.missing, noise, limits, fit, narrowing)
    return narrowing


@vector_kernel
def _adapt(
    residuals: Floats,
    marginals: Floats,
    sigmas: Floats,
    missing: Mask,
    noise: Floats,
    limits: Floats,
    fit: tuple[Floats, Floats, Floats, Floats],
    narrowing: Floats,
) -> None:
    basis, projector, inflation, coefficients = fit
    dies = residuals.shape[1]
    line, bend, pull = np.empty(dies, np.float32), np.empty(dies, np.float32), np.empty(dies, np.float32)
    unused = np.zeros(len(basis), np.float32)
    for test in range(len(residuals)):
        row, gaps, limit = residuals[test], missing[test], limits[test]
        _curve_terms(sigmas[test], row, noise[test], gaps, basis, coefficients[test], line, bend)
        remove_row(row, gaps, limit, basis, projector, unused, pull)
        _remove_curve(row, gaps, limit, line, bend, basis, projector, unused, pull)
        present = dies - np.count_nonzero(gaps)
        narrowing[test] = _widening(row, present, limit)
        gain = np.float32(1) / narrowing[test]
        for die in range(dies):
            row[die] *= inflation[die] * gain
        wider = _widening(marginals[test], dies, np.float32(_MARGINAL_LIMIT))
        if wider > 1:
            marginals[test] /= wider


@vector_kernel
def _curve_terms(
    own: Floats,
    residual: Floats,
    noise: np.float32,
    gaps: Mask,
    basis: Floats,
    trend: Floats,
    line: Floats,
    bend: Floats,
) -> None:
    """`line` gets the prediction, and `bend` the square of the prediction with the trend put back."""
    for die in range(len(own)):
        bend[die] = own[die] - residual[die] * noise
    clip_row(bend, np.float32(_CURVE_SIGMAS), line)
    for term in range(len(basis)):
        shape, coefficient = basis[term], trend[term]
        for die in range(len(own)):
            bend[die] += coefficient * shape[die]
    for die in range(len(own)):
        square = bend[die] * bend[die]
        square = square if square < np.float32(_CURVE_SIGMAS**2) else np.float32(_CURVE_SIGMAS**2)
        bend[die] = np.float32(0) if gaps[die] else square


@vector_kernel
def _remove_curve(
    row: Floats,
    gaps: Mask,
    limit: np.float32,
    line: Floats,
    bend: Floats,
    basis: Floats,
    projector: Floats,
    unused: Floats,
    pull: Floats,
) -> None:
    subtract_fit(bend, bend, basis, projector, unused)
    dies = len(row)
    line_line, line_bend, bend_bend = np.float32(0), np.float32(0), np.float32(0)
    for die in range(dies):
        bend[die] = np.float32(0) if gaps[die] else bend[die]
        line_line += line[die] * line[die]
        line_bend += line[die] * bend[die]
        bend_bend += bend[die] * bend[die]
    a, b, c = line_line + _CURVE_RIDGE * dies, float(line_bend), bend_bend + _CURVE_RIDGE * dies
    shrink = 0.0
    for attempt in range(2):  # clipping makes the first step fall short
        clip_row(row, limit, pull)
        on_line, on_bend, energy = np.float32(0), np.float32(0), np.float32(1e-9)
        for die in range(dies):
            on_line += pull[die] * line[die]
            on_bend += pull[die] * bend[die]
            energy += pull[die] * pull[die]
        slope, curvature = (c * on_line - b * on_bend) / (a * c - b * b), (a * on_bend - b * on_line) / (a * c - b * b)
        if attempt == 0:
            chi_square = (slope * on_line + curvature * on_bend) / energy * dies
            if chi_square <= _CURVE_CHI_SQUARE:
                return
            shrink = 1 - _CURVE_CHI_SQUARE / chi_square
        step_line, step_bend = np.float32(shrink * slope), np.float32(shrink * curvature)
        for die in range(dies):
            row[die] -= step_line * line[die] + step_bend * bend[die]


@vector_kernel
def _widening(row: Floats, present: int, limit: np.float32) -> np.float32:
    """How many times wider than usual the bulk of the row is, less what chance allows; at least 1."""
    chance, factor = 1 + _WIDENING_ERRORS / np.sqrt(present + 1e-9), 1.0
    for _ in range(8):
        cut, total = np.float32(_SPREAD_CUT * limit * factor), np.float32(0)
        for die in range(len(row)):
            size = abs(row[die])
            total += size if size < cut else cut
        excess = total / (max(present, 1) * _USUAL_SPREAD * limit * factor)
        if excess < 1.01:
            break
        factor = min(factor * excess**1.3, _MAX_WIDENING)
    return np.float32(max(factor / chance, 1.0))
