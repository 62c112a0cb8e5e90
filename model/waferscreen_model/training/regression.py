"""Fits each test's regression on the common factors and its partner tests."""

import math

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from waferscreen_model.detector.regression import Regression
from waferscreen_model.wafer import Doubles, Floats, Indices

BLOCK_TESTS = 4096
"""Partners are sought within a stretch of the flow this long, which keeps the cost linear in tests."""

_SLOTS = 24
_NOISE_FLOOR = 1e-3  # as a variance in sigmas²: no relation is trusted more tightly
_PARTNER_RIDGE = 0.02
_FULL_WEIGHT_SIGMAS = 8.0
_REWEIGHTINGS = 3


def fit_regression(bounded: Floats) -> Regression:
    """`bounded` is (tests, dies), centred."""
    tests, dies = bounded.shape
    # A wild die is shrunk as a whole, which keeps the relations between its tests.
    weight = np.minimum(1, _FULL_WEIGHT_SIGMAS / np.maximum(np.abs(bounded).max(axis=0), 1e-9)) / math.sqrt(dies)
    data = bounded * weight.astype(np.float32)
    projection = _projection(data, min(32 if tests <= 1000 else 48, tests // 4, dies // 4))
    factors = projection.T @ data
    blocks = np.array_split(np.arange(tests), math.ceil(tests / BLOCK_TESTS))
    parts = [_fit_block(data, block, projection, factors) for block in blocks]
    loadings, partners, weights, noise = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    padding = ((0, 0), (0, -partners.shape[1] % 4))
    return Regression(
        projection,
        loadings.astype(np.float32),
        np.pad(partners, padding).astype(np.int32),
        np.pad(weights, padding).astype(np.float32),
        noise.astype(np.float32),
    )


def _projection(data: Floats, factors: int) -> Floats:
    if not factors:
        return np.empty((len(data), 0), np.float32)
    axes, sizes, _ = randomized_svd(data, factors, n_iter=3, random_state=0)
    return np.ascontiguousarray(axes / np.maximum(sizes, 0.1), np.float32)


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
