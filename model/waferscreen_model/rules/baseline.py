"""What the rules remember of the training wafers. It travels in the bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from waferscreen_model.rules.drift import DriftReference
from waferscreen_model.rules.maverick import MIN_LOTS, FailCounts, FailHistory
from waferscreen_model.rules.pat import transposed
from waferscreen_model.rules.regions import RegionReference, count_far, far_limit
from waferscreen_model.rules.sites import SiteOffsets, SiteReference
from waferscreen_model.rules.spread import MIN_SITE_DIES, SiteSpread, good_rows, spread_by_site
from waferscreen_model.steps import DIES_LOOKED_AT, steps_on_wafer, usual_steps
from waferscreen_model.wafer import Doubles, Floats, Ints, Wafer

_MIN_LOT_PARTS = 30
_SAMPLE_DIES = 4096
_DIRECTION_DIES = 1024


@dataclass(frozen=True, eq=False)
class Baseline:
    resolution: Doubles
    """Each test's step between the results that its instrument can give; 0 for a constant test."""
    static: SiteSpread
    """All NaN with fewer than six lots of 30 passing parts."""
    fails: FailHistory
    drift: DriftReference
    regions: RegionReference
    sites: SiteReference


@dataclass(frozen=True, eq=False)
class _Digest:
    """The little that is kept of one wafer."""

    lot_key: str
    good_dies: int
    fails: FailCounts
    middle: Doubles
    sigma: Doubles
    resolution: Floats
    sample: Floats
    sample_sites: Ints
    far_counts: Ints
    site_offsets: SiteOffsets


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
    return Baseline(
        usual_steps(digest.resolution for digest in digests).astype(np.float64),
        static,
        FailHistory.fit([digest.fails for digest in judged if has_history]),
        _fit_drift(digests, rng),
        RegionReference.fit([digest.far_counts for digest in digests], [digest.good_dies for digest in digests]),
        SiteReference.fit([digest.site_offsets for digest in digests]),
    )


def _digest(wafer: Wafer, sample_dies: int, rng: np.random.Generator) -> _Digest:
    rows = good_rows(wafer)
    by_site, shuffled = spread_by_site(wafer.values, wafer.site, rows), rng.permutation(rows)
    spread, resolution = by_site.spread, steps_on_wafer(wafer.values[shuffled[:DIES_LOOKED_AT]])
    step = np.nan_to_num(resolution.astype(np.float64))
    sample, sigma, table = shuffled[:sample_dies], spread.sigma(step)[-1], transposed(wafer.values.T, rows)
    offsets = SiteOffsets.of(wafer, rows, table)
    by_site.centre(table, wafer.site[rows])
    return _Digest(
        wafer.lot_key,
        len(rows),
        FailCounts.of(wafer),
        spread.middle[-1],
        sigma,
        resolution,
        wafer.values[sample],
        wafer.site[sample],
        count_far(table, far_limit(sigma, step)),
        offsets,
    )


def _fit_drift(digests: Sequence[_Digest], rng: np.random.Generator) -> DriftReference:
    centred = np.concatenate([digest.sample - digest.middle.astype(np.float32) for digest in digests])
    return DriftReference.fit(
        np.array([digest.middle for digest in digests]),
        np.array([digest.sigma for digest in digests]),
        len({digest.lot_key for digest in digests}),
        centred[rng.permutation(len(centred))[:_DIRECTION_DIES]],
    )
