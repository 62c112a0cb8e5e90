"""Finds tests on which a whole region of the wafer, or a large share of its dies, has moved.

The detector fits a surface and a spread to each wafer, so it takes part of such a move for the wafer's own character.
This rule sees what that fit would hide, and compares it with the training wafers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.neighbours import nearest
from waferscreen_model.rules.maverick import beyond_chance
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Mask, Wafer

FAR_SIGMAS = 4.5

_FREE_STEPS = 3.5
_USUAL_LEEWAY = 1.3
# A skewed test turns a slightly stronger gradient into many more far dies, so a region with no sharp edge needs more.
_SMOOTH_LEEWAY, _SMOOTH_SIGMAS = 8.0, 15.0
_NEARLY_FAR = 0.55
_EDGE_OVER_INSIDE = 2.5
_COMPACT = 0.35  # a group that moved has an interquartile range under this share of its distance
# The least share of the dies, beyond what healthy wafers show, that makes a finding.
_TOGETHER_SHARE, _SCATTERED_SHARE = 0.03, 0.08
_TOGETHER = 0.35  # how much likelier than chance a far die's neighbour is far too
_NEIGHBOURS = 4
# A test whose adjacent dies differ this much is merely noisy, as with a dirty probe, unless its spread is far more.
# Noise makes no compact group that stands apart, though a scattered one can make a coarse test look noisy.
_NOISY_SIGMAS, _NOISY_SHARE_OF_SPREAD = 2.4, 0.3
_QUARTILE_OF_DIFFERENCE = 0.45  # of |a - b|, for two normal values of unit spread
_MOST_EXAMINED = 64
_NEIGHBOUR_DIES = 5000


@dataclass(frozen=True, eq=False)
class MovedRegion:
    test: int
    rows: Indices
    sigmas: float
    """The median of their distances from the wafer's median."""
    where: str
    is_tail: bool
    """The dies are scattered and trail off, as with poor contact; they did not move as one."""


@dataclass(frozen=True, eq=False)
class RegionReference:
    far_share: Doubles
    """(2, tests): the most dies that a training wafer had far above, and far below, its median."""

    @classmethod
    def fit(cls, counts: list[Ints], dies: list[int]) -> Self:
        return cls(np.max([count / max(total, 1) for count, total in zip(counts, dies, strict=True)], axis=0))

    def moved(self, wafer: Wafer, rows: Indices, table: Floats, sigma: Doubles, step: Doubles) -> list[MovedRegion]:
        """`table` is (rows, tests), less each site's median. `sigma` is a healthy wafer's at this level."""
        limit, dies = far_limit(sigma, step), len(rows)
        counts, usual = count_far(table, limit), _USUAL_LEEWAY * self.far_share
        excess = counts / max(dies, 1) - usual
        worst = np.argsort(-excess, axis=None, kind="stable")[:_MOST_EXAMINED]
        suspects = [
            (side, test)
            for side, test in zip(*np.unravel_index(worst, excess.shape), strict=True)
            if excess[side, test] > _TOGETHER_SHARE
            and beyond_chance(counts[side, test], dies, usual[side, test] + 0.003)
        ]
        if not suspects:
            return []
        places, found = _Places.of(wafer.die_x[rows], wafer.die_y[rows], bool(wafer.located[rows].all())), []
        for side, test in suspects:
            values = table[:, test].astype(np.float64).clip(-1e37, 1e37)
            far = values * (1 - 2 * side) > limit[test]
            low, middle, high = np.quantile(values[far], (0.25, 0.5, 0.75)) / max(sigma[test], 1e-37)
            # A healthy wafer that is merely wider than training's has even more dies just short of the limit.
            apart = np.count_nonzero(values * (1 - 2 * side) > _NEARLY_FAR * limit[test]) < 2 * far.sum()
            if together := places.are_together(far):
                strong = far.mean() > _SMOOTH_LEEWAY * self.far_share[side, test] + _TOGETHER_SHARE
                unusual = (apart and (strong or abs(middle) > _SMOOTH_SIGMAS)) or places.has_edge(
                    values, far, limit[test]
                )
            else:
                unusual = apart and excess[side, test] > _SCATTERED_SHARE
            compact = bool(high - low <= _COMPACT * abs(middle))
            if unusual and ((apart and compact) or not places.is_noisy(values, sigma[test])):
                where = places.describe(far) if together else "scattered over the wafer"
                found.append(MovedRegion(int(test), rows[far], float(middle), where, not (together or compact)))
        return found


def far_limit(sigma: Doubles, step: Doubles) -> Floats:
    return np.asarray(np.maximum(FAR_SIGMAS * sigma, _FREE_STEPS * step).clip(1e-37, 1e38), np.float32)


@vector_kernel
def count_far(table: Floats, limit: Floats) -> Ints:
    """(2, tests): the rows above the limit, and those below its negative."""
    counts = np.zeros((2, table.shape[1]), np.int32)
    above, below = counts[0], counts[1]
    for die in range(len(table)):
        results = table[die]
        for test in range(len(results)):
            above[test] += np.int32(results[test] > limit[test])
        for test in range(len(results)):
            below[test] += np.int32(results[test] < -limit[test])
    return counts


@dataclass(frozen=True, eq=False)
class _Places:
    x: Doubles
    y: Doubles
    """From the middle of the wafer, whose rim is at about 1."""
    sample: Indices
    neighbours: Indices | None
    """Of the sampled dies; None for packaged parts."""

    @classmethod
    def of(cls, die_x: Ints, die_y: Ints, located: bool) -> Self:
        x, y = ((axis - axis.mean()) / (2 * axis.std() or 1) for axis in (die_x, die_y))
        sample = np.arange(0, len(x), -(-len(x) // _NEIGHBOUR_DIES))
        return cls(x, y, sample, nearest(die_x, die_y, _NEIGHBOURS)[sample] if located else None)

    def are_together(self, far: Mask) -> bool:
        if self.neighbours is None or not far[self.sample].any():
            return False
        return bool(far[self.neighbours[far[self.sample]]].mean() > far.mean() + _TOGETHER * (1 - far.mean()))

    def has_edge(self, values: Doubles, far: Mask, limit: float) -> bool:
        """Whether the far dies differ from the dies around them by the limit, and by much more than from each other."""
        neighbours = self.sample[:, None] if self.neighbours is None else self.neighbours
        differences = np.nan_to_num(np.abs(values[self.sample, None] - values[neighbours]))
        across, within = (
            differences[far[self.sample, None] & others] for others in (~far[neighbours], far[neighbours])
        )
        return bool(len(across) and np.median(across) > max(limit, _EDGE_OVER_INSIDE * np.median(within)))

    def is_noisy(self, values: Doubles, sigma: float) -> bool:
        if self.neighbours is None:
            ordered = np.sort(values)
            differences = ordered - np.random.default_rng(0).permutation(ordered)
        else:
            differences = values[self.sample, None] - values[self.neighbours]
        noise = np.nanquantile(np.abs(differences), 0.25) / _QUARTILE_OF_DIFFERENCE
        spread = np.ptp(np.nanquantile(values, (0.16, 0.84))) / 2
        return bool(noise > _NOISY_SIGMAS * sigma and noise > _NOISY_SHARE_OF_SPREAD * spread)

    def describe(self, far: Mask) -> str:
        x, y, radius = self.x[far].mean(), self.y[far].mean(), np.hypot(self.x[far], self.y[far])
        if np.hypot(x, y) > 0.3:
            sides = [f"{'high' if at > 0 else 'low'} {axis}" for axis, at in (("x", x), ("y", y)) if abs(at) > 0.2]
            return f"on the side of {' and '.join(sides)}"
        if np.median(radius) < 0.45 and radius.min() < 0.15:
            return "at the centre"
        if np.median(radius) > 0.8:
            return "at the rim"
        return "in a ring" if radius.std() < 0.15 else "in patches or stripes"
