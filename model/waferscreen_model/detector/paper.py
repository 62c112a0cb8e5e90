"""The recipe of Diffuse to Detect: z-scores within the wafer go to the networks, whose loss alone is the score."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from waferscreen_model.detector.base import Detector, Observation
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.graphs import coordinates, denoised, in_batches
from waferscreen_model.detector.normalize import normalize
from waferscreen_model.detector.pooling import Signals
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask, Wafer


def z_scores(wafer: Wafer, rows: Indices) -> tuple[Floats, Doubles, Doubles]:
    """(tests, dies) by the wafer's own mean and standard deviation, and those two. A gap is 0."""
    values = np.ma.masked_invalid(wafer.values[rows].T.astype(np.float64))
    mean = values.mean(axis=1, keepdims=True).filled(0)
    deviation = np.maximum(values.std(axis=1, keepdims=True).filled(0), 1e-7 * np.abs(mean) + 1e-38)
    return np.ascontiguousarray(((values - mean) / deviation).filled(0), np.float32), mean[:, 0], deviation[:, 0]


@dataclass(frozen=True, eq=False)
class PaperDetector(Detector):
    """The residuals decide nothing here. They are worked out only to explain a die."""

    scores_fragments: ClassVar[bool] = False

    def observe(
        self, wafer: Wafer, rows: Indices, *, by_reference: bool = False, suspect: Mask | None = None
    ) -> Observation:
        normalized = normalize(wafer, rows, self.residuals.scaling, by_reference=by_reference, suspect=suspect)
        adapted = self.residuals.adapt(normalized, self.groups)
        signals = Signals.of(adapted.residuals, normalized.bounded, self.groups)
        evidence = self.residuals.pooling.evidence(signals, normalized.missing, self.groups)
        latents, places = self.graphs("encoder")(z_scores(wafer, rows)[0]), coordinates(normalized.dies)
        # This DiT takes seconds a wafer, so even a lot of one wafer should have every core.
        evidence[Kind.DIFFUSION] = in_batches(self.graphs("dit"), self.batch_dies, latents, places, all_cores=True)
        return Observation(
            rows, normalized, adapted, signals, latents, latents, evidence, np.zeros(len(rows), np.bool_)
        )

    def reconstruct(self, wafer: Wafer, observation: Observation, die: int) -> tuple[Floats, Floats]:
        latent = denoised(self.graphs, observation.latents[[die]], coordinates(observation.normalized.dies)[[die]])
        decoded, (scores, mean, deviation) = self.graphs("decoder")(latent)[0], z_scores(wafer, observation.rows)
        return (mean + decoded * deviation).astype(np.float32), scores[:, die] - decoded
