"""How a die's results moved since an earlier insertion, beside how the other dies' moved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from waferscreen_model.insertion import Origins, origin
from waferscreen_model.quantiles import row_quantiles
from waferscreen_model.wafer import Indices, Wafer


@dataclass(frozen=True)
class Change:
    test: str
    product: str
    """The earlier insertion."""
    earlier: float
    later: float
    healthy_change: float
    """The median of later less earlier over the wafer's scored dies."""
    healthy_low: float
    healthy_high: float
    """95% of their changes lie between these."""


def find_changes(wafer: Wafer, scored: Indices, row: int, after: Sequence[str]) -> list[Change]:
    """For each test that the die in `row` has at both insertions. `wafer` has the model's tests."""
    origins = Origins.of(wafer.tests, after)
    earlier = np.flatnonzero((origins.insertion > 0) & (origins.insertion[origins.test] == 0))
    later, results = origins.test[earlier], wafer.values.T
    healthy = row_quantiles(results[np.ix_(later, scored)] - results[np.ix_(earlier, scored)], 0.5, 0.025, 0.975)
    figures = np.vstack([results[earlier, row], results[later, row], healthy]).T
    names = (origin(wafer.tests[test], after) for test in earlier)
    # By way of text, so that a float32 0.1 stays 0.1.
    return [
        Change(test, product, *map(float, own.astype(str)))
        for (product, test), own in zip(names, figures, strict=True)
        if np.isfinite(own).all()
    ]
