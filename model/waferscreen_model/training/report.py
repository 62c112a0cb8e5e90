"""The self-contained training report."""

from collections.abc import Mapping

import numpy as np

from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.reports.charts import BLUE, ORANGE, chart, page
from waferscreen_model.training.dataset import Dataset
from waferscreen_model.training.fit import Fit
from waferscreen_model.training.sampling import Sample


def training_report(
    manifest: Manifest, sample: Sample, data: Dataset, fit: Fit, more_figures: Mapping[str, str]
) -> bytes:
    limit, figures = manifest.calibration.threshold, dict[str, str]()
    for name, curve in fit.losses.items():
        with chart(figures, f"Loss of the {name}", "step", "mean squared error") as axes:
            axes.plot(curve, color=BLUE, linewidth=0.8)
    with chart(figures, "Out-of-sample scores of the training dies", "score", "dies") as axes:
        top = min(fit.scores.max(), 3 * limit - 2 * fit.scores.min())
        axes.hist(np.minimum(fit.scores, top), bins=60, color=BLUE, histtype="stepfilled")
        axes.axvline(limit, color=ORANGE, label="threshold")
    wafer_of_die = data.wafer_of_die[fit.calibrating]
    dies = np.bincount(wafer_of_die)
    screened = np.bincount(wafer_of_die, fit.scores > limit)
    used = np.flatnonzero(dies)
    with chart(figures, "Yield loss by held-out wafer", "wafer, as numbered in the table", "screened (%)") as axes:
        axes.plot(np.arange(len(used)) + 1, 100 * screened[used] / dies[used], "o", color=BLUE)
        axes.axhline(100 * (1 - manifest.target_yield), color=ORANGE, label="target")
        axes.set_ylim(bottom=0)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    wafers = [(data.wafers[index], int(dies[index]), screened[index] / dies[index]) for index in used]
    return page(
        "training.html", manifest=manifest, sample=sample, data=data, figures={**figures, **more_figures}, wafers=wafers
    )
