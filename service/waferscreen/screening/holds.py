"""Why a whole wafer must wait for an engineer."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from waferscreen.records import Record
from waferscreen.screening.recipe import Recipe, RuleLimits
from waferscreen_model.bundle.manifest import Manifest
from waferscreen_model.rules.drift import Drift
from waferscreen_model.rules.findings import Findings
from waferscreen_model.rules.maverick import Excursion, beyond_chance
from waferscreen_model.scoring.results import Decision, ProgramChanges, WaferScores
from waferscreen_model.wafer import Mask, Wafer

HoldCause = Literal["unscored", "no_verdicts", "program_change", "shifted", "screen_rate", "yield_limit", "bin_limit"]

_NAMES_SHOWN = 5
# At a very high target yield, a few real defects are already a multiple of the calibrated rate.
_LEAST_EXCESS_RATE = 0.02
# A threshold that never saw how wafers differ triples the loss of some healthy ones.
_LEEWAY_FOR_FEW_WAFERS = 1.5


class Hold(Record):
    cause: HoldCause
    message: str


def find_holds(
    wafer: Wafer, scores: WaferScores, findings: Findings, recipe: Recipe, manifest: Manifest
) -> tuple[Hold, ...]:
    """`wafer` has the model's tests."""
    leeway = 1 if manifest.calibration.held_out != "dies" else _LEEWAY_FOR_FEW_WAFERS
    return (
        *_unscored(scores, findings.untested, recipe),
        *(_no_verdicts(wafer, scores) if manifest.has_verdicts else ()),
        *_program_changes(scores.changes, recipe),
        *_shifted(findings.drift, wafer.tests, recipe.limits),
        *_screen_rate(scores, leeway * recipe.limits.screen_factor),
        *map(_excursion, findings.excursions),
    )


def _unscored(scores: WaferScores, untested: Mask, recipe: Recipe) -> Iterator[Hold]:
    unscored = scores.decision == Decision.UNSCORED
    count = int((unscored & ~untested if recipe.sampled_testing else unscored).sum())
    passed = int((scores.decision != Decision.FAIL).sum())
    if count > recipe.limits.unscored_share * passed:
        message = f"{count} of {passed} tester-passed dies are unscored."
        if untested.any() and not recipe.sampled_testing:
            message += f" {untested.sum()} have no results; if testing is sampled, set sampled_testing in the recipe."
        yield Hold(cause="unscored", message=message)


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
    }
    for (change, setting), tests in unapproved.items():
        if tests:
            message = f"{change} tests: {_listed(tests)}. If that is intended, add them to {setting} in the recipe."
            yield Hold(cause="program_change", message=message)


def _shifted(drift: Drift, tests: Sequence[str], limits: RuleLimits) -> Iterator[Hold]:
    moved, far = drift.moved, np.abs(drift.wanders) > limits.shift_wanders
    many = moved.sum() > 1 and (drift.share(moved) or 0) >= limits.shifted_share
    if many or far.any() or (drift.is_broad and limits.shifted_share <= 0.5):
        worst = drift.worst_first((drift.drifted if drift.is_broad else moved) | far)
        names = [f"{tests[test]} by {drift.sigmas[test]:+.1f} sigma" for test in worst]
        yield Hold(cause="shifted", message=f"The wafer has shifted as a whole from training: {_listed(names)}.")


def _screen_rate(scores: WaferScores, factor: float) -> Iterator[Hold]:
    screened, scored = int((scores.decision == Decision.SCREEN).sum()), int(np.isfinite(scores.score).sum())
    calibrated = 1 - scores.target_yield
    limit = max(factor * calibrated, calibrated + _LEAST_EXCESS_RATE)
    # Healthy wafers differ, so chance is reckoned from a rate between the calibrated one and the limit.
    if screened > limit * scored and beyond_chance(screened, scored, (2 * calibrated + limit) / 3):
        message = f"The model screens {screened} of {scored} dies ({screened / scored:.1%})"
        yield Hold(cause="screen_rate", message=f"{message}, and is calibrated for {calibrated:.1%}.")


def _excursion(found: Excursion) -> Hold:
    action = "quarantine" if found.quarantine else "review"
    if found.bin is None:
        message = f"The tester's yield is {1 - found.share:.1%}, below the limit of {1 - found.limit:.1%}: {action}."
        return Hold(cause="yield_limit", message=message)
    message = f"Bin {found.bin} has {found.share:.1%} of the dies, above the limit of {found.limit:.1%}: {action}."
    return Hold(cause="bin_limit", message=message)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
