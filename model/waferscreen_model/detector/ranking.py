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

_BULK = (0.3, 0.8)
_HALF_TRUST_DIES = 20  # a wafer this small has its bulk believed by half
_MAX_STRETCH = 2.0
# Subtle defects on many dies widen these kinds, and matching that would hide them. Healthy lots widen them little.
_MAX_STRETCHES = dict.fromkeys((Kind.TEST, Kind.PROGRAM, Kind.PROGRAM_SHIFT, Kind.FAMILY), 1.2)
_MAX_SHIFT = 2.0  # in widths of the bulk
# Many tests that each have a slightly longer tail on a new lot leave each kind's bulk alone, yet widen the score's.
# Real defects widen it too, so it is matched only in part, and within tight bounds.
_SCORE_BULK, _SCORE_TRUST, _MAX_SCORE_STRETCH = (0.3, 0.85), 0.7, 1.35


@dataclass(frozen=True, eq=False)
class Ranking:
    """Turns one kind of evidence into surprise."""

    knots: Doubles
    """Quantiles of healthy dies' evidence, up to where an exponential tail starts."""
    tail_scale: Doubles
    max_stretch: Doubles
    """Both are scalars. The second bounds `matched`, and is 0 if wafers are ranked as they are."""

    @classmethod
    def fit(cls, healthy: ArrayLike, least_scale: float = 1e-3, max_stretch: float = 0.0) -> Self:
        values = np.asarray(healthy, np.float64)
        knots = np.quantile(values, _KNOT_SHARES)
        # The median excess, because the largest ones are the defects that nobody could label.
        scale = (np.quantile(values, 1 - _TAIL_SHARE / 2) - knots[-1]) / math.log(2)
        scale = max(scale, 0.05 * (knots[-1] - knots[len(knots) // 2]), least_scale)
        return cls(knots, np.asarray(scale), np.asarray(max_stretch))

    def matched(self, evidence: ArrayLike, bulk: Indices) -> Doubles:
        """One wafer's evidence, shifted and stretched so that its `bulk` dies look like training's.

        This is Efron's empirical null. A new lot differs from the training lots in ways that raise every die's
        evidence, and would otherwise lose several times the promised yield. The top of the wafer has no say, so a
        wafer with more defects still loses more. And both moves are bounded: the rest counts against the dies.
        """
        values, (usual_low, usual_high) = np.asarray(evidence, np.float64), np.interp(_BULK, _KNOT_SHARES, self.knots)
        width, trust = usual_high - usual_low, _trust(bulk)
        if not (trust and self.max_stretch) or width < 0.1 * self.tail_scale:
            return values
        low, high = np.quantile(values[bulk], _BULK)
        shift = trust * np.clip(low - usual_low, -_MAX_SHIFT * width, _MAX_SHIFT * width)
        stretch = np.clip((high - low) / width, 1 / _MAX_STRETCH, self.max_stretch) ** trust
        return np.asarray(usual_low + (values - usual_low - shift) / stretch)

    def surprise(self, evidence: ArrayLike) -> Doubles:
        values = np.asarray(evidence, np.float64)
        just_below = np.nextafter(values, -np.inf)  # so that a value which many healthy dies share is no surprise
        body = np.interp(just_below, self.knots, -np.log1p(-_KNOT_SHARES))
        excess = np.maximum(values - self.knots[-1], 0) / self.tail_scale
        return np.asarray(body + _SOFTENING * np.log1p(excess / _SOFTENING))


def fit_ranking(kind: Kind, evidence: Floats, wafers: Sequence[Indices]) -> Ranking:
    """A ranking that follows wafers, fitted to the matched evidence of the healthy dies of each of `wafers`."""
    max_stretch = _MAX_STRETCHES.get(kind, _MAX_STRETCH)
    pooled = Ranking.fit(evidence[np.concatenate(wafers)], max_stretch=max_stretch)
    matched = [pooled.matched(evidence[dies], np.arange(len(dies))) for dies in wafers]
    return Ranking.fit(np.concatenate(matched), max_stretch=max_stretch)


def _trust(bulk: Indices) -> float:
    return len(bulk) / (len(bulk) + _HALF_TRUST_DIES) if len(bulk) >= MIN_WAFER_DIES else 0.0


@dataclass(frozen=True, eq=False)
class ScoreCombiner:
    rankings: Mapping[Kind, Ranking]
    weights: Mapping[Kind, float]
    score_width: float = 0.0
    """Of the bulk of the training dies' scores; 0 if wafers are not matched to it."""

    @classmethod
    def fit(cls, evidence: Evidence, weights: Mapping[Kind, float], wafers: Sequence[Indices]) -> Self:
        """`wafers` are the healthy dies of each wafer."""
        plain = cls({kind: fit_ranking(kind, evidence[kind], wafers) for kind in weights}, weights)
        return cls(
            plain.rankings, weights, float(np.ptp(np.quantile(plain.score_wafers(evidence, wafers), _SCORE_BULK)))
        )

    def score_wafers(self, evidence: Evidence, wafers: Sequence[Indices]) -> Doubles:
        parts = (({kind: values[dies] for kind, values in evidence.items()}, np.arange(len(dies))) for dies in wafers)
        return np.concatenate([self.score(own, self.surprise(own, bulk), bulk) for own, bulk in parts])

    def surprise(self, evidence: Evidence, bulk: Indices) -> Surprise:
        """Of one wafer's dies. With no `bulk` they are ranked as they are."""
        return {kind: one.surprise(one.matched(evidence[kind], bulk)) for kind, one in self.rankings.items()}

    def score(self, evidence: Evidence, surprise: Surprise, bulk: Indices) -> Doubles:
        """-ln of the weighted harmonic mean of the kinds' p-values: one strong kind is enough, and weak ones add up."""
        if len(self.weights) == 1:  # nothing to put on a common scale
            return evidence[next(iter(self.weights))].astype(np.float64)
        total = sum(self.weights.values())
        terms = np.array([surprise[kind] + math.log(weight / total) for kind, weight in self.weights.items()])
        largest = terms.max(axis=0)
        score: Doubles = largest + np.log(np.exp(terms - largest).sum(axis=0))
        if not (self.score_width and _trust(bulk)):
            return score
        low, high = np.quantile(score[bulk], _SCORE_BULK)
        stretch = np.clip((high - low) / self.score_width, 1 / _MAX_SCORE_STRETCH, _MAX_SCORE_STRETCH)
        return np.asarray(low + (score - low) / stretch ** (_SCORE_TRUST * _trust(bulk)))
