"""A folder of ink maps, pictures and hold notices."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from waferscreen.outputs.files import file_stem, replace_maps
from waferscreen.outputs.inkmaps import WaferMap, e142, hold_notice, sinf
from waferscreen.outputs.picture import png
from waferscreen.readers.dies import one_line
from waferscreen.screening.wafer_result import WaferResult
from waferscreen_model.scoring.results import Decision

_REVISION = 1


def write_maps(results: Sequence[WaferResult], folder: Path) -> list[str]:
    """Write each wafer's files in place of its earlier ones, and return a note for each that gets no ink map."""
    notes = []
    seen: Counter[str] = Counter()
    for result in results:
        keys = [result.dies.lot_key, result.dies.wf_key]
        # Wafers without ids share their keys, and some file systems ignore case.
        seen[name := file_stem(*keys).lower()] += 1
        stem = file_stem(*keys, str(seen[name])) if seen[name] > 1 else file_stem(*keys)
        replace_maps(folder, stem, _files(result))
        if reason := _no_ink_map(result):
            notes.append(one_line(f"{result.dies.name} gets no ink map: {reason}."))
    return notes


def _no_ink_map(result: WaferResult) -> str | None:
    if result.holds:
        return "it is held"
    if result.recipe.advisory_only:
        return "the recipe is advisory-only"
    return None if result.dies.located.all() else "it has dies with no coordinates"


def _files(result: WaferResult) -> dict[str, bytes]:
    dies, style, files = result.dies, result.recipe.maps, {}
    labels = np.array([decision.label for decision in Decision])[result.decision]
    names = result.product, dies.lot_key, dies.wf_key
    wafer_map = WaferMap(*names, dies.die_x, dies.die_y, result.ships, labels, dies.hard_bin, dies.setup, _REVISION)
    if result.holds:
        files[".hold.txt"] = hold_notice(*names, _REVISION, [hold.message for hold in result.holds])
    if dies.located.all():
        files[".png"] = png(wafer_map, style)
    if not _no_ink_map(result):
        files |= {".sinf": sinf(wafer_map, style), ".xml": e142(wafer_map, style)}
    return files
