"""Fits the residuals to their own wafer, so that what all of its dies share is held against none of them.

Every fit is bounded or clipped: a few bad dies must not be able to hide themselves or to taint the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.detector.regression import Regression
from waferscreen_model.detector.trend import add_terms, clip_row, remove_row, subtract_fit
from waferscreen_model.quantiles import row_quantiles
from waferscreen_model.wafer import Floats, Mask

FREE_STEPS = 3.5
"""Within this many instrument steps a result is no more than ordinary: three, and half a step for rounding."""

_FACTORS, _FACTOR_SIGMAS, _MIN_FACTOR_DIES = 8, 3.0, 250
_CURVE_SIGMAS = 5.0  # the curve is flat beyond this
_BENT_SHARE = 0.01
_CURVE_RIDGE = 0.02
_CURVE_CHI_SQUARE = 4.0  # a curve no stronger than this is noise, and a stronger one is shrunk by as much
_NOISE_RANGE = (0.6, 3.0)
_MAX_WIDENING = 6.0
_MAX_TAIL_WIDENING = 2.0
_WIDENING_ERRORS = 2.0
# A normal variable whose 95th percentile of magnitude is 1 has this mean magnitude when cut off at `_SPREAD_CUT`.
_SPREAD_CUT, _USUAL_SPREAD = 0.7, 0.375
_NORMAL_LIMIT = 1.96
_MIN_LIMIT = 0.3
_LIMIT_DIES = 8000
_SIZE_CUT = 1.3  # in limits: larger residuals count as this large when noise is fitted against level
_CUT_SHORTFALL = 1.1  # and this makes up for the slope that the cut takes away
_LEAST_SIZE = 0.02  # keeps a test with no noise from a division by zero


@dataclass(frozen=True, eq=False)
class Limits:
    """How large each test's residuals and results ordinarily get: the 95th percentile of their magnitudes.

    A die beyond the limit pulls no harder on a fit than one at it.
    """

    residuals: Floats
    marginals: Floats

    @classmethod
    def fit(cls, residuals: Floats, marginals: Floats, missing: Mask) -> Self:
        some = np.s_[:, :: -(-missing.shape[1] // _LIMIT_DIES)]
        sizes = (np.where(missing[some], np.float32(np.nan), np.abs(rows[some])) for rows in (residuals, marginals))
        return cls(*(np.fmax(row_quantiles(size, 0.95)[0], np.float32(_MIN_LIMIT)) for size in sizes))


@dataclass(frozen=True, eq=False)
class Adapted:
    residuals: Floats
    """(tests, dies), each in units of its own noise on this wafer."""
    residual_widening: Floats
    marginal_widening: Floats
    """(tests,): how many times noisier than in training the whole wafer is; at least 1."""


def adapt(
    wafer: Normalized,
    residuals_of: Callable[[Normalized], Floats],
    regression: Regression,
    limits: Limits,
    contact: Mask,
) -> Adapted:
    """Changes the wafer's matrices to match the residuals.

    1. Residuals are detrended again: dies too mildly bad to be left out of the first fit can still shift a tight
       relation between tests by many times its noise. On a mapped wafer the trend takes in the leading factors, to
       which a test's response differs from lot to lot.
    2. Few tests are straight functions of the others, so a lot that sits elsewhere on a test's curve has another slope.
       If many tests were bent, they bent each other's predictions too, so those are made once more.
    3. Many tests, leakages above all, are noisier where they read higher.
    4. A test that is noisier on the whole wafer, as with a dirty probe, is judged by that noise; never a quieter one.
    5. A contact test is judged by this wafer's own tail: a fouled needle adds resistance to only some touchdowns.
    6. Up to three instrument steps are no evidence, however rarely the test moves.
    """
    residuals, noise = residuals_of(wafer), regression.noise
    residual_widening, marginal_widening = np.ones((2, len(noise)), np.float32)
    if not wafer.by_reference:
        leading = regression.projection[:, : _FACTORS if wafer.dies.located.sum() >= _MIN_FACTOR_DIES else 0]
        trend = wafer.trend.extended(np.clip(leading.T @ wafer.bounded, -_FACTOR_SIGMAS, _FACTOR_SIGMAS))
        fit = (trend.basis, trend.projector, wafer.trend_coefficients, trend.trusted)
        arrays = (wafer.sigmas, wafer.bounded, wafer.missing, noise, limits.residuals, fit)
        if _straighten(residuals, *arrays) > _BENT_SHARE + _CURVE_CHI_SQUARE / len(wafer.dies):
            del residuals
            residuals = residuals_of(wafer)
            _straighten(residuals, *arrays)
        residual_widening, marginal_widening = _rescale(residuals, *arrays, trend.inflation)
        _widen_tails(residuals, residual_widening, limits.residuals, contact)
        _widen_tails(wafer.bounded, marginal_widening, limits.marginals, contact, wafer.sigmas)
    free: Floats = np.multiply(wafer.step_sigmas, FREE_STEPS)
    forgive_steps(residuals, np.divide(free, noise * residual_widening), limits.residuals)
    forgive_steps(wafer.bounded, free / marginal_widening, limits.marginals)
    return Adapted(residuals, residual_widening, marginal_widening)


def _widen_tails(rows: Floats, widening: Floats, limits: Floats, tests: Mask, unclipped: Floats | None = None) -> None:
    """Narrows the rows of `tests` until as few values pass the limit as in training, and notes by how much."""
    sizes = np.abs(rows[tests] if unclipped is None else unclipped[tests] / widening[tests, None])
    allowed = limits[tests] * np.float32(1 + _WIDENING_ERRORS / np.sqrt(rows.shape[1]))
    wide = (sizes > allowed[:, None]).sum(axis=1, dtype=np.int32) >= 0.05 * rows.shape[1]  # the others need no sort
    factor = np.clip(row_quantiles(sizes[wide], 0.95)[0] / allowed[wide], 1, _MAX_TAIL_WIDENING)
    rows[np.flatnonzero(tests)[wide]] /= factor[:, None]
    widening[np.flatnonzero(tests)[wide]] *= factor


@vector_kernel
def forgive_steps(rows: Floats, free: Floats, limits: Floats) -> None:
    """Values nearer zero than their row's `free` are cut off at its limit."""
    for test in range(len(rows)):
        row, zone, limit = rows[test], free[test], limits[test]
        for die in range(len(row) if zone > limit else 0):
            value = row[die]
            cut = limit if value > limit else (-limit if value < -limit else value)
            row[die] = cut if abs(value) < zone else value


@vector_kernel
def _straighten(
    residuals: Floats,
    sigmas: Floats,
    bounded: Floats,
    missing: Mask,
    noise: Floats,
    limits: Floats,
    fit: tuple[Floats, Floats, Floats, Mask],
) -> float:
    """Takes trend and curve off all three matrices. Returns the mean share of a residual's variance that was curve."""
    basis, projector, coefficients, trusted = fit
    dies, bent = residuals.shape[1], 0.0
    line, bend, pull = np.empty(dies, np.float32), np.empty(dies, np.float32), np.empty(dies, np.float32)
    before, unused = np.empty(dies, np.float32), np.zeros(len(basis), np.float32)
    for test in range(len(residuals)):
        row, own, cut, gaps, limit = residuals[test], sigmas[test], bounded[test], missing[test], limits[test]
        for die in range(dies):
            before[die] = row[die]
        _predictions(own, row, noise[test], basis, coefficients[test], line, bend)
        for die in range(dies):
            bend[die] = np.float32(0) if gaps[die] else bend[die] * bend[die]
        remove_row(row, gaps, limit, basis, projector, unused, pull)
        bent += _remove_curve(row, gaps, trusted, limit, line, bend, basis, projector, unused, pull)
        for die in range(dies):
            step = (row[die] - before[die]) * noise[test]
            own[die] += step
            cut[die] += step
    return bent / len(residuals)


@vector_kernel
def _rescale(
    residuals: Floats,
    sigmas: Floats,
    marginals: Floats,
    missing: Mask,
    noise: Floats,
    limits: Floats,
    fit: tuple[Floats, Floats, Floats, Mask],
    inflation: Floats,
) -> tuple[Floats, Floats]:
    """Divides residuals and marginals by their noise on this wafer. Returns how much wider than usual each was."""
    basis, _, coefficients, trusted = fit
    tests, dies = residuals.shape
    residual_widening, marginal_widening = np.empty(tests, np.float32), np.empty(tests, np.float32)
    line, level = np.empty(dies, np.float32), np.empty(dies, np.float32)
    for test in range(len(residuals)):
        row, gaps, limit = residuals[test], missing[test], limits[test]
        _predictions(sigmas[test], row, noise[test], basis, coefficients[test], line, level)
        _level_noise(row, level, gaps, trusted, limit)
        present = dies
        for die in range(dies):
            present -= gaps[die]
        residual_widening[test] = _widening(row, present, limit)
        gain = np.float32(1) / residual_widening[test]
        for die in range(dies):
            row[die] *= inflation[die] * gain
        marginal_widening[test] = _widening(marginals[test], dies, np.float32(_NORMAL_LIMIT))
        for die in range(dies if marginal_widening[test] > 1 else 0):
            marginals[test, die] /= marginal_widening[test]
    return residual_widening, marginal_widening


@vector_kernel
def _predictions(
    own: Floats, residual: Floats, noise: np.float32, basis: Floats, trend: Floats, line: Floats, level: Floats
) -> None:
    """`line` gets each die's prediction, and `level` the same with the trend put back."""
    for die in range(len(own)):
        level[die] = own[die] - residual[die] * noise
    clip_row(level, np.float32(_CURVE_SIGMAS), line)
    add_terms(level, trend, basis)
    limit = np.float32(_CURVE_SIGMAS)
    for die in range(len(own)):
        level[die] = limit if level[die] > limit else (-limit if level[die] < -limit else level[die])


@vector_kernel
def _level_noise(row: Floats, level: Floats, gaps: Mask, trusted: Mask, limit: np.float32) -> None:
    """Divides the row by a straight line fitted to its size against the level."""
    count = sizes = levels = size_size = size_level = level_level = np.float32(0)
    cut = np.float32(_SIZE_CUT) * limit
    for die in range(len(row)):
        weight = np.float32(trusted[die] & ~gaps[die])
        size, place = weight * (abs(row[die]) if abs(row[die]) < cut else cut), weight * level[die]
        count += weight
        sizes += size
        levels += place
        size_size += size * size
        size_level += size * place
        level_level += place * place
    dies = count + np.float32(1e-6)
    together = size_level - sizes * levels / dies
    slope = together / (level_level - levels * levels / dies + _CURVE_RIDGE * dies)
    chi_square = slope * together / (size_size - sizes * sizes / dies + 1e-3 * dies) * dies
    if chi_square > _CURVE_CHI_SQUARE:
        shrink, mean_size = 1 - _CURVE_CHI_SQUARE / chi_square, sizes / dies + _LEAST_SIZE
        growth = np.float32(_CUT_SHORTFALL * shrink * slope / mean_size)
        middle, least, most = levels / dies, np.float32(_NOISE_RANGE[0]), np.float32(_NOISE_RANGE[1])
        for die in range(len(row)):
            factor = np.float32(1) + growth * (level[die] - middle)
            row[die] /= least if factor < least else (most if factor > most else factor)


@vector_kernel
def _remove_curve(
    row: Floats,
    gaps: Mask,
    trusted: Mask,
    limit: np.float32,
    line: Floats,
    bend: Floats,
    basis: Floats,
    projector: Floats,
    unused: Floats,
    pull: Floats,
) -> float:
    """Returns the share of the row's variance that the curve explained."""
    subtract_fit(bend, bend, basis, projector, unused)
    dies = len(row)
    line_line, line_bend, bend_bend = np.float32(0), np.float32(0), np.float32(0)
    for die in range(dies):
        bend[die] = np.float32(0) if gaps[die] else bend[die]
        weight = np.float32(trusted[die])
        line_line += weight * line[die] * line[die]
        line_bend += weight * line[die] * bend[die]
        bend_bend += weight * bend[die] * bend[die]
    a, b, c = line_line + _CURVE_RIDGE * dies, float(line_bend), bend_bend + _CURVE_RIDGE * dies
    shrink = chi_square = 0.0
    for attempt in range(2):  # clipping makes the first step fall short
        clip_row(row, limit, pull)
        on_line, on_bend, energy = np.float32(0), np.float32(0), np.float32(1e-9)
        for die in range(dies):
            value = np.float32(trusted[die]) * pull[die]
            on_line += value * line[die]
            on_bend += value * bend[die]
            energy += value * value
        slope, curvature = (c * on_line - b * on_bend) / (a * c - b * b), (a * on_bend - b * on_line) / (a * c - b * b)
        if attempt == 0:
            chi_square = float((slope * on_line + curvature * on_bend) / energy * dies)
            if chi_square <= _CURVE_CHI_SQUARE:
                break
            shrink = 1 - _CURVE_CHI_SQUARE / chi_square
        step_line, step_bend = np.float32(shrink * slope), np.float32(shrink * curvature)
        for die in range(dies):
            row[die] -= step_line * line[die] + step_bend * bend[die]
    return chi_square / dies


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
        factor = min(factor * float(excess) ** 1.3, _MAX_WIDENING)
    return np.float32(max(factor / chance, 1.0))
