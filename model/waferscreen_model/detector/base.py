"""What a detector is: the default and the paper's recipe are its two variants."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from waferscreen_model.detector.adaptation import Adapted
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.detector.evidence import Evidence, Kind
from waferscreen_model.detector.graphs import Graphs
from waferscreen_model.detector.normalize import Normalized
from waferscreen_model.detector.pooling import Groups, Signals
from waferscreen_model.detector.ranking import ScoreCombiner, Surprise
from waferscreen_model.detector.resemblance import KnownFailures
from waferscreen_model.detector.residuals import ResidualModel
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask, Wafer


@dataclass(frozen=True, eq=False)
class Observation:
    """All that was seen of a wafer's scored dies; arrays follow `rows`."""

    rows: Indices
    normalized: Normalized
    adapted: Adapted
    signals: Signals
    latents: Floats
    framed: Floats
    """The encoder's latents, and the same as the DiT takes them."""
    evidence: Evidence
    gross: Mask

    @property
    def bulk(self) -> Indices:
        """The dies that show what is normal on this wafer; none if it is too small to."""
        return np.flatnonzero(self.normalized.trend.trusted & ~self.gross)


@dataclass(frozen=True, eq=False)
class Scored:
    observation: Observation
    surprise: Surprise
    score: Doubles
    unaided: Doubles
    """The score before resemblance to known failures, and before gross outliers are raised."""


@dataclass(frozen=True, eq=False)
class Detector(ABC):
    residuals: ResidualModel
    groups: Groups
    graphs: Graphs
    batch_dies: int
    combiner: ScoreCombiner
    calibration: Calibration
    known: KnownFailures | None

    scores_fragments: ClassVar[bool]
    """Whether it can score dies that are too few to be centred on themselves."""

    @abstractmethod
    def observe(
        self, wafer: Wafer, rows: Indices, *, by_reference: bool = False, suspect: Mask | None = None
    ) -> Observation:
        """`wafer` has the model's tests; `rows` are the dies to score, in scoring order. See `normalize`."""

    @abstractmethod
    def reconstruct(self, wafer: Wafer, observation: Observation, die: int) -> tuple[Floats, Floats]:
        """A die after the reverse diffusion: each test's restored result, and how far it moved in sigmas."""

    def examine(self, wafer: Wafer, rows: Indices) -> Scored:
        return self.score(self.observe(wafer, rows))

    def score(self, observation: Observation) -> Scored:
        surprise = self.combiner.surprise(observation.evidence, observation.bulk)
        unaided = self.combiner.score(observation.evidence, surprise, observation.bulk)
        score = np.maximum(unaided, self.known.scale.scores(surprise[Kind.KNOWN_FAILURE]) if self.known else -np.inf)
        score[observation.gross] = self.calibration.above_all(score[observation.gross])
        return Scored(observation, surprise, score, unaided)
