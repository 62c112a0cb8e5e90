"""Says what yield to expect of a new lot, and how surely."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from waferscreen_model.bundle.manifest import CalibrationSummary
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.wafer import Doubles, Indices

_INTERVAL_SIGMAS = 1.645  # 90%
# How far the loss of new lots strays, in the normal deviate of the loss, beyond what any training shows. Measured on
# simulated products at yields of 95% and 99%; at 95% it makes for losses of 3.6% to 6.8%.
_LEAST_LOT_SPREAD = 0.095
_MIN_LOTS = 3


def summarize(
    calibration: Calibration,
    scores: Doubles,
    lot_of_die: Indices,
    held_out: str,
    target_yield: float,
    gross_share: float = 0.0,
    extra_share: float = 0.0,
) -> CalibrationSummary:
    """`scores` are of the calibration dies but for the gross outliers. `extra_share` is screened on top of the budget.

    The interval is for one new lot, not for the mean of many: it adds the lots' own spread to the threshold's error.
    """
    limit = calibration.threshold(target_yield)
    dies, screened = np.bincount(lot_of_die), np.bincount(lot_of_die, scores >= limit)
    loss = min(max(screened.sum(), 1) / len(scores), 0.5)
    deviate = float(ndtri(loss))
    one_die = math.sqrt(loss * (1 - loss)) / (math.exp(-(deviate**2) / 2) / math.sqrt(2 * math.pi))
    by_lot, lot_dies = ndtri((screened[dies > 0] + 0.5) / (dies[dies > 0] + 1)), dies[dies > 0]
    seen = by_lot.var(ddof=1) if len(by_lot) >= _MIN_LOTS else 0
    unseen = _LEAST_LOT_SPREAD**2 + one_die**2 / np.median(lot_dies) / 2
    reach = _INTERVAL_SIGMAS * math.sqrt(one_die**2 / len(scores) + max(seen, unseen))
    worst, best = ndtr(deviate + reach) + extra_share * (1 - target_yield), ndtr(deviate - reach)
    low, high = ((1 - gross_share) * max(1 - lost, 0) for lost in (worst, best))
    return CalibrationSummary(
        dies=len(calibration.scores), held_out=held_out, threshold=limit, yield_low=low, yield_high=high
    )
