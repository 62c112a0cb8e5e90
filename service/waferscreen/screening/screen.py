"""Screen a wafer: score it, apply the rules and find the holds. `retests` does so for its whole history."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import pyarrow as pa

from waferscreen.screening.holds import find_holds
from waferscreen.screening.insertions import Match, side_by_side
from waferscreen.screening.recipe import Recipe
from waferscreen.screening.result_table import decided, integers, judged_table
from waferscreen.screening.strictness import strictness_of
from waferscreen.screening.wafer_result import Past, WaferResult, ZpatPositions
from waferscreen_model.insertion import check_same_insertion
from waferscreen_model.names import name_key
from waferscreen_model.rules.findings import Strictness, apply_rules
from waferscreen_model.rules.spatial import failing_positions
from waferscreen_model.scoring.model import Model
from waferscreen_model.scoring.results import Decision, WaferScores
from waferscreen_model.wafer import Wafer

StageTimer = Callable[[str], AbstractContextManager[object]]


def screen(
    model: Model, recipe: Recipe, wafer: Wafer, stage: StageTimer = nullcontext, matches: Sequence[Match] = ()
) -> WaferResult:
    """The result depends on nothing but the arguments, and not on the order of the dies.

    The model may read the results of earlier insertions too. The rules do not, since each insertion has its own.
    """
    manifest = model.manifest
    check_same_insertion(manifest.setup, wafer.setup, wafer.name)
    with stage("score"):
        joined, lacking = side_by_side(wafer, matches, manifest.options.after)
        aligned, scores = _score(model, recipe, joined)
        own, excused = manifest.own_tests, lacking != ""
        aligned = replace(aligned, tests=own, values=aligned.values[:, : len(own)], aborted=wafer.aborted)
        scores.reason[excused] = lacking[excused]
        # A key for this product may read the result table, but not another product's measurements.
        scores.top_measured[scores.top_tests >= len(own)] = scores.top_expected[scores.top_tests >= len(own)] = np.nan
    with stage("rules"):
        findings = apply_rules(aligned, model.baseline, strictness_of(recipe, own))
        # Dies that lack their earlier results are left out here: `insertions.bind` holds the wafer for those.
        counted = replace(scores, decision=np.where(excused, np.int8(Decision.FAIL), scores.decision))
        holds = find_holds(aligned, counted, findings, recipe, manifest)
    dies = wafer.without_results()
    return WaferResult(dies, manifest, recipe, scores, findings, holds, Past.of(np.ones(len(dies), np.intp)))


def _score(model: Model, recipe: Recipe, wafer: Wafer) -> tuple[Wafer, WaferScores]:
    """A function of its own, so that the model's working arrays are freed before the rules make theirs."""
    examined = model.examine(wafer, recipe.approvals)
    return examined.wafer, model.decide(examined, recipe.target_yield)


def warm_up(model: Model) -> None:
    """Compile or load the rules' loops, so that the first lot does not wait for them."""
    die_y, die_x = np.mgrid[:6, :6].reshape(2, -1)
    tests = model.manifest.own_tests
    values = np.zeros((len(die_x), len(tests)), np.float32, order="F")
    apply_rules(Wafer.of(values, tests, die_x=die_x, die_y=die_y), model.baseline, Strictness())


def zpat_positions(recipe: Recipe, lot: Iterable[pa.Table]) -> ZpatPositions:
    """The positions that the tester fails too often, from the result tables of a lot's wafers."""
    maps = ((integers(wafer, "die_x"), integers(wafer, "die_y"), decided(wafer, "fail")) for wafer in lot)
    positions: ZpatPositions = failing_positions(maps, recipe.limits.zpat_share).tolist()
    return positions


def close_lots(results: Sequence[WaferResult]) -> list[WaferResult]:
    """Apply Z-PAT to whole lots, each under one recipe, keeping the order of the wafers."""
    lots = defaultdict(list)
    for result in results:
        lots[name_key(result.dies.lot_key)].append(result)
    positions = {lot_key: zpat_positions(lot[-1].recipe, map(judged_table, lot)) for lot_key, lot in lots.items()}
    return [result.with_zpat(positions[name_key(result.dies.lot_key)]) for result in results]
