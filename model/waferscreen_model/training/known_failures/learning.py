"""Turns confirmed failures into one more kind of evidence, if cross-validation shows that it helps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr
from sklearn.manifold import TSNE

from waferscreen_model.bundle.manifest import FailureSummary
from waferscreen_model.confirmed import DieId, FailureSearch
from waferscreen_model.detector.base import Detector
from waferscreen_model.detector.calibration import Calibration
from waferscreen_model.detector.evidence import Kind
from waferscreen_model.detector.pooling import Signals
from waferscreen_model.detector.ranking import Ranking
from waferscreen_model.detector.resemblance import KnownFailures, ResemblanceScale
from waferscreen_model.reports.charts import BLUE, GREY, ORANGE, chart
from waferscreen_model.scoring.coverage import Coverage, scoring_order
from waferscreen_model.training.fit import Fit
from waferscreen_model.training.known_failures.classifier import Examples, TrainingSet, Trial, choose, margins
from waferscreen_model.training.known_failures.export import export_classifier
from waferscreen_model.training.known_failures.oversampling import oversample
from waferscreen_model.wafer import Doubles, Wafer

MIN_FAILURES = 5

_MAX_HEALTHY = 1600
_MIN_GAIN = 0.1
_LEAST_SCALE = 0.04  # a forest gives most healthy dies no vote at all; one vote proves little
_PLOTTED = 250


@dataclass(frozen=True, eq=False)
class ObservedFailures:
    labels: tuple[str, ...]
    examples: Examples
    scores: Doubles
    """Without resemblance."""


@dataclass(frozen=True, eq=False)
class FailureModel:
    """What the failures add to the bundle. Without `files`, the detector is as it was."""

    detector: Detector
    summary: FailureSummary | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)


def observe_failures(
    detector: Detector, coverage: Coverage, wafers: Iterable[Wafer], failures: Sequence[DieId]
) -> ObservedFailures | None:
    """The failures as the detector sees them on their whole wafers. Those with no score teach nothing."""
    labels, framed, signals, scores = [], [], [], []
    for wafer in wafers:
        if not len(listed := FailureSearch(failures).rows(wafer)):
            continue
        rows = scoring_order(wafer, wafer.passed & (coverage.objections(wafer) == ""))
        failed = np.isin(rows, listed)
        if len(dies := np.flatnonzero(failed)):
            observation = detector.observe(wafer, rows, suspect=failed)
            labels += [str(DieId.of(wafer, row)) for row in rows[dies]]
            framed.append(observation.framed[dies])
            signals.append(vars(observation.signals.take(dies)).values())
            scores.append(detector.score(observation).score[dies])
    if not labels:
        return None
    examples = Examples(np.concatenate(framed), Signals(*map(np.hstack, zip(*signals, strict=True))))
    return ObservedFailures(tuple(labels), examples, np.concatenate(scores))


def learn(failures: ObservedFailures | None, fit: Fit, target_yield: float, rng: np.random.Generator) -> FailureModel:
    detector, labels = fit.detector, failures.labels if failures else ()
    if failures is None or len(labels) < MIN_FAILURES:
        note = (
            f"{len(labels)} with a score, too few to learn from (at least {MIN_FAILURES}); the model is unsupervised."
        )
        return FailureModel(detector, FailureSummary(dies=labels, note=note))
    rows, healthy = np.sort(rng.permutation(len(fit.scores))[:_MAX_HEALTHY]), Examples(fit.framed, fit.signals)
    some, scorer = healthy.take(fit.calibrating[rows]), _TrialScorer(fit.scores[rows], failures.scores)
    trial, figures = choose(some, failures.examples, scorer.merit, rng), _latent_figures(some, failures.examples)
    unaided = scorer.caught(None, target_yield)
    if scorer.merit(trial) < scorer.merit(None) + _MIN_GAIN:
        note = f"the model catches {unaided} of {len(labels)} unaided, and learning from them did not help."
        return FailureModel(detector, FailureSummary(dies=labels, note=note, cut_off=scorer.cut_off(None)), {}, figures)
    training = TrainingSet.of(some, failures.examples, trial.design.residuals, trial.design.oversampled)
    classifier, features = training.fit(trial.design.classifier), healthy.features(training.chosen)[fit.calibrating]
    final = margins(classifier, features)
    final[rows] = trial.healthy  # these dies fitted the classifier, so their margins come from the cross-validation
    ranking = Ranking.fit(final, _LEAST_SCALE)
    scale = ResemblanceScale.fit(ranking.surprise(final), detector.calibration.scores)
    known = KnownFailures(training.chosen, failures.examples.features(training.chosen), scale)
    combiner = replace(detector.combiner, rankings={**detector.combiner.rankings, Kind.KNOWN_FAILURE: ranking})
    stricter = 1 - (1 - target_yield) / 5
    note = (
        f"{trial.design}. Cross-validated, it catches {scorer.caught(trial, target_yield)} of {len(labels)}, against "
        f"{unaided} unaided; at a yield of {stricter:.4g}, {scorer.caught(trial, stricter)} against "
        f"{scorer.caught(None, stricter)}."
    )
    summary = FailureSummary(dies=labels, note=note, cut_off=scorer.cut_off(trial))
    files = {"known_failure.onnx": export_classifier(classifier, features)}
    return FailureModel(replace(detector, combiner=combiner, known=known), summary, files, figures)


@dataclass(frozen=True, eq=False)
class _TrialScorer:
    """Judges a trial by the final scores that it would give; None stands for the unsupervised model."""

    healthy: Doubles
    failures: Doubles

    def scores(self, trial: Trial | None) -> tuple[Doubles, Doubles]:
        if trial is None:
            return self.healthy, self.failures
        ranking = Ranking.fit(trial.healthy, _LEAST_SCALE)
        good, bad = ranking.surprise(trial.healthy), ranking.surprise(trial.failures)
        scale = ResemblanceScale.fit(good, self.healthy)
        return np.maximum(self.healthy, scale.scores(good)), np.maximum(self.failures, scale.scores(bad))

    def caught(self, trial: Trial | None, target_yield: float) -> int:
        return int((self.scores(trial)[1] > np.quantile(self.healthy, target_yield)).sum())

    def merit(self, trial: Trial | None) -> float:
        """The failures' mean -ln p at equal yield loss: their recall, added up over every yield however strict."""
        good, bad = self.scores(trial)
        return float(-np.log(_p_values(good, bad)).mean())

    def cut_off(self, trial: Trial | None) -> float:
        """The score with the least sum of the two error rates; the few failures' scores are smoothed."""
        good, bad = self.scores(trial)
        logs = np.log(bad + 1e-9)
        width = 0.9 * logs.std() * len(logs) ** -0.2 + 1e-6  # Silverman's rule
        cuts = np.geomspace(np.median(good) + 1e-9, max(good.max(), np.median(bad)), 500)
        missed = ndtr((np.log(cuts)[:, None] - logs) / width).mean(axis=1)
        return float(cuts[np.argmin(missed + _p_values(good, cuts))])


def _p_values(healthy: Doubles, scores: Doubles) -> Doubles:
    return Calibration.fit(healthy, 0, np.empty(0)).p_values(scores)


def _latent_figures(healthy: Examples, failures: Examples) -> dict[str, str]:
    """AEWGAN's figure 4."""
    figures, good = dict[str, str](), healthy.framed[:: -(-len(healthy) // _PLOTTED)]
    real = failures.framed[:_PLOTTED]
    for title, bad in (("before", real), ("after", oversample(real, len(good)))):
        points = TSNE(perplexity=15, max_iter=300, random_state=0).fit_transform(np.concatenate((good, bad)))
        parts = np.split(points, (len(good), len(good) + len(real)))
        with chart(figures, f"The latent space {title} oversampling", "t-SNE 1", "t-SNE 2") as axes:
            for index, label, colour in ((0, "healthy", GREY), (2, "generated", BLUE), (1, "failure", ORANGE)):
                if len(parts[index]):
                    axes.scatter(parts[index][:, 0], parts[index][:, 1], s=10, color=colour, label=label)
    return figures
