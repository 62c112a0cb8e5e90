"""Statistical yield and bin limits (AEC-Q002)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import harmonic_mean
from typing import Self

import numpy as np
from scipy.special import bdtrc

from waferscreen_model.wafer import ABSENT, Doubles, Ints, Wafer

MIN_LOTS = 6
QUARANTINE_SIGMAS = 4.0
_CHANCE = 1e-5


@dataclass(frozen=True)
class FailCounts:
    dies: int
    by_bin: Counter[int]
    """Failed dies by hard bin, or soft bin where there is none. The key ABSENT counts every failed die."""

    @classmethod
    def of(cls, wafer: Wafer) -> Self:
        bins = np.where(wafer.hard_bin != ABSENT, wafer.hard_bin, wafer.soft_bin)[~wafer.passed]
        by_bin = Counter(bins.tolist())
        by_bin[ABSENT] = len(bins)
        return cls(int(wafer.has_verdict.sum()), by_bin)


@dataclass(frozen=True)
class Excursion:
    bin: int | None
    """None for the yield as a whole."""
    share: float
    limit: float
    """Both are shares of the wafer's dies that failed."""
    quarantine: bool


@dataclass(frozen=True, eq=False)
class FailHistory:
    """The mean and standard deviation, over the training wafers, of each bin's share. Empty with under six lots."""

    bins: Ints
    mean: Doubles
    deviation: Doubles
    wafer_dies: Doubles
    """The harmonic mean of the wafers' sizes, which sets how much of `deviation` is chance."""

    @classmethod
    def fit(cls, wafers: Sequence[FailCounts]) -> Self:
        if not wafers:
            return cls(np.empty(0, np.int32), np.empty(0), np.empty(0), np.ones(1))
        bins = sorted({code for wafer in wafers for code in wafer.by_bin})
        shares = np.array([[wafer.by_bin[code] / wafer.dies for code in bins] for wafer in wafers])
        dies = np.array([harmonic_mean(wafer.dies for wafer in wafers)], float)
        return cls(np.array(bins, np.int32), shares.mean(axis=0), shares.std(axis=0, ddof=1), dies)

    def excursions(self, wafer: FailCounts, sigmas: float) -> list[Excursion]:
        """Yield and bins past mean + `sigmas`."""
        if not len(self.bins) or not wafer.dies:
            return []
        history = dict(zip(self.bins.tolist(), zip(self.mean, self.deviation, strict=True), strict=True))
        found = []
        for code, count in sorted(wafer.by_bin.items()):
            mean, deviation = history.get(code, (0.0, 0.0))
            sigma = self._sigma(mean, deviation, wafer.dies)
            share, limit = count / wafer.dies, float(mean + sigmas * sigma)
            if share > limit:
                quarantine = bool(share > mean + QUARANTINE_SIGMAS * sigma)
                found.append(Excursion(None if code == ABSENT else code, share, limit, quarantine))
        return found

    def _sigma(self, mean: float, deviation: float, dies: int) -> float:
        """The history's, widened for a wafer smaller than the history's, and never less than chance alone gives."""
        chance = max(mean * (1 - mean), 1 / dies)  # one die's variance; a rare bin varies by at least a die a wafer
        for_size = chance * max(1 / dies - 1 / self.wafer_dies[0], 0)
        return float(np.sqrt(max(deviation**2 + for_size, chance / dies)))


def beyond_chance(count: int, dies: int, rate: float) -> bool:
    """Whether `count` or more of `dies` is too many to come from `rate` by chance."""
    return bool(bdtrc(min(count, dies) - 1, dies, min(rate, 1.0)) < _CHANCE)
