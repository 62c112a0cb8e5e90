"""The default detector: the size of a die's results, their residuals, and the shape that they make together."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from waferscreen_model.detector.adaptation import Adapted
from waferscreen_model.detector.base import Detector, Observation, Scored
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.graphs import coordinates, denoised, in_batches
from waferscreen_model.detector.latent import LatentFrame
from waferscreen_model.detector.normalize import Normalized, normalize
from waferscreen_model.detector.pooling import Signals
from waferscreen_model.wafer import Floats, Indices, Mask, Wafer

_RECENTRINGS, _MIN_SUSPECT_SHARE, _MAX_SUSPECT_SHARE = 3, 0.05, 0.35
_SUSPECT_QUANTILE = 0.99
_SIZE_BATCH_DIES = 1024


@dataclass(frozen=True, eq=False)
class DefaultDetector(Detector):
    frame: LatentFrame

    scores_fragments: ClassVar[bool] = True

    def observe(
        self, wafer: Wafer, rows: Indices, *, by_reference: bool = False, suspect: Mask | None = None
    ) -> Observation:
        normalized = normalize(wafer, rows, self.residuals.scaling, by_reference=by_reference, suspect=suspect)
        adapted = self.residuals.adapt(normalized, self.groups)
        evidence, gross = self._size_evidence(normalized, adapted)
        signals = Signals.of(adapted.residuals, normalized.bounded, self.groups)
        evidence |= self.residuals.pooling.evidence(signals, normalized.missing, self.groups)
        latents = self.graphs("encoder")(normalized.bounded)
        framed = self.frame.framed(latents, normalized.dies, normalized.trend.trusted)
        evidence[Kind.DIFFUSION] = in_batches(self.graphs("dit"), self.batch_dies, framed, coordinates(normalized.dies))
        if self.known:
            features = self.known.features.of(framed, signals)
            evidence[Kind.KNOWN_FAILURE] = in_batches(self.graphs("known_failure"), self.batch_dies, features)
        return Observation(rows, normalized, adapted, signals, latents, framed, evidence, gross)

    def examine(self, wafer: Wafer, rows: Indices) -> Scored:
        """If many packaged parts are bad they drag the centre, and good ones look bad: centre again without the worst.

        Not so for a mapped wafer, whose surface would run wild where a whole region is left out.
        """
        scored = super().examine(wafer, rows)
        if wafer.located.any() or scored.observation.normalized.by_reference:
            return scored
        limit = np.quantile(self.calibration.scores, _SUSPECT_QUANTILE)
        for _ in range(_RECENTRINGS):
            suspect = scored.score > max(limit, np.quantile(scored.score, 1 - _MAX_SUSPECT_SHARE))
            if np.mean(suspect == scored.observation.normalized.trend.trusted) < _MIN_SUSPECT_SHARE:
                break
            scored = self.score(self.observe(wafer, rows, suspect=suspect))
        return scored

    def reconstruct(self, wafer: Wafer, observation: Observation, die: int) -> tuple[Floats, Floats]:
        normalized, scaling = observation.normalized, self.residuals.scaling
        framed = denoised(self.graphs, observation.framed[[die]], coordinates(normalized.dies)[[die]])
        around = self.frame.expected(observation.latents, normalized.dies, normalized.trend.trusted)[die]
        latent = framed @ np.linalg.inv(self.frame.whitening) + around
        moved = normalized.sigmas[:, die] - self.graphs("decoder")(latent.astype(np.float32))[0]
        site, tests = normalized.dies.site[[die]], np.arange(len(moved))[:, None]
        own = scaling.to_sigmas(wafer.values, observation.rows[[die]], site, normalized.centre)[0]
        return scaling.to_units(own - moved[:, None], tests, site, normalized.centre)[:, 0], moved

    def _size_evidence(self, wafer: Normalized, adapted: Adapted) -> tuple[dict[Kind, Floats], Mask]:
        """And the gross outliers. A model of bundle format 1 was trained without either."""
        if Kind.SIZE not in self.combiner.weights:
            return {}, np.zeros(len(wafer.dies), np.bool_)
        model = self.residuals
        sized = model.sizes.measure(wafer, adapted.marginal_widening, model.scaling, self.groups.marginal_weights)
        latents = self.graphs("size_encoder")(sized.softened)
        distance = in_batches(self.graphs("size_dit"), _SIZE_BATCH_DIES, latents, sized.energy)
        return {Kind.SIZE: distance}, sized.gross
