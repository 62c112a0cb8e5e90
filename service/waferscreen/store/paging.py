"""Cursors: a row's place in an order, as opaque text."""

import base64
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from types import GenericAlias
from typing import Annotated, Any, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import to_json

from waferscreen.records import Page
from waferscreen.store.database import Connection, Query, Row
from waferscreen.store.search import Int32
from waferscreen.store.tables import UtcTime
from waferscreen_model.errors import InputError

_Item = TypeVar("_Item")

RowPage = tuple[Sequence[Row], str | None]
"""Some rows, and the cursor of the next ones."""
_CURSOR_TYPES = {sa.Integer: Int32, sa.Boolean: bool, UtcTime: datetime}


class Paging(BaseModel):
    limit: Annotated[int, Field(ge=1, le=10_000)] = 100
    cursor: str | None = None

    def place(self, shape: Any) -> Any:
        if not self.cursor:
            return None
        try:
            return TypeAdapter(shape).validate_json(base64.urlsafe_b64decode(self.cursor + "=="))
        except ValueError:
            raise InputError("The cursor is not one that this route gave; start again without it.") from None


def every_item(page_at: Callable[[Paging], Page[_Item]]) -> Iterator[_Item]:
    cursor: str | None = ""
    while cursor is not None:
        page = page_at(Paging(limit=500, cursor=cursor))
        yield from page.items
        cursor = page.next_cursor


def cursor_at(place: Sequence[Any]) -> str:
    return base64.urlsafe_b64encode(to_json(place)).decode().rstrip("=")


def descending_page(connection: Connection, query: Query, order: Sequence[sa.Column[Any]], paging: Paging) -> RowPage:
    if place := paging.place(GenericAlias(tuple, tuple(_CURSOR_TYPES[type(column.type)] for column in order))):
        query = query.where(sa.tuple_(*order) < place)
    rows = connection.execute(query.order_by(*map(sa.desc, order)).limit(paging.limit + 1)).all()
    if len(rows) <= paging.limit:
        return rows, None
    return rows[:-1], cursor_at([rows[-2]._mapping[column] for column in order])
