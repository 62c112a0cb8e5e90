"""Which dies have results enough to be scored, and in which order they are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from waferscreen_model.compiled import kernel, result_bits, vector_kernel
from waferscreen_model.wafer import Doubles, Floats, Indices, Ints, Mask, Texts, Wafer

_CORE_SHARE = 0.98  # a test that this share of the training dies have is one that a die is expected to have
_ORDINARY_SHARE = 0.998
_MAX_ALLOWED_GAP_SHARE = 0.25
_GAP_RATE_LEEWAY = 3
_CHANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Coverage:
    presence: Doubles  # the share of training dies with a result, by test
    allowed_gaps: Ints  # a scalar: as many gaps in core tests as training dies ordinarily have

    @classmethod
    def fit(cls, wafers: Sequence[Wafer]) -> Self:
        presence = np.asarray(sum((~np.isnan(wafer.values)).sum(axis=0) for wafer in wafers)) / sum(map(len, wafers))
        core = presence >= _CORE_SHARE
        gaps = np.concatenate([count_gaps(wafer.values.T, core) for wafer in wafers])
        ordinary = np.quantile(gaps, _ORDINARY_SHARE, method="lower")
        return cls(presence, np.asarray(min(ordinary, _MAX_ALLOWED_GAP_SHARE * core.sum()), np.int32))

    @property
    def core(self) -> Mask:
        return self.presence >= _CORE_SHARE

    def objections(self, wafer: Wafer, excused: Mask | bool = False) -> Texts:
        """Why each tester-passed die cannot be scored; blank if it can. No die needs the `excused` tests.

        A missing result may be the very one that was bad, as when an instrument is in alarm. So a gap in a core test
        is tolerated only where training saw such gaps, about as often. That many dies share it excuses nothing.
        """
        results, reasons = wafer.values.T, np.full(len(wafer), "", object)
        present = len(results) - count_gaps(results, np.ones(len(results), np.bool_))
        tested, expected = wafer.passed & ~wafer.aborted & (present > 0), self.core & ~np.asarray(excused)
        gaps = len(results) - present - count_gaps(results, ~expected)
        lacking = np.flatnonzero(tested & (gaps > 0))
        if len(lacking):
            required = expected & ~self._has_ordinary_gaps(results, tested)
            lacking = lacking[((gaps > self.allowed_gaps) | (count_gaps(results, required) > 0))[lacking]]
        first = (np.isnan(results[:, lacking]) & expected[:, None]).argmax(axis=0)
        reasons[lacking] = [
            f"lacks {count} of the results that the training dies had, first {wafer.tests[test]}"
            for count, test in zip(gaps[lacking], first, strict=True)
        ]
        reasons[present < 0.5 * self.core.sum()] = "has fewer than half of the usual results"
        reasons[present == 0] = "has no results"
        reasons[wafer.aborted] = "its test was aborted"
        reasons[~wafer.passed] = ""
        return reasons

    def _has_ordinary_gaps(self, results: Floats, tested: Mask) -> Mask:
        """Where training had gaps strewn over most tests, they are ordinary on the few that chance spared too."""
        usual = np.maximum(1 - self.presence, np.median(1 - self.presence[self.core]) if self.core.any() else 0)
        dies = int(tested.sum())
        gaps = dies - _presence(results, tested)
        return np.asarray(bdtrc(gaps - 1, dies, np.minimum(_GAP_RATE_LEEWAY * usual, 1)) > _CHANCE)


def scoring_order(wafer: Wafer, chosen: Mask) -> Indices:
    """The chosen rows in an order that does not depend on the input's, so that even rounding is the same."""
    content = np.zeros(len(wafer), np.uint32) if wafer.located.all() else digests(wafer.values.T)
    order = np.lexsort((wafer.site, content, wafer.die_x, wafer.die_y))
    return order[chosen[order]]


@vector_kernel
def count_gaps(results: Floats, tests: Mask) -> Ints:
    gaps = np.zeros(results.shape[1], np.int32)
    for test in range(len(results)):
        row = results[test]
        for die in range(len(row) if tests[test] else 0):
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
def digests(results: Floats) -> NDArray[np.uint32]:
    """A hash of each die's results."""
    hashes = np.zeros(results.shape[1], np.uint32)
    for test in range(len(results)):
        row = results[test]
        for die in range(len(row)):
            bits = result_bits(row[die])
            hashes[die] = (hashes[die] ^ bits ^ (bits >> np.uint32(13))) * np.uint32(16777619)
    return hashes
