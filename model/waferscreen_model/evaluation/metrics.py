"""The figures of merit, with intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

from waferscreen_model.wafer import Doubles, Mask

_RESAMPLES = 200
_RESAMPLED_HEALTHY = 20_000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    """A 95% interval."""


def screened_at(scores: Doubles, defective: Mask, target_yield: float) -> Mask:
    """The dies above the score that passes `target_yield` of the healthy ones. Screens then compare at equal loss."""
    return np.asarray(scores > np.quantile(scores[~defective], target_yield))


def percentiles(scores: Doubles, healthy: Doubles) -> Doubles:
    """The share of the `healthy` scores that lie below each score. It puts different models on one scale."""
    ordered = np.sort(healthy)
    return np.asarray(np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / (2 * len(ordered))


def ranking_figures(
    scores: Doubles, defective: Mask, target_yield: float = 0.95, weights: Doubles | None = None
) -> dict[str, float]:
    """`recall` is the share of defects above the score that passes `target_yield` of these healthy dies."""
    return {
        "auroc": float(roc_auc_score(defective, scores, sample_weight=weights)),
        "aucpr": float(average_precision_score(defective, scores, sample_weight=weights)),
        "recall": float(np.mean(screened_at(scores, defective, target_yield)[defective])),
    }


def ranking_estimates(scores: Doubles, defective: Mask, target_yield: float, seed: int) -> dict[str, Estimate]:
    """Bootstrap intervals, resampling healthy and defective dies apart."""
    rng, healthy, bad = np.random.default_rng(seed), scores[~defective], scores[defective]
    drawn = min(len(healthy), _RESAMPLED_HEALTHY)
    labels = np.arange(drawn + len(bad)) >= drawn
    weights = np.where(labels, 1, len(healthy) / drawn)
    # Sorted here, since scikit-learn's stable sort is slow on scores in no order.
    resamples = (np.r_[np.sort(rng.choice(healthy, drawn)), rng.choice(bad, len(bad))] for _ in range(_RESAMPLES))
    draws = [ranking_figures(resample, labels, target_yield, weights) for resample in resamples]
    estimates = {
        name: Estimate(value, *np.quantile([draw[name] for draw in draws], (0.025, 0.975)).tolist())
        for name, value in ranking_figures(scores, defective, target_yield).items()
    }
    # Resampling a few defects that were all caught would claim certainty.
    recall, exact = estimates["recall"], share(round(estimates["recall"].value * len(bad)), len(bad))
    return estimates | {"recall": Estimate(recall.value, min(recall.low, exact.low), max(recall.high, exact.high))}


def share(count: int, total: int) -> Estimate:
    """With the exact binomial interval."""
    interval = binomtest(count, total).proportion_ci()
    return Estimate(count / total, float(interval.low), float(interval.high))
