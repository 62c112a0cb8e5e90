"""Which tests lie behind a die's score, and what they should have read.

A bad result spoils the predictions of the tests that lean on it, which then look bad too. So the die is first
repaired: results far outside the healthy range, and then the worst residuals one by one, are replaced by their
predictions. Every test is compared with what the repaired die predicts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from waferscreen_model.detector.adaptation import FREE_STEPS, forgive_steps
from waferscreen_model.detector.base import Detector, Observation, Scored
from waferscreen_model.detector.evidence import REASONS, Kind
from waferscreen_model.detector.normalize import cut_off
from waferscreen_model.detector.pooling import Groups
from waferscreen_model.detector.tails import Tails, rarity
from waferscreen_model.scoring.results import TOP_TESTS
from waferscreen_model.wafer import Floats, Indices, Mask, Spec, Texts, Wafer

HEALTHY_SIZE = 2.0
"""The edge of the healthy range: about four sigmas of a normal test."""

_GROSS = "a test is grossly outside its healthy range"
_SIGMAS_PER_SIZE = 1.96
_REPAIRS = 3
_REPAIRED_SIGMAS = 4.0
_GROUP_EMPHASIS = 3.0  # on the squared deviations of the test group that screened the die
# After the first, a test is listed if it stands out by itself, or if it is off and not far behind the first.
_STANDS_OUT_SIGMAS, _OFF_SIGMAS, _SHARE_OF_FIRST = 3.5, 2.0, 0.5
_RESEMBLANCE_SHARE = 0.002  # of healthy dies that look as much like a failure


def leading_kinds(detector: Detector, scored: Scored, dies: Indices) -> Texts:
    """The kind of evidence that gave each die most of its score."""
    weights = detector.combiner.weights
    parts = {kind: scored.surprise[kind][dies] + np.log(weight) for kind, weight in weights.items()}
    leading: Texts = np.array(list(parts), object)[np.argmax(list(parts.values()), axis=0)]
    if detector.known:
        leading[((scored.score > scored.unaided) & ~scored.observation.gross)[dies]] = Kind.KNOWN_FAILURE
    return leading


def reasons(detector: Detector, scored: Scored, dies: Indices, leading: Texts, failures: tuple[str, ...]) -> Texts:
    """Each die's leading kind of evidence in words, and which of the `failures` it resembles, if any."""
    texts: Texts = np.array([REASONS[kind] for kind in leading], object)
    texts[scored.observation.gross[dies]] = _GROSS
    if detector.known:
        resembles, leads = REASONS[Kind.KNOWN_FAILURE], leading == Kind.KNOWN_FAILURE
        also = ~leads & (scored.surprise[Kind.KNOWN_FAILURE][dies] > -np.log(_RESEMBLANCE_SHARE))
        features = detector.known.features.of(scored.observation.framed, scored.observation.signals)[dies]
        names = np.array(failures, object)[detector.known.nearest(features)]
        texts[also] += f", and it {resembles}"
        texts[leads | also] += " " + names[leads | also]
    return texts


@dataclass(frozen=True, eq=False)
class Deviations:
    """Some of a wafer's dies, test by test. Matrices are (tests, dies)."""

    detector: Detector
    observation: Observation
    dies: Indices
    residuals: Floats
    off: Floats
    """Measured less expected, in the sigmas of `Scaling`."""
    deviation: Floats
    """The same as the signed normal deviate that is as rare or, outside the healthy range, as large. NaN at a gap."""

    @classmethod
    def of(cls, detector: Detector, observation: Observation, dies: Indices) -> Self:
        model, wafer, adapted = detector.residuals, observation.normalized, observation.adapted
        sigmas, missing = wafer.sigmas.take(dies, axis=1), wafer.missing.take(dies, axis=1)
        sizes = np.abs(model.sizes.of(sigmas, model.scaling, wafer.step_sigmas, adapted.marginal_widening))
        far = sizes > HEALTHY_SIZE
        low, high = (
            model.sizes.to_sigmas(size, model.scaling, adapted.marginal_widening)[:, None]
            for size in (-HEALTHY_SIZE, HEALTHY_SIZE)
        )
        noise = model.regression.noise * adapted.residual_widening
        bounded, repaired = cut_off(sigmas, model.scaling.bound), far.copy()
        bounded[far] = 0

        def compared(sigmas: Floats, bounded: Floats, missing: Mask, repaired: Mask) -> tuple[Floats, Floats]:
            """`off`, and the same in units of each test's noise. The repairs are written into `bounded`."""
            expected = model.regression.residuals(sigmas, bounded, missing, repaired)
            expected *= -model.regression.noise[:, None]
            expected += sigmas
            off = np.subtract(sigmas, expected.clip(low, high, out=expected), out=expected)
            standardized = off / noise[:, None]
            forgive_steps(standardized, FREE_STEPS * wafer.step_sigmas / noise, model.limits.residuals)
            return off, standardized

        # Of two tests that disagree equally, the one that is farther from the wafer has moved.
        off, standardized = _repair(compared, sigmas, bounded, missing, repaired, 1 + np.float32(0.1) * sizes)
        size = np.sqrt(rarity(standardized, model.pooling.residuals))
        # Tests that went far together were all repaired, so their residuals say little: their size is what counts.
        residuals = adapted.residuals.take(dies, axis=1)
        alone = np.sqrt(rarity(residuals, model.pooling.residuals))
        size = np.where(far, np.maximum(np.minimum(size, alone), _SIGMAS_PER_SIZE * sizes), size)
        size *= np.sign(off)
        size[missing] = np.nan
        return cls(detector, observation, dies, residuals, off, size)

    def top_tests(self, leading: Texts) -> Indices:
        """(TOP_TESTS, dies) test indices, worst first; -1 where no further test is worth naming."""
        groups, pooling = self.detector.groups, self.detector.residuals.pooling
        blame = np.fmax(np.square(self.deviation.T, order="C") * groups.weights, -1)
        for kind, worst in pooling.worst_groups(self.residuals, np.isnan(self.deviation), groups).items():
            blame[leading == kind] *= np.where(groups.group == worst[leading == kind, None], _GROUP_EMPHASIS, 1)
        every, top = np.arange(len(self.dies)), np.full((TOP_TESTS, len(self.dies)), -1)
        first = blame.max(axis=1, initial=0)
        least = np.minimum(first, np.clip(_SHARE_OF_FIRST**2 * first, _OFF_SIGMAS**2, _STANDS_OUT_SIGMAS**2))
        for place in top:
            worst = blame.argmax(axis=1)
            place[:] = np.where(blame[every, worst] >= least, worst, -1)
            blame[every, worst] = -1
        return top

    def expected(self, wafer: Wafer, tests: Indices) -> Floats:
        """What the (k, dies) `tests` should have read: never outside their limits or the wafer's own range."""
        observation, scaling, centre = (
            self.observation,
            self.detector.residuals.scaling,
            self.observation.normalized.centre,
        )
        rows, site = observation.rows[self.dies], observation.normalized.dies.site[self.dies]
        cells = tests, np.arange(len(self.dies))
        own = scaling.to_sigmas(wafer.values, rows, site, centre)[0][cells]
        expected, measured = scaling.to_units(own - self.off[cells], tests, site, centre), wafer.values[rows, tests]
        low, high = _plausible_range(wafer, observation, np.unique(tests))[:, tests]
        # Never past the measured value, which would turn the deviation's sign round.
        return np.asarray(np.fmin(np.fmax(expected, np.minimum(low, measured)), np.maximum(high, measured)))


def _repair(
    compared: Callable[[Floats, Floats, Mask, Mask], tuple[Floats, Floats]],
    sigmas: Floats,
    bounded: Floats,
    missing: Mask,
    repaired: Mask,
    emphasis: Floats,
) -> tuple[Floats, Floats]:
    """Repairs each die's most suspect test, round after round, and gives the last that `compared` said of each die."""
    rounds = [compared(sigmas, bounded, missing, repaired)]
    left, latest = np.arange(sigmas.shape[1]), np.arange(sigmas.shape[1])
    for _ in range(_REPAIRS):
        suspicion = np.abs(rounds[-1][1]) * emphasis
        suspicion[repaired] = 0
        more = np.flatnonzero(suspicion.max(axis=0) > _REPAIRED_SIGMAS)
        if not len(more):
            break
        repaired[suspicion.argmax(axis=0)[more], more] = True
        if len(more) < len(left):
            sigmas, bounded, emphasis = (matrix.take(more, axis=1) for matrix in (sigmas, bounded, emphasis))
            missing, repaired, left = missing.take(more, axis=1), repaired.take(more, axis=1), left[more]
        latest[left] = sum(off.shape[1] for off, _ in rounds) + np.arange(len(left))
        rounds.append(compared(sigmas, bounded, missing, repaired))
    off, standardized = (np.hstack(matrices).take(latest, axis=1) for matrices in zip(*rounds, strict=True))
    return off, standardized


def rough_deviations(detector: Detector, observation: Observation, tests: Indices) -> Floats:
    """(tests, dies): `Deviations.deviation` with no repairs, for a fraction of the work."""
    model, wafer, adapted = detector.residuals, observation.normalized, observation.adapted
    sizes = model.sizes.of(wafer.sigmas, model.scaling, wafer.step_sigmas, adapted.marginal_widening)[tests]
    residuals = model.regression.residuals(wafer.sigmas, cut_off(wafer.sigmas, model.scaling.bound), wafer.missing)
    residuals = residuals[tests] / adapted.residual_widening[tests, None]
    size = np.sqrt(rarity(residuals, Tails(*(term[tests] for term in model.pooling.residuals))))
    return np.where(np.abs(sizes) > HEALTHY_SIZE, _SIGMAS_PER_SIZE * sizes, size * np.sign(residuals))


def by_program(groups: Groups, squares: Floats) -> dict[str, float]:
    """Equation 17, for the test groups of which the die has a result."""
    counts = np.bincount(groups.group, ~np.isnan(squares))
    totals = np.bincount(groups.group, np.nan_to_num(squares))
    return {
        name: float(total / count) for name, total, count in zip(groups.names, totals, counts, strict=True) if count
    }


def _plausible_range(wafer: Wafer, observation: Observation, tests: Indices) -> Floats:
    """(2, all tests), filled in for `tests`. NaN is no limit."""
    ranges, specs = (
        np.full((2, len(wafer.tests)), np.nan),
        [wafer.specs.get(wafer.tests[test], Spec()) for test in tests],
    )
    real: Mask = np.array([not spec.low >= spec.high for spec in specs], np.bool_)  # 0 and 0 may stand for no limits
    ranges[:, tests] = np.where(real, [[spec.low for spec in specs], [spec.high for spec in specs]], np.nan)
    if not observation.normalized.by_reference:
        results, unscored = wafer.values.T[tests], np.ones(len(wafer), np.bool_)
        unscored[observation.rows] = False
        results[:, unscored] = np.nan
        ranges[0, tests] = np.fmax(ranges[0, tests], np.fmin.reduce(results, axis=1))
        ranges[1, tests] = np.fmin(ranges[1, tests], np.fmax.reduce(results, axis=1))
    return ranges.clip(-3e38, 3e38).astype(np.float32)
