"""Fits the residual model, and gives every training die its evidence from a model that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from waferscreen_model.normalize import Normalized
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.adaptation import adapt
from waferscreen_model.scoring.evidence import Groups, Kind, Signals, pool
from waferscreen_model.scoring.regression import Regression
from waferscreen_model.training.regression import fit_regression
from waferscreen_model.training.tails import fit_tails
from waferscreen_model.wafer import Floats, Indices, Mask

_TAIL_DIES = 8000
_MIN_RESIDUAL_LIMIT = 0.3


@dataclass(frozen=True, eq=False)
class CrossFit:
    regression: Regression
    residual_limits: Floats
    tails: Signals
    signals: Signals
    """Out of sample, like `evidence`. The marginals have their gaps filled."""
    evidence: dict[Kind, Floats]


def cross_fit(wafers: Sequence[Normalized], fold_of: Indices, groups: Groups) -> CrossFit:
    sigmas, bounded, missing = (
        np.hstack([getattr(w, name) for w in wafers]) for name in ("sigmas", "bounded", "missing")
    )
    folds = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]
    regression = _fit_through_gaps(sigmas, bounded, missing)

    def held_out_residuals(dies: Indices) -> Floats:
        model = replace(fit_regression(np.delete(bounded, dies, axis=1)), noise=regression.noise)
        gaps = missing.take(dies, axis=1)
        return model.residuals(sigmas.take(dies, axis=1), bounded.take(dies, axis=1) * ~gaps, gaps)

    residuals = np.empty_like(sigmas)
    for dies, found in zip(folds, in_parallel(held_out_residuals, folds), strict=True):
        residuals[:, dies] = found
    limits = _limits(residuals, missing)
    _adapt_each(wafers, residuals, bounded, regression.noise, limits)
    signals = Signals.of(residuals, bounded, groups)

    def held_out_evidence(dies: Indices) -> dict[Kind, Floats]:
        tails = _fit_all_tails(signals, missing, np.delete(np.arange(len(fold_of)), dies))
        return pool(signals.take(dies), missing.take(dies, axis=1), tails, groups)

    by_fold, order = list(in_parallel(held_out_evidence, folds)), np.argsort(np.concatenate(folds))
    evidence = {kind: np.concatenate([part[kind] for part in by_fold])[order] for kind in by_fold[0]}
    return CrossFit(regression, limits, _fit_all_tails(signals, missing, np.arange(len(fold_of))), signals, evidence)


def _fit_through_gaps(sigmas: Floats, bounded: Floats, missing: Mask) -> Regression:
    """Fills the gaps of `bounded`: left at zero they would hide the tight relations between tests."""
    regression = fit_regression(bounded)
    for _ in range(2 if missing.any() else 0):
        regression.residuals(sigmas, bounded, missing)
        regression = fit_regression(bounded)
    return regression


def _limits(residuals: Floats, missing: Mask) -> Floats:
    """Each test's 95th percentile of absolute residuals."""
    step = -(-residuals.shape[1] // _TAIL_DIES)
    ordered = np.sort(np.abs(residuals[:, ::step]), axis=1)  # the gaps, being 0, come first
    rank = ordered.shape[1] - 1 - np.count_nonzero(~missing[:, ::step], axis=1) // 20
    return np.maximum(ordered[np.arange(len(ordered)), rank], np.float32(_MIN_RESIDUAL_LIMIT))


def _adapt_each(
    wafers: Sequence[Normalized], residuals: Floats, marginals: Floats, noise: Floats, limits: Floats
) -> None:
    stops = np.cumsum([len(wafer.dies) for wafer in wafers])
    for wafer, stop in zip(wafers, stops, strict=True):
        own = slice(stop - len(wafer.dies), stop)
        parts = residuals[:, own].copy(), marginals[:, own].copy()
        adapt(wafer, *parts, noise, limits)
        residuals[:, own], marginals[:, own] = parts


def _fit_all_tails(signals: Signals, missing: Mask, dies: Indices) -> Signals:
    chosen = dies[:: -(-len(dies) // _TAIL_DIES)]
    sample, gaps = signals.take(chosen), missing.take(chosen, axis=1)
    sample.residuals[gaps] = sample.marginals[gaps] = np.nan
    for sums in (sample.program_sums, sample.run_sums):
        sums[sums == 0] = np.nan  # the die has none of the group's tests
    return Signals(*(fit_tails(rows) for rows in vars(sample).values()))
