"""Centres a wafer on itself: the same code in training and in scoring."""

from dataclasses import dataclass

import numpy as np

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.scaling import MIN_WAFER_DIES, Scaling
from waferscreen_model.detector.trend import Trend, clip_row
from waferscreen_model.quantiles import row_medians
from waferscreen_model.wafer import Floats, Indices, Mask, Wafer

_MEDIAN_DIES = 63  # the median only has to be near: the trend's intercept does the rest
_MIN_TRUSTED_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class Normalized:
    """The dies of one wafer that get a score, in sigmas from their site's and place's trend; 0 where missing."""

    dies: Wafer  # ids only
    sigmas: Floats
    bounded: Floats  # `sigmas`, cut off at each test's bound
    missing: Mask
    centre: Floats
    step_sigmas: Floats
    trend: Trend
    trend_coefficients: Floats

    @property
    def by_reference(self) -> bool:
        """Centred on the training wafers, not on itself."""
        return not len(self.trend.basis)


def normalize(
    wafer: Wafer, rows: Indices, scaling: Scaling, *, by_reference: bool = False, suspect: Mask | None = None
) -> Normalized:
    """Centre `rows` of the wafer on themselves or, if they are few or `by_reference`, on the training wafers.

    Dies with a result beyond its bound have no say in the centre, and nor have the rows marked `suspect`.
    """
    dies, by_reference = wafer.without_results().take(rows), by_reference or len(rows) < MIN_WAFER_DIES
    centre = scaling.centre if by_reference else _rough_centre(wafer.values, rows, scaling)
    sigmas, missing, wild = scaling.to_sigmas(wafer.values, rows, dies.site, centre)
    trusted = ~wild if wild.mean() <= 1 - _MIN_TRUSTED_SHARE else np.ones(len(rows), np.bool_)
    if suspect is not None and (trusted & ~suspect).mean() >= 0.5:
        trusted = trusted & ~suspect
    trend = Trend.none(len(rows)) if by_reference else Trend.over(dies, trusted)
    coefficients = trend.remove(sigmas, missing, scaling.bound)
    bounded = cut_off(sigmas, scaling.bound)
    return Normalized(dies, sigmas, bounded, missing, centre, scaling.step_sigmas(centre), trend, coefficients)


def normalize_whole(wafer: Wafer, scaling: Scaling) -> Normalized:
    return normalize(wafer, np.arange(len(wafer)), scaling)


def _rough_centre(values: Floats, rows: Indices, scaling: Scaling) -> Floats:
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MEDIAN_DIES)).astype(np.intp)]
    sampled = values.T.take(sample, axis=1)
    centre = row_medians(sampled)
    sparse = np.flatnonzero(np.isnan(sampled).mean(axis=1) > 0.5)
    centre[sparse] = row_medians(values.T[np.ix_(sparse, rows)])
    usable = (np.abs(centre) < 1e37) & ~(scaling.logged & (centre < 1e-37))
    return np.where(usable, centre, scaling.centre)


def cut_off(sigmas: Floats, limits: Floats) -> Floats:
    out = np.empty_like(sigmas)  # by NumPy, which asks for huge pages
    _cut_off(sigmas, limits, out)
    return out


@vector_kernel
def _cut_off(sigmas: Floats, limits: Floats, out: Floats) -> None:
    for test in range(len(sigmas)):
        clip_row(sigmas[test], limits[test], out[test])
