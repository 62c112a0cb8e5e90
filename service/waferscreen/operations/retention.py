"""Deletes old lots, on request only. Models, recipes and the audit log are never deleted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.runtime.service import Service
from waferscreen.store.changes import lock_lot
from waferscreen.store.database import Connection, Row
from waferscreen.store.deletion import delete_lot, lock_files, lots_unused_since, unused_files
from waferscreen.store.links import lots_with_links
from waferscreen.store.products import find_product
from waferscreen.store.rows import Scope


@dataclass(frozen=True)
class Retention:
    """A lot is kept if it changed or had a map issued since `before`, is held, or has a confirmed failure.

    It is also kept as long as a later insertion of it is, whose results rest on its own.
    """

    before: datetime
    product: str | None = None


def expired_lots(service: Service, caller: Caller, retention: Retention) -> Sequence[Row]:
    scope = caller.scope("administer", retention.product)
    with service.database.reading() as connection:
        if retention.product is not None:
            find_product(connection, retention.product)
        return _expired(connection, scope, retention.before)


def prune(service: Service, caller: Caller, retention: Retention) -> list[Row]:
    """One transaction for each lot, so that the service waits for none for long."""
    return [lot for lot in expired_lots(service, caller, retention) if _delete_lot(service, caller, lot, retention)]


def _expired(connection: Connection, scope: Scope, before: datetime, **equal: str) -> list[Row]:
    unused = {lot.id: lot for lot in lots_unused_since(connection, scope, before, **equal)}
    needed = {lot.lot_match for lot in lots_with_links(connection, **equal) if lot.id not in unused}
    return [lot for lot in unused.values() if lot.lot_match not in needed]


def _delete_lot(service: Service, caller: Caller, lot: Row, retention: Retention) -> bool:
    scope = caller.scope("administer", retention.product)
    with service.database.writing() as connection:
        lock_lot(connection, lot.id)
        if lot not in _expired(connection, scope, retention.before, lot_match=lot.lot_match):
            return False
        unused = delete_lot(connection, lot.id)
        audit.record(connection, caller, "lot.delete", lot.product, lot_key=lot.lot_key, files=sorted(unused))
    # Only after the commit, so that no row is left without its file. The same file may have been sent again since.
    with service.database.writing() as connection:
        lock_files(connection, to_delete=True)
        for sha256 in unused_files(connection, unused):
            service.files.delete(sha256)
    return True
