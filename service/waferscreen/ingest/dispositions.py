"""An engineer's release or scrap of a die or a wafer. Each is added to the record; none is overwritten."""

from dataclasses import replace
from itertools import dropwhile
from typing import Annotated

from pydantic import Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.records import Comment, StrictRecord
from waferscreen.results.wafers import WaferState, find_wafer, lock_wafer
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN, Action, Disposition
from waferscreen.store.changes import count_turned_bad, publish
from waferscreen.store.current import update_ships
from waferscreen.store.history import load_dispositions
from waferscreen.store.rows import find_row, insert_row, update_rows
from waferscreen.store.tables import dispositions, wafers


class DispositionRequest(StrictRecord):
    action: Action
    comment: Annotated[Comment, Field(min_length=1)]
    sequence: int | None = Field(
        default=None, description="The wafer's `sequence` as you saw it. Needed to release what has been scrapped."
    )
    revision: int | None = Field(default=None, description="The revision you judged. Refused if there is a later one.")


def dispose(
    service: Service, caller: Caller, wafer_id: int, row: int | None, request: DispositionRequest
) -> Disposition:
    """`row` is the die's, or None for the whole wafer. The same request twice acts once."""
    with service.database.writing() as connection:
        before = lock_wafer(connection, caller, "decide", wafer_id)
        state = {"revision": before.revision.number, "sequence": before.record.sequence}
        values = dict(request) | {"wafer_id": wafer_id, "die_row": row, **state}
        if repeated := _repeated(before, caller, row, request):
            return repeated
        _check_is_current(before, row, request)
        _check(before, row, request)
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


def _repeated(state: WaferState, caller: Caller, row: int | None, request: DispositionRequest) -> Disposition | None:
    last = next((made for made in reversed(state.dispositions) if made.die_row in (None, row)), None)
    wanted = (row, request.action, request.comment, caller.name, state.revision.number)
    return (
        last if last and (last.die_row, last.action, last.comment, last.created_by, last.revision) == wanted else None
    )


def _check_is_current(state: WaferState, row: int | None, request: DispositionRequest) -> None:
    number, made = state.revision.number, state.dispositions
    if request.revision not in (None, number):
        raise ConflictError(f"The wafer is now at revision {number}; look at that one first.")
    if request.sequence is None:
        last = next((one for one in reversed(made) if one.die_row == row), None)
        if request.action == "release" and last and last.action == "scrap":
            raise ConflictError(f"{_told(last)} To undo that, give the wafer's current `sequence`.")
    elif request.sequence != state.record.sequence:
        since = list(dropwhile(lambda one: (one.sequence, one.revision) != (request.sequence, number), made))
        if not since:
            raise ConflictError(f"The wafer has changed since you looked, and is at revision {number}; look again.")
        # What was decided about other dies has no bearing on this one.
        if bearing := [one for one in since if row is None or one.die_row in (None, row)]:
            raise ConflictError(f"{_told(bearing[-1])} That was after you looked; look again.")


def _told(made: Disposition) -> str:
    subject = "the wafer" if made.die_row is None else f"the die in row {made.die_row}"
    return (
        f"{made.created_by} has {'released' if made.action == 'release' else 'scrapped'} {subject}: {made.comment!r}."
    )


def _check(state: WaferState, row: int | None, request: DispositionRequest) -> None:
    if row is not None:
        state.check_row(row)
    if request.action == "scrap":
        return
    if state.shipping.status == "withdrawn" or (row is not None and decided(state.revision.results, WITHDRAWN)[row]):
        raise ConflictError("Its tests were withdrawn, so there is nothing to release.")
    if row is None and state.shipping.status not in ("hold", "scrapped"):
        raise ConflictError("The wafer is neither held nor scrapped, so there is nothing to release.")
    if row is not None and decided(state.revision.results, "fail")[row]:
        raise ConflictError("The tester failed this die, and a tester fail never ships.")
    if row is not None and state.shipping.cleared[row]:
        raise ConflictError("The die is already cleared to ship, so there is nothing to release.")
