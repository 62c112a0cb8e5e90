"""Which tests lie behind a die's score, and what they should have read."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from waferscreen_model.compiled import vector_kernel
from waferscreen_model.normalize import z_scores
from waferscreen_model.scoring.detector import Detector, Findings
from waferscreen_model.scoring.evidence import REASONS, Groups, Kind, program_share
from waferscreen_model.scoring.latent import coordinates
from waferscreen_model.scoring.manifest import Manifest
from waferscreen_model.scoring.results import TOP_TESTS, Reconstruction
from waferscreen_model.scoring.tails import Tails, rarity
from waferscreen_model.wafer import Doubles, Floats, Indices, Texts, Wafer

_REVERSE_STEPS = 100
_RESEMBLANCE_SHARE = 0.002  # of healthy dies that look as much like a failure


def reasons(
    detector: Detector, manifest: Manifest, findings: Findings, dies: Indices, surprise: Mapping[Kind, Doubles]
) -> Texts:
    """Each die's leading kind of evidence in words, and the known failure that it resembles, if any."""
    kinds = list(manifest.weights)
    leading = np.argmax([surprise[kind][dies] + np.log(manifest.weights[kind]) for kind in kinds], axis=0)
    texts = np.array([REASONS[kind] for kind in kinds], object)[leading]
    if detector.known and manifest.failures:
        resembles, leads = REASONS[Kind.KNOWN_FAILURE], leading == kinds.index(Kind.KNOWN_FAILURE)
        also = ~leads & (surprise[Kind.KNOWN_FAILURE][dies] > -np.log(_RESEMBLANCE_SHARE))
        features = detector.known.signature.features(findings.framed, findings.signals)[dies]
        names = np.array(manifest.failures.dies, object)[detector.known.nearest(features)]
        texts[also] += f", and it {resembles}"
        texts[leads | also] += " " + names[leads | also]
    return texts


def top_tests(detector: Detector, findings: Findings, dies: Indices, surprise: Mapping[Kind, Doubles]) -> Indices:
    """(TOP_TESTS, dies) test indices, worst first; -1 past a die's last result.

    Each kind of evidence points at the tests that made it, as strongly as it is surprising. So a program that moved as
    a whole names its own tests, although none of them stands out alone.
    """
    signals, tails, groups = findings.signals.take(dies), detector.statistics.tails, detector.groups
    present = ~findings.normalized.missing.take(dies, axis=1)
    given_others, alone = rarity(signals.residuals, tails.residuals), rarity(signals.marginals, tails.marginals)
    worst_program = (groups.programs.sign() @ (_program_shares(given_others) * present)).argmax(axis=0)
    pointers = {
        (Kind.TEST, Kind.OVERALL, Kind.KNOWN_FAILURE): given_others,
        (Kind.OUTLIER, Kind.DIFFUSION): alone,
        (Kind.PROGRAM,): given_others * (groups.program[:, None] == worst_program),
        (Kind.PROGRAM_SHIFT,): _movers(signals.residuals, signals.program_sums, tails.program_sums, groups.programs),
        (Kind.RUN_SHIFT,): _movers(signals.residuals, signals.run_sums, tails.run_sums, groups.runs),
    }
    blame = np.zeros((len(dies), len(present)), np.float32)
    for kinds, pointer in pointers.items():
        weight = 0.01 + np.max([surprise[kind][dies] for kind in kinds if kind in surprise], axis=0) ** 2
        pointer = pointer * present
        blame += (pointer * (weight / (pointer.max(axis=0) + 1e-9)).astype(np.float32)).T
    blame[~present.T] = -1
    top = np.full((TOP_TESTS, len(dies)), -1)
    for place in top:
        worst = np.arange(len(dies)), blame.argmax(axis=1)
        place[:] = np.where(blame[worst] >= 0, worst[1], -1)
        blame[worst] = -1
    return top


def expected_values(detector: Detector, findings: Findings, wafer: Wafer, dies: Indices, tests: Indices) -> Floats:
    """What the (k, dies) `tests` should have read, given the die's place and its other tests."""
    scaling, normalized = detector.statistics.scaling, findings.normalized
    site, columns = normalized.dies.site[dies], np.arange(len(dies))
    measured = scaling.to_sigmas(wafer.values, findings.rows[dies], site, normalized.centre)[0][tests, columns]
    off = findings.signals.residuals[tests, dies] * findings.noise[tests]
    return scaling.to_units(measured - off / normalized.trend.inflation[dies], tests, site, normalized.centre)


def deviations(detector: Detector, findings: Findings, dies: Indices) -> Floats:
    """(tests, dies): each residual as the signed normal deviate that is as rare; NaN where there is no result."""
    residuals = findings.signals.residuals.take(dies, axis=1)
    signed = np.copysign(np.sqrt(rarity(residuals, detector.statistics.tails.residuals)), residuals)
    return np.where(findings.normalized.missing.take(dies, axis=1), np.float32(np.nan), signed)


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
    latent = latent @ np.linalg.inv(frame.whitening) + frame.expected(findings.latents, normalized.dies)[die]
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
