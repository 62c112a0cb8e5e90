"""Plants defects in real dies, to measure a model where no failure has been confirmed yet."""

from dataclasses import replace

import numpy as np

from waferscreen_model.quantiles import row_quantiles
from waferscreen_model.wafer import Mask, Texts, Wafer

KINDS = ("single", "run", "swap")


def plant(wafer: Wafer, eligible: Mask, rate: float, rng: np.random.Generator) -> tuple[Wafer, Texts]:
    """A copy with defects in `rate` of the `eligible` dies, and each die's kind of defect (blank for none).

    single  one test put 4 to 6 robust sigmas from its median
    run     5 to 10 consecutive tests moved the same way by 1.3 to 2.3 sigmas
    swap    8 to 14 consecutive tests taken from another die, so that each is normal alone
    """
    values, kinds, rows = wafer.values.copy(order="F"), np.full(len(wafer), "", object), np.flatnonzero(eligible)
    if len(rows) < 2:
        return wafer, kinds
    low, middle, high = row_quantiles(values.T.take(rows, axis=1), 0.25, 0.5, 0.75).astype(np.float64)
    tests = np.flatnonzero(high > low)
    middle, sigma = middle[tests], (high - low)[tests] / 1.349
    for number, row in enumerate(rng.choice(rows, round(rate * len(rows)), replace=False)):
        own = np.flatnonzero(~np.isnan(values[row, tests]))
        if not len(own):
            continue
        kinds[row], sign = KINDS[number % len(KINDS)], rng.choice((-1, 1))
        lengths = {"single": 1, "run": int(rng.integers(5, 11)), "swap": int(rng.integers(8, 15))}
        length = min(lengths[kinds[row]], -(-len(own) // 2))
        part = own[rng.integers(len(own) - length + 1) :][:length]
        if kinds[row] == "single":
            values[row, tests[part]] = middle[part] + sign * rng.uniform(4, 6) * sigma[part]
        elif kinds[row] == "run":
            values[row, tests[part]] += sign * rng.uniform(1.3, 2.3, length) * sigma[part]
        else:
            donor = wafer.values[rng.choice(rows[rows != row]), tests[part]]
            values[row, tests[part]] = np.where(np.isnan(donor), values[row, tests[part]], donor)
    return replace(wafer, values=values), kinds
