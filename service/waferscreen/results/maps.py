"""A wafer's files: ink maps, which are recorded as issued, and its picture, results and hold notice."""

import hashlib
import io
import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.outputs.inkmaps import WaferMap, e142, hold_notice, sinf
from waferscreen.outputs.picture import png
from waferscreen.outputs.tables import write_csv
from waferscreen.records import Signed
from waferscreen.results.publishing import lock_wafer
from waferscreen.results.wafers import WaferRecord, WaferState, find_wafer, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import integers
from waferscreen.store.database import insert_new
from waferscreen.store.tables import issued_maps

Format = Literal["sinf", "e142", "png", "csv", "parquet", "notice"]

_SUFFIXES = {"sinf": "sinf", "e142": "xml", "png": "png", "csv": "csv", "parquet": "parquet", "notice": "hold.txt"}
MEDIA_TYPES = {
    "sinf": "text/plain",
    "e142": "application/xml",
    "png": "image/png",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "notice": "text/plain",
}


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
        return f"{self.wafer.file_stem}.{_SUFFIXES[self.format]}"

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def wafer_file(service: Service, caller: Caller, wafer_id: int, kind: Format) -> WaferFile:
    if kind in ("sinf", "e142"):
        return _issue(service, caller, wafer_id, kind)
    with service.database.reading() as connection:
        state = load_state(connection, find_wafer(connection, caller, "collect maps", wafer_id))
    if kind == "png":
        return WaferFile(state.record, kind, png(_wafer_map(state), state.revision.recipe.recipe.maps))
    return WaferFile(state.record, kind, _notice(state.record) if kind == "notice" else table_bytes(state.table, kind))


def list_issued_maps(service: Service, caller: Caller, wafer_id: int) -> list[IssuedMap]:
    """Oldest first; each at the first time that it was fetched."""
    query = issued_maps.select().with_only_columns(*(issued_maps.c[name] for name in IssuedMap.model_fields))
    with service.database.reading() as connection:
        find_wafer(connection, caller, "read results", wafer_id)
        rows = connection.execute(query.where(issued_maps.c.wafer_id == wafer_id).order_by(issued_maps.c.id))
        return [IssuedMap.of(row) for row in rows]


def table_bytes(table: pa.Table, kind: str) -> bytes:
    stream = io.BytesIO()
    (write_csv if kind == "csv" else pq.write_table)(table, stream)
    return stream.getvalue()


def _issue(service: Service, caller: Caller, wafer_id: int, kind: Format) -> WaferFile:
    """Under the lock, so that a map is never issued after the hold or scrap that overtakes it."""
    with service.database.writing() as connection:
        state = lock_wafer(connection, caller, "collect maps", wafer_id)
        wafer = state.record
        if wafer.withheld:
            raise ConflictError(
                f"Wafer {wafer.wf_key} of lot {wafer.lot_key} has no ink map. {' '.join(wafer.withheld)}"
            )
        write = sinf if kind == "sinf" else e142
        file = WaferFile(wafer, kind, write(_wafer_map(state), state.revision.recipe.recipe.maps))
        facts = {"wafer_id": wafer_id, "revision": wafer.revision, "format": kind, "sha256": file.sha256}
        kept = {"content": zlib.compress(file.content), "good": np.packbits(state.shipping.ships).tobytes()}
        if insert_new(connection, issued_maps, **facts, **kept, sequence=wafer.sequence, created_by=caller.name):
            audit.record(connection, caller, "map.issue", wafer.product, **facts)
    return file


def _notice(wafer: WaferRecord) -> bytes:
    if not wafer.withheld:
        raise ConflictError(f"Wafer {wafer.wf_key} of lot {wafer.lot_key} is not held, so it has no hold notice.")
    return hold_notice(wafer.product, wafer.lot_key, wafer.wf_key, wafer.revision, wafer.withheld)


def _wafer_map(state: WaferState) -> WaferMap:
    wafer, results = state.record, state.revision.results
    if not wafer.located:
        raise ConflictError("Not every die has coordinates, so there is no map; take the results as CSV or Parquet.")
    return WaferMap(
        product=wafer.product,
        lot_key=wafer.lot_key,
        wf_key=wafer.wf_key,
        ships=state.shipping.cleared,
        decision=results["decision"].to_numpy(),
        setup=state.revision.setup,
        revision=wafer.revision,
        die_x=integers(results, "die_x"),
        die_y=integers(results, "die_y"),
        hard_bin=integers(results, "hard_bin"),
    )
