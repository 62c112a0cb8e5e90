"""Measures the detector on a product's real defects where no failure has been confirmed: on the tester's own fails.

A tester stops at the test that fails a die. Cut every die's flow off after that test, and call those dies passed, and
they are escapes, as if the test's limit had been loose. A model for the shorter flow is trained on one half of the
dies, escapes included and unlabelled, and scores the other half. Then the halves are swapped.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from waferscreen_model.errors import InputError
from waferscreen_model.evaluation.trials import Trial, kinds_of
from waferscreen_model.lazy import LazyWafers
from waferscreen_model.scoring.model import Model
from waferscreen_model.training.trainer import TrainingOptions, train
from waferscreen_model.wafer import Indices, Mask, Wafer

MIN_STAND_INS = 5

_MOST_CASES = 3  # each costs two trainings
_MIN_TESTS = 4
_MOST_SHARE = 0.03  # of the passing dies: more would no longer be outliers
_WAFERS_TO_HALVE = 4
_PASSED, _NO_RESULTS = -1, -2


@dataclass(frozen=True, eq=False)
class Fold:
    train: Sequence[Wafer]
    test: Sequence[Wafer]
    escapes: Sequence[Mask]
    """Of each test wafer."""


def two_folds(wafers: Sequence[Wafer], escapes: Sequence[Mask], in_first_half: Sequence[Mask]) -> Iterator[Fold]:
    """Each half trains once, and is scored once."""
    halves = [{at: dies for at, own in enumerate(in_first_half) if (dies := own == side).any()} for side in (1, 0)]

    def wafers_of(half: dict[int, Mask]) -> LazyWafers:
        return LazyWafers(list(half), lambda at: wafers[at].take(half[at]))

    for learned, scored in (halves, halves[::-1]):
        yield Fold(wafers_of(learned), wafers_of(scored), [escapes[at][dies] for at, dies in scored.items()])


def against_stand_ins(model: Model, wafers: Sequence[Wafer], seed: int, progress: bool = False) -> Trial:
    """`model` gives the tests and the options of the models that are trained. A defect's kind names its test."""
    manifest, rng = model.manifest, np.random.default_rng(seed)
    tests = manifest.options.model_copy(update={"only": None, "exclude": None, "keep": "."})
    options = TrainingOptions(manifest.product, manifest.preset, manifest.target_yield, seed, tests, progress=progress)
    aligned = LazyWafers(range(len(wafers)), lambda at: model.align(wafers[at]).wafer)
    stops = [_stops(wafer, model.coverage.core[: len(manifest.own_tests)]) for wafer in aligned]
    return Trial.pooled(
        _trial(fold, options, f"failed at {model.tests[test]}")
        for test in _commonest(model, stops)
        for fold in _folds(aligned, stops, test, model.tests[len(manifest.own_tests) :], rng)
    )


def _stops(wafer: Wafer, core: Mask) -> Indices:
    """For each failed die, the last test before its results break off. Without stop-on-fail that is the flow's last."""
    stops, failed, tests = np.full(len(wafer), _PASSED), ~wafer.passed, np.flatnonzero(core)
    reached = np.logical_and.accumulate(~np.isnan(wafer.values[np.ix_(failed, tests)]), axis=1).sum(axis=1)
    stops[failed] = np.where(wafer.aborted[failed], _NO_RESULTS, np.r_[_NO_RESULTS, tests][reached])
    return stops


def _commonest(model: Model, stops: Sequence[Indices]) -> list[int]:
    """A die that stopped at a contact test had a fault of the probe, so it stands in for nothing."""
    counts = Counter(np.concatenate(stops).tolist())
    tests = [
        test
        for test, dies in counts.most_common()
        if dies >= MIN_STAND_INS and test >= _MIN_TESTS - 1 and model.tests[test] not in model.manifest.contact_tests
    ]
    if not tests:
        raise InputError(
            f"The tester failed {counts.total() - counts[_PASSED]:,} of these dies, and no {MIN_STAND_INS} of them at "
            "the same test past the contact tests, so too few can stand in for escapes. Give more wafers, or "
            "confirmed failures, or have defects planted."
        )
    return tests[:_MOST_CASES]


def _folds(
    wafers: Sequence[Wafer], stops: Sequence[Indices], test: int, earlier: Sequence[str], rng: np.random.Generator
) -> Iterator[Fold]:
    """The tests of `earlier` insertions were all made before the flow was cut."""
    every = np.concatenate(stops)
    chance = max(_MOST_SHARE * np.count_nonzero(every == _PASSED), MIN_STAND_INS) / np.count_nonzero(every == test)
    kept = [(own == _PASSED) | ((own == test) & (rng.random(len(own)) < chance)) for own in stops]

    def cut_short(at: int) -> Wafer:
        wafer = wafers[at]
        wafer = wafer.with_tests([*wafer.tests[: test + 1], *earlier]).take(kept[at])
        return replace(wafer, passed=np.ones(len(wafer), np.bool_))

    halves = [
        np.full(dies.sum(), at % 2 == 0) if len(wafers) >= _WAFERS_TO_HALVE else rng.random(dies.sum()) < 0.5
        for at, dies in enumerate(kept)
    ]
    escapes = [own[dies] == test for own, dies in zip(stops, kept, strict=True)]
    return two_folds(LazyWafers(range(len(wafers)), cut_short), escapes, halves)


def _trial(fold: Fold, options: TrainingOptions, kind: str) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        train(fold.train, Path(folder), options)
        model = Model.load(Path(folder))
    pairs = zip(fold.test, fold.escapes, strict=True)
    return Trial.pooled(Trial.of(model, wafer, kinds_of(escapes, kind)) for wafer, escapes in pairs).as_percentiles()
