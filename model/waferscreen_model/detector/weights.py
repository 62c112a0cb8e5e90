"""How the kinds of evidence share the yield budget."""

import numpy as np

from waferscreen_model.detector.evidence import Kind
from waferscreen_model.wafer import Floats

_SUBTLE = {
    Kind.TEST: 0.28,
    Kind.PROGRAM: 0.19,
    Kind.OVERALL: 0.17,
    Kind.DIFFUSION: 0.16,
    Kind.PROGRAM_SHIFT: 0.12,
    Kind.OUTLIER: 0.08,
}
_FAMILY = 0.3
_SIZE_SHARES = (0.15, 0.5)
_TAIL_RATIOS = (2.5, 8.0)  # about 2 for normal tests


def choose_weights(size: Floats, with_families: bool = False) -> dict[Kind, float]:
    """From the training dies' evidence of size. The longer its tail, the more of the budget size gets.

    A long tail is made of dies with real defects that passed. Where there is none, a large defect stands out so far
    that a small share is enough to screen it.
    """
    median, high, top = np.quantile(size, (0.5, 0.9, 0.99))
    share = float(np.interp((top - median) / (high - median + 1e-9), _TAIL_RATIOS, _SIZE_SHARES))
    subtle = _SUBTLE | ({Kind.FAMILY: _FAMILY} if with_families else {})
    return {Kind.SIZE: share} | {kind: weight * (1 - share) / sum(subtle.values()) for kind, weight in subtle.items()}
