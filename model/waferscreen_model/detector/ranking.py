"""Puts each kind of evidence on one scale, surprise, and weighs the kinds into the score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from waferscreen_model.detector.evidence import Evidence, Kind
from waferscreen_model.detector.scaling import MIN_WAFER_DIES
from waferscreen_model.wafer import Doubles, Floats, Indices

Surprise = Mapping[Kind, Doubles]
"""For each die, -ln of the share of healthy dies that show as much of the evidence."""

_TAIL_SHARE = 0.1
_KNOT_SHARES = np.linspace(0, 1 - _TAIL_SHARE, 64)
_SOFTENING = 50.0  # nepers past which surprise grows only logarithmically, so that scores stay readable

_BULK = (0.3, 0.85)
_HALF_TRUST_DIES = 50  # a wafer this small has its bulk believed by half
_MAX_STRETCH = 2.0
_MAX_SHIFT = 2.0  # in widths of the bulk


@dataclass(frozen=True, eq=False)
class Ranking:
    """Turns one kind of evidence into surprise."""

    knots: Doubles
    """Quantiles of healthy dies' evidence, up to where an exponential tail starts."""
    tail_scale: Doubles
    follows_wafer: Doubles
    """Both are scalars. The second is 1 if each wafer's bulk is first matched to training's, else 0."""

    @classmethod
    def fit(cls, healthy: ArrayLike, least_scale: float = 1e-3, follows_wafer: bool = False) -> Self:
        values = np.asarray(healthy, np.float64)
        knots = np.quantile(values, _KNOT_SHARES)
        # The median excess, because the largest ones are the defects that nobody could label.
        scale = (np.quantile(values, 1 - _TAIL_SHARE / 2) - knots[-1]) / math.log(2)
        scale = max(scale, 0.05 * (knots[-1] - knots[len(knots) // 2]), least_scale)
        return cls(knots, np.asarray(scale), np.asarray(float(follows_wafer)))

    def matched(self, evidence: ArrayLike, bulk: Indices) -> Doubles:
        """One wafer's evidence, shifted and stretched so that its `bulk` dies look like training's.

        This is Efron's empirical null. A new lot differs from the training lots in ways that raise every die's
        evidence, and would otherwise lose several times the promised yield. The top of the wafer has no say, so a
        wafer with more defects still loses more. And both moves are bounded: the rest counts against the dies.
        """
        values, (usual_low, usual_high) = np.asarray(evidence, np.float64), np.interp(_BULK, _KNOT_SHARES, self.knots)
        width, trust = usual_high - usual_low, self.follows_wafer * len(bulk) / (len(bulk) + _HALF_TRUST_DIES)
        if not trust or len(bulk) < MIN_WAFER_DIES or width < 0.1 * self.tail_scale:
            return values
        low, high = np.quantile(values[bulk], _BULK)
        shift = trust * np.clip(low - usual_low, -_MAX_SHIFT * width, _MAX_SHIFT * width)
        stretch = np.clip((high - low) / width, 1 / _MAX_STRETCH, _MAX_STRETCH) ** trust
        return np.asarray(usual_low + (values - usual_low - shift) / stretch)

    def surprise(self, evidence: ArrayLike) -> Doubles:
        values = np.asarray(evidence, np.float64)
        just_below = np.nextafter(values, -np.inf)  # so that a value which many healthy dies share is no surprise
        body = np.interp(just_below, self.knots, -np.log1p(-_KNOT_SHARES))
        excess = np.maximum(values - self.knots[-1], 0) / self.tail_scale
        return np.asarray(body + _SOFTENING * np.log1p(excess / _SOFTENING))


def fit_ranking(evidence: Floats, wafers: Sequence[Indices]) -> Ranking:
    """A ranking that follows wafers, fitted to the matched evidence of the healthy dies of each of `wafers`."""
    pooled = Ranking.fit(evidence[np.concatenate(wafers)], follows_wafer=True)
    matched = [pooled.matched(evidence[dies], np.arange(len(dies))) for dies in wafers]
    return Ranking.fit(np.concatenate(matched), follows_wafer=True)


@dataclass(frozen=True, eq=False)
class ScoreCombiner:
    rankings: Mapping[Kind, Ranking]
    weights: Mapping[Kind, float]

    @classmethod
    def fit(cls, evidence: Evidence, weights: Mapping[Kind, float], wafers: Sequence[Indices]) -> Self:
        return cls({kind: fit_ranking(evidence[kind], wafers) for kind in weights}, weights)

    def score_wafer(self, evidence: Evidence) -> Doubles:
        """For a wafer's dies, all of which belong to its bulk."""
        return self.score(evidence, self.surprise(evidence, np.arange(len(next(iter(evidence.values()))))))

    def surprise(self, evidence: Evidence, bulk: Indices) -> Surprise:
        """Of one wafer's dies. With no `bulk` they are ranked as they are."""
        return {
            kind: ranking.surprise(ranking.matched(evidence[kind], bulk)) for kind, ranking in self.rankings.items()
        }

    def score(self, evidence: Evidence, surprise: Surprise) -> Doubles:
        """-ln of the weighted harmonic mean of the kinds' p-values: one strong kind is enough, and weak ones add up."""
        if len(self.weights) == 1:  # nothing to put on a common scale
            return evidence[next(iter(self.weights))].astype(np.float64)
        total = sum(self.weights.values())
        terms = np.array([surprise[kind] + math.log(weight / total) for kind, weight in self.weights.items()])
        largest = terms.max(axis=0)
        return np.asarray(largest + np.log(np.exp(terms - largest).sum(axis=0)))
