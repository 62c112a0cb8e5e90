"""Scores lots with known or planted defects, and reports what the model caught at what cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from waferscreen_model.confirmed import DieId, FailureSearch
from waferscreen_model.errors import InputError
from waferscreen_model.evaluation.metrics import Estimate, ranking_estimates, share
from waferscreen_model.evaluation.planting import plant
from waferscreen_model.parallel import in_parallel
from waferscreen_model.reports.charts import BLUE, GREY, ORANGE, chart, page
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Doubles, Texts, Wafer

_PLANTED_RATE = 0.02  # few enough not to move a wafer's centre
_MIN_PLANTED = 300
_MAX_ROUNDS = 30


@dataclass(frozen=True, eq=False)
class Assessment:
    figures: dict[str, Estimate]
    scores: Doubles
    kinds: Texts
    """Each scored die's kind of defect; blank for a healthy one."""
    unscored_defects: int
    """Failed by the tester or `unscored`: they do not ship, and count in no figure."""


def against_failures(model: Model, wafers: Sequence[Wafer], failures: Sequence[DieId], seed: int) -> Assessment:
    search = FailureSearch(failures)
    marked = ((wafer, np.isin(np.arange(len(wafer)), search.rows(wafer))) for wafer in wafers)
    parts = list(in_parallel(lambda pair: (model.score(pair[0]).score, pair[1]), marked))
    search.check()
    scores, failed = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return _assess(model, scores, np.where(failed, "confirmed", "").astype(object), seed)


def against_planted(model: Model, wafers: Sequence[Wafer], seed: int) -> Assessment:
    """Plants afresh in several rounds if the dies are few. AUCPR is for the resulting share of defects."""

    def rounds(index: int) -> tuple[Doubles, Texts]:
        wafer, rng = model.align(wafers[index]).wafer, np.random.default_rng((seed, index))
        scores, kinds = [model.score(wafer).score], [np.full(len(wafer), "", object)]
        eligible = ~np.isnan(scores[0])
        rate = max(_PLANTED_RATE, 3 / max(eligible.sum(), 30))
        for _ in range(min(int(np.ceil(_MIN_PLANTED / (rate * len(wafer) * len(wafers)))), _MAX_ROUNDS)):
            planted, kind = plant(wafer, eligible, rate, rng)
            scores.append(model.score(planted).score[kind != ""])
            kinds.append(kind[kind != ""])
        return np.concatenate(scores), np.concatenate(kinds)

    scores, kinds = (np.concatenate(arrays) for arrays in zip(*in_parallel(rounds, range(len(wafers))), strict=True))
    return _assess(model, scores, kinds, seed)


def _assess(model: Model, scores: Doubles, kinds: Texts, seed: int) -> Assessment:
    scored = ~np.isnan(scores)
    unscored_defects, scores, kinds = int((kinds[~scored] != "").sum()), scores[scored], kinds[scored]
    defective, screened, target = kinds != "", scores > model.threshold(), model.manifest.target_yield
    if defective.all() or not defective.any():
        raise InputError(
            f"An evaluation needs scored dies of both sorts; there are {defective.sum():,} defective and "
            f"{(~defective).sum():,} healthy ones ({unscored_defects:,} defective dies have no score)."
        )
    ranked = ranking_estimates(scores, defective, target, seed)
    figures = {"AUROC": ranked["auroc"], "AUCPR": ranked["aucpr"], f"Recall at {target:.1%} yield": ranked["recall"]}
    groups = {"Yield loss at the threshold": ~defective, "Recall at the threshold": defective}
    if len(names := sorted(set(kinds[defective]))) > 1:
        groups |= {f"Recall at the threshold: {name}": kinds == name for name in names}
    figures |= {name: share(int(screened[dies].sum()), int(dies.sum())) for name, dies in groups.items()}
    return Assessment(figures, scores, kinds, unscored_defects)


def evaluation_report(model: Model, assessment: Assessment) -> bytes:
    defective, figures = assessment.kinds != "", dict[str, str]()
    healthy, bad = assessment.scores[~defective], np.sort(assessment.scores[defective])
    loss = np.geomspace(max(1 / len(healthy), 1e-4), 0.5, 200)
    recall = 1 - np.searchsorted(bad, np.quantile(healthy, 1 - loss), side="right") / len(bad)
    with chart(figures, "Recall against yield loss", "healthy dies screened (%)", "defects caught (%)") as axes:
        axes.semilogx(100 * loss, 100 * recall, color=BLUE, label="model")
        axes.semilogx(100 * loss, 100 * loss, color=GREY, linestyle=":", label="chance")
        shipped = (100 * np.mean(scores > model.threshold()) for scores in (healthy, bad))
        axes.plot(*shipped, "o", color=ORANGE, label="threshold")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_ylim(0, 102)
    counts = {"healthy": len(healthy), "defective": len(bad)}
    return page("evaluation.html", manifest=model.manifest, assessment=assessment, figures=figures, **counts)
