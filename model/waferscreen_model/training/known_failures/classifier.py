"""Chooses and fits the known-failure classifier: AEWGAN's steps 2 and 3, judged on real failures only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self, TypeAlias

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from waferscreen_model.detector.pooling import Signals
from waferscreen_model.detector.resemblance import FEATURE_LIMIT, FailureFeatures
from waferscreen_model.training.known_failures.oversampling import oversample
from waferscreen_model.wafer import Doubles, Floats, Indices

_FOLDS = 4
_MAX_TELLING_TESTS = 32
_TELLING_ERRORS = 3.0
_BLUR = 0.3
_CLEAR_GAIN = 0.1  # a later, less simple design must win by this much

Classifier: TypeAlias = LogisticRegression | SVC | RandomForestClassifier

CLASSIFIERS: dict[str, Callable[[int], Classifier]] = {
    "logistic regression": lambda _: LogisticRegression(C=0.02, class_weight="balanced", max_iter=500),
    "SVM": lambda features: SVC(gamma=0.3 / features, class_weight="balanced"),
    "random forest": lambda _: RandomForestClassifier(
        60, max_depth=8, min_samples_leaf=2, class_weight="balanced_subsample", random_state=0
    ),
}


@dataclass(frozen=True, eq=False)
class Examples:
    """Dies as the detector saw them."""

    framed: Floats
    signals: Signals

    def __len__(self) -> int:
        return len(self.framed)

    def take(self, dies: Indices) -> Self:
        return type(self)(self.framed[dies], self.signals.take(dies))

    def features(self, chosen: FailureFeatures) -> Floats:
        return chosen.of(self.framed, self.signals)


@dataclass(frozen=True)
class Design:
    classifier: str
    residuals: bool
    oversampled: bool

    def __str__(self) -> str:
        inputs = "the latent and residuals" if self.residuals else "the latent"
        return f"{self.classifier} on {inputs}, {'with' if self.oversampled else 'without'} WGAN oversampling"


@dataclass(frozen=True, eq=False)
class Trial:
    """A design's margins for dies that it was not fitted on."""

    design: Design
    healthy: Doubles
    failures: Doubles


@dataclass(frozen=True, eq=False)
class TrainingSet:
    chosen: FailureFeatures
    healthy: Floats
    failures: Floats

    @classmethod
    def of(cls, healthy: Examples, failures: Examples, residuals: bool, oversampled: bool) -> Self:
        pairs = (
            (getattr(healthy.signals, part), getattr(failures.signals, part)) for part in ("residuals", "marginals")
        )
        chosen = FailureFeatures(*(_telling_tests(*pair)[: _MAX_TELLING_TESTS * residuals] for pair in pairs))
        good, bad = healthy.features(chosen), failures.features(chosen)
        return cls(chosen, _blurred(good), _blurred(oversample(bad, len(good)) if oversampled else bad))

    def fit(self, name: str) -> Classifier:
        labels = np.repeat((0, 1), (len(self.healthy), len(self.failures)))
        return CLASSIFIERS[name](self.healthy.shape[1]).fit(np.concatenate((self.healthy, self.failures)), labels)


def margins(classifier: Classifier, features: Floats) -> Doubles:
    """Higher is more like a failure."""
    if isinstance(classifier, RandomForestClassifier):
        return np.asarray(classifier.predict_proba(features)[:, 1])
    return np.asarray(classifier.decision_function(features))


def choose(healthy: Examples, failures: Examples, merit: Callable[[Trial], float], rng: np.random.Generator) -> Trial:
    """Cross-validate from the simplest design up. Oversampling, which is slow, is tried on the best inputs only."""
    folds = [rng.permutation(len(dies)) % _FOLDS for dies in (healthy, failures)]

    def best(trials: Sequence[Trial]) -> Trial:
        winner = trials[0]
        for trial in trials[1:]:
            winner = trial if merit(trial) > merit(winner) + _CLEAR_GAIN else winner
        return winner

    plain = best([trial for inputs in (False, True) for trial in _validate(healthy, failures, folds, inputs, False)])
    return best([plain, *_validate(healthy, failures, folds, plain.design.residuals, True)])


def _validate(
    healthy: Examples, failures: Examples, folds: Sequence[Indices], residuals: bool, oversampled: bool
) -> list[Trial]:
    """Tests are chosen, and failures generated, inside each fold: nothing of a held-out failure leaks in."""
    sides = list(zip((healthy, failures), folds, strict=True))
    found = {name: [np.empty(len(healthy)), np.empty(len(failures))] for name in CLASSIFIERS}
    for fold in range(_FOLDS):
        good, bad = (dies.take(np.flatnonzero(fold_of != fold)) for dies, fold_of in sides)
        training = TrainingSet.of(good, bad, residuals, oversampled)
        fitted = {name: training.fit(name) for name in CLASSIFIERS}
        for name, (side, (dies, fold_of)) in product(CLASSIFIERS, enumerate(sides)):
            held_out = np.flatnonzero(fold_of == fold)
            found[name][side][held_out] = margins(fitted[name], dies.features(training.chosen)[held_out])
    return [Trial(Design(name, residuals, oversampled), *found[name]) for name in CLASSIFIERS]


def _blurred(features: Floats) -> Floats:
    """Failures and healthy dies are normalized in separate passes, which leaves tiny offsets on quantized tests.

    A forest would tell the two apart by those alone, and cross-validation would believe it.
    """
    return features + _BLUR * np.random.default_rng(len(features)).standard_normal(features.shape, np.float32)


def _telling_tests(healthy: Floats, failures: Floats) -> Indices:
    """The tests on which the failures' mean stands out, strongest first."""
    good, bad = (np.clip(dies, -FEATURE_LIMIT, FEATURE_LIMIT) for dies in (healthy, failures))
    errors = np.abs(bad.mean(axis=1) - good.mean(axis=1)) / np.maximum(good.std(axis=1), 0.3) * bad.shape[1] ** 0.5
    return np.argsort(-errors)[: np.count_nonzero(errors > _TELLING_ERRORS)]
