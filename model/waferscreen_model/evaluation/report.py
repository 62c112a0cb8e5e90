"""The evaluation as one HTML file that can go to a customer."""

import numpy as np
from matplotlib.axes import Axes

from waferscreen_model.evaluation.assessment import Assessment
from waferscreen_model.evaluation.cost import Costs, losses_to_plot, recall_curve
from waferscreen_model.evaluation.trials import SCREENS
from waferscreen_model.reports.charts import BLUE, GREEN, GREY, ORANGE, chart, page
from waferscreen_model.wafer import Doubles

_LOSS = "healthy dies screened (%)"


def evaluation_report(assessment: Assessment) -> bytes:
    figures, bad = dict[str, str](), assessment.trial.defective
    with chart(figures, "Recall against yield loss", _LOSS, "defects caught (%)") as axes:
        _plot_recall(axes, assessment)
    if costs := assessment.costs:
        with chart(figures, "Cost against yield loss", _LOSS, "cost of a million dies") as axes:
            _plot_against_loss(axes, costs, costs.cost)
            axes.set_yscale("log")
        with chart(figures, "Escapes against yield loss", _LOSS, "defects shipped (ppm)") as axes:
            _plot_against_loss(axes, costs, costs.escaped_ppm)
            axes.set_ylim(0)
    counts = {"healthy": np.count_nonzero(~bad), "defective": np.count_nonzero(bad)}
    return page("evaluation.html", manifest=assessment.manifest, assessment=assessment, figures=figures, **counts)


def _plot_recall(axes: Axes, assessment: Assessment) -> None:
    trial, bad = assessment.trial, assessment.trial.defective
    losses = losses_to_plot(bad)
    for screen, scores, colour in zip(SCREENS, trial.scores, (BLUE, ORANGE, GREEN), strict=True):
        if screen in assessment.screens:
            axes.semilogx(100 * losses, 100 * recall_curve(scores, bad, losses), color=colour, label=screen)
    axes.semilogx(100 * losses, 100 * losses, color=GREY, linestyle=":", label="chance")
    axes.plot(*(100 * trial.screened[dies].mean() for dies in (~bad, bad)), "o", color=BLUE, label="threshold")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_ylim(0, 102)


def _plot_against_loss(axes: Axes, costs: Costs, values: Doubles) -> None:
    axes.semilogx(100 * costs.loss[1:], values[1:], color=BLUE, label="model")
    axes.axhline(values[0], color=GREY, linestyle=":", label="no screening")
    if costs.best:
        label = f"cheapest: {1 - costs.loss[costs.best]:.2%} yield"
        axes.plot(100 * costs.loss[costs.best], values[costs.best], "o", color=ORANGE, label=label)
    axes.xaxis.set_major_formatter("{x:g}")
