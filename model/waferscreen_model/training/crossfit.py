"""Fits the residual model, and gives every training die its evidence from a model that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from waferscreen_model.detector.adaptation import Limits, adapt
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.logarithms import choose_logged
from waferscreen_model.detector.normalize import Normalized, normalize_whole
from waferscreen_model.detector.pooling import Groups, Pooling, Signals
from waferscreen_model.detector.regression import Regression
from waferscreen_model.detector.residuals import ResidualModel
from waferscreen_model.detector.scaling import Scaling
from waferscreen_model.detector.size import Sized, Sizes
from waferscreen_model.insertion import Origins
from waferscreen_model.parallel import in_parallel
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.wafer import Floats, Indices, Mask, Wafer


@dataclass(frozen=True, eq=False)
class CrossFit:
    residuals: ResidualModel
    signals: Signals
    """Out of sample, like `evidence`. The marginals have their gaps filled."""
    evidence: dict[Kind, Floats]
    sized: Sized
    wafers: list[tuple[Wafer, Mask]]
    """Each wafer's ids, and the dies that had a say in its centre."""


def cross_fit(data: Dataset, fold_of: Indices, groups: Groups) -> CrossFit:
    scaling = Scaling.fit(data.wafers, choose_logged(data.wafers, data.steps), data.steps)
    wafers = [normalize_whole(wafer, scaling) for wafer in data.wafers]
    folds = [np.flatnonzero(fold_of == fold) for fold in range(fold_of.max() + 1)]
    missing = np.hstack([wafer.missing for wafer in wafers])
    regression, by_fold = _fit_regressions(_marginals(wafers), missing, folds, data.origins)
    own_folds = np.split(fold_of, np.cumsum([len(wafer.dies) for wafer in wafers])[:-1])
    pairs = [(wafer, partial(_held_out_residuals, by_fold, own)) for wafer, own in zip(wafers, own_folds, strict=True)]
    limits = Limits.fit(np.hstack([residuals_of(wafer) for wafer, residuals_of in pairs]), _marginals(wafers), missing)
    adapted = list(in_parallel(lambda pair: adapt(*pair, regression, limits, groups.contact), pairs))
    widened = [(wafer, part.marginal_widening) for wafer, part in zip(wafers, adapted, strict=True)]
    signals = Signals.of(np.hstack([part.residuals for part in adapted]), _marginals(wafers), groups)
    del adapted

    def held_out_evidence(dies: Indices) -> dict[Kind, Floats]:
        pooling = Pooling.fit(signals, missing, np.delete(np.arange(len(fold_of)), dies))
        return pooling.evidence(signals.take(dies), missing.take(dies, axis=1), groups)

    parts, order = list(in_parallel(held_out_evidence, folds)), np.argsort(np.concatenate(folds))
    evidence = {kind: np.concatenate([part[kind] for part in parts])[order] for kind in parts[0]}
    sizes = Sizes.fit(widened, scaling)
    measured = (
        vars(sizes.measure(wafer, widening, scaling, groups.marginal_weights)).values() for wafer, widening in widened
    )
    sized = Sized(*map(np.hstack, zip(*measured, strict=True)))
    model = ResidualModel(scaling, regression, limits, Pooling.fit(signals, missing, np.arange(len(fold_of))), sizes)
    return CrossFit(model, signals, evidence, sized, [(wafer.dies, wafer.trend.trusted) for wafer in wafers])


def _marginals(wafers: Sequence[Normalized]) -> Floats:
    return np.hstack([wafer.bounded for wafer in wafers])


def _fit_regressions(
    bounded: Floats, missing: Mask, folds: Sequence[Indices], origins: Origins
) -> tuple[Regression, list[Regression]]:
    """On all dies, and without each fold. Gaps are filled first: left at zero they would hide the tight relations."""
    whole = Regression.fit(bounded, origins)
    for _ in range(2 if missing.any() else 0):
        whole.residuals(bounded, bounded, missing)
        whole = Regression.fit(bounded, origins)
    without = in_parallel(lambda dies: Regression.fit(np.delete(bounded, dies, axis=1), origins), folds)
    return whole, [replace(regression, noise=whole.noise) for regression in without]


def _held_out_residuals(by_fold: Sequence[Regression], fold_of: Indices, wafer: Normalized) -> Floats:
    residuals = np.empty_like(wafer.sigmas)
    for fold in np.unique(fold_of):
        dies = np.flatnonzero(fold_of == fold)
        sigmas, bounded, missing = (rows.take(dies, axis=1) for rows in (wafer.sigmas, wafer.bounded, wafer.missing))
        residuals[:, dies] = by_fold[fold].residuals(sigmas, bounded, missing)
        wafer.bounded[:, dies] = bounded
    return residuals
