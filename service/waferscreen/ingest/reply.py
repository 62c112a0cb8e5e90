"""The answer to a submission: the current results of every wafer that it brought or continued."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.records import Record, Signed
from waferscreen.results.wafers import WaferState, load_state, select_wafers, wafer_record
from waferscreen.runtime.service import Service
from waferscreen.screening.shipping import WITHHELD
from waferscreen.screening.summary import WaferSummary
from waferscreen.store.history import StoredFile, load_revision
from waferscreen.store.tables import pieces, submission_files, submissions, wafers


class ChangedDecision(Record):
    die_row: int
    die_x: int | None
    die_y: int | None
    part_id: str | None
    previous: str
    decision: str


class WaferReceipt(WaferSummary):
    id: int
    lot_id: int
    revision: int
    recipe_version: int
    changed: list[ChangedDecision]
    """Dies that the revision before had decided otherwise."""


class Submission(Signed):
    id: str
    product: str
    files: list[StoredFile]
    model_version: str
    threshold: float
    """Both are the first wafer's. A wafer that was continued keeps its own, which its summary gives."""
    wafers: list[WaferReceipt]


@dataclass(frozen=True, eq=False)
class Receipt:
    submission: Submission
    dies: pa.Table


def get_receipt(service: Service, caller: Caller, submission_id: str) -> Receipt:
    """Open to every role: only someone who has the files, or was told, knows the id."""
    mine = (submissions.c.id == submission_id) & caller.scope(submissions.c.product)
    brought = select_wafers(pieces.c.submission_id == submission_id).join(pieces, pieces.c.wafer_id == wafers.c.id)
    files = sa.select(*submission_files.c["name", "sha256", "size_bytes"]).filter_by(submission_id=submission_id)
    with service.database.reading() as connection:
        row = connection.execute(submissions.select().where(mine)).first()
        records = [wafer_record(wafer) for wafer in connection.execute(brought.order_by(pieces.c.position))]
        if row is None or not records:
            raise NotFoundError(f"There is no submission {submission_id}.")
        states = [load_state(connection, record) for record in records]
        submission = Submission.of(
            row,
            files=[StoredFile(*file) for file in connection.execute(files.order_by(submission_files.c.position))],
            model_version=records[0].model_version,
            threshold=records[0].summary.threshold,
            wafers=[wafer_receipt(connection, state) for state in states],
        )
    return Receipt(submission, pa.concat_tables(state.table for state in states))


def wafer_receipt(connection: sa.Connection, state: WaferState) -> WaferReceipt:
    record = state.record
    standing = record.model_dump(include={"id", "lot_id", "revision", "recipe_version", "shipped"})
    standing["status"] = "hold" if record.status in WITHHELD else "ok"
    return WaferReceipt(**dict(record.summary) | standing, changed=_changed(connection, state))


def _changed(connection: sa.Connection, state: WaferState) -> list[ChangedDecision]:
    if state.revision.number == 1:
        return []
    previous = load_revision(connection, state.record.id, state.revision.number - 1).results["decision"]
    both = state.table.slice(0, len(previous)).append_column("previous", previous)
    changed = both.filter(pc.not_equal(both["decision"], previous)).select(list(ChangedDecision.model_fields))
    return [ChangedDecision(**die) for die in changed.to_pylist()]
