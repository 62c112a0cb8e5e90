"""Each test's residual given all the others: what a defect in a few tests cannot hide from."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.wafer import Floats, Indices, Ints, Mask

_FILL_SWEEPS = 6


@dataclass(frozen=True, eq=False)
class Regression:
    """Predicts every test from a few common factors and a few partner tests, at a cost linear in tests.

    A test's first partner is itself, weighted to cancel its own share of the factors.
    """

    projection: Floats  # (tests, factors)
    loadings: Floats  # (tests, factors)
    partners: Ints  # (tests, a multiple of 4)
    weights: Floats  # like `partners`
    noise: Floats  # (tests,): the residual's standard deviation, in sigmas

    def residuals_of(self, wafer: Normalized) -> Floats:
        return self.residuals(wafer.sigmas, wafer.bounded, wafer.missing)

    def residuals(self, sigmas: Floats, bounded: Floats, missing: Mask) -> Floats:
        """(tests, dies), in units of `noise`; 0 where missing. Fills the gaps of `bounded` with their predictions."""
        factors = bounded.T @ self.projection
        if missing.any():
            model = (self.projection, self.loadings, self.partners, self.weights)
            tests, dies = np.nonzero(missing)
            _fill_gaps(bounded, tests, dies, factors, model)
        out = self.loadings @ factors.T
        _finish(out, sigmas, bounded, missing, self.partners, self.weights, self.noise)
        return out


@vector_kernel
def _fill_gaps(
    bounded: Floats, tests: Indices, dies: Indices, factors: Floats, model: tuple[Floats, Floats, Ints, Floats]
) -> None:
    """Gauss-Seidel towards the gaps' conditional mean, so that a gap does not look like a broken relation."""
    projection, loadings, partners, weights = model
    for _ in range(_FILL_SWEEPS):
        for gap in range(len(tests)):
            test, die = tests[gap], dies[gap]
            value = np.float32(0)
            for factor in range(factors.shape[1]):
                value += loadings[test, factor] * factors[die, factor]
            for slot in range(partners.shape[1]):
                value += weights[test, slot] * bounded[partners[test, slot], die]
            step = min(max(value, np.float32(-8)), np.float32(8)) - bounded[test, die]
            bounded[test, die] += step
            for factor in range(factors.shape[1]):
                factors[die, factor] += step * projection[test, factor]


@vector_kernel
def _finish(
    out: Floats, sigmas: Floats, bounded: Floats, missing: Mask, partners: Ints, weights: Floats, noise: Floats
) -> None:
    """`out` comes in as the factors' part of the prediction."""
    for test in range(len(out)):
        row, own, gaps, gain = out[test], sigmas[test], missing[test], np.float32(1) / noise[test]
        for slot in range(0, partners.shape[1], 4):
            index, weight = partners[test, slot : slot + 4], weights[test, slot : slot + 4]
            a, b, c, d = bounded[index[0]], bounded[index[1]], bounded[index[2]], bounded[index[3]]
            wa, wb, wc, wd = weight[0], weight[1], weight[2], weight[3]
            for die in range(len(row)):
                row[die] += wa * a[die] + wb * b[die] + wc * c[die] + wd * d[die]
        for die in range(len(row)):
            row[die] = np.float32(0) if gaps[die] else (own[die] - row[die]) * gain
