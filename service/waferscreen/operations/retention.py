"""Deletes old lots, on request only. Models, recipes and the audit log are never deleted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.runtime.service import Service
from waferscreen.store.changes import lock_lot
from waferscreen.store.database import Row
from waferscreen.store.deletion import delete_lot, lock_files, lots_unused_since, unused_files
from waferscreen.store.products import find_product


@dataclass(frozen=True)
class Retention:
    """A lot is kept if it changed or had a map issued since `before`, is held, or has a confirmed failure."""

    before: datetime
    product: str | None = None


def expired_lots(service: Service, caller: Caller, retention: Retention) -> Sequence[Row]:
    scope = caller.scope("administer", retention.product)
    with service.database.reading() as connection:
        if retention.product is not None:
            find_product(connection, retention.product)
        return lots_unused_since(connection, scope, retention.before)


def prune(service: Service, caller: Caller, retention: Retention) -> list[Row]:
    """One transaction for each lot, so that the service waits for none for long."""
    return [lot for lot in expired_lots(service, caller, retention) if _delete_lot(service, caller, lot, retention)]


def _delete_lot(service: Service, caller: Caller, lot: Row, retention: Retention) -> bool:
    with service.database.writing() as connection:
        lock_lot(connection, lot.id)
        if not lots_unused_since(connection, None, retention.before, id=lot.id):
            return False
        unused = delete_lot(connection, lot.id)
        audit.record(connection, caller, "lot.delete", lot.product, lot_key=lot.lot_key, files=sorted(unused))
    # Only after the commit, so that no row is left without its file. The same file may have been sent again since.
    with service.database.writing() as connection:
        lock_files(connection, to_delete=True)
        for sha256 in unused_files(connection, unused):
            service.files.delete(sha256)
    return True
