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
_JUMP_WANDERS = 7.0
_ADJACENT_TESTS, _OVER_ADJACENT, _OVER_NEW_TESTER, _OVER_SITE_SPREAD = 12, 6.0, 14.0, 3.5
_LEAST_SIGMA_SHARE = 0.6
_LEVEL_SIGMAS = 1.0  # a centre this far from zero has a level that a spread can follow


@dataclass(frozen=True, eq=False)
class Drift:
    """By test; NaN or False where the wafer or the training wafers have too few results."""

    sigmas: Doubles
    wanders: Doubles
    """The same distance, in the standard deviations of healthy wafers' centres."""
    moved_alone: Mask
    jumped: Mask
    """Steady in training, and now clearly off by itself, in a way that the process does not move it."""
    own_sigmas: Doubles
    """The distance in this wafer's own sigmas, where they are the smaller."""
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

    def measure(self, middle: Doubles, sigma: Doubles, count: Doubles, site_spread: Doubles) -> Drift:
        """`site_spread` is how far the training wafers' sites lay apart, in each test's unit."""
        shift, dies = _shift(middle - self.centre, sigma, self.sigma), np.maximum(count, 1)
        lone, wander = np.abs(_lone_part(shift, self.directions)), np.sqrt(self.wander**2 + _SAMPLING / dies)
        lone_wander = np.sqrt(self.lone_wander**2 + _LONE_SAMPLING / dies)
        alone = lone > _LONE_WANDERS * lone_wander
        is_broad = (lone > _BROAD_WANDERS * wander).sum() >= max(_BROAD_TESTS, np.isfinite(shift).sum() / 2)
        jumped = lone > _JUMP_WANDERS * lone_wander
        channels = _standardize(site_spread.clip(max=1e37), self.sigma)
        for test in np.flatnonzero(jumped):
            sides = slice(max(test - _ADJACENT_TESTS, 0), test), slice(test + 1, test + _ADJACENT_TESTS + 1)
            jumped[test] = all(_stands_out(lone[test], lone[near], channels[near]) for near in sides)
        own = _standardize(middle - self.centre, narrowed(self.sigma, sigma))
        return Drift(shift, shift / wander, alone, jumped, own, bool(is_broad))

    def sigma_at(self, median: Doubles) -> Doubles:
        """The widest sigma to expect of a healthy wafer with these medians: a leakage spreads wider as it rises."""
        has_level = np.abs(self.centre) > _LEVEL_SIGMAS * self.sigma
        return np.asarray(self.sigma * np.fmax(1, median / np.where(has_level, self.centre, np.nan)))


def narrowed(sigma: Doubles, own_sigma: Doubles) -> Doubles:
    """The training wafers' sigma or, within bounds, a wafer's own where that is the smaller."""
    return np.asarray(np.fmin(sigma, np.maximum(own_sigma, _LEAST_SIGMA_SHARE * sigma)))


def _stands_out(own: float, lone: Doubles, site_spread: Doubles) -> bool:
    """Whether a test's lone part is far more than those of a stretch of adjacent tests.

    Where sites differ, tests depend on the tester's channels. A new tester then moves the whole stretch, each test
    its own way, and a test has to stand out farther.
    """
    if not len(lone):
        return True
    seen, channels = (float(np.median(np.nan_to_num(values))) for values in (lone, site_spread))
    return own > max(_OVER_ADJACENT * seen, min(_OVER_NEW_TESTER * seen, _OVER_SITE_SPREAD * channels))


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
