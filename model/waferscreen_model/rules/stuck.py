"""Finds a tester that logs the same results again instead of measuring. Such dies look perfectly healthy."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.rules.spread import Spread
from waferscreen_model.wafer import Doubles, Floats, Indices

_TESTS_COMPARED = 16
_MOST_BITS_A_TEST, _MIN_BITS = 16, 30  # with fewer, healthy dies repeat each other by chance
_MIN_REPEATS, _MIN_REPEAT_SHARE = 4, 0.002
_MIN_STEPS_A_SIGMA = 5


@dataclass(frozen=True, eq=False)
class Stuck:
    repeats: int
    """The dies whose results are another die's exactly; 0 if they are too few to mean anything."""
    tests: Indices
    """The tests that vary in training, and read the same on over half of this wafer."""


def find_stuck(table: Floats, own: Spread, sigma: Doubles, step: Doubles) -> Stuck:
    """`table` is (dies, tests). `sigma` and `step` are the training wafers'."""
    with np.errstate(divide="ignore", invalid="ignore"):
        steps_a_sigma = np.nan_to_num(np.where(step > 0, sigma / step, 0))
    flat = np.flatnonzero((own.iqr[-1] == 0) & (steps_a_sigma > _MIN_STEPS_A_SIGMA))
    bits = np.log2(steps_a_sigma.clip(1, 2**_MOST_BITS_A_TEST)) * (own.count[-1] > 0.9 * len(table))
    finest = np.argsort(-bits, kind="stable")[:_TESTS_COMPARED]
    if bits[finest].sum() < _MIN_BITS:
        return Stuck(0, flat)
    # Equal rows have equal sums, and rows that differ anywhere as good as never do.
    factors = np.random.default_rng(0).integers(1, 2**63, len(finest), np.uint64)
    sums = np.ascontiguousarray(table[:, finest]).view(np.uint32).astype(np.uint64) @ factors
    repeats = int(np.count_nonzero(np.diff(np.sort(sums)) == 0))
    return Stuck(repeats if repeats >= max(_MIN_REPEATS, _MIN_REPEAT_SHARE * len(table)) else 0, flat)
