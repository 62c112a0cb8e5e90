"""Queries of the audit log."""

from waferscreen.store.database import Connection
from waferscreen.store.paging import Paging, RowPage, descending_page
from waferscreen.store.rows import Scope, in_scope
from waferscreen.store.tables import audit_log


def audit_page(connection: Connection, scope: Scope, is_admin: bool, paging: Paging) -> RowPage:
    """Newest first. Only an admin sees the entries that are about no product, such as a new key."""
    query = audit_log.select().where(in_scope(audit_log.c.product, scope))
    query = query if is_admin else query.where(audit_log.c.product.is_not(None))
    return descending_page(connection, query, [audit_log.c.id], paging)
