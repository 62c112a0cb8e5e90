"""Scores lots whose defects are known, with the model and with the industry's rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.confirmed import DieId, FailureSearch
from waferscreen_model.errors import InputError
from waferscreen_model.evaluation.metrics import percentiles
from waferscreen_model.evaluation.planting import plant
from waferscreen_model.evaluation.rule_scores import dynamic_pat_scores, nnr_scores
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Doubles, Mask, Texts, Wafer

SCREENS = ("model", "PAT", "NNR")

_PLANTED_RATE = 0.02  # few enough not to move a wafer's centre
_MIN_PLANTED = 300
_MAX_ROUNDS = 30


@dataclass(frozen=True, eq=False)
class Trial:
    """The dies that the model scored. One that it did not score does not ship, and counts in no figure."""

    scores: Doubles
    """(SCREENS, dies)."""
    screened: Mask
    """By the model, at its own threshold."""
    kinds: Texts
    """Each die's kind of defect; blank for a healthy one."""
    unscored_defects: int

    @classmethod
    def of(cls, model: Model, wafer: Wafer, kinds: Texts, counted: Mask | bool = True) -> Self:
        aligned = model.align(wafer).wafer
        return cls.scored(model, aligned, model.score(aligned).score, kinds, counted)

    @classmethod
    def scored(cls, model: Model, aligned: Wafer, score: Doubles, kinds: Texts, counted: Mask | bool = True) -> Self:
        scores = np.array([score, dynamic_pat_scores(aligned), nnr_scores(aligned)])
        scored = counted & ~np.isnan(scores[0])
        unscored_defects = np.count_nonzero(kinds[counted & ~scored] != "")
        return cls(scores[:, scored], scores[0, scored] > model.threshold(), kinds[scored], int(unscored_defects))

    @classmethod
    def pooled(cls, trials: Iterable[Self]) -> Self:
        scores, screened, kinds, unscored = zip(*(vars(trial).values() for trial in trials), strict=True)
        return cls(np.hstack(scores), np.hstack(screened), np.hstack(kinds), sum(unscored))

    @property
    def defective(self) -> Mask:
        return np.asarray(self.kinds != "")

    def as_percentiles(self) -> Self:
        """So that it can be pooled with the trials of other models."""
        scores = np.array([percentiles(scores, scores[~self.defective]) for scores in self.scores])
        return type(self)(scores, self.screened, self.kinds, self.unscored_defects)

    def check(self) -> None:
        if (bad := self.defective).all() or not bad.any():
            raise InputError(
                f"An evaluation needs scored dies of both sorts; there are {bad.sum():,} defective and "
                f"{(~bad).sum():,} healthy ones ({self.unscored_defects:,} defective dies have no score)."
            )


def kinds_of(defective: Mask, kind: str) -> Texts:
    return np.where(defective, kind, "").astype(object)


def against_failures(model: Model, wafers: Sequence[Wafer], failures: Sequence[DieId]) -> Trial:
    search = FailureSearch(failures)
    marked = ((wafer, kinds_of(np.isin(np.arange(len(wafer)), search.rows(wafer)), "confirmed")) for wafer in wafers)
    trial = Trial.pooled(in_parallel(lambda pair: Trial.of(model, *pair), marked))
    search.check()
    return trial


def against_planted(model: Model, wafers: Sequence[Wafer], seed: int) -> Trial:
    """Plants afresh in several rounds if the dies are few. AUCPR is for the resulting share of defects."""

    def rounds(index: int) -> Trial:
        wafer, rng = model.align(wafers[index]).wafer, np.random.default_rng((seed, index))
        score = model.score(wafer).score
        eligible = ~np.isnan(score)
        rate = max(_PLANTED_RATE, 3 / max(eligible.sum(), 30))
        trials = [Trial.scored(model, wafer, score, np.full(len(wafer), "", object))]
        for _ in range(min(int(np.ceil(_MIN_PLANTED / (rate * len(wafer) * len(wafers)))), _MAX_ROUNDS)):
            planted, kinds = plant(wafer, eligible, rate, rng)
            trials.append(Trial.of(model, planted, kinds, counted=kinds != ""))
        return Trial.pooled(trials)

    return Trial.pooled(in_parallel(rounds, range(len(wafers))))
