"""From a score to a p-value and a threshold."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Doubles

_MIN_DIES_BEYOND = 2


@dataclass(frozen=True, eq=False)
class Calibration:
    scores: Doubles
    """Of dies that the model was not fitted on, sorted."""
    reference_scores: Doubles
    """Of training dies that were centred on the training reference, sorted; none if the wafers were too few."""

    @classmethod
    def fit(cls, ordinary: Doubles, gross_dies: int, reference_scores: Doubles) -> Self:
        """Gross outliers cost yield, but their scores must not set the threshold, or it would pass all lesser defects.

        So each stands in with the score of one of the highest ordinary dies. They then count against the budget in
        full where they fit into half of it, and beyond that they are lost on top of the other half.
        """
        ordered = np.sort(ordinary)
        return cls(np.sort(np.r_[ordered, ordered[::-1][:gross_dies]]), np.sort(reference_scores))

    def p_values(self, scores: Doubles) -> Doubles:
        return np.asarray((1 + len(self.scores) - np.searchsorted(self.scores, scores)) / (1 + len(self.scores)))

    def threshold(self, target_yield: float) -> float:
        """A score above this has a p-value of at most 1 - `target_yield`."""
        if len(self.scores) < (needed := dies_needed(target_yield)):
            raise InputError(
                f"A yield of {target_yield:g} needs at least {needed:,} calibration dies, and there are "
                f"{len(self.scores):,}. Train on more dies, or ask for a lower yield."
            )
        return float(self.scores[-math.floor((1 - target_yield) * (len(self.scores) + 1) + 1e-9)])

    def reference_limit(self, target_yield: float) -> float:
        return float(np.quantile(self.reference_scores, target_yield)) if len(self.reference_scores) else math.inf

    def above_all(self, scores: Doubles) -> Doubles:
        """The scores raised past every threshold, in the same order."""
        return np.asarray(np.logaddexp(scores, self.scores[-1] + 0.01))


def expected_loss(target_yield: float, gross_share: float) -> float:
    """The share of dies like training's that is screened; see `Calibration.fit`."""
    return max(1 - target_yield, gross_share + (1 - target_yield) / 2)


def check_yield(target_yield: float) -> None:
    if not 0.5 <= target_yield < 1:
        raise InputError(f"The yield must be at least 0.5 and below 1, such as 0.95; got {target_yield:g}.")


def dies_needed(target_yield: float) -> int:
    check_yield(target_yield)
    return math.ceil(_MIN_DIES_BEYOND / (1 - target_yield) - 1e-6)
