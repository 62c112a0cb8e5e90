"""How far a wafer's centre lies from the training wafers'. Centring hides this from the model.

Healthy lots wander, but their tests wander together, along the same directions in which the dies of a wafer differ.
What is left of a shift without those directions, its *lone* part, is small, so a slight drift shows in it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.wafer import Doubles, Floats, Indices, Mask

# In sigmas of a wafer: the least wander that is assumed, since a short history understates it.
_LEAST_WANDER, _LEAST_LONE_WANDER = 0.5, 0.11
# The variance of a centre that is taken from one die, and of its lone part.
_SAMPLING, _LONE_SAMPLING = 1.2, 0.6
_MOVED_WANDERS, _LONE_WANDERS, _BROAD_WANDERS = 4.0, 3.5, 1.5
_BROAD_TESTS = 10
_DIRECTIONS = 128
_CLIP_SIGMAS = 4.0
# A test has jumped when its lone part is this many sigmas, this many of its own wanders, and this many times the
# median of the adjacent tests': a new probe card or tester moves a whole stretch of tests, each its own way.
_JUMP_SIGMAS, _JUMP_WANDERS, _JUMP_OVER_ADJACENT, _ADJACENT_TESTS = 3.5, 5.0, 6.0, 8
_LEVEL_SIGMAS = 1.0  # a centre this far from zero has a level that a spread can follow


@dataclass(frozen=True, eq=False)
class Drift:
    """By test; NaN or False where the wafer or the training wafers have too few results."""

    sigmas: Doubles
    wanders: Doubles
    """The same distance, in the standard deviations of healthy wafers' centres."""
    moved_alone: Mask
    jumped: Mask
    """Steady in training, and now about five sigmas off or more, in a way that the process does not move it."""
    is_broad: bool
    """Most tests have moved, none perhaps far, in a way that the process does not move them."""

    @property
    def moved(self) -> Mask:
        return np.abs(self.wanders) > _MOVED_WANDERS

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
    def fit(cls, middles: Doubles, sigmas: Doubles, lots: int, centred_dies: Floats) -> Self:
        """`middles` and `sigmas` are (wafers, tests); `centred_dies` is (dies, tests), each less its wafer's middle."""
        centre, sigma = _mean(middles), _mean(sigmas)
        directions = _common_directions(_tamed(_standardize(centred_dies, sigma)))
        shifts = _shift(middles - centre, sigmas, sigma)
        wander = _wander(shifts, lots, _LEAST_WANDER * (1 + 1 / lots))
        lone_wander = _wander(_lone_part(shifts, directions), lots, _LEAST_LONE_WANDER * np.sqrt(1 + 1 / lots))
        return cls(centre, sigma, wander, lone_wander, directions)

    def measure(self, middle: Doubles, sigma: Doubles, count: Doubles) -> Drift:
        shift, dies = _shift(middle - self.centre, sigma, self.sigma), np.maximum(count, 1)
        lone, wander = np.abs(_lone_part(shift, self.directions)), np.sqrt(self.wander**2 + _SAMPLING / dies)
        lone_wander = np.sqrt(self.lone_wander**2 + _LONE_SAMPLING / dies)
        alone = lone > _LONE_WANDERS * lone_wander
        is_broad = (lone > _BROAD_WANDERS * wander).sum() >= max(_BROAD_TESTS, np.isfinite(shift).sum() / 2)
        jumped = (np.minimum(lone, np.abs(shift)) > _JUMP_SIGMAS) & (lone > _JUMP_WANDERS * lone_wander)
        for test in np.flatnonzero(jumped):
            adjacent = np.r_[lone[max(test - _ADJACENT_TESTS, 0) : test], lone[test + 1 : test + _ADJACENT_TESTS + 1]]
            jumped[test] = not len(adjacent) or lone[test] > _JUMP_OVER_ADJACENT * np.median(np.nan_to_num(adjacent))
        return Drift(shift, shift / wander, alone, jumped, bool(is_broad))

    def sigma_at(self, median: Doubles) -> Doubles:
        """The widest sigma to expect of a healthy wafer with these medians: a leakage spreads wider as it rises."""
        has_level = np.abs(self.centre) > _LEVEL_SIGMAS * self.sigma
        return np.asarray(self.sigma * np.fmax(1, median / np.where(has_level, self.centre, np.nan)))


def _mean(rows: Doubles) -> Doubles:
    count = np.isfinite(rows).sum(axis=0)
    return np.asarray(np.where(np.isfinite(rows), rows, 0).sum(axis=0) / np.where(count, count, np.nan))


def _shift(distance: Doubles, own_sigma: Doubles, sigma: Doubles) -> Doubles:
    """A skewed test widens as it rises. The geometric mean of the two sigmas puts it on a scale that does not."""
    return _standardize(distance, np.sqrt(sigma * own_sigma.clip(sigma / 4, sigma * 4)))


def _standardize(distance: Doubles | Floats, sigma: Doubles) -> Doubles:
    # A test that was always exactly zero has no sigma; any move of it is a large one.
    return np.asarray(distance / np.maximum(sigma + np.finfo(float).tiny, np.abs(distance) * 1e-6))


def _tamed(sigmas: Doubles) -> Floats:
    return np.asarray(np.nan_to_num(sigmas.clip(-_CLIP_SIGMAS, _CLIP_SIGMAS)), np.float32)


def _lone_part(shift: Doubles, directions: Floats) -> Doubles:
    """Scaled up for a test whose own noise the directions partly absorb."""
    absorbed = np.einsum("dt,dt->t", directions, directions)
    return np.asarray((shift - _tamed(shift) @ directions.T @ directions) / np.sqrt(np.maximum(1 - absorbed, 0.1)))


def _wander(shifts: Doubles, lots: int, least: float) -> Doubles:
    """The spread to expect of a new lot's wafer, about a centre that was estimated from `lots` lots."""
    seen = np.nan_to_num(np.sqrt(_mean(shifts**2) * ((lots + 1) / (lots - 1) if lots > 1 else 4)))
    return np.asarray(np.maximum(seen, max(float(np.median(seen)), least)))


def _common_directions(dies: Floats) -> Floats:
    """The leading principal directions, by one round of subspace iteration."""
    rank = min(_DIRECTIONS, len(dies), dies.shape[1] // 2)
    probe = np.random.default_rng(0).standard_normal((dies.shape[1], 2 * rank), dtype=np.float32)
    basis = np.linalg.qr(dies @ (dies.T @ np.linalg.qr(dies @ probe)[0]))[0]
    _, singular, directions = np.linalg.svd(basis.T @ dies, full_matrices=False)
    variance = singular[:rank, None] ** 2 / max(len(dies), 1)
    # A direction with less variance than half a test's is noise, and fades out.
    return np.asarray(directions[:rank] * variance / np.hypot(variance, 0.5), np.float32)
