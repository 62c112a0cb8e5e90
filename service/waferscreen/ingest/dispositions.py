"""An engineer's release, hold or scrap of dies, a wafer or a lot. Each is added to the record; none is overwritten."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Annotated

from pydantic import Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError
from waferscreen.ingest.commit import Written, count, pass_on
from waferscreen.records import Comment, StrictRecord
from waferscreen.results.lots import LotHold, find_lot
from waferscreen.results.wafers import WaferState, find_wafer, load_state, lock_wafer, wafer_record
from waferscreen.runtime.service import Service
from waferscreen.screening.result_table import decided
from waferscreen.screening.shipping import WITHDRAWN, Action, Disposition
from waferscreen.store.changes import count_turned_bad, lock_lot, lock_lot_names
from waferscreen.store.current import update_ships
from waferscreen.store.database import Connection
from waferscreen.store.history import load_dispositions
from waferscreen.store.rows import find_row, insert_row, update_rows
from waferscreen.store.search import Int32
from waferscreen.store.tables import dispositions, lots, now, wafers
from waferscreen.store.wafers import wafers_of_lots
from waferscreen_model.errors import InputError

MAX_SELECTED_DIES = 1000
_PAST_TENSE = {"release": "released", "scrap": "scrapped", "hold": "held"}


class _Decision(StrictRecord):
    action: Action
    comment: Annotated[Comment, Field(min_length=1)]


class DispositionRequest(_Decision):
    sequence: int | None = Field(
        default=None, description="The wafer's `sequence` as you saw it. Needed to release what has been scrapped."
    )
    revision: int | None = Field(default=None, description="The revision you judged. Refused if there is a later one.")


class LotRequest(_Decision):
    sequence: int | None = Field(
        default=None, description="The lot's `sequence` as you saw it. Refused if a wafer has changed since."
    )


class SelectedDie(StrictRecord):
    wafer_id: Int32
    die_row: Int32
    sequence: int | None = Field(default=None, description="Its wafer's, as you saw it.")


class SelectionRequest(_Decision):
    dies: list[SelectedDie] = Field(min_length=1, max_length=MAX_SELECTED_DIES)


@dataclass(frozen=True, eq=False)
class _Order:
    """The rows of one locked wafer to act on. None is the wafer itself."""

    state: WaferState
    rows: Sequence[int | None]


def dispose(
    service: Service, caller: Caller, wafer_id: int, row: int | None, request: DispositionRequest
) -> Disposition:
    """`row` is the die's, or None for the whole wafer. The same request twice acts once."""

    def choose(connection: Connection) -> list[_Order]:
        state = lock_wafer(connection, caller, "decide", wafer_id)
        if not _repeated(state, caller, row, request):
            _check_is_current(state, row, request)
            _check(state, row, request)
        return [_Order(state, [row])]

    return _carry_out(service, caller, request, choose)[0]


def dispose_of_lot(service: Service, caller: Caller, lot_id: int, request: LotRequest) -> list[Disposition]:
    """Until the lot is released, a hold or a scrap also holds the wafers that arrive later."""

    def choose(connection: Connection) -> list[_Order]:
        lock_lot(connection, find_lot(connection, caller, "decide", lot_id).id)
        lot = find_lot(connection, caller, "decide", lot_id)
        states = [load_state(connection, wafer_record(row)) for row in wafers_of_lots(connection, [lot_id])]
        changed = (state for state in states if request.sequence and state.record.sequence > request.sequence)
        if unseen := [state.record.wf_key for state in changed if not _repeated(state, caller, None, request)]:
            raise ConflictError(f"Wafer {unseen[0]} has changed since you looked at the lot; look again.")
        hold = LotHold(**dict(request), created_by=caller.name, created_at=now()).model_dump(mode="json")
        orders = [_Order(state, [None]) for state in states if _reaches(request.action, state)]
        update_rows(connection, lots, {"hold": None if request.action == "release" else hold}, id=lot_id)
        audit.record(connection, caller, f"lot.{request.action}", lot.product, lot_id=lot_id, comment=request.comment)
        return orders

    return _carry_out(service, caller, request, choose)


def dispose_of_dies(service: Service, caller: Caller, request: SelectionRequest) -> list[Disposition]:
    """All of them or none. A hold is of their wafers, since an ink map cannot leave one die open."""
    by_wafer: dict[int, list[SelectedDie]] = defaultdict(list)
    for die in request.dies:
        by_wafer[die.wafer_id].append(die)

    def choose(connection: Connection) -> list[_Order]:
        records = [find_wafer(connection, caller, "decide", wafer_id) for wafer_id in by_wafer]
        lock_lot_names(connection, [record.lot_key for record in records])
        states = (load_state(connection, find_wafer(connection, caller, "decide", one)) for one in by_wafer)
        return [_selected(state, caller, by_wafer[state.record.id], request) for state in states]

    return _carry_out(service, caller, request, choose)


def _reaches(action: Action, state: WaferState) -> bool:
    """Whether an action on many wafers applies to this one. A scrap is undone only wafer by wafer."""
    return state.own_shipping.status == "hold" if action == "release" else state.record.status != "scrapped"


def _selected(state: WaferState, caller: Caller, dies: Sequence[SelectedDie], request: _Decision) -> _Order:
    """Leaves out the dies that a release would not change, and the wafers that are scrapped already."""
    for die in dies:
        state.check_row(die.die_row)
    if request.action == "hold":
        return _Order(state, [None] if _reaches("hold", state) else [])
    wanted = {die.die_row: die for die in dies if request.action == "scrap" or not state.shipping.cleared[die.die_row]}
    for row, die in wanted.items():
        single = DispositionRequest(action=request.action, comment=request.comment, sequence=die.sequence)
        try:
            if not _repeated(state, caller, row, single):
                _check_is_current(state, row, single)
                _check(state, row, single)
        except ConflictError as error:
            place = f"Die {state.die_name(row)} of wafer {state.record.wf_key}, lot {state.record.lot_key}"
            raise ConflictError(f"{place}: {error} Nothing was changed.") from None
    return _Order(state, list(wanted))


def _carry_out(
    service: Service, caller: Caller, request: _Decision, choose: Callable[[Connection], list[_Order]]
) -> list[Disposition]:
    """`choose` locks and checks, in the transaction that then writes."""
    made, written = [], []
    with service.database.writing() as connection:
        for order in choose(connection):
            state = order.state
            repeated = {row: last for row in order.rows if (last := _repeated(state, caller, row, request))}
            new = [_insert(connection, caller, state, row, request) for row in order.rows if row not in repeated]
            made += [*repeated.values(), *new]
            if new:
                written.append(Written(state.record.product, state.record.id, _apply(connection, state, new)))
        written = pass_on(service, caller, connection, written)
    count(service, written)
    return made


def _insert(
    connection: Connection, caller: Caller, state: WaferState, row: int | None, asked: _Decision
) -> Disposition:
    wafer = state.record
    values = {"wafer_id": wafer.id, "die_row": row, "revision": wafer.revision, "sequence": wafer.sequence}
    facts = {"action": asked.action, "comment": asked.comment, **values}
    made_id = insert_row(connection, dispositions, **facts, created_by=caller.name)
    audit.record(connection, caller, f"{'wafer' if row is None else 'die'}.{asked.action}", wafer.product, **facts)
    return Disposition.of(find_row(connection, dispositions, id=made_id))


def _apply(connection: Connection, before: WaferState, new: Sequence[Disposition]) -> int:
    """Returns how many dies on the issued map have turned bad."""
    wafer_id, after = before.record.id, replace(before, dispositions=[*before.dispositions, *new]).shipping
    update_rows(connection, wafers, {"status": after.status, "shipped": int(after.ships.sum())}, id=wafer_id)
    update_ships(connection, wafer_id, before.shipping.ships, after.ships)
    return count_turned_bad(connection, wafer_id, before.shipping.ships, after.ships)


def list_dispositions(service: Service, caller: Caller, wafer_id: int) -> list[Disposition]:
    """Oldest first, the wafer's and its dies'."""
    with service.database.reading() as connection:
        wafer = find_wafer(connection, caller, "read results", wafer_id)
        return load_dispositions(connection, wafer_id, wafer.revision)


def _repeated(state: WaferState, caller: Caller, row: int | None, request: _Decision) -> Disposition | None:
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
    return f"{made.created_by} has {_PAST_TENSE[made.action]} {subject}: {made.comment!r}."


def _check(state: WaferState, row: int | None, request: DispositionRequest) -> None:
    if row is not None:
        state.check_row(row)
    if request.action == "hold" and row is not None:
        raise InputError("An ink map cannot leave one die open. Scrap the die, or hold its wafer.")
    if request.action == "hold" and state.shipping.status == "scrapped":
        raise ConflictError("The wafer is scrapped, so there is nothing to hold.")
    if request.action != "release":
        return
    if state.shipping.status == "withdrawn" or (row is not None and decided(state.revision.results, WITHDRAWN)[row]):
        raise ConflictError("Its tests were withdrawn, so there is nothing to release.")
    own = state.own_shipping
    if row is None and own.status != state.shipping.status:
        raise ConflictError("The wafer is held only at an earlier insertion; release it there.")
    if row is not None and own.cleared[row] and not state.shipping.cleared[row]:
        raise ConflictError(f"The die was rejected at {state.table['rejected_at'][row]}; release it there.")
    if row is None and state.shipping.status not in ("hold", "scrapped"):
        raise ConflictError("The wafer is neither held nor scrapped, so there is nothing to release.")
    if row is not None and decided(state.revision.results, "fail")[row]:
        raise ConflictError("The tester failed this die, and a tester fail never ships.")
    if row is not None and state.shipping.cleared[row]:
        raise ConflictError("The die is already cleared to ship, so there is nothing to release.")
