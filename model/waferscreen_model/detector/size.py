"""How far out a die's results are, whether or not that is rare.

A real defect raises many related tests at once, so they predict one another and leave no residual. And it lands on
tests whose training tails are made of the same defects, so a fitted tail calls it ordinary. Its size gives it away.
So here nothing is clipped, logged or whitened, and the unit is one that a few percent of bad dies cannot stretch:

    size = (result - the wafer's trend) / the 95th percentile of that distance among the training dies

A size of 1 is about two sigmas of a normal test.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.compiled import fast_exp, fast_log, vector_kernel
from waferscreen_model.detector.adaptation import FREE_STEPS
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.detector.scaling import Scaling
from waferscreen_model.quantiles import row_quantiles
from waferscreen_model.wafer import Floats, Mask

GROSS_SIZE = 8.0
"""A die with a result this far out is a gross outlier: about 16 sigmas of a normal test."""

LEAST_UNIT_STEPS = 2
"""So a quantized test, whose sigma can be no less than a step, is gross from 16 steps."""

SOFTENING = 3.0
"""The networks see SOFTENING * asinh(size / SOFTENING), so that one wild test does not drown many raised ones."""

_LARGEST_SIZE = 1e6
_UNIT_DIES = 8000


@dataclass(frozen=True, eq=False)
class Sized:
    softened: Floats
    """(tests, dies): the size encoder's input, in which contact tests count for less."""
    energy: Floats
    """(dies,): the sum of its squares."""
    gross: Mask


@dataclass(frozen=True, eq=False)
class Sizes:
    unit: Floats
    """(tests,): what counts as a size of 1, in sigmas; never less than LEAST_UNIT_STEPS."""
    ordinary: Floats
    """The most, as a size, that up to three instrument steps count for: 0 on a test that hardly ever moves."""

    @classmethod
    def fit(cls, wafers: Sequence[tuple[Normalized, Floats]], scaling: Scaling) -> Self:
        """Each wafer comes adapted, with its marginals' widening."""
        stride = -(-sum(len(wafer.dies) for wafer, _ in wafers) // _UNIT_DIES)
        nepers, zeros, parts = _nepers(scaling), np.zeros_like(scaling.scale), []
        for wafer, widening in wafers:
            away = np.abs(
                _sizes(np.ascontiguousarray(wafer.sigmas[:, ::stride]), (nepers, np.reciprocal(widening), zeros, zeros))
            )
            parts.append(np.where(wafer.missing[:, ::stride], np.float32(np.nan), away))
        usual = np.nan_to_num(row_quantiles(np.hstack(parts), 0.95)[0])
        # A constant test has no step, and its sigma is the least change that float32 can hold.
        step = np.where(scaling.step > 0, LEAST_UNIT_STEPS * scaling.step_sigmas(scaling.centre), np.float32(1))
        unit = np.maximum(usual, step)
        return cls(unit, usual / unit)

    def measure(self, wafer: Normalized, widening: Floats, scaling: Scaling, weights: Floats) -> Sized:
        softened = np.empty_like(wafer.sigmas)
        test_arrays = (*self._terms(scaling, wafer.step_sigmas, widening), np.sqrt(weights))
        energy, largest = _soften(wafer.sigmas, test_arrays, softened)
        return Sized(softened, energy, largest > GROSS_SIZE)

    def of(self, sigmas: Floats, scaling: Scaling, step_sigmas: Floats, widening: Floats) -> Floats:
        """The (tests, dies) sizes themselves."""
        return _sizes(sigmas, self._terms(scaling, step_sigmas, widening))

    def to_sigmas(self, size: float, scaling: Scaling, widening: Floats) -> Floats:
        """(tests,): where each test reaches this signed size. A logged test may never get so far down."""
        away, nepers = size * self.unit * widening, _nepers(scaling)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(scaling.logged, np.log1p(np.maximum(away * nepers, -1)) / nepers, away)

    def _terms(self, scaling: Scaling, step_sigmas: Floats, widening: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        gain = 1 / (self.unit * widening)
        return _nepers(scaling), gain, FREE_STEPS * step_sigmas * gain, self.ordinary


def _nepers(scaling: Scaling) -> Floats:
    """A logged test's sigma, else 0. Its size is a ratio to the trend: a leakier lot may spread farther too."""
    return np.asarray(scaling.scale * scaling.logged)


@vector_kernel
def _size_row(
    row: Floats, nepers: np.float32, gain: np.float32, free: np.float32, most: np.float32, out: Floats
) -> None:
    largest = np.float32(_LARGEST_SIZE)
    if nepers > 0:
        for die in range(len(row)):
            out[die] = (fast_exp(row[die] * nepers) - np.float32(1)) * (gain / nepers)
    else:
        for die in range(len(row)):
            out[die] = row[die] * gain
    for die in range(len(row)):
        value = out[die]
        limit = most if abs(value) < free else largest
        out[die] = limit if value > limit else (-limit if value < -limit else value)


@vector_kernel
def _sizes(sigmas: Floats, test_arrays: tuple[Floats, Floats, Floats, Floats]) -> Floats:
    nepers, gain, free, ordinary = test_arrays
    out = np.empty_like(sigmas)
    for test in range(len(sigmas)):
        _size_row(sigmas[test], nepers[test], gain[test], free[test], ordinary[test], out[test])
    return out


@vector_kernel
def _soften(
    sigmas: Floats, test_arrays: tuple[Floats, Floats, Floats, Floats, Floats], out: Floats
) -> tuple[Floats, Floats]:
    nepers, gain, free, ordinary, weights = test_arrays
    dies, softening = sigmas.shape[1], np.float32(SOFTENING)
    energy, largest = np.zeros(dies, np.float32), np.zeros(dies, np.float32)
    for test in range(len(sigmas)):
        row, weight = out[test], weights[test]
        _size_row(sigmas[test], nepers[test], gain[test], free[test], ordinary[test], row)
        for die in range(dies):
            size = abs(row[die]) if weight else np.float32(0)
            largest[die] = size if size > largest[die] else largest[die]
        for die in range(dies):
            scaled = abs(row[die]) * (weight / softening)
            soft = softening * fast_log(scaled + np.sqrt(scaled * scaled + np.float32(1)))
            energy[die] += soft * soft
            row[die] = soft if row[die] > 0 else -soft
    return energy, largest
