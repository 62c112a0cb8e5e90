"""Which arrays of a bundle make which part of a detector."""

from collections.abc import Mapping

import numpy as np

from waferscreen_model.bundle.arrays import Arrays, flatten, unflatten
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.detector.base import Detector
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.detector.default import DefaultDetector
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.graphs import Graphs
from waferscreen_model.detector.latent import LatentFrame
from waferscreen_model.detector.paper import PaperDetector
from waferscreen_model.detector.pooling import Groups
from waferscreen_model.detector.ranking import Ranking, ScoreCombiner
from waferscreen_model.detector.resemblance import KnownFailures
from waferscreen_model.detector.residuals import ResidualModel


def detector_arrays(detector: Detector) -> dict[str, Arrays]:
    """By the stem of their file."""
    frame = flatten(detector.frame, "frame.") if isinstance(detector, DefaultDetector) else {}
    calibration = flatten(detector.calibration) | {"score_width": np.asarray(detector.combiner.score_width)}
    for kind, ranking in detector.combiner.rankings.items():
        calibration |= flatten(ranking, f"{kind}.")
    failures = {"failures": flatten(detector.known)} if detector.known else {}
    return {"statistics": flatten(detector.residuals) | frame, "calibration": calibration, **failures}


def load_detector(manifest: Manifest, arrays: Mapping[str, Arrays], graphs: Graphs) -> Detector:
    statistics, calibration = arrays["statistics"], arrays["calibration"]
    contact, with_runs = np.isin(manifest.tests, manifest.contact_tests), len(statistics["pooling.run_sums.middle"]) > 0
    groups = Groups.of(manifest.programs, contact, with_runs, len(manifest.own_tests), manifest.families)
    residuals = unflatten(ResidualModel, statistics)
    residuals.check(groups)
    rankings = {kind: unflatten(Ranking, calibration, f"{kind}.") for kind in Kind if f"{kind}.knots" in calibration}
    combiner = ScoreCombiner(rankings, manifest.weights, float(calibration["score_width"]))
    known = unflatten(KnownFailures, arrays["failures"]) if "failures" in arrays else None
    shared = (residuals, groups, graphs, manifest.batch_dies, combiner, unflatten(Calibration, calibration), known)
    if manifest.method == "paper":
        return PaperDetector(*shared)
    return DefaultDetector(*shared, unflatten(LatentFrame, statistics, "frame."))
