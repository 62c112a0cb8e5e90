"""Chooses the tests that are better judged by their logarithm, as leakages usually are."""

from collections.abc import Sequence

import numpy as np

from waferscreen_model.detector.normalize import normalize_whole
from waferscreen_model.detector.regression import Regression
from waferscreen_model.detector.scaling import Scaling
from waferscreen_model.wafer import Doubles, Floats, Mask, Wafer

_DIES_LOOKED_AT = 4000
_MAX_NOT_POSITIVE_SHARE = 0.001
_MIN_GAIN = 0.003  # nepers a die; for less, keep the test's linear relations to other tests
_MIN_SPREAD = 0.02  # below it the logarithm is as good as a straight line
_MIN_STEPS_FROM_ZERO = 2  # nearer zero, one instrument step is a large ratio


def choose_logged(wafers: Sequence[Wafer], step: Floats) -> Mask:
    """Take a test's logarithm where its residual, given the other tests, is then more likely."""
    dies = sum(map(len, wafers))
    not_positive = sum(np.count_nonzero(wafer.values < 1e-36, axis=0) for wafer in wafers)
    positive = np.asarray(not_positive <= _MAX_NOT_POSITIVE_SHARE * dies)
    few = wafers[:: max(1, dies // _DIES_LOOKED_AT)]
    few = [wafer.take(np.arange(0, len(wafer), -(-len(wafer) // _DIES_LOOKED_AT))) for wafer in few]
    scalings = Scaling.fit(few, np.zeros_like(positive), step), Scaling.fit(few, positive, step)
    linear, logs = (np.hstack([normalize_whole(wafer, scaling).bounded for wafer in few]) for scaling in scalings)
    values = np.hstack([wafer.values.T for wafer in few])
    missing = np.isnan(values)
    jacobian = np.log(np.fmax(values, 1e-36)).sum(axis=1, where=~missing) / np.maximum((~missing).sum(axis=1), 1)
    fine = scalings[0].centre / _MIN_STEPS_FROM_ZERO > step
    worthwhile = positive & fine & (scalings[1].scale > _MIN_SPREAD) & (linear.std(axis=1) > 0.3)

    def better_logged(predicted: Floats) -> Mask:
        misfit = [np.log(_misfit(z, predicted) * s.scale) for z, s in zip((linear, logs), scalings, strict=True)]
        return np.asarray(worthwhile & (misfit[0] - misfit[1] - jacobian > _MIN_GAIN))

    chosen = better_logged(np.zeros_like(linear))
    for _ in range(2):
        current = np.where(chosen[:, None], logs, linear)
        regression = Regression.fit(current)
        residuals = regression.residuals(current, current.copy(), missing)
        chosen = better_logged(current - residuals * regression.noise[:, None])
    return chosen


def _misfit(sigmas: Floats, predicted: Floats) -> Doubles:
    slope = (sigmas * predicted).sum(axis=1) / ((predicted**2).sum(axis=1) + 1e-12)
    return np.asarray(np.abs(sigmas - slope[:, None] * predicted).mean(axis=1, dtype=np.float64) + 1e-12)
