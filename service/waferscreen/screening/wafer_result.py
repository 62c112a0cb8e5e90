"""The model's scores and the rules' findings, combined by the recipe into final decisions."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from waferscreen.screening.holds import Hold
from waferscreen.screening.map_frame import why_unmappable
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.summary import SiteSummary, WaferSummary
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.rules.findings import Findings
from waferscreen_model.rules.flags import Rule
from waferscreen_model.rules.pat import NO_TEST
from waferscreen_model.rules.spatial import at_positions
from waferscreen_model.rules.spread import MIN_SITE_DIES
from waferscreen_model.scoring.results import Decision, WaferScores
from waferscreen_model.wafer import ABSENT, Doubles, Indices, Ints, Mask, Texts, Wafer

ZpatPositions = list[list[int]]
"""The x and y of each position that Z-PAT rejects in a lot."""

_TESTS_SHOWN = 10
_MOST_SITES = 4096


@dataclass(frozen=True, eq=False)
class Past:
    """What each die's earlier attempts and insertions hold against it."""

    attempts: Indices
    screened: Mask
    in_doubt: Mask
    reason: Texts
    rejected_at: Texts
    """The product of an earlier insertion from which it does not ship; blank for none."""

    @classmethod
    def of(cls, attempts: Indices) -> Self:
        """With nothing against any die yet."""
        screened, in_doubt = np.zeros((2, len(attempts)), np.bool_)
        return cls(attempts, screened, in_doubt, *np.full((2, len(attempts)), "", object))

    def doubt(self, dies: Mask, reason: str) -> None:
        """The first thing that is held against a die gives its reason."""
        self.reason[dies & ~self.screened & ~self.in_doubt] = reason
        self.in_doubt[dies] = True


@dataclass(frozen=True, eq=False)
class WaferResult:
    dies: Wafer
    """The wafer without its measurements, so that a lot's results are cheap to keep."""
    manifest: Manifest
    recipe: Recipe
    scores: WaferScores
    findings: Findings
    holds: tuple[Hold, ...]
    past: Past

    @property
    def flags(self) -> NDArray[np.uint8]:
        return self.findings.flags

    @property
    def status(self) -> Literal["ok", "hold"]:
        return "hold" if self.holds else "ok"

    @cached_property
    def decision(self) -> NDArray[np.int8]:
        """The model's, with binding rules turning `pass` into `screen`."""
        return np.where(self._rebinned, np.int8(Decision.SCREEN), self.scores.decision)

    @cached_property
    def eligible(self) -> Mask:
        """The dies that ship unless a hold, a scrap or an earlier insertion stops them."""
        # An untested die ships on the word of the sample, so there has to be one.
        has_sample = np.isfinite(self.scores.score).any()
        sampled_good = self.findings.untested & (self.recipe.sampled_testing == "good" and has_sample)
        good = ((self.scores.decision == Decision.PASS) | sampled_good) & (self._bound == 0)
        return np.asarray(good & ~self.past.screened & ~self.past.in_doubt)

    @cached_property
    def reason(self) -> Texts:
        reason = self.scores.reason.copy()
        past = (self.past.screened | self.past.in_doubt) & self.dies.passed
        for row in np.flatnonzero((self._bound > 0) | past).tolist():
            broken = [self._rule_reason(rule, row) for rule in Rule(int(self._bound[row]))]
            reason[row] = "; ".join(filter(None, [reason[row], *broken, self.past.reason[row]]))
        for row in np.flatnonzero(self._rejected).tolist():
            reason[row] = "; ".join(filter(None, [reason[row], f"it was rejected at {self.past.rejected_at[row]}"]))
        return reason

    @cached_property
    def top_tests(self) -> Ints:
        """The model's, and for a die that only a rule screens, that rule's worst test."""
        top = self.scores.top_tests.copy()
        for rule, worst in self.findings.worst_tests.items():
            rows = self._rebinned & (self._bound & rule > 0) & (top[:, 0] == NO_TEST)
            top[rows, 0] = worst[rows]
        return top

    def with_zpat(self, positions: ZpatPositions) -> Self:
        pairs = np.array(positions, np.int32).reshape(-1, 2)
        hit = at_positions(self.dies.die_x, self.dies.die_y, pairs) & self.dies.passed
        flags = self.flags & np.uint8(~Rule.ZPAT) | hit * np.uint8(Rule.ZPAT)
        return replace(self, findings=replace(self.findings, flags=flags))

    @cached_property
    def summary(self) -> WaferSummary:
        counts, scores, drift = np.bincount(self.decision, minlength=len(Decision)), self.scores, self.findings.drift
        scored, by_model = np.isfinite(scores.score), scores.decision == Decision.SCREEN
        leading = Counter(self.manifest.tests[test] for test in np.sort(scores.top_tests[:, 0]) if test != NO_TEST)
        sites = self._sites(scored)
        return WaferSummary(
            lot_key=self.dies.lot_key,
            wf_key=self.dies.wf_key,
            sublot=self.dies.sublot,
            status=self.status,
            holds=list(self.holds),
            unmappable=why_unmappable(self.dies, self.recipe.maps, self.manifest.outline),
            dies=len(self.dies),
            passed=counts[Decision.PASS],
            screened=counts[Decision.SCREEN],
            failed=counts[Decision.FAIL],
            unscored=counts[Decision.UNSCORED],
            retests=(self.past.attempts - 1).sum(),
            shipped=(self.eligible & ~self._rejected).sum(),
            model_version=self.manifest.version,
            model_advice=self.manifest.retraining_advice,
            threshold=scores.threshold,
            target_yield=scores.target_yield,
            advisory_only=self.recipe.advisory_only,
            used_reference=scores.used_reference,
            screen_rate=by_model[scored].mean() if scored.any() else None,
            loss=self._loss(),
            flagged={rule.labels[0]: np.count_nonzero(self.flags & rule) for rule in Rule},
            top_tests=dict(leading.most_common(_TESTS_SHOWN)),
            sites=sites,
            site_imbalance=_imbalance(sites),
            changes=scores.changes,
            input_drift=drift.share(drift.drifted),
            drifted_tests={
                self.manifest.tests[t]: drift.sigmas[t] for t in drift.worst_first(drift.drifted)[:_TESTS_SHOWN]
            },
            score_drift=_distance_from_uniform(scores.p_value[scored]),
        )

    @cached_property
    def _rejected(self) -> Mask:
        return np.asarray(self.past.rejected_at != "")

    @cached_property
    def _bound(self) -> NDArray[np.uint8]:
        return self.flags & np.uint8(self.recipe.binding_rules)

    @cached_property
    def _rebinned(self) -> Mask:
        return np.asarray((self._bound > 0) & (self.scores.decision == Decision.PASS))

    def _rule_reason(self, rule: Rule, row: int) -> str:
        worst = self.findings.worst_tests.get(rule)
        return f"rule {rule.labels[0]}" + ("" if worst is None else f": {self.manifest.tests[worst[row]]}")

    def _loss(self) -> dict[str, int]:
        decision = self.scores.decision
        causes = {
            "tester": decision == Decision.FAIL,
            "unscored": decision == Decision.UNSCORED,
            "model": decision == Decision.SCREEN,
        } | {rule.labels[0]: self.flags & rule > 0 for rule in self.recipe.binding_rules}
        past = {"screened_before": self.past.screened, "in_doubt": self.past.in_doubt, "earlier": self._rejected}
        causes |= {cause: dies for cause, dies in past.items() if dies.any()}
        loss, left = {}, ~self.eligible | self._rejected
        for cause, dies in causes.items():
            loss[cause], left = int((dies & left).sum()), left & ~dies
        return loss

    def _sites(self, scored: Mask) -> list[SiteSummary]:
        sites, index = np.unique(self.dies.site, return_inverse=True)
        if len(sites) > _MOST_SITES:
            return []  # No prober has so many: the column holds something else.
        masks = (np.ones_like(scored), self.decision == Decision.FAIL, scored, self.decision == Decision.SCREEN)
        counts = [np.bincount(index[mask], minlength=len(sites)) for mask in masks]
        return [
            SiteSummary(site=site, dies=dies, failed=failed, scored=count, screened=screened)
            for site, dies, failed, count, screened in zip(sites, *counts, strict=True)
            if site != ABSENT
        ]


def _imbalance(sites: list[SiteSummary]) -> float:
    rates = [site.screened / site.scored for site in sites if site.scored >= MIN_SITE_DIES]
    return max(rates, default=0.0) - min(rates, default=0.0)


def _distance_from_uniform(p_values: Doubles) -> float | None:
    """The Kolmogorov-Smirnov statistic. Importing scipy.stats for it adds 0.33 s to a start of 0.86 s."""
    if not len(p_values):
        return None
    gaps = np.arange(1, len(p_values) + 1) / len(p_values) - np.sort(p_values)
    return float(max(gaps.max(), 1 / len(p_values) - gaps.min()))
