"""Queries of confirmed failures."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from waferscreen.store.database import Connection, Query, Row
from waferscreen.store.paging import Paging, RowPage, descending_page
from waferscreen.store.rows import count_rows
from waferscreen.store.search import part_id_among
from waferscreen.store.tables import dies, failure_notes, failures, wafers


def failure_page(connection: Connection, product: str, paging: Paging) -> RowPage:
    return descending_page(connection, _select_failures(wafers.c.product == product), [failures.c.id], paging)


def failure_count(connection: Connection, product: str) -> int:
    return count_rows(connection, _select_failures(wafers.c.product == product))


def notes_on(connection: Connection, failure_ids: Sequence[int]) -> Sequence[Row]:
    query = failure_notes.select().where(failure_notes.c.failure_id.in_(failure_ids))
    return connection.execute(query.order_by(failure_notes.c.id)).all()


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


def dies_named(
    connection: Connection,
    product: str,
    wafer_ids: Sequence[int] | None,
    position: tuple[int, int] | None,
    part_ids: Sequence[str] = (),
) -> Sequence[Row]:
    """The dies that fit all that is given, with their wafers' names."""
    query = sa.select(dies, *wafers.c["lot_key", "wf_key"]).join(wafers, wafers.c.id == dies.c.wafer_id)
    if wafer_ids is not None:
        query = query.where(dies.c.wafer_id.in_(wafer_ids))
    if position:
        query = query.where(dies.c.die_x == position[0], dies.c.die_y == position[1])
    if part_ids:
        query = query.where(part_id_among(part_ids))
    return connection.execute(query.where(dies.c.product == product)).all()
