"""What a model caught at what cost, beside the industry's rules at the same loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.confirmed import DieId
from waferscreen_model.detector.calibration import dies_needed
from waferscreen_model.errors import InputError
from waferscreen_model.evaluation.cost import Costs, Stakes
from waferscreen_model.evaluation.metrics import Estimate, ranking_estimates, screened_at, share
from waferscreen_model.evaluation.trials import SCREENS, Trial, against_failures, against_planted
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Wafer

Defects = Literal["confirmed", "planted", "stand-ins"]

_USUAL_YIELDS = (0.99, 0.999)


@dataclass(frozen=True)
class EvaluationOptions:
    failures: tuple[DieId, ...] | None = None
    plant: bool = False
    """With neither, the tester's own fails stand in for escapes."""
    yields: tuple[float, ...] = ()
    """By default the model's, 99% and 99.9%, as far as the healthy dies can show them."""
    stakes: Stakes | None = None
    seed: int = 42
    progress: bool = False


@dataclass(frozen=True)
class Comparison:
    """One screen, set to lose the same share of the healthy dies as the others."""

    target_yield: float
    screen: str
    recall: Estimate
    caught_by_both: int
    caught_by_model_only: int
    caught_by_screen_only: int
    """Defects, by this screen and the model."""
    shared_loss: float
    """Of the healthy dies that this screen loses, the share that the model loses too."""


@dataclass(frozen=True, eq=False)
class Assessment:
    manifest: Manifest
    defects: Defects
    trial: Trial
    figures: dict[str, Estimate]
    comparisons: list[Comparison]
    costs: Costs | None

    @property
    def screens(self) -> list[str]:
        return list(dict.fromkeys(one.screen for one in self.comparisons))


def assess(model: Model, wafers: Sequence[Wafer], options: EvaluationOptions) -> Assessment:
    needed = {target: dies_needed(target) for target in options.yields}
    defects, trial = _run(model, wafers, options)
    trial.check()
    healthy, own = np.count_nonzero(~trial.defective), model.manifest.target_yield
    if short := [target for target in needed if needed[target] > healthy]:
        raise InputError(
            f"A yield of {short[0]:g} needs at least {needed[short[0]]:,} healthy dies to show, and there are "
            f"{healthy:,}. Give more wafers, or ask for a lower yield."
        )
    yields = options.yields or (own, *(target for target in _USUAL_YIELDS if dies_needed(target) <= healthy))
    comparisons = [one for target in sorted(set(yields)) for one in _compare(trial, target)]
    costs = Costs.of(trial.scores[0], trial.defective, options.stakes, options.seed) if options.stakes else None
    return Assessment(model.manifest, defects, trial, _figures(trial, own, options.seed), comparisons, costs)


def _run(model: Model, wafers: Sequence[Wafer], options: EvaluationOptions) -> tuple[Defects, Trial]:
    if options.failures is None:
        if options.plant:
            return "planted", against_planted(model, wafers, options.seed)
        from waferscreen_model.evaluation.stand_ins import against_stand_ins  # it trains, and torch is slow to load

        return "stand-ins", against_stand_ins(model, wafers, options.seed, options.progress)
    if options.plant:
        raise InputError("Give confirmed failures or have defects planted, but not both.")
    return "confirmed", against_failures(model, wafers, options.failures)


def _figures(trial: Trial, target_yield: float, seed: int) -> dict[str, Estimate]:
    ranked = ranking_estimates(trial.scores[0], trial.defective, target_yield, seed)
    figures = {"AUROC": ranked["auroc"], "AUCPR": ranked["aucpr"]}
    figures[f"Recall at {target_yield:.1%} yield"] = ranked["recall"]
    groups = {"Yield loss at the threshold": ~trial.defective, "Recall at the threshold": trial.defective}
    if len(names := sorted(set(trial.kinds[trial.defective]))) > 1:
        groups |= {f"Recall at the threshold: {name}": trial.kinds == name for name in names}
    return figures | {name: share(int(trial.screened[dies].sum()), int(dies.sum())) for name, dies in groups.items()}


def _compare(trial: Trial, target_yield: float) -> list[Comparison]:
    """A rule that judged no die, as NNR without coordinates, is left out."""
    bad, by_model = trial.defective, screened_at(trial.scores[0], trial.defective, target_yield)
    comparisons = []
    for screen, scores in zip(SCREENS, trial.scores, strict=True):
        own = screened_at(scores, bad, target_yield)
        both, model_only, own_only = (
            int(dies[bad].sum()) for dies in (own & by_model, by_model & ~own, own & ~by_model)
        )
        recall = share(int(own[bad].sum()), int(bad.sum()))
        shared_loss = float((own & by_model)[~bad].sum() / max(own[~bad].sum(), 1))
        if np.ptp(scores) or screen == SCREENS[0]:
            comparisons.append(Comparison(target_yield, screen, recall, both, model_only, own_only, shared_loss))
    return comparisons
