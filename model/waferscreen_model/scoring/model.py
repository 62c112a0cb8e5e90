"""A loaded bundle: scores wafers and explains dies."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from waferscreen_model.bundle.folder import Bundle, read_bundle, unflatten
from waferscreen_model.bundle.runtime import RuntimeName, open_graphs
from waferscreen_model.detector import ranking
from waferscreen_model.detector.detector import Detector, Findings, Judge, Statistics
from waferscreen_model.detector.evidence import Groups, Kind
from waferscreen_model.detector.normalize import MIN_WAFER_DIES
from waferscreen_model.detector.ranking import Calibration, Ranking
from waferscreen_model.detector.resemblance import KnownFailures
from waferscreen_model.errors import BundleError, InputError
from waferscreen_model.rules.baseline import Baseline
from waferscreen_model.scoring import explanation
from waferscreen_model.scoring.alignment import align
from waferscreen_model.scoring.coverage import scoring_order
from waferscreen_model.scoring.explanation import Inspection
from waferscreen_model.scoring.results import (
    TOP_TESTS,
    Decision,
    Explanation,
    ProgramChanges,
    Reconstruction,
    WaferScores,
)
from waferscreen_model.wafer import ABSENT, Floats, Texts, Wafer

Aliases = Mapping[str, str] | None

_RECENTRINGS, _MIN_SUSPECT_SHARE, _MAX_SUSPECT_SHARE = 3, 0.05, 0.35
_TOO_FEW = f"its wafer has fewer than {MIN_WAFER_DIES} usable dies"


@dataclass(frozen=True, eq=False)
class Examined:
    wafer: Wafer
    """With the model's tests."""
    changes: ProgramChanges
    objections: Texts
    findings: Findings | None
    by_reference: bool


class Model:
    """Immutable once loaded, so threads may share it."""

    def __init__(self, bundle: Bundle, runtime: RuntimeName = "onnx") -> None:
        self.bundle, self.manifest, self.tests = bundle, bundle.manifest, bundle.manifest.tests
        manifest, groups, judged = self.manifest, Groups.of(self.manifest.programs), bundle.arrays("calibration")
        statistics = unflatten(Statistics, bundle.arrays("statistics"))
        statistics.check(groups)
        graphs = open_graphs(bundle.files, runtime)
        known = unflatten(KnownFailures, bundle.arrays("failures")) if Kind.KNOWN_FAILURE in manifest.weights else None
        self.detector = Detector(statistics, groups, graphs, manifest.as_published, manifest.batch_dies, known)
        rankings = {kind: unflatten(Ranking, judged, f"{kind}.") for kind in Kind if f"{kind}.knots" in judged}
        self.judge = Judge(rankings, manifest.weights)
        self.calibration = unflatten(Calibration, judged)
        self.baseline = unflatten(Baseline, bundle.arrays("baseline"))

    @classmethod
    def load(cls, folder: Path, runtime: RuntimeName = "onnx") -> Self:
        """Checks the bundle, then scores a made-up wafer so that the first real one waits for nothing."""
        threadpool_limits(1, "blas")  # the cores are shared out by wafer
        try:
            model = cls(read_bundle(Path(folder)), runtime)
            model.score(model._trial_wafer())
        except (KeyError, IndexError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise BundleError(f"The model is damaged: {error}.") from error
        return model

    def threshold(self, target_yield: float | None = None) -> float:
        return ranking.threshold(self.calibration.scores, self._yield(target_yield))

    def align(self, wafer: Wafer, aliases: Aliases = None) -> tuple[Wafer, ProgramChanges]:
        statistics = self.detector.statistics
        return align(wafer, self.manifest, statistics.coverage.core, statistics.magnitude, aliases or {})

    def examine(self, wafer: Wafer, aliases: Aliases = None) -> Examined:
        aligned, changes = self.align(wafer, aliases)
        objections = self.detector.statistics.coverage.objections(aligned)
        rows = scoring_order(aligned, aligned.passed & (objections == ""))
        small = 0 < len(rows) < MIN_WAFER_DIES
        if small and self.manifest.as_published:
            objections[rows], rows = _TOO_FEW, rows[:0]
        findings = self.detector.examine(aligned, rows, by_reference=small) if len(rows) else None
        if findings is not None and not small and not self.manifest.as_published and not aligned.located.any():
            findings = self._recentred(aligned, findings)
        return Examined(aligned, changes, objections, findings, small and findings is not None)

    def score(self, wafer: Wafer, target_yield: float | None = None, aliases: Aliases = None) -> WaferScores:
        return self.decide(self.examine(wafer, aliases), target_yield)

    def decide(self, examined: Examined, target_yield: float | None = None) -> WaferScores:
        dies = len(examined.wafer)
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
            used_reference=examined.by_reference,
        )
        if examined.findings is not None:
            self._fill(scores, examined, examined.findings)
        return scores

    def explain(self, wafer: Wafer | Examined, row: int, aliases: Aliases = None) -> Explanation:
        aligned, findings, die = self._find(wafer, row, aliases)
        dies, tests = np.array([die]), np.arange(len(self.tests))[:, None]
        score = self.judge.score(findings.evidence)[dies]
        inspection = Inspection.of(self.detector, findings, dies)
        deviation, expected = inspection.deviations()[:, 0], inspection.expected(aligned, tests)[:, 0]
        return Explanation(
            score=float(score[0]),
            p_value=float(ranking.p_values(self.calibration.scores, score)[0]),
            evidence={
                kind.value: float(values[die]) for kind, values in self.judge.surprise(findings.evidence).items()
            },
            measured=aligned.values[row],
            expected=np.where(np.isnan(deviation), np.float32(np.nan), expected),
            deviation=deviation,
            programs=explanation.by_program(self.detector.groups, deviation**2),
        )

    def reconstruct(self, wafer: Wafer | Examined, row: int, aliases: Aliases = None) -> Reconstruction:
        aligned, findings, die = self._find(wafer, row, aliases)
        return explanation.reconstruct(self.detector, findings, aligned, die)

    def deviations(self, wafer: Wafer, aliases: Aliases = None) -> Floats:
        """(dies, tests): `Explanation.deviation` for every die at once."""
        out = np.full((len(wafer), len(self.tests)), np.nan, np.float32)
        if (findings := self.examine(wafer, aliases).findings) is not None:
            out[findings.rows] = Inspection.of(self.detector, findings, np.arange(len(findings.rows))).deviations().T
        return out

    def _recentred(self, wafer: Wafer, findings: Findings) -> Findings:
        """If many parts are bad they drag the centre, and good ones look bad too: centre again without the worst.

        Not for a mapped wafer, whose surface would run wild where a whole region is left out.
        """
        limit = np.quantile(self.calibration.scores, 0.99)
        for _ in range(_RECENTRINGS):
            score = self.judge.score(findings.evidence)
            suspect = score > max(limit, np.quantile(score, 1 - _MAX_SUSPECT_SHARE))
            if np.mean(suspect == findings.normalized.trend.trusted) < _MIN_SUSPECT_SHARE:
                break
            findings = self.detector.examine(wafer, findings.rows, suspect=suspect)
        return findings

    def _yield(self, target_yield: float | None) -> float:
        return self.manifest.target_yield if target_yield is None else target_yield

    def _fill(self, scores: WaferScores, examined: Examined, findings: Findings) -> None:
        score, rows = self.judge.score(findings.evidence), findings.rows
        decided = np.isfinite(score)
        scores.reason[rows[~decided]] = "its score is not a number"
        if examined.by_reference:
            # Up to here a die may only be on a wafer that differs from the training wafers, as healthy ones do.
            unsure = (score > scores.threshold) & (score <= self.calibration.reference_limit(scores.target_yield))
            scores.reason[rows[unsure]] = f"{_TOO_FEW}, too few to tell a bad die from a shifted wafer"
            decided &= ~unsure
        scores.score[rows[decided]] = score[decided]
        scores.p_value[rows[decided]] = ranking.p_values(self.calibration.scores, score[decided])
        scores.decision[rows[decided]] = np.where(score[decided] > scores.threshold, Decision.SCREEN, Decision.PASS)
        screened = np.flatnonzero(decided & (score > scores.threshold))
        surprise = self.judge.surprise(findings.evidence)
        scores.reason[rows[screened]] = explanation.reasons(self.detector, self.manifest, findings, screened, surprise)
        inspection = Inspection.of(self.detector, findings, screened)
        top = inspection.top_tests(surprise)
        expected = inspection.expected(examined.wafer, top)
        scores.top_tests[rows[screened]] = top.T
        scores.top_measured[rows[screened]] = np.where(top < 0, np.nan, examined.wafer.values[rows[screened], top]).T
        scores.top_expected[rows[screened]] = np.where(top < 0, np.nan, expected).T

    def _find(self, wafer: Wafer | Examined, row: int, aliases: Aliases) -> tuple[Wafer, Findings, int]:
        examined = wafer if isinstance(wafer, Examined) else self.examine(wafer, aliases)
        if examined.findings is None or row not in examined.findings.rows:
            cause = examined.objections[row] or "the tester failed it"
            raise InputError(f"This die has no score to explain: {cause}.")
        return examined.wafer, examined.findings, int(np.flatnonzero(examined.findings.rows == row)[0])

    def _trial_wafer(self) -> Wafer:
        """Takes every path: gaps, a gross outlier, and dies with and without coordinates."""
        scaling, place = self.detector.statistics.scaling, np.arange(MIN_WAFER_DIES + 2)
        values = np.tile(scaling.centre, (len(place), 1))
        values[0], values[1:3, 0] = 3e30, np.nan
        wafer = Wafer.of(values, self.tests, die_x=place % 6, die_y=place // 6)
        wafer.die_x[-1] = ABSENT
        return wafer
