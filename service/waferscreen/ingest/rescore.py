"""New revisions from the stored measurements: with today's model and recipe, or on closing a lot."""

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.ingest.commit import Task, commit, draft_all
from waferscreen.ingest.reply import WaferReceipt, wafer_receipt
from waferscreen.results.lots import find_lot
from waferscreen.results.wafers import Cause, find_wafer, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.screen import zpat_positions
from waferscreen.store.changes import lock_lot
from waferscreen.store.database import Connection
from waferscreen.store.history import WaferKey, load_revision
from waferscreen.store.products import current_method, find_recipe
from waferscreen.store.rows import find_rows, update_rows
from waferscreen.store.tables import lots, now, wafers


def rescore_wafer(service: Service, caller: Caller, wafer_id: int) -> WaferReceipt:
    with service.database.reading() as connection:
        product = find_wafer(connection, caller, "decide", wafer_id).product
    return _revise(service, caller, product, "rescore", id=wafer_id)[0]


def rescore_lot(service: Service, caller: Caller, lot_id: int) -> list[WaferReceipt]:
    with service.database.reading() as connection:
        product = find_lot(connection, caller, "decide", lot_id).product
    return _revise(service, caller, product, "rescore", lot_id=lot_id)


def close_lot(service: Service, caller: Caller, lot_id: int) -> list[WaferReceipt]:
    """Apply Z-PAT. The positions are fixed first, so that a wafer arriving meanwhile or later gets them too.

    The lot counts as closed only once its wafers are revised. Closing it again finds the positions anew.
    """
    with service.database.writing() as connection:
        product = find_lot(connection, caller, "decide", lot_id).product
        lock_lot(connection, lot_id)
        revisions = (load_revision(connection, wafer.id) for wafer in find_rows(connection, wafers, lot_id=lot_id))
        tables = (revision.results.take(revision.standing) for revision in revisions if revision.pieces)
        positions = zpat_positions(find_recipe(connection, product=product).recipe, tables)
        update_rows(connection, lots, {"zpat_positions": positions}, id=lot_id)
    receipts = _revise(service, caller, product, "lot closed", lot_id=lot_id)
    with service.database.writing() as connection:
        update_rows(connection, lots, {"closed_at": now(), "closed_by": caller.name}, id=lot_id)
    return receipts


def _revise(service: Service, caller: Caller, product: str, cause: Cause, **chosen: int) -> list[WaferReceipt]:
    """A wafer on which nothing would change gets no revision, so a retry is harmless."""
    with service.database.reading() as connection:
        method = current_method(connection, product)
        rows = find_rows(connection, wafers, **chosen)

    def begin(connection: Connection) -> bool:
        action = "wafer.rescore" if cause == "rescore" else "lot.close"
        audit.record(connection, caller, action, product, wafer_ids=[row.id for row in rows])
        return True

    keys = (WaferKey(row.lot_key, row.wf_key, row.population) for row in rows)
    tasks = [Task(key, cause, method if cause == "rescore" else None) for key in keys]
    with service.admission.work(0):
        commit(service, caller, product, draft_all(service, product, tasks), begin)
    with service.database.reading() as connection:
        states = (load_state(connection, find_wafer(connection, caller, "decide", row.id)) for row in rows)
        return [wafer_receipt(connection, state) for state in states]
