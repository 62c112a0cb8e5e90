"""What every change to a wafer shares: the lock before it, and the news of it afterwards."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import sqlalchemy as sa

from waferscreen.access.callers import Caller, Permission
from waferscreen.results.wafers import WaferState, find_wafer, load_state
from waferscreen.store.database import Row
from waferscreen.store.tables import installation, issued_maps, lots, now, wafers
from waferscreen_model.wafer import Mask

_log = logging.getLogger(__name__)


def lock_lots(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Sequence[Row]:
    """A lot's row guards all its wafers, the new ones too. Everyone locks in one order, so nobody deadlocks."""
    query = lots.select().where(*conditions).order_by(lots.c.product, lots.c.lot_key)
    return connection.execute(query.with_for_update()).all()


def lock_wafer(connection: sa.Connection, caller: Caller, permission: Permission, wafer_id: int) -> WaferState:
    lock_lots(connection, lots.c.id == find_wafer(connection, caller, permission, wafer_id).lot_id)
    return load_state(connection, find_wafer(connection, caller, permission, wafer_id))


def publish(connection: sa.Connection, wafer_ids: Collection[int]) -> None:
    """Put wafers on the change feed. Call it last: the counter stays locked until the commit, which keeps the order."""
    if not wafer_ids:
        return
    held = sa.exists().where(wafers.c.lot_id == lots.c.id, wafers.c.status == "hold")
    touched = lots.c.id.in_(sa.select(wafers.c.lot_id).where(wafers.c.id.in_(wafer_ids)))
    connection.execute(lots.update().where(touched).values(held=held, updated_at=now()))
    counter = installation.c.last_sequence
    last = connection.execute(
        installation.update().values({counter: counter + len(wafer_ids)}).returning(counter)
    ).scalar_one()
    numbered = enumerate(wafer_ids, last - len(wafer_ids) + 1)
    connection.execute(
        wafers.update().where(wafers.c.id == sa.bindparam("wafer_id")),
        [{"wafer_id": wafer_id, "sequence": sequence} for sequence, wafer_id in numbered],
    )


def count_turned_bad(connection: sa.Connection, wafer_id: int, before: Mask, after: Mask) -> int:
    """Dies that are good on the last map issued and that this change stops from shipping."""
    latest = sa.select(issued_maps.c.good).where(issued_maps.c.wafer_id == wafer_id).order_by(issued_maps.c.id.desc())
    packed = connection.scalar(latest.limit(1))
    if packed is None:
        return 0
    good = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(before)).astype(bool)
    if count := int((good & before & ~after[: len(before)]).sum()):
        _log.warning("Dies turned bad", extra={"fields": {"wafer_id": wafer_id, "dies": count}})
    return count
