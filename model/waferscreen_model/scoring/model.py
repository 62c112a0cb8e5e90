"""A loaded bundle: scores wafers and explains dies."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from waferscreen_model.bundle.arrays import unflatten
from waferscreen_model.bundle.contents import load_detector
from waferscreen_model.bundle.folder import Bundle, read_bundle
from waferscreen_model.bundle.runtime import RuntimeName, open_graphs
from waferscreen_model.detector.base import Scored
from waferscreen_model.detector.scaling import MIN_WAFER_DIES
from waferscreen_model.errors import BundleError, InputError
from waferscreen_model.parallel import one_blas_thread
from waferscreen_model.rules.baseline import Baseline
from waferscreen_model.scoring.alignment import Aligned, align
from waferscreen_model.scoring.changes import find_changes
from waferscreen_model.scoring.coverage import Coverage, scoring_order
from waferscreen_model.scoring.explanation import Deviations, by_program, leading_kinds, reasons, rough_deviations
from waferscreen_model.scoring.results import (
    NO_APPROVALS,
    TOP_TESTS,
    Approvals,
    Decision,
    Explanation,
    ProgramChanges,
    Reconstruction,
    WaferScores,
)
from waferscreen_model.wafer import ABSENT, Floats, Indices, Mask, Texts, Wafer

_TOO_FEW = f"its wafer has fewer than {MIN_WAFER_DIES} usable dies"
_CACHED_RESULTS = 400_000  # as many as stay in the processor's cache through a dozen passes


@dataclass(frozen=True, eq=False)
class Examined:
    wafer: Wafer
    """With the model's tests."""
    changes: ProgramChanges
    objections: Texts
    scored: Scored | None


class Model:
    """Immutable once loaded, so threads may share it."""

    def __init__(self, bundle: Bundle, runtime: RuntimeName = "onnx") -> None:
        self.bundle, self.manifest, self.tests, arrays = bundle, bundle.manifest, bundle.manifest.tests, bundle.arrays()
        cpu_only = runtime == "torchscript" and not self.manifest.portable_torchscript
        self.detector = load_detector(self.manifest, arrays, open_graphs(bundle.files, runtime, cpu_only=cpu_only))
        self.coverage = unflatten(Coverage, arrays["statistics"], "coverage.")
        self.baseline = unflatten(Baseline, arrays["baseline"])
        self._magnitude = arrays["statistics"]["magnitude"]
        if not self._magnitude.shape == self.coverage.presence.shape == (len(self.tests),):
            raise ValueError("its arrays do not fit its tests")

    @classmethod
    def load(cls, folder: Path, runtime: RuntimeName = "onnx") -> Self:
        """Checks the bundle, then scores a made-up wafer so that the first real one waits for nothing."""
        try:
            model = cls(read_bundle(Path(folder)), runtime)
            model.score(model._trial_wafer())
        except (KeyError, IndexError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise BundleError(f"The model is damaged: {error}.") from error
        return model

    def threshold(self, target_yield: float | None = None) -> float:
        return self.detector.calibration.threshold(self._yield(target_yield))

    def align(self, wafer: Wafer, approvals: Approvals = NO_APPROVALS) -> Aligned:
        return align(wafer, self.manifest, self.coverage.core, self._magnitude, approvals)

    @one_blas_thread
    def examine(self, wafer: Wafer, approvals: Approvals = NO_APPROVALS) -> Examined:
        aligned = self.align(wafer, approvals)
        objections = self.coverage.objections(aligned.wafer, aligned.excused)
        rows = scoring_order(aligned.wafer, wafer.passed & (objections == ""))
        if len(rows) < MIN_WAFER_DIES and not self.detector.scores_fragments:
            objections[rows], rows = _TOO_FEW, rows[:0]
        scored = self.detector.examine(aligned.wafer, rows) if len(rows) else None
        return Examined(aligned.wafer, aligned.changes, objections, scored)

    def score(
        self, wafer: Wafer, target_yield: float | None = None, approvals: Approvals = NO_APPROVALS
    ) -> WaferScores:
        return self.decide(self.examine(wafer, approvals), target_yield)

    @one_blas_thread
    def decide(self, examined: Examined, target_yield: float | None = None) -> WaferScores:
        dies, scored = len(examined.wafer), examined.scored
        scores = WaferScores(
            decision=np.where(examined.wafer.passed, Decision.UNSCORED, Decision.FAIL).astype(np.int8),
            score=np.full(dies, np.nan),
            p_value=np.full(dies, np.nan),
            reason=examined.objections.copy(),
            top_tests=np.full((dies, TOP_TESTS), -1, np.int32),
            top_measured=np.full((dies, TOP_TESTS), np.nan, np.float32),
            top_expected=np.full((dies, TOP_TESTS), np.nan, np.float32),
            threshold=self.threshold(target_yield),
            target_yield=self._yield(target_yield),
            changes=examined.changes,
            used_reference=scored is not None and scored.observation.normalized.by_reference,
        )
        if scored is not None:
            self._fill_decisions(scores, scored)
            self._fill_explanations(scores, scored, examined.wafer)
        return scores

    @one_blas_thread
    def explain(self, examined: Examined, row: int) -> Explanation:
        scored, die = _find(examined, row)
        deviations = Deviations.of(self.detector, scored.observation, np.array([die]))
        deviation = deviations.deviation[:, 0]
        expected = deviations.expected(examined.wafer, np.arange(len(self.tests))[:, None])[:, 0]
        return Explanation(
            score=float(scored.score[die]),
            p_value=float(self.detector.calibration.p_values(scored.score[[die]])[0]),
            evidence={kind.value: float(values[die]) for kind, values in scored.surprise.items()},
            measured=examined.wafer.values[row],
            expected=np.where(np.isnan(deviation), np.float32(np.nan), expected),
            deviation=deviation,
            programs=by_program(self.detector.groups, deviation**2),
            changes=find_changes(examined.wafer, scored.observation.rows, row, self.manifest.options.after),
        )

    @one_blas_thread
    def reconstruct(self, examined: Examined, row: int) -> Reconstruction:
        scored, die = _find(examined, row)
        restored, moved = self.detector.reconstruct(examined.wafer, scored.observation, die)
        measured = examined.wafer.values[row]
        residual = np.where(np.isnan(measured), np.float32(np.nan), moved**2)
        return Reconstruction(measured, restored, residual, by_program(self.detector.groups, residual))

    @one_blas_thread
    def deviations(self, examined: Examined, wanted: Mask | None = None) -> Floats:
        """(dies, tests): `Explanation.deviation` for every scored die, or for those that are `wanted`. Else NaN."""
        out = np.full((len(examined.wafer), len(self.tests)), np.nan, np.float32)
        if examined.scored:
            observation = examined.scored.observation
            dies = np.arange(len(observation.rows)) if wanted is None else np.flatnonzero(wanted[observation.rows])
            step = max(_CACHED_RESULTS // len(self.tests), 64)
            for some in (dies[start : start + step] for start in range(0, len(dies), step)):
                out[observation.rows[some]] = Deviations.of(self.detector, observation, some).deviation.T
        return out

    @one_blas_thread
    def rough_deviations(self, examined: Examined, tests: Indices) -> Floats:
        """(dies, `tests`): near enough to `deviations` to choose the dies for it."""
        out = np.full((len(examined.wafer), len(tests)), np.nan, np.float32)
        if examined.scored:
            out[examined.scored.observation.rows] = rough_deviations(
                self.detector, examined.scored.observation, tests
            ).T
        return out

    def _yield(self, target_yield: float | None) -> float:
        return self.manifest.target_yield if target_yield is None else target_yield

    def _fill_decisions(self, scores: WaferScores, scored: Scored) -> None:
        score, rows, calibration = scored.score, scored.observation.rows, self.detector.calibration
        decided = np.isfinite(score)
        scores.reason[rows[~decided]] = "its score is not a number"
        if scores.used_reference:
            # Up to here a die may only be on a wafer that differs from the training wafers, as healthy ones do.
            unsure = (score > scores.threshold) & (score <= calibration.reference_limit(scores.target_yield))
            scores.reason[rows[unsure]] = f"{_TOO_FEW}, too few to tell a bad die from a shifted wafer"
            decided &= ~unsure
        scores.score[rows[decided]] = score[decided]
        scores.p_value[rows[decided]] = calibration.p_values(score[decided])
        scores.decision[rows[decided]] = np.where(score[decided] > scores.threshold, Decision.SCREEN, Decision.PASS)

    def _fill_explanations(self, scores: WaferScores, scored: Scored, wafer: Wafer) -> None:
        dies = np.flatnonzero(scores.decision[scored.observation.rows] == Decision.SCREEN)
        rows, leading = scored.observation.rows[dies], leading_kinds(self.detector, scored, dies)
        failures = self.manifest.failures.dies if self.manifest.failures else ()
        scores.reason[rows] = reasons(self.detector, scored, dies, leading, failures)
        deviations = Deviations.of(self.detector, scored.observation, dies)
        top = deviations.top_tests(leading)
        scores.top_tests[rows] = top.T
        scores.top_measured[rows] = np.where(top < 0, np.nan, wafer.values[rows, top]).T
        scores.top_expected[rows] = np.where(top < 0, np.nan, deviations.expected(wafer, top)).T

    def _trial_wafer(self) -> Wafer:
        """Takes every path: a dropped test, a gross outlier, and dies with and without coordinates."""
        centre, place = self.detector.residuals.scaling.centre, np.arange(MIN_WAFER_DIES + 2)
        values = np.tile(centre, (len(place), 1))
        values[0] = 3e30
        dropped = int(len(self.tests) > 2)
        wafer = Wafer.of(values[:, dropped:], self.tests[dropped:], die_x=place % 6, die_y=place // 6)
        wafer.die_x[-1] = ABSENT
        return wafer


def _find(examined: Examined, row: int) -> tuple[Scored, int]:
    if examined.scored is None or row not in examined.scored.observation.rows:
        raise InputError(f"This die has no score to explain: {examined.objections[row] or 'the tester failed it'}.")
    return examined.scored, int(np.flatnonzero(examined.scored.observation.rows == row)[0])
