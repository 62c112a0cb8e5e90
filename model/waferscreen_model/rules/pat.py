"""Part average testing (AEC-Q001): limits at the median ± some robust sigmas."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.compiled import kernel
from waferscreen_model.rules.spread import SiteSpread, site_rows
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Spec, Wafer

NO_TEST = -1
_BLOCK = 128

Sigmas = Doubles | float
"""How far out the limits lie: one figure, or (2, tests) for below and above, with NaN for no limit."""


@dataclass(frozen=True, eq=False)
class PatLimits:
    """`low` and `high` are (sites + 1, tests), like a `SiteSpread`; NaN is no limit."""

    sites: Ints
    low: Floats
    high: Floats

    @classmethod
    def around(cls, sites: Ints, median: Doubles, sigma: Doubles, sigmas: Sigmas) -> Self:
        below, above = np.broadcast_to(sigmas, (2, median.shape[1]))
        with np.errstate(over="ignore"):
            return cls(sites, (median - below * sigma).astype(np.float32), (median + above * sigma).astype(np.float32))

    def within(self, spec: Floats) -> Self:
        low, high = spec
        # Some programs log 0 and 0 for "no limits".
        real = ~(low >= high)
        return type(self)(
            self.sites,
            np.where(real & (self.low < low), low, self.low),
            np.where(real & (self.high > high), high, self.high),
        )

    def worst_tests(self, table: Floats, site: Ints) -> Indices:
        """For each row of `table`, the test that is farthest outside its limits, or NO_TEST."""
        return _worst_tests(table, site_rows(self.sites, site), self.low, self.high)


def spec_limits(wafer: Wafer) -> Floats:
    """(2, tests): low and high."""
    unlimited = Spec()
    specs = [wafer.specs.get(test, unlimited) for test in wafer.tests]
    with np.errstate(over="ignore"):
        return np.array([[spec.low for spec in specs], [spec.high for spec in specs]], np.float32)


def pat_limits(by_site: SiteSpread, resolution: Doubles | float, sigmas: Sigmas) -> PatLimits:
    return PatLimits.around(by_site.sites, by_site.spread.median, by_site.spread.sigma(resolution), sigmas)


def transposed(matrix: Floats, columns: Indices) -> Floats:
    """A row-major `matrix[:, columns].T`, made in blocks that fit the cache."""
    table = np.empty((len(columns), len(matrix)), np.float32)
    _transpose(np.ascontiguousarray(matrix), columns, table)
    return table


@kernel
def _transpose(columns: Floats, rows: Indices, table: Floats) -> None:
    for start in range(0, len(columns), _BLOCK):
        block = columns[start : start + _BLOCK]
        for die in range(len(rows)):
            row, out = np.uintp(rows[die]), table[die, start : start + _BLOCK]
            for test in range(len(block)):
                out[test] = block[test, row]


@kernel
def _worst_tests(table: Floats, group: Indices, lows: Floats, highs: Floats) -> Indices:
    worst = np.full(len(table), NO_TEST, np.intp)
    for die in range(len(table)):
        farthest = -1.0
        # Few results are outside, so each run of tests is first checked as a whole, with SIMD.
        for start in range(0, table.shape[1], 256):
            run = slice(start, start + 256)
            value, low, high = table[die, run], lows[group[die], run], highs[group[die], run]
            outside = False
            for test in range(len(value)):
                outside |= (value[test] < low[test]) | (value[test] > high[test])
            for test in range(len(value) if outside else 0):
                if value[test] < low[test] or value[test] > high[test]:
                    excess = max(low[test] - value[test], value[test] - high[test]) / abs(high[test] - low[test])
                    if not excess <= farthest:
                        worst[die], farthest = start + test, excess
    return worst
