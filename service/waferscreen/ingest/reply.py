"""The answer to a submission: the current results of every wafer that it brought or continued."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from waferscreen.access.callers import Caller
from waferscreen.errors import NotFoundError
from waferscreen.records import Record, Signed, Withdrawal
from waferscreen.results.wafers import WaferState, load_state, wafer_record
from waferscreen.runtime.service import Service
from waferscreen.screening.shipping import WITHHELD
from waferscreen.screening.summary import WaferSummary
from waferscreen.store.database import Connection
from waferscreen.store.history import StoredFile, load_revision
from waferscreen.store.rows import find_row, find_rows
from waferscreen.store.tables import submission_files, submissions, withdrawals
from waferscreen.store.wafers import wafers_of_submission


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
    sequence: int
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
    withdrawal: Withdrawal | None


@dataclass(frozen=True, eq=False)
class Receipt:
    submission: Submission
    dies: pa.Table


def get_receipt(service: Service, caller: Caller, submission_id: str) -> Receipt:
    """Open to every role: only someone who has the files, or was told, knows the id."""
    with service.database.reading() as connection:
        row = find_row(connection, submissions, id=submission_id)
        records = [wafer_record(wafer) for wafer in wafers_of_submission(connection, submission_id)]
        if row is None or not records or not caller.covers(row.product):
            raise NotFoundError(f"There is no submission {submission_id}.")
        states = [load_state(connection, record) for record in records]
        files = find_rows(connection, submission_files, submission_id=submission_id)
        withdrawal = find_row(connection, withdrawals, submission_id=submission_id)
        submission = Submission.of(
            row,
            withdrawal=withdrawal and Withdrawal.of(withdrawal),
            files=[StoredFile(file.name, file.sha256, file.size_bytes) for file in files],
            model_version=records[0].model_version,
            threshold=records[0].summary.threshold,
            wafers=[wafer_receipt(connection, state) for state in states],
        )
    return Receipt(submission, pa.concat_tables(state.standing_table for state in states))


def wafer_receipt(connection: Connection, state: WaferState) -> WaferReceipt:
    record = state.record
    standing = record.model_dump(include={"id", "lot_id", "revision", "sequence", "recipe_version", "shipped"})
    standing["status"] = "hold" if record.status in WITHHELD else "ok"
    return WaferReceipt(**dict(record.summary) | standing, changed=_changed(connection, state))


def _changed(connection: Connection, state: WaferState) -> list[ChangedDecision]:
    if state.revision.number == 1:
        return []
    previous = load_revision(connection, state.record.id, state.revision.number - 1).results["decision"]
    both = state.table.slice(0, len(previous)).append_column("previous", previous)
    changed = both.filter(pc.not_equal(both["decision"], previous)).select(list(ChangedDecision.model_fields))
    return [ChangedDecision(**die) for die in changed.to_pylist()]
