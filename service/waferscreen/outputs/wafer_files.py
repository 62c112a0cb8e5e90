"""Which files a wafer gets, and what they are called. `score`, the service and the floor's outbox all ask here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from waferscreen.outputs.files import replacing
from waferscreen.outputs.inkmaps import WaferMap, e142, hold_notice, sinf
from waferscreen.outputs.picture import png
from waferscreen.screening.recipe import MapStyle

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


def map_formats(withheld: bool, located: bool) -> list[Format]:
    """A wafer that is withheld gets a notice in place of its ink maps. Only dies with coordinates can be drawn."""
    offered = {"notice": withheld, "png": located} | dict.fromkeys(INK_MAPS, located and not withheld)
    return [kind for kind in MAP_FORMATS if offered[kind]]


def map_bytes(kind: Format, wafer: WaferMap, style: MapStyle, reasons: Sequence[str]) -> bytes:
    """`reasons` are why the wafer is withheld, for its notice."""
    if kind == "notice":
        return hold_notice(wafer.product, wafer.lot_key, wafer.wf_key, wafer.revision, reasons)
    return {"sinf": sinf, "e142": e142, "png": png}[kind](wafer, style)


def replace_files(folder: Path, stem: str, files: Mapping[Format, bytes], among: Sequence[Format]) -> None:
    """Write `files` and delete the others `among` the wafer's, so that an ink map never lies beside a hold notice."""
    for kind in set(among) - files.keys():
        (folder / f"{stem}.{SUFFIXES[kind]}").unlink(missing_ok=True)
    for kind, content in files.items():
        with replacing(folder / f"{stem}.{SUFFIXES[kind]}") as stream:
            stream.write(content)
