"""What every change to a wafer shares: a lock on its lot before it, and an entry in the change feed after it."""

import logging
import zlib
from collections.abc import Collection

import sqlalchemy as sa

from waferscreen.store.database import Connection
from waferscreen.store.rows import insert_new
from waferscreen.store.standing import good_dies, last_map, update_standing
from waferscreen.store.tables import installation, lots, now, wafers
from waferscreen_model.names import name_key
from waferscreen_model.wafer import Mask

_log = logging.getLogger(__name__)

_LOT_LOCK_SPACE = int.from_bytes(b"lots")
_LOT_LOCKS = 1024  # Names share them, since Postgres has room for only a few thousand locks.


def lock_lot(connection: Connection, lot_id: int) -> None:
    lock_lot_names(connection, connection.scalars(sa.select(lots.c.lot_key).where(lots.c.id == lot_id)).all())


def lock_lots(connection: Connection, product: str, lot_keys: Collection[str]) -> dict[str, int]:
    """Add the lots that are new, and return the ids of all."""
    lock_lot_names(connection, lot_keys)
    for lot_key in sorted(lot_keys):
        insert_new(connection, lots, product=product, lot_key=lot_key, lot_match=name_key(lot_key))
    query = lots.select().where(lots.c.product == product, lots.c.lot_match.in_(set(map(name_key, lot_keys))))
    rows = connection.execute(query.order_by(*lots.c["lot_match", "namesake"])).all()
    ids = {lot.lot_match: lot.id for lot in reversed(rows)}
    return {lot_key: ids[name_key(lot_key)] for lot_key in lot_keys}


def lock_lot_names(connection: Connection, lot_keys: Collection[str]) -> None:
    """A lot's name guards its wafers at every insertion, the new ones too. SQLite has only one writer anyway.

    Everyone locks in one order, so nobody deadlocks.
    """
    if connection.dialect.name == "postgresql":
        for lock in sorted({zlib.crc32(name_key(name).encode()) % _LOT_LOCKS for name in lot_keys}):
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOT_LOCK_SPACE, lock)))


def publish(connection: Connection, wafer_ids: Collection[int]) -> None:
    """Put wafers on the change feed. Call it last: the counter stays locked until the commit, which keeps the order."""
    if not wafer_ids:
        return
    update_standing(connection, wafer_ids)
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


def count_turned_bad(connection: Connection, wafer_id: int, before: Mask, after: Mask) -> int:
    """Dies that are good on the last map issued and that this change stops from shipping."""
    if (issued := last_map(connection, wafer_id)) is None:
        return 0
    good = good_dies(issued, len(before))
    if count := int((good & before & ~after[: len(before)]).sum()):
        _log.warning("Dies turned bad", extra={"fields": {"wafer_id": wafer_id, "dies": count}})
    return count
