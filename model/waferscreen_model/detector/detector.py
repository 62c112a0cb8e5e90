"""The way from a wafer's results to each die's evidence and score."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from waferscreen_model.bundle.runtime import Graphs, in_batches
from waferscreen_model.detector.adaptation import adapt
from waferscreen_model.detector.evidence import Groups, Kind, Signals, pool
from waferscreen_model.detector.latent import LatentFrame, coordinates
from waferscreen_model.detector.normalize import Normalized, Scaling, normalize, z_scores
from waferscreen_model.detector.ranking import Ranking, combine
from waferscreen_model.detector.regression import Regression
from waferscreen_model.detector.resemblance import KnownFailures
from waferscreen_model.detector.tails import TERMS
from waferscreen_model.scoring.coverage import Coverage
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask, Wafer

_SURELY_SCREENED = 6.0


@dataclass(frozen=True, eq=False)
class Statistics:
    """What training learned besides the networks."""

    scaling: Scaling
    magnitude: Floats
    coverage: Coverage
    regression: Regression
    residual_limits: Floats  # how hard one die may pull on the trend of a test's residuals
    tails: Signals
    frame: LatentFrame

    def check(self, groups: Groups) -> None:
        """Compiled loops do not check their bounds, so arrays from a file are checked before they get there."""
        scaling, regression, tests = self.scaling, self.regression, len(groups.program)
        vectors = (scaling.logged, scaling.scale, scaling.gross, scaling.centre, self.magnitude, regression.noise)
        slots = regression.partners.shape[1]
        if not (
            all(array.shape == (tests,) for array in (*vectors, self.residual_limits, self.coverage.presence))
            and scaling.site_offsets.shape == (tests, len(scaling.sites) + 1)
            and (np.diff(scaling.sites.astype(np.int64)) > 0).all()
            and regression.projection.shape == regression.loadings.shape == (tests, regression.loadings.shape[1])
            and regression.partners.shape == regression.weights.shape == (tests, slots - slots % 4)
            and 0 <= regression.partners.min() <= regression.partners.max() < tests
            and self.tails.residuals.shape == self.tails.marginals.shape == (tests, TERMS)
            and self.tails.program_sums.shape == (groups.programs.shape[0], TERMS)
            and self.tails.run_sums.shape == (groups.runs.shape[0], TERMS)
            and min(scaling.gross.min(), self.residual_limits.min()) > 0
        ):
            raise ValueError("its arrays do not fit its tests")


@dataclass(frozen=True, eq=False)
class Findings:
    """All that was seen of a wafer's scored dies; arrays follow `rows`."""

    rows: Indices
    normalized: Normalized
    signals: Signals
    latents: Floats
    framed: Floats
    evidence: dict[Kind, Floats]


@dataclass(frozen=True, eq=False)
class Detector:
    statistics: Statistics
    groups: Groups
    graphs: Graphs
    as_published: bool
    batch_dies: int
    known: KnownFailures | None = None

    def examine(
        self, wafer: Wafer, rows: Indices, *, by_reference: bool = False, suspect: Mask | None = None
    ) -> Findings:
        """`wafer` has the model's tests; `rows` are the dies to score, in scoring order."""
        statistics = self.statistics
        normalized = normalize(wafer, rows, statistics.scaling, by_reference=by_reference, suspect=suspect)
        regression = statistics.regression
        residuals = adapt(normalized, regression.residuals_of, regression, statistics.residual_limits)
        signals = Signals.of(residuals, normalized.bounded, self.groups)
        evidence = pool(signals, normalized.missing, statistics.tails, self.groups)
        latents = self.graphs("encoder")(z_scores(wafer, rows)[0] if self.as_published else normalized.bounded)
        framed = statistics.frame.framed(latents, normalized.dies, normalized.trend.trusted)
        dit, places = self.graphs("dit"), coordinates(normalized.dies)
        # The paper's DiT takes seconds a wafer, so even a lot of one wafer should have every core.
        evidence[Kind.DIFFUSION] = in_batches(dit, self.batch_dies, framed, places, all_cores=self.as_published)
        if self.known:
            features = self.known.signature.features(framed, signals)
            evidence[Kind.KNOWN_FAILURE] = in_batches(self.graphs("known_failure"), self.batch_dies, features)
        return Findings(rows, normalized, signals, latents, framed, evidence)


@dataclass(frozen=True, eq=False)
class Judge:
    """Weighs the kinds of evidence into the one score."""

    rankings: Mapping[Kind, Ranking]
    weights: Mapping[Kind, float]

    def surprise(self, evidence: Mapping[Kind, Floats]) -> dict[Kind, Doubles]:
        return {kind: ranking.surprise(evidence[kind]) for kind, ranking in self.rankings.items()}

    def score(self, evidence: Mapping[Kind, Floats]) -> Doubles:
        if len(self.weights) == 1:  # nothing to put on a common scale
            return evidence[next(iter(self.weights))].astype(np.float64)
        surprise = {kind: self.rankings[kind].surprise(evidence[kind]) for kind in self.weights}
        if Kind.KNOWN_FAILURE in surprise:
            # Among dies that are all screened anyway, one like a known failure ranks above one that is merely odd.
            surprise = {kind: _damped(s) if kind != Kind.KNOWN_FAILURE else s for kind, s in surprise.items()}
        return combine(surprise, self.weights)


def _damped(surprise: Doubles) -> Doubles:
    return np.minimum(surprise, _SURELY_SCREENED) + np.log1p(np.maximum(surprise - _SURELY_SCREENED, 0))
