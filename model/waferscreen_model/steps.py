"""The step between the results that a test's instrument can give."""

from collections.abc import Iterable

import numpy as np

from waferscreen_model.quantiles import row_medians
from waferscreen_model.wafer import Floats

DIES_LOOKED_AT = 1024

_COMMON_SHARE = 0.01


def steps_on_wafer(values: Floats) -> Floats:
    """From (dies, tests), each test's step; NaN where the dies do not show one."""
    columns = np.asfortranarray(values[:: -(-len(values) // DIES_LOOKED_AT) or 1]).T
    return np.array([_step(results[np.isfinite(results)]) for results in columns], np.float32)


def usual_steps(by_wafer: Iterable[Floats]) -> Floats:
    """The median of the wafers' steps, and 0 for a test that is constant on each."""
    return np.nan_to_num(row_medians(np.column_stack(list(by_wafer))))


def _step(results: Floats) -> float:
    """A large step between common results, not the smallest: an ADC's drifting offset splits each level finely."""
    levels, counts = np.unique(results.astype(np.float64), return_counts=True)
    common = counts >= max(3, _COMMON_SHARE * len(results))
    # Two clamps that hold a few dies each say nothing of the instrument, and nor does one odd die on a constant test.
    if common.sum() > 2 or (common.sum() == 2 and counts[common].sum() > len(results) / 2):
        return min(float(np.quantile(np.diff(levels[common]), 0.75, method="higher")), 1e37)
    return min(float(np.diff(levels).min()), 1e37) if len(results) - counts.max(initial=0) > 1 else np.nan
