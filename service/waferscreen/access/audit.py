"""The log of every change, written in the transaction that makes it."""

from typing import Any

from waferscreen.access.callers import Caller
from waferscreen.records import Page, Signed
from waferscreen.runtime.logs import REQUEST_ID
from waferscreen.runtime.service import Service
from waferscreen.store.audit import audit_page
from waferscreen.store.database import Connection
from waferscreen.store.paging import Paging
from waferscreen.store.rows import insert_row
from waferscreen.store.tables import audit_log


class AuditEntry(Signed):
    id: int
    action: str
    product: str | None
    detail: dict[str, Any]
    request_id: str | None


def record(connection: Connection, caller: Caller, action: str, product: str | None, /, **detail: Any) -> None:
    entry = {"action": action, "product": product, "detail": detail, "request_id": REQUEST_ID.get()}
    insert_row(connection, audit_log, **entry, created_by=caller.name)


def list_entries(service: Service, caller: Caller, product: str | None, paging: Paging) -> Page[AuditEntry]:
    scope = caller.scope("decide", product)
    with service.database.reading() as connection:
        rows, cursor = audit_page(connection, scope, caller.may("administer"), paging)
    return Page(items=[AuditEntry.of(row) for row in rows], next_cursor=cursor)
