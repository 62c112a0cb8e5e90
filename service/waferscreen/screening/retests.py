"""Screens a wafer on its whole history. `score`, the service, `replay` and `audit` all decide here.

Each die's last attempt is judged among the last attempts of the others. An earlier attempt is judged in its round:
a first test among the first tests, a second among the second tests of the dies that have one. So the result depends
on the attempts and their order, and not on which files they came in.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from waferscreen.attempts.history import History
from waferscreen.screening.doubts import MOST_ROUNDS, find_doubts
from waferscreen.screening.holds import Hold
from waferscreen.screening.insertions import Earlier, bind, match_all
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.screen import StageTimer, screen
from waferscreen.screening.wafer_result import Past, WaferResult
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision
from waferscreen_model.wafer import Mask, Wafer


def screen_history(
    model: Model, recipe: Recipe, history: History, stage: StageTimer = nullcontext, insertions: Sequence[Earlier] = ()
) -> WaferResult:
    matches = match_all(insertions, history.latest, recipe, model.manifest.options.after)
    judge = partial(screen, model, recipe, stage=stage, matches=matches)
    result = judge(history.latest)
    past, holds, passed = Past.of(history.counts), list(result.holds), history.latest.passed
    for number, dies, earlier in _earlier_rounds(history, judge):
        for row in np.flatnonzero(dies & (earlier.decision == Decision.SCREEN) & ~past.screened).tolist():
            tests = ", ".join(model.tests[test] for test in earlier.top_tests[row] if test >= 0)
            why = f"{earlier.reason[row]} ({tests})" if tests else earlier.reason[row]
            past.reason[row] = f"its test {number + 1} was screened: {why}"
            past.screened[row] = True
        unscored = dies & (earlier.decision == Decision.UNSCORED) & (result.decision == Decision.PASS)
        past.doubt(unscored, f"its test {number + 1} could not be scored")
        # The model centres a wafer on itself, so only the hold shows that it was shifted before its retest.
        if not any(hold.cause == "shifted" for hold in holds):
            shifted = (hold for hold in earlier.holds if hold.cause == "shifted")
            holds += [Hold(cause="shifted", message=f"Before its retest: {hold.message}") for hold in shifted]
    doubts = find_doubts(history, recipe)
    for doubt in doubts:
        past.doubt(doubt.dies & passed, doubt.reason)
    past.doubt((history.counts > MOST_ROUNDS + 1) & passed, f"only {MOST_ROUNDS} of its earlier tests were judged")
    holds += [*(doubt.hold for doubt in doubts), *(hold for match in matches for hold in bind(match, past, recipe))]
    return replace(result, past=past, holds=tuple(holds))


def _earlier_rounds(history: History, judge: Callable[[Wafer], WaferResult]) -> Iterator[tuple[int, Mask, WaferResult]]:
    """Each round in which the tester passed a die that was tested again later, with those dies and its result."""
    for number in range(min(int(history.counts.max()) - 1, MOST_ROUNDS)):
        attempts = history.round(number)
        dies = (attempts != history.last) & history.passed[attempts]
        if dies.any():
            wafer = history.wafer(attempts)
            # A gap or an abort would leave the attempt unscored, and hide a bad result that it does have.
            own = wafer.values[dies]
            wafer.values[dies] = np.where(np.isnan(own), history.latest.values[dies], own)
            wafer.aborted[dies] = False
            dies[dies] = ~np.isnan(own).all(axis=1)
            yield number, dies, judge(wafer)
