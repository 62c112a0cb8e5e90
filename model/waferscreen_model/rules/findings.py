"""Every rule that one wafer can be judged by, in one pass over its results."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from waferscreen_model.rules.baseline import Baseline
from waferscreen_model.rules.drift import Drift, narrowed
from waferscreen_model.rules.flags import Rule
from waferscreen_model.rules.maverick import Excursion, FailCounts
from waferscreen_model.rules.nnr import nnr_worst_tests
from waferscreen_model.rules.pat import NO_TEST, Sigmas, pat_limits, spec_limits, transposed
from waferscreen_model.rules.regions import MovedRegion
from waferscreen_model.rules.sites import MovedSite, SiteOffsets, WeakSite, weak_sites
from waferscreen_model.rules.spatial import bad_neighbourhood
from waferscreen_model.rules.spread import good_rows, spread_by_site
from waferscreen_model.rules.stuck import Stuck, find_stuck
from waferscreen_model.wafer import Indices, Mask, Wafer


@dataclass(frozen=True)
class Strictness:
    pat_sigmas: float = 6.0
    nnr_sigmas: float = 6.0
    gdbn_share: float = 0.5
    yield_sigmas: float = 3.0
    site_yield_gap: float = 0.2
    by_test: Mapping[Rule, Sigmas] = field(default_factory=dict)

    def sigmas(self, rule: Rule) -> Sigmas:
        return self.by_test.get(rule, self.nnr_sigmas if rule == Rule.NNR else self.pat_sigmas)


@dataclass(frozen=True, eq=False)
class Findings:
    flags: NDArray[np.uint8]
    """Bits of `Rule` for each die. A die that the tester failed has none."""
    worst_tests: dict[Rule, Indices]
    """For the rules that judge results: each die's worst test, or NO_TEST."""
    untested: Mask
    """The tester passed the die and logged no result."""
    drift: Drift
    excursions: list[Excursion]
    moved_regions: list[MovedRegion]
    moved_sites: list[MovedSite]
    weak_sites: list[WeakSite]
    stuck: Stuck


def apply_rules(wafer: Wafer, baseline: Baseline, strictness: Strictness) -> Findings:
    """`wafer` has exactly the baseline's tests. The findings do not depend on the order of its rows."""
    rows = good_rows(wafer)
    untested = wafer.passed & ~wafer.aborted
    untested[rows] = False
    # Map order, with the dies that have no coordinates last.
    rows = rows[np.lexsort((wafer.die_x[rows], wafer.die_y[rows], ~wafer.located[rows]))]
    # A row for each die, so that its tests lie side by side for SIMD.
    table, site, spec = transposed(wafer.values.T, rows), wafer.site[rows], spec_limits(wafer)
    own = spread_by_site(wafer.values, wafer.site, rows)

    worst = {rule: np.full(len(wafer), NO_TEST, np.intp) for rule in (Rule.DYNAMIC_PAT, Rule.STATIC_PAT, Rule.NNR)}
    for rule, spread in ((Rule.DYNAMIC_PAT, own), (Rule.STATIC_PAT, baseline.static)):
        if spread.spread.count.any():
            limits = pat_limits(spread, baseline.resolution, strictness.sigmas(rule)).within(spec)
            worst[rule][rows] = limits.worst_tests(table, site)
    mapped = rows[wafer.located[rows]]
    step, middle = baseline.resolution, own.spread.middle[-1]
    stuck = find_stuck(table, own.spread, baseline.drift.sigma, step)
    offsets = SiteOffsets.of(wafer, rows, table)
    own.centre(table, site)
    sigma = baseline.drift.sigma_at(own.spread.median[-1])
    regions = baseline.regions.moved(wafer, rows, table, sigma, step)
    own_sigma = own.spread.sigma(step)[-1]  # within a site, so a site that moved does not widen it
    sites = baseline.sites.moved(offsets, narrowed(sigma, own_sigma), step)
    worst[Rule.NNR][mapped] = nnr_worst_tests(
        table[: len(mapped)], wafer.die_x[mapped], wafer.die_y[mapped], step, strictness.sigmas(Rule.NNR)
    )

    flags = _gdbn(wafer, strictness.gdbn_share) * np.uint8(Rule.GDBN)
    for rule, tests in worst.items():
        flags[tests != NO_TEST] |= np.uint8(rule)
    drift = baseline.drift.measure(middle, own_sigma, own.spread.count[-1], baseline.sites.spread)
    excursions = baseline.fails.excursions(FailCounts.of(wafer), strictness.yield_sigmas)
    weak = weak_sites(wafer, strictness.site_yield_gap)
    return Findings(flags, worst, untested, drift, excursions, regions, sites, weak, stuck)


def _gdbn(wafer: Wafer, share: float) -> Mask:
    mapped, found = wafer.located, np.zeros(len(wafer), np.bool_)
    found[mapped] = bad_neighbourhood(wafer.die_x[mapped], wafer.die_y[mapped], ~wafer.passed[mapped], share)
    return found & wafer.passed
