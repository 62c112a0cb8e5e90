"""Sets a model's threshold afresh on new wafers. Needs no torch."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from waferscreen_model.bundle.folder import check_destination, pack, seal, write_bundle
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.model import Aliases, Model
from waferscreen_model.training.calibration import Calibrated
from waferscreen_model.wafer import Doubles, Wafer


def recalibrate(folder: Path, wafers: Sequence[Wafer], out: Path, aliases: Aliases = None) -> Manifest:
    """The model must not have trained on `wafers`. Dies that it screened count too, or the threshold would creep."""
    check_destination(out)
    model = Model.load(folder)

    def scores_of(wafer: Wafer) -> Doubles:
        scores = model.score(wafer, aliases=aliases)
        return scores.score[np.isfinite(scores.score) & (not scores.used_reference)]

    parts = list(in_parallel(scores_of, wafers))
    wafer_of_die = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    scores = np.concatenate([np.empty(0), *parts])
    calibrated = Calibrated(model.judge, scores, wafer_of_die, model.calibration.reference_scores)
    summary = calibrated.summarize("later wafers", model.manifest.target_yield)
    manifest = model.manifest.model_copy(update={"calibration": summary, "created_at": datetime.now(UTC)})
    bundle = seal(manifest, {**model.bundle.files, "calibration.npz": pack(calibrated.to_arrays())})
    write_bundle(bundle, out)
    return bundle.manifest
