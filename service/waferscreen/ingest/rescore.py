"""New revisions from the stored measurements: with today's model and recipe, or on closing a lot."""

from collections.abc import Sequence

import sqlalchemy as sa

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.ingest.commit import Task, commit, draft_all
from waferscreen.ingest.reply import WaferReceipt, wafer_receipt
from waferscreen.products.catalog import current_method, current_recipe
from waferscreen.results.lots import find_lot
from waferscreen.results.publishing import lock_lots
from waferscreen.results.wafers import Cause, find_wafer, load_state
from waferscreen.runtime.service import Service
from waferscreen.screening.screen import zpat_positions
from waferscreen.store.database import Row
from waferscreen.store.history import load_revision
from waferscreen.store.tables import lots, now, wafers


def rescore_wafer(service: Service, caller: Caller, wafer_id: int) -> WaferReceipt:
    with service.database.reading() as connection:
        product = find_wafer(connection, caller, "decide", wafer_id).product
    return _revise(service, caller, product, "rescore", wafers.c.id == wafer_id)[0]


def rescore_lot(service: Service, caller: Caller, lot_id: int) -> list[WaferReceipt]:
    with service.database.reading() as connection:
        product = find_lot(connection, caller, "decide", lot_id).product
    return _revise(service, caller, product, "rescore", wafers.c.lot_id == lot_id)


def close_lot(service: Service, caller: Caller, lot_id: int) -> list[WaferReceipt]:
    """Apply Z-PAT. The positions are fixed first, so that a wafer arriving meanwhile or later gets them too.

    The lot counts as closed only once its wafers are revised. Closing it again finds the positions anew.
    """
    with service.database.writing() as connection:
        product = find_lot(connection, caller, "decide", lot_id).product
        lock_lots(connection, lots.c.id == lot_id)
        members = connection.scalars(sa.select(wafers.c.id).where(wafers.c.lot_id == lot_id)).all()
        tables = (load_revision(connection, wafer_id).results for wafer_id in members)
        positions = zpat_positions(current_recipe(connection, product).recipe, tables)
        connection.execute(lots.update().where(lots.c.id == lot_id).values(zpat_positions=positions))
    receipts = _revise(service, caller, product, "lot closed", wafers.c.lot_id == lot_id)
    with service.database.writing() as connection:
        connection.execute(lots.update().where(lots.c.id == lot_id).values(closed_at=now(), closed_by=caller.name))
    return receipts


def _revise(
    service: Service, caller: Caller, product: str, cause: Cause, chosen: sa.ColumnElement[bool]
) -> list[WaferReceipt]:
    """A wafer on which nothing would change gets no revision, so a retry is harmless."""
    with service.database.reading() as connection:
        method = current_method(connection, product)
        rows: Sequence[Row] = connection.execute(wafers.select().where(chosen).order_by(wafers.c.id)).all()

    def begin(connection: sa.Connection) -> bool:
        action = "wafer.rescore" if cause == "rescore" else "lot.close"
        audit.record(connection, caller, action, product, wafer_ids=[row.id for row in rows])
        return True

    tasks = [Task(row.lot_key, row.wf_key, row.population, cause, method) for row in rows]
    with service.admission.work(0):
        commit(service, caller, product, draft_all(service, product, tasks), begin)
    with service.database.reading() as connection:
        states = (load_state(connection, find_wafer(connection, caller, "decide", row.id)) for row in rows)
        return [wafer_receipt(connection, state) for state in states]
