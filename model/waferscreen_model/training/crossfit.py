"""Fits the residual model, and gives every training die its evidence from a model that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from waferscreen_model.detector.adaptation import adapt
from waferscreen_model.detector.evidence import Groups, Kind, Signals, pool
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.detector.regression import Regression
from waferscreen_model.parallel import in_parallel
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
    """Changes the wafers' matrices as scoring would."""
    folds = [np.flatnonzero(fold_of == fold) for fold in range(fold_of.max() + 1)]
    missing = np.hstack([wafer.missing for wafer in wafers])
    regression, by_fold = _fit_regressions(np.hstack([wafer.bounded for wafer in wafers]), missing, folds)
    own_folds = np.split(fold_of, np.cumsum([len(wafer.dies) for wafer in wafers])[:-1])
    pairs = [(wafer, partial(_held_out_residuals, by_fold, own)) for wafer, own in zip(wafers, own_folds, strict=True)]
    limits = _limits(np.hstack([residuals_of(wafer) for wafer, residuals_of in pairs]), missing)
    residuals = np.hstack(list(in_parallel(lambda pair: adapt(*pair, regression, limits), pairs)))
    signals = Signals.of(residuals, np.hstack([wafer.bounded for wafer in wafers]), groups)

    def held_out_evidence(dies: Indices) -> dict[Kind, Floats]:
        tails = _fit_all_tails(signals, missing, np.delete(np.arange(len(fold_of)), dies))
        return pool(signals.take(dies), missing.take(dies, axis=1), tails, groups)

    parts, order = list(in_parallel(held_out_evidence, folds)), np.argsort(np.concatenate(folds))
    evidence = {kind: np.concatenate([part[kind] for part in parts])[order] for kind in parts[0]}
    return CrossFit(regression, limits, _fit_all_tails(signals, missing, np.arange(len(fold_of))), signals, evidence)


def _fit_regressions(bounded: Floats, missing: Mask, folds: Sequence[Indices]) -> tuple[Regression, list[Regression]]:
    """On all dies, and without each fold. Gaps are filled first: left at zero they would hide the tight relations."""
    whole = fit_regression(bounded)
    for _ in range(2 if missing.any() else 0):
        whole.residuals(bounded, bounded, missing)
        whole = fit_regression(bounded)
    without = in_parallel(lambda dies: fit_regression(np.delete(bounded, dies, axis=1)), folds)
    return whole, [replace(regression, noise=whole.noise) for regression in without]


def _held_out_residuals(by_fold: Sequence[Regression], fold_of: Indices, wafer: Normalized) -> Floats:
    residuals = np.empty_like(wafer.sigmas)
    for fold in np.unique(fold_of):
        dies = np.flatnonzero(fold_of == fold)
        sigmas, bounded, missing = (rows.take(dies, axis=1) for rows in (wafer.sigmas, wafer.bounded, wafer.missing))
        residuals[:, dies] = by_fold[fold].residuals(sigmas, bounded, missing)
        wafer.bounded[:, dies] = bounded
    return residuals


def _limits(residuals: Floats, missing: Mask) -> Floats:
    """Each test's 95th percentile of absolute residuals."""
    step = -(-residuals.shape[1] // _TAIL_DIES)
    ordered = np.sort(np.abs(residuals[:, ::step]), axis=1)  # the gaps, being 0, come first
    rank = ordered.shape[1] - 1 - np.count_nonzero(~missing[:, ::step], axis=1) // 20
    return np.asarray(np.maximum(ordered[np.arange(len(ordered)), rank], _MIN_RESIDUAL_LIMIT))


def _fit_all_tails(signals: Signals, missing: Mask, dies: Indices) -> Signals:
    chosen = dies[:: -(-len(dies) // _TAIL_DIES)]
    sample, gaps = signals.take(chosen), missing.take(chosen, axis=1)
    sample.residuals[gaps] = sample.marginals[gaps] = np.nan
    for sums in (sample.program_sums, sample.run_sums):
        sums[sums == 0] = np.nan  # the die has none of the group's tests
    return Signals(*(fit_tails(rows) for rows in vars(sample).values()))
