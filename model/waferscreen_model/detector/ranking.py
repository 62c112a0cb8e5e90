"""From evidence to one score, and from the score to a p-value and a threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from waferscreen_model.detector.evidence import Kind
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Doubles

_TAIL_SHARE = 0.1
_KNOTS = 64
_SOFTENING = 50.0  # nepers past which surprise grows only logarithmically, so that scores stay readable
_MIN_DIES_BEYOND = 2


@dataclass(frozen=True, eq=False)
class Ranking:
    """Turns one kind of evidence into surprise: -ln of the share of healthy dies that show as much."""

    knots: Doubles  # quantiles of healthy dies' evidence, up to where the exponential tail starts
    tail_scale: Doubles  # a scalar

    @classmethod
    def fit(cls, healthy: ArrayLike, least_scale: float = 1e-3) -> Self:
        values = np.asarray(healthy, np.float64)
        knots = np.quantile(values, np.linspace(0, 1 - _TAIL_SHARE, _KNOTS))
        # The median excess, because the largest ones are the defects that nobody could label.
        scale = (np.quantile(values, 1 - _TAIL_SHARE / 2) - knots[-1]) / math.log(2)
        return cls(knots, np.asarray(max(scale, 0.05 * (knots[-1] - knots[_KNOTS // 2]), least_scale)))

    def surprise(self, evidence: ArrayLike) -> Doubles:
        values = np.asarray(evidence, np.float64)
        just_below = np.nextafter(values, -np.inf)  # so that a value which many healthy dies share is no surprise
        body = np.interp(just_below, self.knots, -np.log1p(-np.linspace(0, 1 - _TAIL_SHARE, _KNOTS)))
        excess = np.maximum(values - self.knots[-1], 0) / self.tail_scale
        return np.asarray(body + _SOFTENING * np.log1p(excess / _SOFTENING))


@dataclass(frozen=True, eq=False)
class Calibration:
    scores: Doubles  # of healthy dies that the model was not fitted on, sorted
    reference_scores: Doubles  # of training dies centred on the training reference, sorted; none if wafers were too few

    def reference_limit(self, target_yield: float) -> float:
        return float(np.quantile(self.reference_scores, target_yield)) if len(self.reference_scores) else math.inf


def combine(surprise: Mapping[Kind, Doubles], weights: Mapping[Kind, float]) -> Doubles:
    """-ln of the weighted harmonic mean of the kinds' p-values: one strong kind is enough, and weak ones add up."""
    shares = np.array([weights[kind] for kind in surprise])
    return np.asarray(logsumexp(list(surprise.values()), axis=0, b=shares[:, None] / shares.sum()))


def p_values(calibration: Doubles, scores: Doubles) -> Doubles:
    """`calibration` is sorted."""
    return np.asarray((1 + len(calibration) - np.searchsorted(calibration, scores)) / (1 + len(calibration)))


def check_yield(target_yield: float) -> None:
    if not 0.5 <= target_yield < 1:
        raise InputError(f"The yield must be at least 0.5 and below 1, such as 0.95; got {target_yield:g}.")


def dies_needed(target_yield: float) -> int:
    check_yield(target_yield)
    return math.ceil(_MIN_DIES_BEYOND / (1 - target_yield) - 1e-6)


def threshold(calibration: Doubles, target_yield: float) -> float:
    """A score above this has a p-value of at most 1 - `target_yield`."""
    if len(calibration) < (needed := dies_needed(target_yield)):
        raise InputError(
            f"A yield of {target_yield:g} needs at least {needed:,} calibration dies, and there are "
            f"{len(calibration):,}. Train on more dies, or ask for a lower yield."
        )
    return float(calibration[-math.floor((1 - target_yield) * (len(calibration) + 1) + 1e-9)])
