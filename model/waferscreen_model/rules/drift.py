"""How far a wafer's centre lies from the training wafers'. Centring hides this from the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.wafer import Doubles, Floats, Indices, Mask

# The least wander that is assumed between lots, in sigmas of a wafer: a short history always understates it.
_LEAST_WANDER, _LEAST_LONE_WANDER = 0.5, 0.12
_MIDDLE_VARIANCE = 1.2
_OFF_WANDERS = 4.0
_DIRECTIONS = 128
_CLIP_SIGMAS = 4.0


@dataclass(frozen=True, eq=False)
class Drift:
    """By test; NaN or False where the wafer or the training wafers have too few results."""

    sigmas: Doubles
    wanders: Doubles
    """The same distance, in the standard deviations of healthy wafers' centres."""
    moved_alone: Mask
    """The test has moved in a way that the tests that usually move with it do not explain."""

    @property
    def moved(self) -> Mask:
        return np.abs(self.wanders) > _OFF_WANDERS

    @property
    def drifted(self) -> Mask:
        return self.moved | self.moved_alone

    def worst_first(self, tests: Mask) -> Indices:
        chosen = np.flatnonzero(tests)
        return chosen[np.argsort(-np.abs(self.sigmas[chosen]), kind="stable")]

    def share(self, tests: Mask) -> float | None:
        measured = int(np.isfinite(self.sigmas).sum())
        return int(tests.sum()) / measured if measured else None


@dataclass(frozen=True, eq=False)
class DriftReference:
    centre: Doubles
    sigma: Doubles
    wander: Doubles
    lone_wander: Doubles
    directions: Floats
    """(directions, tests), each scaled by the root of how much of it is common to many tests."""

    @classmethod
    def fit(cls, middles: Doubles, sigma: Doubles, lots: int, centred_dies: Floats) -> Self:
        """`middles` is (wafers, tests); `centred_dies` is (dies, tests), less each one's wafer's middle."""
        centre = _mean(middles)
        directions = _common_directions(
            np.nan_to_num(_standardize(centred_dies, sigma).clip(-_CLIP_SIGMAS, _CLIP_SIGMAS))
        )
        shifts = _standardize(middles - centre, sigma)
        lone_wander = _wander(_lone_part(shifts, directions), lots, _LEAST_LONE_WANDER)
        return cls(centre, sigma, _wander(shifts, lots, _LEAST_WANDER), lone_wander, directions)

    def measure(self, middle: Doubles, count: Doubles) -> Drift:
        shift = _standardize(middle - self.centre, self.sigma)
        sampling = _MIDDLE_VARIANCE / np.maximum(count, 1)
        alone = np.abs(_lone_part(shift, self.directions)) > _OFF_WANDERS * np.sqrt(self.lone_wander**2 + sampling)
        return Drift(shift, shift / np.sqrt(self.wander**2 + sampling), alone)


def _mean(rows: Doubles) -> Doubles:
    count = np.isfinite(rows).sum(axis=0)
    return np.asarray(np.where(np.isfinite(rows), rows, 0).sum(axis=0) / np.where(count, count, np.nan))


def _standardize(distance: Doubles | Floats, sigma: Doubles) -> Doubles:
    # A test that was always exactly zero has no sigma; any move of it is a large one.
    return np.asarray(distance / np.maximum(sigma, np.abs(distance) * 1e-6 + 1e-300))


def _lone_part(shift: Doubles, directions: Floats) -> Doubles:
    known = np.nan_to_num(shift.clip(-_CLIP_SIGMAS, _CLIP_SIGMAS)).astype(np.float32)
    return np.asarray(shift - known @ directions.T @ directions)


def _wander(shifts: Doubles, lots: int, least: float) -> Doubles:
    """The spread to expect of a new lot's wafer, about a centre that was estimated from `lots` lots."""
    seen = np.nan_to_num(np.sqrt(_mean(shifts**2) * ((lots + 1) / (lots - 1) if lots > 1 else 4)))
    return np.asarray(np.maximum(seen, max(float(np.median(seen)), least * np.sqrt(1 + 1 / max(lots, 1)))))


def _common_directions(dies: Doubles) -> Floats:
    """Leading principal directions by one round of subspace iteration. Lots differ along them as dies do."""
    table = dies.astype(np.float32)
    rank = min(_DIRECTIONS, len(table), table.shape[1] // 2)
    probe = np.random.default_rng(0).standard_normal((table.shape[1], 2 * rank), dtype=np.float32)
    basis = np.linalg.qr(table @ (table.T @ np.linalg.qr(table @ probe)[0]))[0]
    _, singular, directions = np.linalg.svd(basis.T @ table, full_matrices=False)
    variance = singular[:rank, None] ** 2 / max(len(table), 1)
    return np.asarray(directions[:rank] * np.sqrt(variance**2 / (variance**2 + 0.25)), np.float32)
