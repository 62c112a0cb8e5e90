"""What each target yield would cost, given what a lost die and an escape cost."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.evaluation.metrics import percentiles
from waferscreen_model.wafer import Doubles, Mask

MILLION = 1e6

_MOST_LOSS, _POINTS, _RESAMPLES = 0.5, 200, 200


@dataclass(frozen=True)
class Stakes:
    die_cost: float
    escape_cost: float
    defect_ppm: float
    """Of the dies that the tester passes, how many in a million would fail in the field."""

    @classmethod
    def given(cls, die_cost: float | None, escape_cost: float | None, defect_ppm: float | None) -> Self | None:
        """As a user gave them: all three, or none."""
        if die_cost is None and escape_cost is None and defect_ppm is None:
            return None
        if die_cost is None or escape_cost is None or defect_ppm is None:
            raise InputError("To find the cheapest yield, give the die cost, the escape cost and the defect ppm.")
        if not (0 < die_cost < np.inf and 0 < escape_cost < np.inf and 0 < defect_ppm < MILLION):
            raise InputError("Both costs must be above 0, and the defect ppm between 0 and 1,000,000.")
        return cls(die_cost, escape_cost, defect_ppm)

    def cost(self, loss: Doubles, recall: Doubles) -> Doubles:
        """For a million dies that the tester passed. A defect that is screened costs a die too."""
        lost = (MILLION - self.defect_ppm) * loss + self.defect_ppm * recall
        return self.die_cost * lost + self.escape_cost * self.defect_ppm * (1 - recall)

    def escaped_ppm(self, loss: Doubles, recall: Doubles) -> Doubles:
        """Of the dies that ship."""
        escapes = self.defect_ppm * (1 - recall)
        return MILLION * escapes / (escapes + (MILLION - self.defect_ppm) * (1 - loss))


def losses_to_plot(defective: Mask) -> Doubles:
    """From the least that these healthy dies can show."""
    return np.geomspace(min(max(2 / np.count_nonzero(~defective), 1e-4), _MOST_LOSS), _MOST_LOSS, _POINTS)


def recall_curve(scores: Doubles, defective: Mask, losses: Doubles) -> Doubles:
    return np.asarray(_caught(scores, defective, losses).mean(axis=0))


@dataclass(frozen=True, eq=False)
class Costs:
    """The arrays start with not screening at all."""

    stakes: Stakes
    loss: Doubles
    cost: Doubles
    escaped_ppm: Doubles
    best_yields: tuple[float, float]
    """Where the best yield lies for 90% of the resamplings of the dies."""

    @classmethod
    def of(cls, scores: Doubles, defective: Mask, stakes: Stakes, seed: int) -> Self:
        loss, rng = np.r_[0, losses_to_plot(defective)], np.random.default_rng(seed)
        caught, healthy = _caught(scores, defective, loss).astype(np.float64), np.count_nonzero(~defective)
        recall, defects = caught.mean(axis=0), len(caught)
        recalls = rng.multinomial(defects, np.full(defects, 1 / defects), _RESAMPLES) @ caught / defects
        losses = rng.multinomial(healthy, np.diff(loss, prepend=0, append=1), _RESAMPLES).cumsum(axis=1) / healthy
        best_losses = losses[np.arange(_RESAMPLES), stakes.cost(losses[:, :-1], recalls).argmin(axis=1)]
        low, high = 1 - np.quantile(best_losses, (0.95, 0.05))
        return cls(stakes, loss, stakes.cost(loss, recall), stakes.escaped_ppm(loss, recall), (low, high))

    @property
    def best(self) -> int:
        return int(self.cost.argmin())

    @property
    def advice(self) -> str:
        """For the terminal and the report."""
        if not self.best:
            return "At these costs, no screening is cheapest."
        limit = " It is the highest yield that these dies can show." if self.best == 1 else ""
        return (
            f"The cheapest yield is {1 - self.loss[self.best]:.2%} ({self.best_yields[0]:.2%} to "
            f"{self.best_yields[1]:.2%}): escapes fall from {self.escaped_ppm[0]:,.1f} to "
            f"{self.escaped_ppm[self.best]:,.1f} ppm, and the cost of a million dies from {self.cost[0]:,.0f} to "
            f"{self.cost[self.best]:,.0f}.{limit}"
        )


def _caught(scores: Doubles, defective: Mask, losses: Doubles) -> Mask:
    """(defects, losses)."""
    return np.asarray(percentiles(scores[defective], scores[~defective])[:, None] > 1 - losses)
