"""Which files a wafer gets, and what they are called. `score`, the service and the floor's outbox all ask here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from waferscreen.outputs.files import replacing
from waferscreen.outputs.inkmaps import WaferMap, e142, sinf
from waferscreen.outputs.picture import png
from waferscreen.readers.dies import one_line
from waferscreen.screening.recipe import MapStyle
from waferscreen.screening.shipping import Status
from waferscreen.screening.summary import WaferSummary

Format = Literal["sinf", "e142", "png", "csv", "parquet", "notice"]

SUFFIXES = {"sinf": "sinf", "e142": "xml", "png": "png", "csv": "csv", "parquet": "parquet", "notice": "hold.txt"}
MEDIA_TYPES = {
    "sinf": "text/plain",
    "e142": "application/xml",
    "png": "image/png",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "notice": "text/plain",
}
INK_MAPS: tuple[Format, ...] = ("sinf", "e142")
MAP_FORMATS: tuple[Format, ...] = ("notice", *INK_MAPS, "png")

_HEADINGS = {
    "hold": "HOLD: do not ink, dice or ship this wafer. It gets a map once an engineer releases it.",
    "scrapped": "SCRAPPED: an engineer has scrapped this wafer. None of its dies ships.",
    "withdrawn": "WITHDRAWN: this wafer's results were withdrawn, and its earlier maps are void. Send its files again.",
}
_UNMAPPABLE = "NO MAP: do not ink or dice this wafer yet. Its map would be a guess until the recipe is completed."
_ADVISORY = "ADVISORY: screening of this product is on trial, and issues no ink map. Go on with the tester's own map."


def map_formats(withheld: bool, located: bool) -> list[Format]:
    """A wafer that is withheld gets a notice in place of its ink maps. Only dies with coordinates can be drawn."""
    offered = {"notice": withheld, "png": located} | dict.fromkeys(INK_MAPS, located and not withheld)
    return [kind for kind in MAP_FORMATS if offered[kind]]


def why_withheld(status: Status, summary: WaferSummary) -> list[str]:
    """Why a wafer gets no ink map; empty if it gets one."""
    reasons = {
        "hold": [hold.message for hold in summary.holds],
        "scrapped": ["The wafer was scrapped."],
        "withdrawn": ["Every submission of the wafer was withdrawn."],
    }
    return reasons.get(status, []) + (
        ["The product's recipe is advisory only."] if summary.advisory_only else summary.unmappable
    )


def map_bytes(kind: Format, wafer: WaferMap, style: MapStyle, status: Status, summary: WaferSummary) -> bytes:
    if kind == "notice":
        return _notice(wafer, status, summary)
    return {"sinf": sinf, "e142": e142, "png": png}[kind](wafer, style)


def _notice(wafer: WaferMap, status: Status, summary: WaferSummary) -> bytes:
    """What stands in for the ink maps. During a trial only an engineer's scrap tells the floor to stop."""
    lines = [
        _ADVISORY if summary.advisory_only and status != "scrapped" else _HEADINGS.get(status, _UNMAPPABLE),
        f"Product: {wafer.product}",
        f"Lot: {wafer.lot_key}",
        *([f"Sublot: {summary.sublot}"] if summary.sublot else []),
        f"Wafer: {wafer.wf_key}",
        f"Revision: {wafer.revision}",
        *(f"Reason: {reason}" for reason in why_withheld(status, summary)),
    ]
    return "".join(f"{one_line(line)}\n" for line in lines).encode()


def replace_files(folder: Path, stem: str, files: Mapping[Format, bytes], among: Sequence[Format]) -> None:
    """Write `files` and delete the others `among` the wafer's, so that an ink map never lies beside a hold notice."""
    for kind in set(among) - files.keys():
        (folder / f"{stem}.{SUFFIXES[kind]}").unlink(missing_ok=True)
    for kind, content in files.items():
        with replacing(folder / f"{stem}.{SUFFIXES[kind]}") as stream:
            stream.write(content)
