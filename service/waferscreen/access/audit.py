"""The log of every change, written in the transaction that makes it."""

from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from waferscreen.access.callers import Caller
from waferscreen.records import Page, Signed
from waferscreen.runtime.logs import REQUEST_ID
from waferscreen.runtime.service import Service
from waferscreen.store.paging import Paging, descending_page
from waferscreen.store.search import Int32
from waferscreen.store.tables import audit_log

ID_PLACE = TypeAdapter(tuple[Int32])


class AuditEntry(Signed):
    id: int
    action: str
    product: str | None
    detail: dict[str, Any]
    request_id: str | None


def record(connection: sa.Connection, caller: Caller, action: str, product: str | None, /, **detail: Any) -> None:
    entry = {"action": action, "product": product, "detail": detail, "request_id": REQUEST_ID.get()}
    connection.execute(audit_log.insert(), entry | {"created_by": caller.name})


def list_entries(service: Service, caller: Caller, product: str | None, paging: Paging) -> Page[AuditEntry]:
    caller.require("decide", product)
    query = audit_log.select().where(caller.scope(audit_log.c.product, product))
    if not caller.may("administer"):
        query = query.where(audit_log.c.product.is_not(None))
    with service.database.reading() as connection:
        rows, cursor = descending_page(connection, query, [audit_log.c.id], ID_PLACE, paging)
    return Page(items=[AuditEntry.of(row) for row in rows], next_cursor=cursor)
