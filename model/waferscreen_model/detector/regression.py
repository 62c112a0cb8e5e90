"""Each test's residual given all the others: what a defect in a few tests cannot hide from."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from waferscreen_model.axes import principal_axes
from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Mask

FILL_SWEEPS = 6
FILL_SIGMAS = 8.0

_BLOCK_TESTS = 4096  # partners are sought within a stretch of the flow this long, which keeps the cost linear in tests
_SLOTS = 24
_NOISE_FLOOR = 1e-3  # as a variance in sigmas²: no relation is trusted more tightly
_PARTNER_RIDGE = 0.02
_FULL_WEIGHT_SIGMAS = 8.0
_REWEIGHTINGS = 3


@dataclass(frozen=True, eq=False)
class Regression:
    """Predicts every test from a few common factors and a few partner tests, at a cost linear in tests.

        prediction = loadings @ projection.T @ bounded + sum(weights * bounded[partners])

    A test's first partner is itself, weighted to cancel its own share of the factors.
    """

    projection: Floats  # (tests, factors)
    loadings: Floats  # (tests, factors)
    partners: Ints  # (tests, a multiple of 4)
    weights: Floats  # like `partners`
    noise: Floats  # (tests,): the residual's standard deviation, in sigmas

    @classmethod
    def fit(cls, bounded: Floats) -> Self:
        """`bounded` is (tests, dies), centred."""
        tests, dies = bounded.shape
        # A wild die is shrunk as a whole, which keeps the relations between its tests.
        weight = np.minimum(1, _FULL_WEIGHT_SIGMAS / np.maximum(np.abs(bounded).max(axis=0), 1e-9)) / math.sqrt(dies)
        data = bounded * weight.astype(np.float32)
        axes, sizes = principal_axes(data, min(32 if tests <= 1000 else 48, tests // 4, dies // 4))
        projection = np.asarray(axes / np.maximum(sizes, 0.1), np.float32)
        factors = projection.T @ data
        blocks = np.array_split(np.arange(tests), math.ceil(tests / _BLOCK_TESTS))
        parts = [_fit_block(data, block, projection, factors) for block in blocks]
        loadings, partners, weights, noise = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        padding = ((0, 0), (0, -partners.shape[1] % 4))
        partners, weights = np.pad(partners, padding).astype(np.int32), np.pad(weights, padding).astype(np.float32)
        return cls(projection, loadings.astype(np.float32), partners, weights, noise.astype(np.float32))

    def residuals_of(self, wafer: Normalized) -> Floats:
        return self.residuals(wafer.sigmas, wafer.bounded, wafer.missing)

    def residuals(self, sigmas: Floats, bounded: Floats, missing: Mask, distrusted: Mask | None = None) -> Floats:
        """(tests, dies), in units of `noise`; 0 where missing.

        In `bounded`, the gaps and the `distrusted` results are replaced by their predictions.
        """
        factors, unknown = bounded.T @ self.projection, missing if distrusted is None else missing | distrusted
        if unknown.any():
            model = (self.projection, self.loadings, self.partners, self.weights)
            tests, dies = np.nonzero(unknown)
            _fill_gaps(bounded, tests, dies, factors, model)
        out = self.loadings @ factors.T
        _finish(out, sigmas, bounded, missing, self.partners, self.weights, self.noise)
        return out


def _fit_block(
    data: Floats, block: Indices, projection: Floats, factors: Floats
) -> tuple[Doubles, Indices, Doubles, Doubles]:
    rows, own_share, size = data[block[0] : block[-1] + 1], projection[block].astype(np.float64), len(block)
    covariance = rows @ rows.T
    partners = _partners(covariance)
    # As if each test had this much noise added. A constant test gets more, so that nothing can lean on it.
    added = np.where(np.diag(covariance) < 0.01, 0.25, _NOISE_FLOOR)
    covariance[np.diag_indices(size)] += added.astype(np.float32)
    across = rows @ factors.T + added[:, None] * own_share
    among = factors.astype(np.float64) @ factors.T + own_share.T @ (added[:, None] * own_share)
    # Each test's Gram matrix of (itself, its partners, the factors); then its own share is taken out of the factors.
    gram = np.block(
        [
            [covariance[partners[:, :, None], partners[:, None, :]], across[partners]],
            [across[partners].transpose(0, 2, 1), np.broadcast_to(among, (size, *among.shape))],
        ]
    )
    share = np.hstack((np.zeros(partners.shape), own_share))
    gram -= share[:, :, None] * gram[:, :1, :]
    gram -= gram[:, :, :1] * share[:, None, :]
    coefficients, noise = _sparse_solve(gram, data.shape[1])
    weights, loadings = np.split(coefficients, [partners.shape[1] - 1], axis=1)
    return loadings, partners + block[0], np.column_stack((-(loadings * own_share).sum(axis=1), weights)), noise


def _partners(covariance: Floats) -> Indices:
    """Each test, then the tests with the largest partial correlation to it."""
    ridged = covariance + np.float32(_PARTNER_RIDGE) * np.eye(len(covariance), dtype=np.float32)
    precision = linalg.inv(ridged, overwrite_a=True, check_finite=False)
    strength = np.abs(precision) / np.sqrt(np.abs(np.diag(precision)))
    np.fill_diagonal(strength, np.inf)
    slots = min(_SLOTS, len(covariance))
    return np.argpartition(-strength, (0, slots - 1), axis=1)[:, :slots]


def _sparse_solve(gram: Doubles, dies: int) -> tuple[Doubles, Doubles]:
    """Regress term 0 on the rest, with a ridge per term that grows until only the terms that matter are left.

    This is MacKay's automatic relevance determination. It is what lets 300 dies teach 300 tests.
    """
    inputs, target, total = gram[:, 1:, 1:], gram[:, 1:, 0], gram[:, 0, 0]
    penalty = np.full(target.shape, 3 / dies)
    for _ in range(_REWEIGHTINGS):
        inverse = np.linalg.inv(inputs + penalty[:, :, None] * np.eye(target.shape[1]))
        coefficients = np.einsum("tij,tj->ti", inverse, target)
        freedom = np.clip(1 - penalty * np.einsum("tii->ti", inverse), 1e-6, 1)
        unexplained = total - (coefficients * (target + coefficients * penalty)).sum(axis=1)
        variance = np.maximum(unexplained, _NOISE_FLOOR) * dies / np.maximum(dies - freedom.sum(axis=1), dies / 4)
        penalty = np.clip(freedom * variance[:, None] / dies / (coefficients**2 + 1e-12), 1e-7, 1e3)
    return coefficients, np.sqrt(variance)


@vector_kernel
def _fill_gaps(
    bounded: Floats, tests: Indices, dies: Indices, factors: Floats, model: tuple[Floats, Floats, Ints, Floats]
) -> None:
    """Gauss-Seidel towards the gaps' conditional mean, so that a gap does not look like a broken relation."""
    projection, loadings, partners, weights = model
    for _ in range(FILL_SWEEPS):
        for gap in range(len(tests)):
            test, die = tests[gap], dies[gap]
            value = np.float32(0)
            for factor in range(factors.shape[1]):
                value += loadings[test, factor] * factors[die, factor]
            for slot in range(partners.shape[1]):
                value += weights[test, slot] * bounded[partners[test, slot], die]
            step = min(max(value, np.float32(-FILL_SIGMAS)), np.float32(FILL_SIGMAS)) - bounded[test, die]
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
