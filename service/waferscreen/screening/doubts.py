"""Where a wafer's attempts leave the truth open. Each doubt holds the wafer, and says what would settle it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from waferscreen.attempts.history import History
from waferscreen.attempts.log import ORIENTATION
from waferscreen.attempts.resemblance import Resemblance, resemblance
from waferscreen.screening.holds import DoubtCause, Hold, listed
from waferscreen.screening.map_frame import as_drawn
from waferscreen.screening.recipe import Recipe
from waferscreen_model.names import name_key
from waferscreen_model.wafer import Mask

MOST_ROUNDS = 20
"""Each round of retests costs another look at the whole wafer."""

_WITHDRAW = "withdraw the submission that is wrong"


@dataclass(frozen=True, eq=False)
class Doubt:
    cause: DoubtCause
    message: str
    dies: Mask
    """The dies whose pass may hide a fail. They need a release of their own, beside the wafer's."""
    reason: str
    """For those dies."""

    @property
    def hold(self) -> Hold:
        return Hold(cause=self.cause, message=self.message)


def find_doubts(history: History, recipe: Recipe) -> list[Doubt]:
    rounds = range(1, min(int(history.counts.max()), MOST_ROUNDS + 1))
    pairs = ([history.fullest[history.round(number)] for number in (later - 1, later)] for later in rounds)
    alike = [found for before, after in pairs if (found := resemblance(history.log.rows, before, after))]
    failed_once = history.dies_with(~history.passed)
    about_files = (
        *_programs(history, recipe),
        *_orientation(history, recipe),
        *_unlike(alike, recipe.limits.retest_resemblance),
        *_sublots(history, is_shown_alike=bool(alike)),
    )
    reason = "it failed once, and the retest is in doubt as the wafer's hold says; settle that, or release the die"
    return [
        *_order(history, recipe),
        *(Doubt(cause, message, failed_once, reason) for cause, message in about_files),
        *(_part_ids(history, failed_once) if recipe.unique_part_ids is None else ()),
    ]


def _order(history: History, recipe: Recipe) -> Iterator[Doubt]:
    if history.disputed.any() and not recipe.trust_clocks:
        settle = "test again or, if the testers' clocks were right, set trust_clocks in the recipe and rescore"
        message = (
            f"Test times and the order of arrival disagree on the last verdict of {_dies(history, history.disputed)}"
        )
        reason = f"its test times and the order of arrival disagree on its last verdict; {settle}"
        yield Doubt("retest_order", f"{message}; {settle}.", history.disputed, reason)
    if history.unzoned.any():
        settle = "set time_zone in the recipe and rescore"
        message = f"Local and zoned test times leave open the last verdict of {_dies(history, history.unzoned)}"
        reason = f"local and zoned test times leave open its last verdict; {settle}"
        yield Doubt("retest_order", f"{message}; {settle}.", history.unzoned, reason)


def _programs(history: History, recipe: Recipe) -> Iterator[tuple[DoubtCause, str]]:
    programs = {source.setup.program.casefold(): source.setup.program for source in history.log.sources}
    if len(programs.keys() - {"", *map(str.casefold, recipe.retest_programs)}) > 1:
        message = (
            f"The wafer's files come from different test programs: {listed(sorted(filter(None, programs.values())))}. "
            f"Each insertion is a product of its own, so {_WITHDRAW}; or, for a program that only reprobes, add it "
            "to retest_programs in the recipe and rescore."
        )
        yield "mixed_programs", message


def _orientation(history: History, recipe: Recipe) -> Iterator[tuple[DoubtCause, str]]:
    for field in ORIENTATION:
        drawn = getattr(as_drawn(history.log.rows.setup, recipe.maps), field)
        if others := {getattr(source.setup, field) for source in history.log.sources} - {drawn, None}:
            message = (
                f"The map is drawn with {field} {drawn}, but a file says {' and '.join(sorted(others))}, so its "
                f"coordinates may mean other dies. Check the prober's setup and the recipe's maps, and {_WITHDRAW}."
            )
            yield "orientation", message


def _unlike(alike: list[Resemblance], least: float) -> Iterator[tuple[DoubtCause, str]]:
    if alike and (worst := min(alike, key=lambda found: found.share)).share < least:
        message = (
            f"The retest of {worst.dies} dies does not resemble their test before ({worst.share:.2f}, where another "
            f"wafer gives 0.5 and limits.retest_resemblance asks for {least:g}). If it is another wafer's, {_WITHDRAW}."
        )
        yield "unlike_retest", message


def _sublots(history: History, is_shown_alike: bool) -> Iterator[tuple[DoubtCause, str]]:
    sources = history.log.sources
    settle = "If they are different wafers, withdraw the submission and send it with the right sublot."
    if any(source.ambiguous for source in sources):
        yield "sublot", f"A file fits several wafers of this name, and was given to each of them. {settle}"
    names = ["" if source.marked_retest else name_key(source.sublot) for source in sources]
    if len(set(names) - {""}) > 1 and not is_shown_alike:
        of_attempt = np.array(names)[history.log.source_of_row[history.rows]]
        in_sublots = sum(history.dies_with(of_attempt == name).astype(int) for name in set(names) - {""})
        if (shared := np.asarray(in_sublots) > 1).any():
            sublots = listed(sorted({source.sublot for source in sources} - {""}))
            yield "sublot", f"Sublots {sublots} both have {_dies(history, shared)}, not marked as a retest. {settle}"


def _part_ids(history: History, failed: Mask) -> Iterator[Doubt]:
    dies, code = history.latest, history.id_code
    repeated = (np.bincount(code)[code] > 1) & ~dies.located
    repeated[repeated] = dies.part_id[repeated] != ""
    if repeated.any():
        settle = "set unique_part_ids in the recipe, to true if an id names one part or else to false, and rescore"
        message = f"Part ids repeat, on {_dies(history, repeated)}, which may be retests; {settle}."
        twin_failed = repeated & np.isin(code, code[failed])
        yield Doubt("part_ids", message, twin_failed, f"a part with its id failed; {settle}")


def _dies(history: History, chosen: Mask) -> str:
    dies, first = history.latest, int(np.argmax(chosen))
    name = f"({dies.die_x[first]}, {dies.die_y[first]})" if dies.located[first] else f"part {dies.part_id[first]}"
    return name + (f" and {more} more" if (more := int(chosen.sum()) - 1) else "")
