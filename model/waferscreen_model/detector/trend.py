"""The part of a test's results that a die's site and place on the wafer explain."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.scaling import MIN_SITE_DIES
from waferscreen_model.wafer import Doubles, Floats, Mask, Wafer

_MIN_SURFACE_DIES = 100
_MIN_EDGE_DIES = 250
_MAX_PASSES = 8


@dataclass(frozen=True, eq=False)
class Trend:
    """Least squares on an offset per site, a quadratic surface and the wafer's edge.

    Every test is fitted with the same dies, so an exact relation between tests (a difference, a mean) survives.
    """

    trusted: Mask  # the dies that are fitted
    basis: Floats  # (terms, dies)
    projector: Floats  # (terms, dies): a row of results to the terms' coefficients
    inflation: Floats  # (dies,): makes up for the share of its own noise that a die gives to the fit

    @classmethod
    def over(cls, dies: Wafer, trusted: Mask) -> Self:
        basis = np.array([np.ones(len(dies)), *_site_terms(dies, trusted), *_surface_terms(dies, trusted)])
        return cls._on(basis, trusted)

    @classmethod
    def _on(cls, basis: Doubles, trusted: Mask) -> Self:
        weighted = basis * trusted
        projector = np.linalg.pinv(weighted @ weighted.T, rcond=1e-9, hermitian=True) @ weighted
        leverage = np.minimum((basis * projector).sum(axis=0), 0.5)
        parts = (np.ascontiguousarray(part, np.float32) for part in (basis, projector, (1 - leverage) ** -0.5))
        return cls(trusted, *parts)

    def extended(self, terms: Floats) -> Self:
        return self._on(np.vstack((self.basis, terms), dtype=np.float64), self.trusted)

    @classmethod
    def none(cls, dies: int) -> Self:
        no_terms = np.empty((0, dies), np.float32)
        return cls(np.zeros(dies, np.bool_), no_terms, no_terms, np.ones(dies, np.float32))

    def remove(self, rows: Floats, missing: Mask, limits: Floats) -> Floats:
        """Subtract each row's trend in place, and return its (rows, terms) coefficients.

        A value beyond the row's limit pulls no harder than one at it.
        """
        coefficients = np.zeros((len(rows), len(self.basis)), np.float32)
        if len(self.basis):
            _remove(rows, missing, limits, self.basis, self.projector, coefficients)
        return coefficients


def _site_terms(dies: Wafer, trusted: Mask) -> list[Mask]:
    sites, counts = np.unique(dies.site[trusted], return_counts=True)
    large = sites[counts >= MIN_SITE_DIES]
    # Small sites share the intercept. Too few of them to fit one, they share the first large site's.
    if counts[counts < MIN_SITE_DIES].sum() < MIN_SITE_DIES:
        large = large[1:]
    return [dies.site == site for site in large]


def _surface_terms(dies: Wafer, trusted: Mask) -> list[Doubles]:
    located = dies.located
    if (located & trusted).sum() < _MIN_SURFACE_DIES:
        return []
    x, y = (located * (axis - axis[located].mean()) / (axis[located].std() or 1) for axis in (dies.die_x, dies.die_y))
    edge = [np.minimum((x * x + y * y) / 4, 1.2) ** 4] if located.sum() >= _MIN_EDGE_DIES else []  # about 1 at the rim
    return [x, y, x * x, x * y, y * y, *edge]


@vector_kernel
def _remove(rows: Floats, missing: Mask, limits: Floats, basis: Floats, projector: Floats, totals: Floats) -> None:
    pull = np.empty(rows.shape[1], np.float32)
    for test in range(len(rows)):
        remove_row(rows[test], missing[test], limits[test], basis, projector, totals[test], pull)


@vector_kernel
def remove_row(
    row: Floats, gaps: Mask, limit: np.float32, basis: Floats, projector: Floats, total: Floats, pull: Floats
) -> None:
    """`Trend.remove` for one row; `pull` is scratch space."""
    dies = len(row)
    for _ in range(_MAX_PASSES):
        width, unfitted = limit, clip_row(row, limit, pull)
        # Most dies beyond the limit means that the row as a whole is off, so take a longer stride.
        while unfitted > 0.4 * dies and clip_row(row, width, pull) > 0.4 * dies:
            width *= np.float32(3)
        step = subtract_fit(row, pull, basis, projector, total)
        for die in range(dies):
            row[die] = np.float32(0) if gaps[die] else row[die]
            unfitted += gaps[die]
        # With nothing clipped or absent one pass is exact; otherwise about that share of the step is left.
        if step * unfitted <= 0.004 * limit * dies:
            break


@vector_kernel
def clip_row(row: Floats, limit: np.float32, out: Floats) -> int:
    """Returns how many values were beyond the limit."""
    beyond = 0
    for die in range(len(row)):
        value = row[die]
        out[die] = limit if value > limit else (-limit if value < -limit else value)
        beyond += abs(value) > limit
    return beyond


@vector_kernel
def subtract_fit(row: Floats, pull: Floats, basis: Floats, projector: Floats, total: Floats) -> float:
    """Fit `pull`, take the fit off `row` and add its coefficients to `total`. Returns the largest of them."""
    last, fitted = len(basis) - 1, np.empty(len(basis), np.float32)
    for term in range(0, len(basis), 4):  # four terms a pass, to read the row less often
        second, third, fourth = min(term + 1, last), min(term + 2, last), min(term + 3, last)
        a, b, c, d = projector[term], projector[second], projector[third], projector[fourth]
        on_a = on_b = on_c = on_d = np.float32(0)
        for die in range(len(row)):
            on_a += a[die] * pull[die]
            on_b += b[die] * pull[die]
            on_c += c[die] * pull[die]
            on_d += d[die] * pull[die]
        fitted[term], fitted[second], fitted[third], fitted[fourth] = on_a, on_b, on_c, on_d
    largest = np.float32(0)
    for term in range(len(basis)):
        total[term] += fitted[term]
        largest, fitted[term] = max(largest, abs(fitted[term])), -fitted[term]
    add_terms(row, fitted, basis)
    return float(largest)


@vector_kernel
def add_terms(row: Floats, coefficients: Floats, basis: Floats) -> None:
    """Adds the first terms of the basis, one for each coefficient."""
    last = len(coefficients) - 1
    for term in range(0, len(coefficients), 4):
        a, b, c, d = basis[term], basis[min(term + 1, last)], basis[min(term + 2, last)], basis[min(term + 3, last)]
        of_a, of_b, of_c, of_d = (
            coefficients[term],
            coefficients[term + 1] if term + 1 <= last else np.float32(0),
            coefficients[term + 2] if term + 2 <= last else np.float32(0),
            coefficients[term + 3] if term + 3 <= last else np.float32(0),
        )
        for die in range(len(row)):
            row[die] += of_a * a[die] + of_b * b[die] + of_c * c[die] + of_d * d[die]
