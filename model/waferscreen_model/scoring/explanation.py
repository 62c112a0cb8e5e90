"""Which tests lie behind a die's score, and what they should have read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.compiled import vector_kernel
from waferscreen_model.detector.detector import Detector, Findings
from waferscreen_model.detector.evidence import REASONS, Groups, Kind, Signals, program_share
from waferscreen_model.detector.latent import coordinates
from waferscreen_model.detector.normalize import cut_off, z_scores
from waferscreen_model.detector.tails import Tails, rarity
from waferscreen_model.scoring.results import TOP_TESTS, Reconstruction
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask, Texts, Wafer

_REVERSE_STEPS = 100
_OUTLIER_RARITY = 9.0
_RESEMBLANCE_SHARE = 0.002  # of healthy dies that look as much like a failure


def reasons(
    detector: Detector, manifest: Manifest, findings: Findings, dies: Indices, surprise: Mapping[Kind, Doubles]
) -> Texts:
    """Each die's leading kind of evidence in words, and the known failure that it resembles, if any."""
    kinds = list(manifest.weights)
    leading = np.argmax([surprise[kind][dies] + np.log(manifest.weights[kind]) for kind in kinds], axis=0)
    texts: Texts = np.array([REASONS[kind] for kind in kinds], object)[leading]
    if detector.known and manifest.failures:
        resembles, leads = REASONS[Kind.KNOWN_FAILURE], leading == kinds.index(Kind.KNOWN_FAILURE)
        also = ~leads & (surprise[Kind.KNOWN_FAILURE][dies] > -np.log(_RESEMBLANCE_SHARE))
        features = detector.known.signature.features(findings.framed, findings.signals)[dies]
        names = np.array(manifest.failures.dies, object)[detector.known.nearest(features)]
        texts[also] += f", and it {resembles}"
        texts[leads | also] += " " + names[leads | also]
    return texts


@dataclass(frozen=True, eq=False)
class Inspection:
    """Some of a wafer's dies, test by test. Matrices are (tests, dies)."""

    detector: Detector
    findings: Findings
    dies: Indices
    signals: Signals
    present: Mask
    given_others: Floats  # the rarity of each residual
    alone: Floats  # and of each result by itself

    @classmethod
    def of(cls, detector: Detector, findings: Findings, dies: Indices) -> Self:
        signals, tails = findings.signals.take(dies), detector.statistics.tails
        present = ~findings.normalized.missing.take(dies, axis=1)
        rarities = rarity(signals.residuals, tails.residuals), rarity(signals.marginals, tails.marginals)
        return cls(detector, findings, dies, signals, present, *(values * present for values in rarities))

    def top_tests(self, surprise: Mapping[Kind, Doubles]) -> Indices:
        """(TOP_TESTS, dies) test indices, worst first; -1 past a die's last result.

        Each kind of evidence points at the tests that made it, as strongly as it is surprising. So a program that moved
        as a whole names its own tests, although none of them stands out alone.
        """
        blame = np.where(self.present, np.float32(0), np.float32(-1))
        for kinds, pointer in self._pointers():
            weight = 0.01 + np.max([surprise[kind][self.dies] for kind in kinds if kind in surprise], axis=0) ** 2
            blame += pointer * (weight / (pointer.max(axis=0) + 1e-9)).astype(np.float32)
        blame, top = blame.T.copy(), np.full((TOP_TESTS, len(self.dies)), -1)
        for place in top:
            worst = np.arange(len(self.dies)), blame.argmax(axis=1)
            place[:] = np.where(blame[worst] >= 0, worst[1], -1)
            blame[worst] = -1
        return top

    def expected(self, wafer: Wafer, tests: Indices) -> Floats:
        """What the (k, dies) `tests` should have read: given the die's other tests or, for an outlier, its place."""
        findings, scaling, normalized = self.findings, self.detector.statistics.scaling, self.findings.normalized
        site, cells = normalized.dies.site[self.dies], (tests, np.arange(len(self.dies)))
        measured = scaling.to_sigmas(wafer.values, findings.rows[self.dies], site, normalized.centre)[0][cells]
        regression, sigmas = self.detector.statistics.regression, normalized.sigmas.take(self.dies, axis=1)
        residuals = regression.residuals(sigmas, cut_off(sigmas, scaling.gross), ~self.present)
        residual = residuals[cells] * regression.noise[tests]
        off = np.where(_is_outlier(self.alone[cells], self.given_others[cells]), sigmas[cells], residual)
        return scaling.to_units(measured - off, tests, site, normalized.centre)

    def deviations(self) -> Floats:
        """From `expected`, as the signed normal deviate that is as rare; NaN where there is no result."""
        outlier = _is_outlier(self.alone, self.given_others)
        size = np.sqrt(np.where(outlier, self.alone, self.given_others))
        signed = np.copysign(size, np.where(outlier, self.signals.marginals, self.signals.residuals))
        return np.where(self.present, signed, np.float32(np.nan))

    def _pointers(self) -> Iterator[tuple[tuple[Kind, ...], Floats]]:
        signals, tails, groups = self.signals, self.detector.statistics.tails, self.detector.groups
        yield (Kind.TEST, Kind.OVERALL, Kind.KNOWN_FAILURE), self.given_others
        yield (Kind.OUTLIER, Kind.DIFFUSION), self.alone
        worst = (groups.programs.sign() @ (_program_shares(self.given_others) * self.present)).argmax(axis=0)
        yield (Kind.PROGRAM,), self.given_others * (groups.program[:, None] == worst)
        yield (
            (Kind.PROGRAM_SHIFT,),
            _movers(signals.residuals, signals.program_sums, tails.program_sums, groups.programs),
        )
        yield (Kind.RUN_SHIFT,), _movers(signals.residuals, signals.run_sums, tails.run_sums, groups.runs)


def _is_outlier(alone: Floats, given_others: Floats) -> Mask:
    """Far from the wafer, though in step with the die's other tests."""
    return (alone > given_others) & (alone > _OUTLIER_RARITY)


def by_program(groups: Groups, squares: Floats) -> dict[str, float]:
    """Equation 17, for the programs of which the die has a result."""
    counts = np.bincount(groups.program, ~np.isnan(squares))
    totals = np.bincount(groups.program, np.nan_to_num(squares))
    return {
        name: float(total / count) for name, total, count in zip(groups.names, totals, counts, strict=True) if count
    }


def reconstruct(detector: Detector, findings: Findings, wafer: Wafer, die: int) -> Reconstruction:
    """Equations 14 to 17, with seeded noise so that the same die always gives the same answer."""
    frame, normalized, rng = detector.statistics.frame, findings.normalized, np.random.default_rng(0)
    latent, place = findings.framed[[die]], coordinates(normalized.dies)[[die]]
    for timestep in range(_REVERSE_STEPS, 0, -1):
        noise = rng.standard_normal(latent.shape, np.float32)
        latent = detector.graphs("reverse")(latent, place, np.array([timestep], np.float32), noise)
    around = frame.expected(findings.latents, normalized.dies, normalized.trend.trusted)
    latent = latent @ np.linalg.inv(frame.whitening) + around[die]
    decoded = detector.graphs("decoder")(latent.astype(np.float32))[0]
    measured = wafer.values[findings.rows[die]]
    if detector.as_published:
        scores, mean, deviation = z_scores(wafer, findings.rows)
        off, restored = scores[:, die] - decoded, (mean + decoded * deviation).astype(np.float32)
    else:
        scaling, site, tests = detector.statistics.scaling, normalized.dies.site[[die]], np.arange(len(measured))
        off = normalized.sigmas[:, die] - decoded
        own = scaling.to_sigmas(wafer.values, findings.rows[[die]], site, normalized.centre)[0]
        restored = scaling.to_units(own - off[:, None], tests[:, None], site, normalized.centre)[:, 0]
    residual = np.where(np.isnan(measured), np.float32(np.nan), off**2)
    return Reconstruction(measured, restored, residual, by_program(detector.groups, residual))


def _movers(residuals: Floats, sums: Floats, tails: Tails, members: sparse.csr_array) -> Floats:
    """How far each test of the die's most shifted group went in the group's direction."""
    group = rarity(sums, tails).argmax(axis=0)
    direction = np.sign(sums[group, np.arange(len(group))])
    return np.asarray(np.maximum(residuals * members[group].toarray().T * direction, 0))


@vector_kernel
def _program_shares(rarities: Floats) -> Floats:
    out = np.empty_like(rarities)
    for test in range(len(rarities)):
        for die in range(rarities.shape[1]):
            out[test, die] = program_share(rarities[test, die])
    return out
