"""A wafer's files: ink maps, which are recorded as issued, and its picture, results and hold notice."""

import hashlib
import zlib
from dataclasses import dataclass

import numpy as np

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.outputs.inkmaps import WaferMap
from waferscreen.outputs.tables import table_bytes
from waferscreen.outputs.wafer_files import INK_MAPS, MAP_FORMATS, SUFFIXES, Format, map_bytes, map_formats
from waferscreen.records import Signed
from waferscreen.results.wafers import WaferRecord, WaferState, find_wafer, load_state, lock_wafer
from waferscreen.runtime.service import Service
from waferscreen.store.rows import insert_new
from waferscreen.store.standing import update_standing
from waferscreen.store.tables import issued_maps
from waferscreen.store.wafers import issued_map_rows


class IssuedMap(Signed):
    id: int
    revision: int
    sequence: int
    format: str
    sha256: str


@dataclass(frozen=True)
class WaferFile:
    wafer: WaferRecord
    format: Format
    content: bytes

    @property
    def name(self) -> str:
        return f"{self.wafer.file_stem}.{SUFFIXES[self.format]}"

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def wafer_file(service: Service, caller: Caller, wafer_id: int, kind: Format) -> WaferFile:
    if kind in INK_MAPS:
        return _issue(service, caller, wafer_id, kind)
    with service.database.reading() as connection:
        state = load_state(connection, find_wafer(connection, caller, "collect maps", wafer_id))
    return _file(service, state, kind)


def list_issued_maps(service: Service, caller: Caller, wafer_id: int) -> list[IssuedMap]:
    """Oldest first; each at the first time that it was fetched."""
    with service.database.reading() as connection:
        find_wafer(connection, caller, "read results", wafer_id)
        return [IssuedMap.of(row) for row in issued_map_rows(connection, wafer_id)]


def _issue(service: Service, caller: Caller, wafer_id: int, kind: Format) -> WaferFile:
    """Under the lock, so that a map is never issued after the hold or scrap that overtakes it."""
    with service.database.writing() as connection:
        state = lock_wafer(connection, caller, "collect maps", wafer_id)
        wafer, file = state.record, _file(service, state, kind)
        facts = {"wafer_id": wafer_id, "revision": wafer.revision, "format": kind, "sha256": file.sha256}
        kept = {"content": zlib.compress(file.content), "good": np.packbits(state.shipping.ships).tobytes()}
        if insert_new(connection, issued_maps, **facts, **kept, sequence=wafer.sequence, created_by=caller.name):
            audit.record(connection, caller, "map.issue", wafer.product, **facts)
            if wafer.warnings:
                update_standing(connection, [wafer_id])
    return file


def _file(service: Service, state: WaferState, kind: Format) -> WaferFile:
    wafer, revision = state.record, state.revision
    if kind not in MAP_FORMATS:
        return WaferFile(wafer, kind, table_bytes(state.standing_table, kind))
    if kind not in map_formats(bool(wafer.withheld), wafer.located):
        raise ConflictError(_why_none(wafer, kind))
    outline = () if kind == "notice" else service.bundles.load(revision.model).manifest.outline
    cleared = state.shipping.cleared
    wafer_map = WaferMap.of(wafer.product, revision.results, cleared, revision.setup, wafer.revision, outline)
    return WaferFile(wafer, kind, map_bytes(kind, wafer_map, revision.recipe.recipe.maps, wafer.status, wafer.summary))


def _why_none(wafer: WaferRecord, kind: Format) -> str:
    name = f"Wafer {wafer.wf_key} of lot {wafer.lot_key}"
    if kind == "notice":
        return f"{name} is not held, so it has no hold notice."
    if (kind in INK_MAPS and wafer.withheld) or wafer.status == "withdrawn":
        return f"{name} has no ink map. {' '.join(wafer.withheld)}"
    return "Not every die has coordinates, so there is no map; take the results as CSV or Parquet."
