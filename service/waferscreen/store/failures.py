"""Queries of confirmed failures."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from waferscreen.store.database import Connection, Query, Row
from waferscreen.store.paging import Paging, RowPage, descending_page
from waferscreen.store.tables import dies, failures, wafers


def failure_page(connection: Connection, product: str, paging: Paging) -> RowPage:
    return descending_page(connection, _select_failures(wafers.c.product == product), [failures.c.id], paging)


def failures_of_die(connection: Connection, wafer_id: int, row: int) -> Sequence[Row]:
    query = _select_failures(failures.c.wafer_id == wafer_id, failures.c.die_row == row)
    return connection.execute(query.order_by(failures.c.id)).all()


def failed_dies(connection: Connection, **wafer: Any) -> Sequence[Row]:
    """Each failed die once, with its wafer's status, on the wafers whose columns have these values."""
    die = failures.c["wafer_id", "die_row"]
    query = sa.select(*die, wafers.c.status).distinct().join(wafers).filter_by(**wafer)
    return connection.execute(query.order_by(*die)).all()


def _select_failures(*conditions: sa.ColumnElement[bool]) -> Query:
    same_die = (dies.c.wafer_id == failures.c.wafer_id) & (dies.c.die_row == failures.c.die_row)
    return (
        sa.select(failures, *wafers.c["product", "lot_key", "wf_key"], *dies.c["die_x", "die_y", "part_id", "decision"])
        .select_from(failures.join(wafers).join(dies, same_die))
        .where(*conditions)
    )
