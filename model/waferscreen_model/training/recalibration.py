"""Sets a model's threshold afresh on new wafers. Needs no torch."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from waferscreen_model.bundle.arrays import flatten, pack
from waferscreen_model.bundle.folder import check_destination, seal, write_bundle
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.detector.resemblance import EXTRA_SHARE
from waferscreen_model.parallel import in_parallel
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import NO_APPROVALS, Approvals
from waferscreen_model.training.interval import summarize
from waferscreen_model.wafer import Doubles, Wafer


def recalibrate(folder: Path, wafers: Sequence[Wafer], out: Path, approvals: Approvals = NO_APPROVALS) -> Manifest:
    """The model must not have trained on `wafers`. Dies that it screened count too, or the threshold would creep."""
    check_destination(out)
    model = Model.load(folder)
    detector = model.detector

    def scores_of(wafer: Wafer) -> tuple[str, Doubles, int]:
        """The lot, its ordinary dies' scores without resemblance to failures, and the number of gross outliers."""
        scored = model.examine(wafer, approvals).scored
        if scored is None or scored.observation.normalized.by_reference:
            return wafer.lot_key, np.empty(0), 0
        own, gross = scored.unaided, scored.observation.gross
        return wafer.lot_key, own[np.isfinite(own) & ~gross], int(gross.sum())

    parts = list(in_parallel(scores_of, wafers))
    lots = np.unique([lot for lot, _, _ in parts], return_inverse=True)[1]
    lot_of_die = np.repeat(lots, [len(own) for _, own, _ in parts])
    scores, gross = np.concatenate([np.empty(0), *(own for _, own, _ in parts)]), sum(count for _, _, count in parts)
    calibration = Calibration.fit(scores, gross, detector.calibration.reference_scores)
    shares = gross / max(len(scores) + gross, 1), EXTRA_SHARE * bool(detector.known)
    summary = summarize(calibration, scores, lot_of_die, "later wafers", model.manifest.target_yield, *shares)
    manifest = model.manifest.model_copy(update={"calibration": summary, "created_at": datetime.now(UTC)})
    arrays = dict(model.bundle.arrays())
    arrays["calibration"] = {**arrays["calibration"], **flatten(calibration)}
    bundle = seal(manifest, {**model.bundle.files, **{f"{stem}.npz": pack(part) for stem, part in arrays.items()}})
    write_bundle(bundle, out)
    return bundle.manifest
