"""Turns confirmed failures into one more kind of evidence, if cross-validation shows that it helps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr
from sklearn.manifold import TSNE

from waferscreen_model.bundle.folder import flatten, pack
from waferscreen_model.bundle.manifest import FailureSummary
from waferscreen_model.confirmed import DieId, Search
from waferscreen_model.detector.detector import Detector
from waferscreen_model.detector.evidence import Kind, Signals
from waferscreen_model.detector.normalize import MIN_WAFER_DIES
from waferscreen_model.detector.ranking import p_values
from waferscreen_model.detector.resemblance import KnownFailures
from waferscreen_model.networks.classifiers import as_module, margins
from waferscreen_model.reports.charts import BLUE, GREY, ORANGE, chart
from waferscreen_model.scoring.coverage import scoring_order
from waferscreen_model.training.calibration import fit_judge
from waferscreen_model.training.export import export_classifier
from waferscreen_model.training.known_failures.classifier import Examples, TrainingSet, Trial, choose
from waferscreen_model.training.known_failures.oversampling import oversample
from waferscreen_model.wafer import Doubles, Floats, Wafer

MIN_FAILURES = 5

_WEIGHT = 0.4  # beside the other kinds' 1: it takes about 30% of the yield budget
_MAX_HEALTHY = 1600
_MIN_GAIN = 0.1
_PLOTTED = 250

Evidence = Mapping[Kind, Floats]


@dataclass(frozen=True, eq=False)
class Observed:
    labels: tuple[str, ...]
    examples: Examples
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Lesson:
    """What the failures add to the bundle. Without `files`, nothing."""

    summary: FailureSummary | None
    evidence: Evidence
    weights: Mapping[Kind, float]
    files: dict[str, bytes] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    known: KnownFailures | None = None


def observe(detector: Detector, wafers: Iterable[Wafer], failures: Sequence[DieId]) -> Observed | None:
    """The failures as the detector sees them on their whole wafers. Those with no score teach nothing."""
    labels, framed, signals, evidence = [], [], [], []
    for wafer in wafers:
        if not len(listed := Search(failures).rows(wafer)):
            continue
        rows = scoring_order(wafer, wafer.passed & (detector.statistics.coverage.objections(wafer) == ""))
        failed = np.isin(rows, listed)
        if len(dies := np.flatnonzero(failed)):
            findings = detector.examine(wafer, rows, by_reference=len(rows) < MIN_WAFER_DIES, suspect=failed)
            labels += [str(DieId.of(wafer, row)) for row in rows[dies]]
            framed.append(findings.framed[dies])
            signals.append(vars(findings.signals.take(dies)).values())
            evidence.append({kind: values[dies] for kind, values in findings.evidence.items()})
    if not labels:
        return None
    examples = Examples(np.concatenate(framed), Signals(*map(np.hstack, zip(*signals, strict=True))))
    joined = {kind: np.concatenate([part[kind] for part in evidence]) for kind in evidence[0]}
    return Observed(tuple(labels), examples, joined)


def learn(
    failures: Observed | None,
    healthy: Examples,
    evidence: Evidence,
    weights: Mapping[Kind, float],
    target_yield: float,
    rng: np.random.Generator,
) -> Lesson:
    """`evidence` is the `healthy` dies', out of sample."""
    labels = failures.labels if failures else ()
    if failures is None or len(labels) < MIN_FAILURES:
        note = (
            f"{len(labels)} with a score, too few to learn from (at least {MIN_FAILURES}); the model is unsupervised."
        )
        return Lesson(FailureSummary(dies=labels, note=note), evidence, weights)
    rows = np.sort(rng.permutation(len(healthy))[:_MAX_HEALTHY])
    some, wider = healthy.take(rows), {**weights, Kind.KNOWN_FAILURE: _WEIGHT * sum(weights.values())}
    referee = _Referee({kind: values[rows] for kind, values in evidence.items()}, failures.evidence, weights, wider)
    trial = choose(some, failures.examples, referee.merit, rng)
    caught = [int((referee.p_values(choice) <= 1 - target_yield).sum()) for choice in (None, trial)]
    if referee.merit(trial) < referee.merit(None) + _MIN_GAIN:
        note = f"the model catches {caught[0]} of {len(labels)} unaided, and learning from them did not help."
        summary = FailureSummary(dies=labels, note=note, cut_off=referee.cut_off(None))
        return Lesson(summary, evidence, weights, figures=_latent_figures(some, failures.examples))
    training = TrainingSet.of(some, failures.examples, trial.design.residuals, trial.design.oversampled)
    classifier, features = training.fit(trial.design.classifier), healthy.features(training.signature)
    final = margins(classifier, features)
    known = KnownFailures(training.signature, failures.examples.features(training.signature))
    graph = export_classifier(as_module(classifier), features, final)
    files = {"known_failure.onnx": graph, "failures.npz": pack(flatten(known))}
    final[rows] = trial.healthy  # these dies fitted the classifier, so their margins come from the cross-validation
    note = f"{trial.design}. Cross-validated, it catches {caught[1]} of {len(labels)}, against {caught[0]} unaided."
    summary = FailureSummary(dies=labels, note=note, cut_off=referee.cut_off(trial))
    evidence = {**evidence, Kind.KNOWN_FAILURE: final.astype(np.float32)}
    return Lesson(summary, evidence, wider, files, _latent_figures(some, failures.examples), known)


@dataclass(frozen=True, eq=False)
class _Referee:
    """Judges a trial by the final score that it would give; None stands for the unsupervised model."""

    healthy: Evidence
    failures: Evidence
    weights: Mapping[Kind, float]
    wider: Mapping[Kind, float]

    def scores(self, trial: Trial | None) -> tuple[Doubles, Doubles]:
        good, bad = dict(self.healthy), dict(self.failures)
        if trial:
            good[Kind.KNOWN_FAILURE], bad[Kind.KNOWN_FAILURE] = (
                m.astype(np.float32) for m in (trial.healthy, trial.failures)
            )
        judge = fit_judge(good, self.wider if trial else self.weights)
        return np.sort(judge.score(good)), judge.score(bad)

    def p_values(self, trial: Trial | None) -> Doubles:
        return p_values(*self.scores(trial))

    def merit(self, trial: Trial | None) -> float:
        """Recall at the yield would be too coarse to compare designs on a few failures."""
        return float(-np.log(self.p_values(trial)).mean())

    def cut_off(self, trial: Trial | None) -> float:
        """The score with the least sum of the two error rates; the few failures' scores are smoothed."""
        good, bad = self.scores(trial)
        logs = np.log(bad + 1e-9)
        width = 0.9 * logs.std() * len(logs) ** -0.2 + 1e-6
        cuts = np.geomspace(np.median(good) + 1e-9, max(good[-1], np.median(bad)), 500)
        missed = ndtr((np.log(cuts)[:, None] - logs) / width).mean(axis=1)
        return float(cuts[np.argmin(missed + p_values(good, cuts))])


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
