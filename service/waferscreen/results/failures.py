"""Confirmed failures, such as customer returns. They are evidence for training, and change no map."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError, NotFoundError
from waferscreen.readers.containers import Upload
from waferscreen.readers.options import UPLOAD_LIMITS
from waferscreen.readers.reading import estimate_bytes, read
from waferscreen.records import Comment, Page, Record, Signed, StrictRecord, Withdrawal, WithdrawalRequest
from waferscreen.results.wafers import find_wafer, load_state, lock_wafer
from waferscreen.runtime.service import Service
from waferscreen.store.changes import count_turned_bad
from waferscreen.store.database import Connection
from waferscreen.store.failures import failure_page, failures_of_die
from waferscreen.store.paging import Paging
from waferscreen.store.products import find_product, find_recipe
from waferscreen.store.rows import delete_rows, find_rows, insert_new, insert_row
from waferscreen.store.search import DieFilter, find_dies
from waferscreen.store.tables import failures, withdrawn_failures
from waferscreen_model.errors import InputError
from waferscreen_model.wafer import Wafer

MAX_FAILURES_PER_FILE = 10_000


class FailureReport(StrictRecord):
    source: Annotated[Comment, Field(min_length=1, max_length=100, examples=["burn-in"])] = "customer return"
    comment: Comment = ""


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


class WithdrawnFailure(Withdrawal):
    failure: Failure


class Recorded(Record):
    recorded: int
    already_known: int


def record_failure(service: Service, caller: Caller, wafer_id: int, row: int, report: FailureReport) -> Recorded:
    return _record(service, caller, {wafer_id: [row]}, report)


def record_failures(
    service: Service, caller: Caller, product: str, uploads: Sequence[Upload], report: FailureReport
) -> Recorded:
    """The files list dies by their id columns. If any row fits no stored die, or several, nothing is recorded."""
    caller.require("decide", product)
    with service.database.reading() as connection:
        find_product(connection, product)
        options = find_recipe(connection, product=product).recipe.read_options()
    options = replace(options, needs_tests=False, limits=replace(UPLOAD_LIMITS, dies=MAX_FAILURES_PER_FILE))
    rows: dict[int, list[int]] = {}
    with service.admission.work(estimate_bytes(uploads, options)), service.database.reading() as connection:
        for wafer in read(uploads, options):
            for wanted in _filters(product, wafer):
                die = _the_die(connection, wanted)
                rows.setdefault(die["wafer_id"], []).append(die["die_row"])
    return _record(service, caller, rows, report)


def withdraw_failure(
    service: Service, caller: Caller, wafer_id: int, row: int, failure_id: int, request: WithdrawalRequest
) -> WithdrawnFailure:
    """It leaves the lists and the training set, and stays on record with the withdrawal. Doing so twice acts once."""
    with service.database.writing() as connection:
        product = lock_wafer(connection, caller, "decide", wafer_id).record.product
        for found in (one for one in failures_of_die(connection, wafer_id, row) if one.id == failure_id):
            facts = {"wafer_id": wafer_id, "die_row": row, "comment": request.comment}
            failure = Failure.of(found).model_dump(mode="json")
            insert_row(connection, withdrawn_failures, **facts, failure=failure, created_by=caller.name)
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
    return Page(items=[Failure.of(row) for row in rows], next_cursor=cursor)


def _filters(product: str, listed: Wafer) -> Iterator[DieFilter]:
    for located, x, y, part_id in zip(listed.located, listed.die_x, listed.die_y, listed.part_id, strict=True):
        if located:
            yield DieFilter(product=product, lot_key=listed.lot_key, wf_key=listed.wf_key, die_x=int(x), die_y=int(y))
        elif part_id:
            yield DieFilter(
                product=product, lot_key=listed.lot_key or None, wf_key=listed.wf_key or None, part_id=part_id
            )
        else:
            raise InputError(f"{listed.name} lists a die with neither coordinates nor a part id.")


def _the_die(connection: Connection, wanted: DieFilter) -> dict[str, Any]:
    found = find_dies(connection, wanted, None, None, limit=2)
    if len(found) == 1:
        return found[0]
    named = ", ".join(f"{name} {value!r}" for name, value in wanted if value is not None)
    raise InputError(f"{'More than one' if found else 'No'} stored die has {named}. Nothing was recorded.")


def _record(service: Service, caller: Caller, rows: dict[int, list[int]], report: FailureReport) -> Recorded:
    """A die is recorded once for each source, so a file can be sent again."""
    recorded, escaped, product = 0, 0, ""
    with service.database.writing() as connection:
        for wafer_id in sorted(rows):
            state = load_state(connection, find_wafer(connection, caller, "decide", wafer_id))
            product, sound = state.record.product, state.shipping.ships
            for row in sorted(rows[wafer_id]):
                state.check_row(row)
                if row not in state.revision.standing:
                    raise ConflictError(f"The tests of the die in row {row} were withdrawn; send its file again first.")
                die = {"wafer_id": wafer_id, "die_row": row, "revision": state.revision.number, **dict(report)}
                if insert_new(connection, failures, **die, created_by=caller.name):
                    audit.record(connection, caller, "die.failure", product, **die)
                    recorded, sound[row] = recorded + 1, False
            escaped += count_turned_bad(connection, wafer_id, state.shipping.ships, sound)
    service.metrics.turned_bad(product, escaped)
    return Recorded(recorded=recorded, already_known=sum(map(len, rows.values())) - recorded)
