"""What the known-failure classifier sees of a die, what its verdict is worth, and which failure a die is most like."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.detector.pooling import Signals
from waferscreen_model.wafer import Doubles, Floats, Indices

EXTRA_SHARE = 0.2
"""Resemblance may screen this share of the yield budget, on top of it."""

FEATURE_LIMIT = 5.0
"""One wild value must not make a die resemble everything."""

_KNOTS = 32
_FAR = 1e4


@dataclass(frozen=True, eq=False)
class FailureFeatures:
    residual_tests: Indices
    marginal_tests: Indices

    def of(self, framed: Floats, signals: Signals) -> Floats:
        """(dies, features): the latent, then the chosen tests' residuals and marginals."""
        parts = framed, signals.residuals[self.residual_tests].T, signals.marginals[self.marginal_tests].T
        return np.clip(np.hstack(parts), -FEATURE_LIMIT, FEATURE_LIMIT)


@dataclass(frozen=True, eq=False)
class ResemblanceScale:
    """Gives resemblance the score of the healthy dies that are 1 / EXTRA_SHARE times as common.

    A die gets the higher of that and its own score. So confirmed failures never pass a die that would be screened
    without them, and at every yield they cost at most EXTRA_SHARE more.
    """

    surprise: Doubles
    score: Doubles

    @classmethod
    def fit(cls, surprise: Doubles, scores: Doubles) -> Self:
        """From healthy dies' surprise of resemblance, and their scores without it."""
        shares = np.geomspace(EXTRA_SHARE, min(1 / len(surprise), EXTRA_SHARE / 2), _KNOTS)
        levels = np.quantile(surprise, 1 - shares) + 1e-9 * np.arange(1, _KNOTS + 1)
        worth = np.quantile(scores, 1 - shares / EXTRA_SHARE)
        # Past the healthy dies, a neper of surprise is worth a neper of score, or more where scores rise faster.
        slope = max(1, (worth[-1] - worth[_KNOTS // 2]) / max(levels[-1] - levels[_KNOTS // 2], 1))
        return cls(np.r_[levels, levels[-1] + _FAR], np.r_[worth, worth[-1] + slope * _FAR])

    def scores(self, surprise: Doubles) -> Doubles:
        return np.asarray(np.interp(surprise, self.surprise, self.score, left=0))


@dataclass(frozen=True, eq=False)
class KnownFailures:
    features: FailureFeatures
    examples: Floats  # the failures' own features, in the manifest's order
    scale: ResemblanceScale

    def nearest(self, features: Floats) -> Indices:
        """For each die, the failure whose features point most nearly the same way."""
        directions = self.examples / (np.linalg.norm(self.examples, axis=1, keepdims=True) + 1e-9)
        return np.asarray((features @ directions.T).argmax(axis=1))
