"""An engineer's release or scrap of a die or a wafer. Each is added to the record; none is overwritten."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.records import Comment, StrictRecord
from waferscreen.results.wafers import WaferState, find_wafer, load_dispositions, lock_wafer
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHHELD, Action, Disposition
from waferscreen.store.changes import count_turned_bad, publish
from waferscreen.store.current import update_ships
from waferscreen.store.rows import find_row, insert_row, update_rows
from waferscreen.store.tables import dispositions, wafers


class DispositionRequest(StrictRecord):
    action: Action
    comment: Annotated[Comment, Field(min_length=1)]
    revision: int | None = Field(default=None, description="The revision you judged. Refused if there is a later one.")


def dispose(
    service: Service, caller: Caller, wafer_id: int, row: int | None, request: DispositionRequest
) -> Disposition:
    """`row` is the die's, or None for the whole wafer."""
    with service.database.writing() as connection:
        before = lock_wafer(connection, caller, "decide", wafer_id)
        _check(before, row, request)
        values = dict(request) | {"wafer_id": wafer_id, "die_row": row, "revision": before.revision.number}
        made_id = insert_row(connection, dispositions, **values, created_by=caller.name)
        made = Disposition.of(find_row(connection, dispositions, id=made_id))
        after = replace(before, dispositions=[*before.dispositions, made]).shipping
        update_rows(connection, wafers, {"status": after.status, "shipped": int(after.ships.sum())}, id=wafer_id)
        update_ships(connection, wafer_id, before.shipping.ships, after.ships)
        turned_bad = count_turned_bad(connection, wafer_id, before.shipping.ships, after.ships)
        subject = "wafer" if row is None else "die"
        audit.record(connection, caller, f"{subject}.{request.action}", before.record.product, **values)
        publish(connection, [wafer_id])
    service.metrics.turned_bad(before.record.product, turned_bad)
    return made


def list_dispositions(service: Service, caller: Caller, wafer_id: int) -> list[Disposition]:
    """Oldest first, the wafer's and its dies'."""
    with service.database.reading() as connection:
        wafer = find_wafer(connection, caller, "read results", wafer_id)
        return load_dispositions(connection, wafer_id, wafer.revision)


def _check(state: WaferState, row: int | None, request: DispositionRequest) -> None:
    if request.revision not in (None, state.revision.number):
        raise ConflictError(f"The wafer is now at revision {state.revision.number}; look at that one first.")
    if row is not None:
        state.check_row(row)
    if request.action == "scrap":
        return
    if row is None and state.shipping.status not in WITHHELD:
        raise ConflictError("The wafer is neither held nor scrapped, so there is nothing to release.")
    if row is not None and decided(state.revision.results, "fail")[row]:
        raise ConflictError("The tester failed this die, and a tester fail never ships.")
    if row is not None and state.shipping.cleared[row]:
        raise ConflictError("The die is already cleared to ship, so there is nothing to release.")
