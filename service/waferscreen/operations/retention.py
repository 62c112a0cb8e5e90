"""Deletes old lots, on request only. Models, recipes and the audit log are never deleted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.products.catalog import find_product
from waferscreen.results.publishing import lock_lots
from waferscreen.runtime.service import Service
from waferscreen.store import tables
from waferscreen.store.database import Row
from waferscreen.store.tables import failures, issued_maps, lots, pieces, submission_files, submissions, wafers

_OF_A_WAFER = (tables.die_tests, tables.dies, issued_maps, tables.dispositions, tables.revisions, pieces)


@dataclass(frozen=True)
class Retention:
    """A lot is kept if it changed or had a map issued since `before`, is held, or has a confirmed failure."""

    before: datetime
    product: str | None = None

    def expired(self, caller: Caller) -> sa.ColumnElement[bool]:
        its_wafers = sa.select(wafers.c.id).where(wafers.c.lot_id == lots.c.id)
        in_use = its_wafers.join(issued_maps).where(issued_maps.c.created_at >= self.before)
        kept = lots.c.held | its_wafers.join(failures).exists() | in_use.exists()
        return caller.scope(lots.c.product, self.product) & (lots.c.updated_at < self.before) & ~kept


def expired_lots(service: Service, caller: Caller, retention: Retention) -> Sequence[Row]:
    caller.require("administer", retention.product)
    with service.database.reading() as connection:
        if retention.product is not None:
            find_product(connection, retention.product)
        return connection.execute(lots.select().where(retention.expired(caller)).order_by(lots.c.id)).all()


def prune(service: Service, caller: Caller, retention: Retention) -> list[Row]:
    """One transaction for each lot, so that the service waits for none for long."""
    return [lot for lot in expired_lots(service, caller, retention) if _delete_lot(service, caller, lot, retention)]


def _delete_lot(service: Service, caller: Caller, lot: Row, retention: Retention) -> bool:
    its_wafers = sa.select(wafers.c.id).where(wafers.c.lot_id == lot.id)
    with service.database.writing() as connection:
        lock_lots(connection, lots.c.id == lot.id)
        if not connection.scalar(sa.select(lots.c.id).where(lots.c.id == lot.id, retention.expired(caller))):
            return False
        sources = set(connection.scalars(sa.select(pieces.c.submission_id).where(pieces.c.wafer_id.in_(its_wafers))))
        for table in _OF_A_WAFER:
            connection.execute(table.delete().where(table.c.wafer_id.in_(its_wafers)))
        connection.execute(wafers.delete().where(wafers.c.lot_id == lot.id))
        connection.execute(lots.delete().where(lots.c.id == lot.id))
        unused = _delete_submissions(connection, sources)
        audit.record(connection, caller, "lot.delete", lot.product, lot_key=lot.lot_key, files=sorted(unused))
        # Before the commit: after it, the same lot could be sent again and lose the file that it had just stored.
        for sha256 in unused:
            service.files.delete(sha256)
    return True


def _delete_submissions(connection: sa.Connection, ids: set[str]) -> set[str]:
    """Those that no other lot came in. Returns the files that nothing needs any more."""
    spent = ids - set(connection.scalars(sa.select(pieces.c.submission_id).where(pieces.c.submission_id.in_(ids))))
    deletion = submission_files.delete().where(submission_files.c.submission_id.in_(spent))
    files = set(connection.scalars(deletion.returning(submission_files.c.sha256)))
    connection.execute(submissions.delete().where(submissions.c.id.in_(spent)))
    for column in (submission_files.c.sha256, tables.models.c.sha256):
        files -= set(connection.scalars(sa.select(column).where(column.in_(files))))
    return files
