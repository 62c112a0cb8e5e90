"""Each test's residual given all the others: what a defect in a few tests cannot hide from."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from waferscreen_model.axes import principal_axes
from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.insertion import Origins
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

    A test leans on its own results at earlier insertions, and on no result of a later one. If it were both ways, a
    defect that is there at both would predict itself.
    """

    projection: Floats  # (tests, factors)
    loadings: Floats  # (tests, factors)
    partners: Ints  # (tests, a multiple of 4)
    weights: Floats  # like `partners`
    noise: Floats  # (tests,): the residual's standard deviation, in sigmas

    @classmethod
    def fit(cls, bounded: Floats, origins: Origins | None = None) -> Self:
        """`bounded` is (tests, dies), centred."""
        tests, dies = bounded.shape
        origins = origins or Origins(np.zeros(tests, np.intp), np.arange(tests))
        # A wild die is shrunk as a whole, which keeps the relations between its tests.
        weight = np.minimum(1, _FULL_WEIGHT_SIGMAS / np.maximum(np.abs(bounded).max(axis=0), 1e-9)) / math.sqrt(dies)
        data = bounded * weight.astype(np.float32)
        starts = np.flatnonzero(np.diff(origins.insertion)) + 1
        projection = linalg.block_diag(*map(_projection, np.split(data, starts)))
        factors = projection.T @ data
        stretches = np.array_split(np.sort(origins.test), math.ceil(tests / _BLOCK_TESTS))
        block_of = np.searchsorted([stretch[-1] for stretch in stretches], origins.test)
        blocks = [np.flatnonzero(block_of == block) for block in range(len(stretches))]
        parts = [_fit_block(data, block, origins, projection, factors) for block in blocks]
        order = np.argsort(np.concatenate(blocks))
        loadings, partners, weights, noise = (np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True))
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
            tests, dies = np.divmod(np.flatnonzero(unknown), unknown.shape[1])
            _fill_gaps(bounded, tests, dies, factors, model)
        out = self.loadings @ factors.T
        _finish(out, sigmas, bounded, missing, self.partners, self.weights, self.noise)
        return out


def _projection(data: Floats) -> Floats:
    """From one insertion's tests to its factors."""
    tests, dies = data.shape
    axes, sizes = principal_axes(data, min(32 if tests <= 1000 else 48, tests // 4, dies // 4))
    return np.asarray(axes / np.maximum(sizes, 0.1), np.float32)


def _fit_block(
    data: Floats, block: Indices, origins: Origins, projection: Floats, factors: Floats
) -> tuple[Doubles, Indices, Doubles, Doubles]:
    rows, own_share, size = data[block], projection[block].astype(np.float64), len(block)
    covariance = rows @ rows.T
    insertion = origins.insertion[block]
    partners = _partners(covariance, insertion, origins.test[block])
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
    # A later insertion's factors get no weight, nor do its tests where they fill spare slots.
    of_factors = np.tile(origins.insertion[np.abs(projection).argmax(axis=0)], (size, 1))
    tests, slots = np.nonzero(np.hstack((insertion[partners], of_factors)) < insertion[:, None])
    gram[tests, slots, :] = gram[tests, :, slots] = 0
    coefficients, noise = _sparse_solve(gram, data.shape[1])
    weights, loadings = np.split(coefficients, [partners.shape[1] - 1], axis=1)
    return loadings, block[partners], np.column_stack((-(loadings * own_share).sum(axis=1), weights)), noise


def _partners(covariance: Floats, insertion: Indices, test: Indices) -> Indices:
    """Each test, then its earlier results and the tests with the largest partial correlation to it."""
    strength = np.empty_like(covariance)
    for start in np.unique(insertion, return_index=True)[1]:
        ridged = covariance[start:, start:] + np.float32(_PARTNER_RIDGE) * np.eye(len(test) - start, dtype=np.float32)
        precision = linalg.inv(ridged, overwrite_a=True, check_finite=False)
        strength[start:, start:] = np.abs(precision) / np.sqrt(np.abs(np.diag(precision)))
    strength[test[:, None] == test] = np.finfo(np.float32).max
    strength[insertion[:, None] > insertion] = -1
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
