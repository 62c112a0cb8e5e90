"""Stored wafers: where each stands, its results and its history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import computed_field

from waferscreen.access.callers import Caller, Permission
from waferscreen.errors import NotFoundError
from waferscreen.outputs.files import file_stem
from waferscreen.outputs.wafer_files import why_withheld
from waferscreen.records import Listing, Page, Record, Signed
from waferscreen.results.reproduction import with_scores
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import shipped_table
from waferscreen.screening.shipping import Disposition, Shipping, Status, wafer_status
from waferscreen.screening.summary import WaferSummary
from waferscreen.store.changes import lock_lot
from waferscreen.store.database import Connection, Row
from waferscreen.store.history import SUBLOT, Revision, StoredEarlier, load_dispositions, load_revision
from waferscreen.store.links import load_earlier
from waferscreen.store.paging import Paging
from waferscreen.store.rows import find_rows
from waferscreen.store.standing import Standing
from waferscreen.store.tables import submission_files
from waferscreen.store.wafers import changed_wafers, revision_rows, wafer_page, wafer_row
from waferscreen_model.wafer import Mask, Setup, Wafer

Cause = Literal["submission", "rescore", "lot closed", "withdrawal", "other insertion", "upgrade"]


class WaferChange(Record):
    """As much of a wafer as it takes to keep its map up to date."""

    id: int
    product: str
    lot_id: int
    lot_key: str
    wf_key: str
    revision: int
    sequence: int
    """Grows with every revision and disposition."""
    status: Status
    withheld: list[str]
    """Why there is no ink map; empty when there is one."""
    located: bool
    """False if any die lacks coordinates, as packaged parts do, so that no map can be drawn."""
    file_stem: str


class WaferRecord(WaferChange):
    received_at: datetime
    scored_at: datetime
    recipe_version: int
    shipped: int
    """After holds and dispositions; the summary's is before them."""
    outcomes: dict[str, int]
    """Every die once: `shipping`, or under the first cause that stops it."""
    warnings: list[str]
    """An issued ink map that has become wrong, and releases that have become void."""
    setup: Setup
    summary: WaferSummary

    @computed_field  # type: ignore[prop-decorator]
    @property
    def model_version(self) -> str:
        return self.summary.model_version


class Changes(Listing[WaferChange]):
    next_after: int


class RevisionRecord(Signed):
    number: int
    cause: Cause
    submission_id: str
    """The last submission that had arrived."""
    files: list[str]
    """The names of that submission's files."""
    status: Status
    """With the dispositions that were made before the next revision."""
    model_version: str
    recipe_version: int
    runtime: str
    software_version: str
    setup: Setup
    summary: WaferSummary


@dataclass(frozen=True, eq=False)
class WaferState:
    """A wafer at one revision, with the dispositions made before the next. `record` describes the wafer today."""

    record: WaferRecord
    revision: Revision
    dispositions: Sequence[Disposition]

    @cached_property
    def shipping(self) -> Shipping:
        return self.revision.shipping(self.dispositions)

    @cached_property
    def own_shipping(self) -> Shipping:
        return self.revision.own_shipping(self.dispositions)

    @cached_property
    def table(self) -> pa.Table:
        """The result table, with a row for each die row."""
        table = shipped_table(self.revision.results, self.shipping)
        table = table.append_column("wafer_id", [np.full(len(table), self.record.id, np.int32)])
        return table.append_column("die_row", [np.arange(len(table), dtype=np.int32)])

    @property
    def standing_table(self) -> pa.Table:
        """As users get it: without the withdrawn rows."""
        standing = self.revision.standing
        return self.table if len(standing) == len(self.table) else self.table.take(standing)

    @cached_property
    def outcomes(self) -> dict[str, Mask]:
        return self.revision.outcomes(self.shipping)

    def die_name(self, row: int) -> str:
        x, y, part_id = (self.revision.results[name][row].as_py() for name in ("die_x", "die_y", "part_id"))
        return f"({x}, {y})" if x is not None else part_id or f"in row {row}"

    def check_row(self, row: int) -> None:
        if not 0 <= row < len(self.revision.results):
            raise NotFoundError(f"Wafer {self.record.id} has no die in row {row}.")


def get_wafer(service: Service, caller: Caller, wafer_id: int) -> WaferRecord:
    with service.database.reading() as connection:
        return find_wafer(connection, caller, "read results", wafer_id)


def get_state(service: Service, caller: Caller, wafer_id: int, revision: int | None = None) -> WaferState:
    with service.database.reading() as connection:
        state = load_state(connection, find_wafer(connection, caller, "read results", wafer_id), revision)
    if state.revision.encoded_verdicts is None:
        return state
    with service.admission.inspection():
        model, earlier = service.bundles.load(state.revision.model), earlier_of(service, state.revision)
        return replace(state, revision=with_scores(service.measurements, model, state.revision, earlier))


def joined_wafer(service: Service, revision: Revision, after: Sequence[str]) -> Wafer:
    """The revision's dies, with their results at the earlier insertions `after`."""
    return service.measurements.joined(revision, earlier_of(service, revision) if after else (), after)


def earlier_of(service: Service, revision: Revision) -> tuple[StoredEarlier, ...]:
    """The wafer's earlier insertions, as they stood when the revision was made."""
    with service.database.reading() as connection:
        return load_earlier(connection, revision.links)


def list_wafers(service: Service, caller: Caller, paging: Paging, **equal: str | None) -> Page[WaferRecord]:
    """Newest first. `equal` takes product, lot_key, wf_key and status."""
    with service.database.reading() as connection:
        rows, cursor = wafer_page(connection, caller.scope("read results", equal.get("product")), paging, **equal)
    return Page(items=[wafer_record(row) for row in rows], next_cursor=cursor)


def list_changes(service: Service, caller: Caller, after: int, product: str | None, limit: int) -> Changes:
    """Sequence numbers are drawn in commit order, so a reader who goes on from `next_after` misses nothing."""
    with service.database.reading() as connection:
        rows = changed_wafers(connection, caller.scope("collect maps", product), after, limit)
    items = [WaferChange.model_validate(wafer_record(row).model_dump()) for row in rows]
    return Changes(items=items, next_after=items[-1].sequence if items else after)


def list_revisions(service: Service, caller: Caller, wafer_id: int) -> list[RevisionRecord]:
    """Oldest first."""
    with service.database.reading() as connection:
        made = load_dispositions(
            connection, wafer_id, find_wafer(connection, caller, "read results", wafer_id).revision
        )
        return [_revision_record(connection, row, made) for row in revision_rows(connection, wafer_id)]


def _revision_record(connection: Connection, row: Row, dispositions: Sequence[Disposition]) -> RevisionRecord:
    made = [one for one in dispositions if one.revision <= row.number]
    holds = WaferSummary.model_validate(row.summary).holds
    status = wafer_status(holds, row.holds_since, made) if row.dies else "withdrawn"
    files = find_rows(connection, submission_files, submission_id=row.submission_id)
    return RevisionRecord.of(row, status=status, files=[file.name for file in files])


def find_wafer(connection: Connection, caller: Caller, permission: Permission, wafer_id: int) -> WaferRecord:
    """Another product's wafer is not found, so that its name is not given away."""
    caller.require(permission)
    row = wafer_row(connection, wafer_id)
    if row is None or not caller.covers(row.product):
        raise NotFoundError(f"There is no wafer with id {wafer_id}.")
    return wafer_record(row)


def lock_wafer(connection: Connection, caller: Caller, permission: Permission, wafer_id: int) -> WaferState:
    lock_lot(connection, find_wafer(connection, caller, permission, wafer_id).lot_id)
    return load_state(connection, find_wafer(connection, caller, permission, wafer_id))


def load_state(connection: Connection, record: WaferRecord, number: int | None = None) -> WaferState:
    revision = load_revision(connection, record.id, record.revision if number is None else number)
    return WaferState(record, revision, load_dispositions(connection, record.id, revision.number))


def wafer_record(row: Row) -> WaferRecord:
    standing = Standing.model_validate(row.standing)
    summary = WaferSummary.model_validate(row.summary | {"holds": [*standing.engineer_holds, *row.summary["holds"]]})
    withheld = why_withheld(row.status, summary)
    if row.population.startswith(SUBLOT):
        stem = file_stem(row.lot_key, row.wf_key, row.population.removeprefix(SUBLOT))
    else:
        stem = file_stem(row.lot_key, row.wf_key) + (f"~{row.id}" if row.population else "")
    return WaferRecord.of(row, **dict(standing), summary=summary, withheld=withheld, file_stem=stem)
