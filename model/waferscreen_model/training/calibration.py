"""Sets the threshold on out-of-sample scores, and says how sure its yield is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from waferscreen_model.bundle.folder import Arrays, flatten
from waferscreen_model.bundle.manifest import CalibrationSummary
from waferscreen_model.detector.detector import Detector, Judge
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.ranking import Calibration, Ranking, threshold
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask, Wafer

_INTERVAL = (0.05, 0.95)
_RESAMPLES = 400
_MIN_WAFERS = 4
_LEAST_SCALES = {Kind.KNOWN_FAILURE: 0.04}  # a forest gives most healthy dies no vote at all; one vote proves little
_REFERENCE_DIES = 2000


def as_if_held_out(evidence: Floats, held_out: Mask) -> Floats:
    """Shift and stretch the log evidence of the dies that a network was trained on to match that of the others.

    The networks are trained once, not once a fold. This keeps the held-out dies' scale and lets all dies calibrate.
    """
    logs = np.log(np.maximum(evidence, 1e-12))
    (seen_low, seen_high), (low, high) = (np.quantile(logs[part], (0.3, 0.9)) for part in (~held_out, held_out))
    matched = low + (logs - seen_low) * (high - low + 1e-6) / (seen_high - seen_low + 1e-6)
    return np.where(held_out, evidence, np.exp(np.minimum(matched, 60))).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Calibrated:
    judge: Judge
    scores: Doubles
    wafer_of_die: Indices
    reference_scores: Doubles

    def to_arrays(self) -> Arrays:
        arrays = flatten(Calibration(np.sort(self.scores), np.sort(self.reference_scores)))
        for kind, ranking in self.judge.rankings.items():
            arrays |= flatten(ranking, f"{kind}.")
        return arrays

    def summarize(self, held_out: str, target_yield: float) -> CalibrationSummary:
        scores, limit = self.scores, threshold(np.sort(self.scores), target_yield)
        screened = int((scores >= limit).sum())
        # The share of new dies below an order statistic follows a beta law; wafers that differ widen that.
        low, high = betaincinv(len(scores) + 1 - screened, screened, _INTERVAL)
        dies, passed = np.bincount(self.wafer_of_die), np.bincount(self.wafer_of_die, scores <= limit)
        if (used := np.flatnonzero(dies)).size >= _MIN_WAFERS:
            draws = np.random.default_rng(0).choice(used, (_RESAMPLES, len(used)))
            by_wafer = np.quantile(passed[draws].sum(axis=1) / dies[draws].sum(axis=1), _INTERVAL)
            low, high = min(low, by_wafer[0]), max(high, by_wafer[1])
        return CalibrationSummary(dies=len(scores), held_out=held_out, threshold=limit, yield_low=low, yield_high=high)


def fit_judge(evidence: Mapping[Kind, Floats], weights: Mapping[Kind, float]) -> Judge:
    return Judge(
        {kind: Ranking.fit(values, _LEAST_SCALES.get(kind, 1e-3)) for kind, values in evidence.items()}, weights
    )


def calibrate(
    detector: Detector,
    wafers: Sequence[Wafer],
    evidence: Mapping[Kind, Floats],
    wafer_of_die: Indices,
    weights: Mapping[Kind, float],
) -> Calibrated:
    """`evidence` is out of sample, from dies of `wafers`."""
    judge = fit_judge(evidence, weights)
    return Calibrated(judge, judge.score(evidence), wafer_of_die, _reference_scores(detector, judge, wafers))


def _reference_scores(detector: Detector, judge: Judge, wafers: Sequence[Wafer]) -> Doubles:
    """How healthy dies score when their wafer is too small to centre. A few wafers cannot show how wafers differ."""
    if detector.as_published or (len(wafers) < _MIN_WAFERS and any(wafer.wf_key or wafer.lot_key for wafer in wafers)):
        return np.empty(0)
    share = max(_REFERENCE_DIES // len(wafers), 1)
    pieces = ((wafer, np.arange(0, len(wafer), -(-len(wafer) // share))) for wafer in wafers)
    return np.concatenate([judge.score(detector.examine(*piece, by_reference=True).evidence) for piece in pieces])
