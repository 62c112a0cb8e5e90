"""Screen a wafer: score it, apply the rules and find the holds. The command, the POST route and replay share this."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from waferscreen.formats.merging import check_same_insertion
from waferscreen.holds import find_holds
from waferscreen.recipe import Recipe
from waferscreen.wafer_result import WaferResult
from waferscreen_model.rules.findings import Strictness, apply_rules
from waferscreen_model.rules.spatial import Positions, failing_positions
from waferscreen_model.scoring.model import Model
from waferscreen_model.wafer import Ints, Mask, Wafer

__all__ = ["Positions", "WaferResult", "close_lot", "screen", "zpat_positions"]

StageTimer = Callable[[str], AbstractContextManager[object]]


def screen(model: Model, recipe: Recipe, wafer: Wafer, stage: StageTimer = nullcontext) -> WaferResult:
    """The result depends on nothing but the first three arguments, and not on the order of the dies."""
    manifest, limits = model.manifest, recipe.limits
    check_same_insertion(manifest.setup, wafer.setup, wafer.name)
    with stage("score"):
        aligned, _ = model.align(wafer, recipe.aliases)
        scores = model.score(wafer, recipe.target_yield, recipe.aliases)
    with stage("rules"):
        strictness = Strictness(limits.pat_sigmas, limits.nnr_sigmas, limits.gdbn_share, limits.yield_sigmas)
        findings = apply_rules(aligned, model.baseline, strictness)
        holds = find_holds(aligned, scores, findings, recipe, expects_verdicts=manifest.has_verdicts)
    dies = replace(wafer, tests=(), values=np.empty((len(wafer), 0), np.float32), specs={})
    return WaferResult(dies, manifest.product, manifest.version, model.tests, recipe, scores, findings, holds)


def zpat_positions(recipe: Recipe, wafers: Iterable[tuple[Ints, Ints, Mask]]) -> Positions:
    """The positions that fail too often in a lot, from each wafer's x, y and tester fails."""
    return failing_positions(wafers, recipe.limits.zpat_share)


def close_lot(results: Sequence[WaferResult]) -> list[WaferResult]:
    """Apply Z-PAT to the results of all of one lot's wafers."""
    maps = [(result.dies.die_x, result.dies.die_y, ~result.dies.passed) for result in results]
    return [result.with_zpat(zpat_positions(result.recipe, maps)) for result in results]
