"""What the rules remember of the training wafers. It travels in the bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from waferscreen_model.rules.drift import DriftReference
from waferscreen_model.rules.maverick import MIN_LOTS, FailCounts, FailHistory
from waferscreen_model.rules.spread import MIN_SITE_DIES, SiteSpread, good_rows, spread_by_site
from waferscreen_model.wafer import Doubles, Floats, Ints, Wafer

_MIN_LOT_PARTS = 30
_SAMPLE_DIES = 4096
_DIRECTION_DIES = 1024
_COMMON_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Baseline:
    resolution: Doubles
    """Each test's step between the results that its instrument can give; 0 for a constant test."""
    static: SiteSpread
    """All NaN with fewer than six lots of 30 passing parts."""
    fails: FailHistory
    drift: DriftReference


@dataclass(frozen=True, eq=False)
class _Digest:
    """The little that is kept of one wafer."""

    lot_key: str
    good_dies: int
    fails: FailCounts
    middle: Doubles
    sigma: Doubles
    resolution: Doubles
    sample: Floats
    sample_sites: Ints


def fit_baseline(wafers: Sequence[Wafer]) -> Baseline:
    """Learn from whole wafers, tester fails included, that all have the same tests. Each is visited once."""
    rng = np.random.default_rng(0)
    digests = [_digest(wafer, -(-_SAMPLE_DIES // len(wafers)), rng) for wafer in wafers]
    sample = np.concatenate([digest.sample for digest in digests])
    sites = np.concatenate([digest.sample_sites for digest in digests])
    parts: Counter[str] = Counter()
    for digest in digests:
        parts[digest.lot_key] += digest.good_dies
    enough = sum(count >= _MIN_LOT_PARTS for count in parts.values()) >= MIN_LOTS
    static = spread_by_site(sample, sites, np.arange(len(sample) if enough else 0), MIN_LOTS * MIN_SITE_DIES)
    judged = [digest for digest in digests if digest.fails.dies]
    has_history = len({digest.lot_key for digest in judged}) >= MIN_LOTS
    steps = np.array([digest.resolution for digest in digests])
    return Baseline(
        np.nanmedian(np.where(np.isnan(steps).all(axis=0), 0.0, steps), axis=0),
        static,
        FailHistory.fit([digest.fails for digest in judged if has_history]),
        _fit_drift(digests, rng),
    )


def _digest(wafer: Wafer, sample_dies: int, rng: np.random.Generator) -> _Digest:
    rows = good_rows(wafer)
    spread = spread_by_site(wafer.values, wafer.site, rows).spread
    shuffled = rng.permutation(rows)
    resolution = _resolution(wafer.values[shuffled[:_DIRECTION_DIES]])
    sample, sigma = shuffled[:sample_dies], spread.sigma(resolution)[-1]
    return _Digest(
        wafer.lot_key,
        len(rows),
        FailCounts.of(wafer),
        spread.middle[-1],
        sigma,
        resolution,
        wafer.values[sample],
        wafer.site[sample],
    )


def _resolution(values: Floats) -> Doubles:
    return np.array([_step(results[np.isfinite(results)]) for results in np.asfortranarray(values).T])


def _step(results: Floats) -> float:
    """A large step between common results, not the smallest: an ADC's drifting offset splits each level finely."""
    levels, counts = np.unique(results, return_counts=True)
    common = levels[counts >= max(3, _COMMON_SHARE * len(results))].astype(np.float64)
    if len(common) > 1:
        return float(np.quantile(np.diff(common), 0.75, method="higher"))
    if len(levels) > 1:
        return float(np.diff(levels.astype(np.float64)).min())
    return 0.0 if len(results) > 1 else np.nan


def _fit_drift(digests: Sequence[_Digest], rng: np.random.Generator) -> DriftReference:
    centred = np.concatenate([digest.sample - digest.middle.astype(np.float32) for digest in digests])
    return DriftReference.fit(
        np.array([digest.middle for digest in digests]),
        np.array([digest.sigma for digest in digests]),
        len({digest.lot_key for digest in digests}),
        centred[rng.permutation(len(centred))[:_DIRECTION_DIES]],
    )
