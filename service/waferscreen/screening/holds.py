"""Why a whole wafer must wait for an engineer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field

from waferscreen.records import Record
from waferscreen.screening.recipe import Recipe, RuleLimits
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.detector.calibration import expected_loss
from waferscreen_model.detector.scaling import MIN_WAFER_DIES
from waferscreen_model.rules.drift import Drift
from waferscreen_model.rules.findings import Findings
from waferscreen_model.rules.maverick import Excursion, beyond_chance
from waferscreen_model.rules.regions import MovedRegion
from waferscreen_model.rules.stuck import Stuck
from waferscreen_model.scoring.results import Decision, ProgramChanges, WaferScores
from waferscreen_model.wafer import Mask, Wafer

DoubtCause = Literal["retest_order", "mixed_programs", "orientation", "unlike_retest", "sublot", "part_ids"]
EarlierCause = Literal["earlier_missing", "earlier_misfit", "earlier_held"]
HoldCause = Literal[
    "unscored", "no_verdicts", "program_change", "shifted", "region", "site", "site_yield", "stuck", "screen_rate",
    "yield_limit", "bin_limit", "same_name", "engineer", DoubtCause, EarlierCause,
]  # fmt: skip

_NAMES_SHOWN = 5
# At a very high target yield, a few real defects are already a multiple of the calibrated rate.
_LEAST_EXCESS_RATE = 0.02
# A high target yield screens few dies of even a bad wafer, so the screen rate is also judged at this one.
_REFERENCE_YIELD = 0.95
# Where the model screens the rest of a moved region, nothing bad ships and the wafer need not wait.
_MOST_PASSED_OF_REGION = 0.25


class Hold(Record):
    cause: HoldCause
    message: str
    until_more_dies: bool = Field(False, description="The wafer is too small to judge, so more dies may end the hold.")
    found_in: int | None = Field(None, description="The revision that last found it, if this one does not.")

    @property
    def is_inherited(self) -> bool:
        """It ends with the earlier insertion's hold, and no release here ends it."""
        return self.cause == "earlier_held"

    def since(self, revision: int) -> Self:
        """The hold as a later revision keeps it."""
        note = {"found_in": revision, "message": f"Since revision {revision}: {self.message}"}
        return self if self.found_in else self.model_copy(update=note)


def find_holds(
    wafer: Wafer, scores: WaferScores, findings: Findings, recipe: Recipe, manifest: Manifest
) -> tuple[Hold, ...]:
    """`wafer` has the model's tests."""
    return (
        *_unscored(scores, findings.untested, recipe),
        *(_no_verdicts(wafer, scores) if manifest.has_verdicts else ()),
        *_program_changes(scores.changes, recipe),
        *_shifted(findings.drift, wafer.tests, recipe.limits),
        *_regions(findings.moved_regions, manifest, scores, recipe.limits),
        *_sites(findings, wafer.tests, recipe.limits),
        *_stuck(findings.stuck, wafer.tests),
        *_screen_rate(scores, recipe.limits.screen_factor, manifest.gross.share),
        *map(_excursion, findings.excursions),
    )


def _unscored(scores: WaferScores, untested: Mask, recipe: Recipe) -> Iterator[Hold]:
    unscored = scores.decision == Decision.UNSCORED
    sampled = recipe.sampled_testing and np.isfinite(scores.score).any()
    count = int((unscored & ~untested if sampled else unscored).sum())
    passed = int((scores.decision != Decision.FAIL).sum())
    if count > recipe.limits.unscored_share * passed:
        message = f"{count} of {passed} tester-passed dies are unscored."
        if untested.sum() == passed:
            message += " None of them has any result."
        elif untested.any() and not recipe.sampled_testing:
            message += f" {untested.sum()} have no results; if testing is sampled, set sampled_testing in the recipe."
        else:
            reason = Counter(scores.reason[unscored & ~untested]).most_common(1)[0][0]
            message += f" The commonest reason: {reason}."
        tested = passed - int(untested.sum()) if recipe.sampled_testing else passed
        yield Hold(cause="unscored", message=message, until_more_dies=tested < MIN_WAFER_DIES)


def _no_verdicts(wafer: Wafer, scores: WaferScores) -> Iterator[Hold]:
    if count := int((~wafer.has_verdict & np.isfinite(scores.score)).sum()):
        message = f"{count} of {len(wafer)} dies have no tester verdict or bin, though the training data had them."
        yield Hold(cause="no_verdicts", message=f"{message} Tester fails may be among them.")


def _program_changes(changes: ProgramChanges, recipe: Recipe) -> Iterator[Hold]:
    unapproved = {
        ("Dropped", "approved_dropped"): sorted(set(changes.dropped) - set(recipe.approved_dropped)),
        ("Renamed", "aliases"): [
            f"{new} (was {old})" for new, old in changes.renamed.items() if recipe.aliases.get(new) != old
        ],
        ("Rescaled", "approved_rescaled"): sorted(set(changes.rescaled) - set(recipe.approved_rescaled)),
        ("Wider or missing limits on", "approved_widened"): sorted(set(changes.widened) - set(recipe.approved_widened)),
    }
    for (change, setting), tests in unapproved.items():
        if tests:
            message = f"{change} tests: {listed(tests)}. If that is intended, add them to {setting} in the recipe."
            yield Hold(cause="program_change", message=message)


def _shifted(drift: Drift, tests: Sequence[str], limits: RuleLimits) -> Iterator[Hold]:
    jumped = drift.jumped & (np.abs(drift.own_sigmas) > limits.shift_sigmas)
    moved, far = drift.moved, jumped | (np.abs(drift.wanders) > limits.shift_wanders)
    many = moved.sum() > 1 and (drift.share(moved) or 0) >= limits.shifted_share
    if many or far.any() or (drift.is_broad and limits.shifted_share <= 0.5):
        worst = drift.worst_first((drift.drifted if drift.is_broad else moved) | far)
        names = [f"{tests[test]} by {drift.sigmas[test]:+.1f} sigma" for test in worst]
        yield Hold(cause="shifted", message=f"The wafer has shifted as a whole from training: {listed(names)}.")


def _regions(
    found: Sequence[MovedRegion], manifest: Manifest, scores: WaferScores, limits: RuleLimits
) -> Iterator[Hold]:
    names = [
        f"{manifest.tests[one.test]} by {one.sigmas:+.1f} sigma on {len(one.rows)} dies {one.where}"
        for one in found
        if abs(one.sigmas) > limits.pattern_sigmas
        and not (one.is_tail and manifest.tests[one.test] in manifest.contact_tests)
        and np.mean(scores.decision[one.rows] == Decision.PASS) > _MOST_PASSED_OF_REGION
    ]
    if names:
        yield Hold(cause="region", message=f"Part of the wafer has moved, as on no training wafer: {listed(names)}.")


def _sites(findings: Findings, tests: Sequence[str], limits: RuleLimits) -> Iterator[Hold]:
    moved = [one for one in findings.moved_sites if abs(one.sigmas) > limits.pattern_sigmas]
    if names := [f"{tests[one.test]} by {one.sigmas:+.1f} sigma on site {one.site}" for one in moved]:
        yield Hold(cause="site", message=f"A site has moved away from the others: {listed(names)}.")
    for weak in findings.weak_sites:
        message = (
            f"The tester's yield is {weak.own_yield:.0%} on site {weak.site} and {weak.others_yield:.0%} on the others."
        )
        yield Hold(cause="site_yield", message=f"{message} Check the probe card: that site's passes are in doubt too.")


def _stuck(stuck: Stuck, tests: Sequence[str]) -> Iterator[Hold]:
    if stuck.repeats:
        yield Hold(
            cause="stuck",
            message=f"{stuck.repeats} dies repeat another die's results exactly: the tester may be stuck.",
        )
    elif len(stuck.tests):
        names = listed([tests[test] for test in stuck.tests])
        yield Hold(cause="stuck", message=f"Tests that vary in training read the same on most dies: {names}.")


def _screen_rate(scores: WaferScores, factor: float, gross_share: float) -> Iterator[Hold]:
    p_values = scores.p_value[np.isfinite(scores.p_value)]
    for target in (scores.target_yield, _REFERENCE_YIELD):
        screened, scored = int((p_values <= 1 - target + 1e-12).sum()), len(p_values)
        calibrated = expected_loss(target, gross_share)
        limit = max(factor * calibrated, calibrated + _LEAST_EXCESS_RATE)
        # Healthy wafers differ, so chance is reckoned from a rate between the calibrated one and the limit.
        if screened > limit * scored and beyond_chance(screened, scored, (2 * calibrated + limit) / 3):
            start = (
                "The model screens"
                if target == scores.target_yield
                else f"At a {target:.0%} yield the model would screen"
            )
            message = f"{start} {screened} of {scored} dies ({screened / scored:.1%})"
            yield Hold(cause="screen_rate", message=f"{message}, and is calibrated for {calibrated:.1%}.")
            return


def _excursion(found: Excursion) -> Hold:
    action = "quarantine" if found.quarantine else "review"
    if found.bin is None:
        message = f"The tester's yield is {1 - found.share:.1%}, below the limit of {1 - found.limit:.1%}: {action}."
        return Hold(cause="yield_limit", message=message)
    message = f"Bin {found.bin} has {found.share:.1%} of the dies, above the limit of {found.limit:.1%}: {action}."
    return Hold(cause="bin_limit", message=message)


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
