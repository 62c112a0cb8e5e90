"""Confirmed failures, such as customer returns. They are evidence for training, and change no map."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Annotated

from pydantic import Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError, NotFoundError
from waferscreen.records import Comment, Page, Record, Signed, StrictRecord, Withdrawal, WithdrawalRequest
from waferscreen.results.wafers import WaferState, find_wafer, load_state, lock_wafer
from waferscreen.runtime.service import Service
from waferscreen.store.changes import count_turned_bad
from waferscreen.store.database import Connection, Row
from waferscreen.store.failures import failure_count, failure_page, failures_of_die, notes_on
from waferscreen.store.paging import Paging
from waferscreen.store.products import find_product
from waferscreen.store.rows import delete_rows, find_rows, insert_new, insert_row
from waferscreen.store.search import Int32
from waferscreen.store.tables import failure_notes, failures, withdrawn_failures


class FailureReport(StrictRecord):
    source: Annotated[Comment, Field(min_length=1, max_length=100, examples=["burn-in"])] = "customer return"
    comment: Comment = ""


class DieReport(FailureReport):
    wafer_id: Int32
    die_row: Int32


class Note(Signed):
    comment: str


class Failure(Signed):
    id: int
    wafer_id: int
    die_row: int
    revision: int
    product: str
    lot_key: str
    wf_key: str
    die_x: int | None
    die_y: int | None
    part_id: str | None
    decision: str
    source: str
    comment: str
    notes: Sequence[Note] = ()
    """The comments that came with later reports of the same die from the same source."""


class WithdrawnFailure(Withdrawal):
    failure: Failure


class Recorded(Record):
    recorded: int
    already_known: int


def record_failure(service: Service, caller: Caller, wafer_id: int, row: int, report: FailureReport) -> Recorded:
    return record_reports(service, caller, [DieReport(wafer_id=wafer_id, die_row=row, **dict(report))])


def record_reports(service: Service, caller: Caller, reports: Sequence[DieReport]) -> Recorded:
    """All or none. A die is recorded once for each source, so a file can be sent again."""
    recorded, escaped = 0, Counter[str]()
    ordered = sorted(reports, key=lambda report: (report.wafer_id, report.die_row, report.source))
    with service.database.writing() as connection:
        for wafer_id, own in groupby(ordered, lambda report: report.wafer_id):
            state = load_state(connection, find_wafer(connection, caller, "decide", wafer_id))
            new, sound = [one.die_row for one in own if _record(connection, caller, state, one)], state.shipping.ships
            recorded, sound[new] = recorded + len(new), False
            escaped[state.record.product] += count_turned_bad(connection, wafer_id, state.shipping.ships, sound)
    for product, count in escaped.items():
        service.metrics.turned_bad(product, count)
    return Recorded(recorded=recorded, already_known=len(reports) - recorded)


def withdraw_failure(
    service: Service, caller: Caller, wafer_id: int, row: int, failure_id: int, request: WithdrawalRequest
) -> WithdrawnFailure:
    """It leaves the lists and the training set, and stays on record with the withdrawal. Doing so twice acts once."""
    with service.database.writing() as connection:
        product = lock_wafer(connection, caller, "decide", wafer_id).record.product
        for found in (one for one in failures_of_die(connection, wafer_id, row) if one.id == failure_id):
            facts = {"wafer_id": wafer_id, "die_row": row, "comment": request.comment}
            failure = with_notes(connection, [found])[0].model_dump(mode="json")
            insert_row(connection, withdrawn_failures, **facts, failure=failure, created_by=caller.name)
            delete_rows(connection, failure_notes, failure_id=failure_id)
            delete_rows(connection, failures, id=failure_id)
            audit.record(connection, caller, "failure.withdraw", product, **facts, failure_id=failure_id)
        for withdrawn in reversed(withdrawn_failures_of_die(connection, wafer_id, row)):
            if withdrawn.failure.id == failure_id:
                return withdrawn
    raise NotFoundError(f"The die in row {row} of wafer {wafer_id} has no confirmed failure {failure_id}.")


def withdrawn_failures_of_die(connection: Connection, wafer_id: int, row: int) -> list[WithdrawnFailure]:
    return list(map(WithdrawnFailure.of, find_rows(connection, withdrawn_failures, wafer_id=wafer_id, die_row=row)))


def list_failures(service: Service, caller: Caller, product: str, paging: Paging) -> Page[Failure]:
    """Newest first."""
    caller.require("read results", product)
    with service.database.reading() as connection:
        find_product(connection, product)
        rows, cursor = failure_page(connection, product, paging)
        return Page(items=with_notes(connection, rows), next_cursor=cursor)


def count_failures(service: Service, caller: Caller, product: str) -> int:
    caller.require("read results", product)
    with service.database.reading() as connection:
        return failure_count(connection, product)


def count_failed(service: Service, caller: Caller, released: Sequence[tuple[int, int | None]]) -> int:
    """How many confirmed failures a release would let ship. Each is a wafer's id and a row, or None for the wafer."""
    count = 0
    with service.database.reading() as connection:
        for wafer_id in {wafer_id for wafer_id, _ in released}:
            wafer = find_wafer(connection, caller, "decide", wafer_id)
            failed = {failure.die_row for failure in find_rows(connection, failures, wafer_id=wafer_id)}
            rows = {row for one, row in released if one == wafer_id}
            if failed and None in rows:
                rows.update(load_state(connection, wafer).shipping.cleared.nonzero()[0].tolist())
            count += len(failed & rows)
    return count


def with_notes(connection: Connection, rows: Sequence[Row], until: datetime | None = None) -> list[Failure]:
    notes: dict[int, list[Note]] = {row.id: [] for row in rows}
    for note in notes_on(connection, list(notes)):
        notes[note.failure_id] += [Note.of(note)] if until is None or note.created_at <= until else []
    return [Failure.of(row, notes=notes[row.id]) for row in rows]


def _record(connection: Connection, caller: Caller, state: WaferState, report: DieReport) -> bool:
    """True if the failure is new. To one that is known, a new comment is added as a note."""
    state.check_row(report.die_row)
    if report.die_row not in state.revision.standing:
        raise ConflictError(f"The tests of the die in row {report.die_row} were withdrawn; send its file again first.")
    die, product = {"revision": state.revision.number, **dict(report)}, state.record.product
    if insert_new(connection, failures, **die, created_by=caller.name):
        audit.record(connection, caller, "die.failure", product, **die)
        return True
    [known] = find_rows(connection, failures, **report.model_dump(exclude={"comment"}))
    if report.comment not in ("", known.comment, *(note.comment for note in notes_on(connection, [known.id]))):
        insert_row(connection, failure_notes, failure_id=known.id, comment=report.comment, created_by=caller.name)
        audit.record(connection, caller, "failure.note", product, **die)
    return False
