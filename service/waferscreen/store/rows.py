"""Reads and writes one table by the values of its columns. Every other query has a function of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from waferscreen.store.database import Connection, Query, Row
from waferscreen_model.names import name_key

Scope = Sequence[str] | None
"""The products that a query may cover. None is all of them."""


def in_scope(column: sa.ColumnElement[str], scope: Scope) -> sa.ColumnElement[bool]:
    return sa.true() if scope is None else column.in_(scope)


def named(table: sa.Table, lot_key: str | None = None, wf_key: str | None = None) -> list[sa.ColumnElement[bool]]:
    """The conditions for a lot or wafer of these names, however they are spelled. None is any name."""
    names = {"lot_match": lot_key, "wf_match": wf_key}
    return [table.c[column] == name_key(name) for column, name in names.items() if name is not None]


def find_rows(connection: Connection, table: sa.Table, /, **equal: Any) -> Sequence[Row]:
    """In the order of the primary key, which for an id is oldest first."""
    return connection.execute(table.select().filter_by(**equal).order_by(*table.primary_key)).all()


def find_row(connection: Connection, table: sa.Table, /, **equal: Any) -> Row | None:
    return connection.execute(table.select().filter_by(**equal).limit(1)).first()


def count_rows(connection: Connection, query: Query) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()


def delete_rows(connection: Connection, table: sa.Table, /, **equal: Any) -> int:
    return connection.execute(table.delete().filter_by(**equal)).rowcount


def update_rows(connection: Connection, table: sa.Table, values: Mapping[str, Any], /, **equal: Any) -> int:
    return connection.execute(table.update().filter_by(**equal).values(values)).rowcount


def insert_row(connection: Connection, table: sa.Table, /, **values: Any) -> Any:
    """Returns the row's id, or the first column of its key."""
    return connection.scalar(table.insert().returning(*table.primary_key), values)


def insert_new(connection: Connection, table: sa.Table, /, **values: Any) -> bool:
    """Insert unless a unique key is taken, waiting for a concurrent insert to settle. True if the row is ours."""
    insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
    statement = insert.values(values).on_conflict_do_nothing().returning(*table.primary_key)
    return connection.execute(statement).first() is not None
