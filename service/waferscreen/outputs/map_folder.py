"""A folder of ink maps, pictures and hold notices."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from waferscreen.outputs.files import file_stem
from waferscreen.outputs.inkmaps import WaferMap
from waferscreen.outputs.wafer_files import (
    INK_MAPS,
    MAP_FORMATS,
    Format,
    map_bytes,
    map_formats,
    replace_files,
    why_withheld,
)
from waferscreen.readers.dies import one_line
from waferscreen.screening.result_table import judged_table
from waferscreen.screening.shipping import what_ships
from waferscreen.screening.wafer_result import WaferResult
from waferscreen_model.names import name_key


def write_maps(results: Sequence[WaferResult], folder: Path) -> list[str]:
    """Write each wafer's files in place of its earlier ones, and return a note for each that gets no ink map."""
    notes = []
    seen: Counter[str] = Counter()
    for result in results:
        keys = [result.dies.lot_key, result.dies.wf_key]
        if seen[file_stem(*keys).lower()] and result.dies.sublot:
            keys.append(name_key(result.dies.sublot))
        # Wafers without ids share their keys, and some file systems ignore case.
        seen[name := file_stem(*keys).lower()] += 1
        stem = file_stem(*keys, str(seen[name])) if seen[name] > 1 else file_stem(*keys)
        files = _files(result)
        replace_files(folder, stem, files, MAP_FORMATS)
        if files.keys().isdisjoint(INK_MAPS):
            notes.append(one_line(f"{result.dies.name} gets no ink map: {_why_no_ink_map(result)}"))
    return notes


def _files(result: WaferResult) -> dict[Format, bytes]:
    judged, recipe, manifest = judged_table(result), result.recipe, result.manifest
    shipping = what_ships(judged, result.holds)
    wafer = WaferMap.of(manifest.product, judged, shipping.cleared, result.dies.setup, 1, manifest.outline)
    kinds = map_formats(bool(why_withheld(shipping.status, result.summary)), bool(result.dies.located.all()))
    # An advisory wafer gets a notice only if it has findings to tell.
    wanted = (kind for kind in kinds if result.holds or not recipe.advisory_only or kind != "notice")
    return {kind: map_bytes(kind, wafer, recipe.maps, shipping.status, result.summary) for kind in wanted}


def _why_no_ink_map(result: WaferResult) -> str:
    if result.holds:
        return "it is held."
    if result.recipe.advisory_only:
        return "the recipe is advisory-only."
    return " ".join(result.summary.unmappable) or "it has dies with no coordinates."
