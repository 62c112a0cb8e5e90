"""A folder of ink maps, pictures and hold notices."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from waferscreen.outputs.files import file_stem
from waferscreen.outputs.inkmaps import WaferMap
from waferscreen.outputs.wafer_files import INK_MAPS, MAP_FORMATS, Format, map_bytes, map_formats, replace_files
from waferscreen.readers.dies import one_line
from waferscreen.screening.result_table import result_table
from waferscreen.screening.wafer_result import WaferResult


def write_maps(results: Sequence[WaferResult], folder: Path) -> list[str]:
    """Write each wafer's files in place of its earlier ones, and return a note for each that gets no ink map."""
    notes = []
    seen: Counter[str] = Counter()
    for result in results:
        keys = [result.dies.lot_key, result.dies.wf_key]
        # Wafers without ids share their keys, and some file systems ignore case.
        seen[name := file_stem(*keys).lower()] += 1
        stem = file_stem(*keys, str(seen[name])) if seen[name] > 1 else file_stem(*keys)
        files = _files(result)
        replace_files(folder, stem, files, MAP_FORMATS)
        if files.keys().isdisjoint(INK_MAPS):
            notes.append(one_line(f"{result.dies.name} gets no ink map: {_why_no_ink_map(result)}."))
    return notes


def _files(result: WaferResult) -> dict[Format, bytes]:
    wafer = WaferMap.of(result.manifest.product, result_table(result), result.ships, result.dies.setup, revision=1)
    reasons = [hold.message for hold in result.holds]
    kinds = map_formats(bool(reasons) or result.recipe.advisory_only, bool(result.dies.located.all()))
    # A notice says HOLD, so a wafer that is withheld only by an advisory recipe gets none.
    return {kind: map_bytes(kind, wafer, result.recipe.maps, reasons) for kind in kinds if reasons or kind != "notice"}


def _why_no_ink_map(result: WaferResult) -> str:
    if result.holds:
        return "it is held"
    return "the recipe is advisory-only" if result.recipe.advisory_only else "it has dies with no coordinates"
