"""How the kinds of evidence share the yield budget."""

from waferscreen_model.detector.evidence import Evidence, Kind


def choose_weights(evidence: Evidence) -> dict[Kind, float]:
    return {
        Kind.SIZE: 0.4,
        Kind.PEAK: 0.1,
        Kind.TEST: 0.27,
        Kind.OUTLIER: 0.1,
        Kind.PROGRAM: 0.16,
        Kind.PROGRAM_SHIFT: 0.12,
        Kind.RUN_SHIFT: 0.07,
        Kind.OVERALL: 0.12,
        Kind.DIFFUSION: 0.12,
    }
