"""Which dies have results enough to be scored, and in which order they are scored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtrik

from waferscreen_model.compiled import kernel, vector_kernel
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Mask, Texts, Wafer

CORE_SHARE = 0.98
"""A test that this share of the training dies have is one that a die is expected to have."""

_ORDINARY_GAP_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Coverage:
    presence: Doubles  # the share of training dies with a result, by test
    allowed_gaps: Ints  # a scalar: as many gaps in core tests as training dies ordinarily have

    @property
    def core(self) -> Mask:
        return self.presence >= CORE_SHARE

    def objections(self, wafer: Wafer) -> Texts:
        """Why each tester-passed die cannot be scored; blank if it can."""
        results, reasons = wafer.values.T, np.full(len(wafer), "", object)
        present = len(results) - count_gaps(results, np.ones(len(results), np.bool_))
        tested = wafer.passed & ~wafer.aborted & (present > 0)
        gaps = count_gaps(results, self.core & (_presence(results, tested) > 0.5 * tested.sum()))
        lacking = np.flatnonzero(tested & (gaps > max(int(self.allowed_gaps), _ordinary_gaps(gaps[tested]))))
        reasons[lacking] = [f"lacks {count} of the results that nearly all dies have" for count in gaps[lacking]]
        reasons[present < 0.5 * self.core.sum()] = "has fewer than half of the usual results"
        reasons[present == 0] = "has no results"
        reasons[wafer.aborted] = "its test was aborted"
        reasons[~wafer.passed] = ""
        return reasons


def _ordinary_gaps(gaps: Ints) -> float:
    """If gaps are strewn over the wafer, as many as chance gives one die in 10,000."""
    complete = np.mean(gaps == 0) if len(gaps) >= 1 / _ORDINARY_GAP_SHARE else 1.0
    if complete > 1 - _ORDINARY_GAP_SHARE:
        return 0
    return float(np.ceil(pdtrik(1 - 1e-4, -np.log(complete) if complete > 0.2 else np.median(gaps) + 0.5)))


def scoring_order(wafer: Wafer, chosen: Mask) -> Indices:
    """The chosen rows in an order that does not depend on the input's, so that even rounding is the same."""
    content = np.zeros(len(wafer), np.uint32) if wafer.located.all() else _digests(wafer.values.T)
    order = np.lexsort((wafer.site, content, wafer.die_x, wafer.die_y))
    return order[chosen[order]]


@vector_kernel
def count_gaps(results: Floats, tests: Mask) -> Ints:
    gaps = np.zeros(results.shape[1], np.int32)
    for test in np.flatnonzero(tests):
        row = results[test]
        for die in range(len(row)):
            gaps[die] += row[die] != row[die]
    return gaps


@vector_kernel
def _presence(results: Floats, dies: Mask) -> Ints:
    counts = np.zeros(len(results), np.int32)
    for test in range(len(results)):
        row, count = results[test], np.int32(0)
        for die in range(len(row)):
            count += dies[die] & (row[die] == row[die])
        counts[test] = count
    return counts


@kernel
def _digests(results: Floats) -> NDArray[np.uint32]:
    digests = np.zeros(results.shape[1], np.uint32)
    for row in results:
        for die in range(len(row)):
            # Adding zero turns -0.0 into 0.0, which text formats do not tell apart.
            bits = np.float32(row[die] + np.float32(0) if row[die] == row[die] else 0).view(np.uint32)
            digests[die] = (digests[die] ^ bits ^ (bits >> np.uint32(13))) * np.uint32(16777619)
    return digests
