"""Lots: the search, and what their wafers add up to."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel, Field, TypeAdapter

from waferscreen.access.callers import Caller, Permission
from waferscreen.errors import NotFoundError
from waferscreen.records import Page, Record
from waferscreen.results.wafers import WaferRecord, select_wafers, wafer_record
from waferscreen.runtime.service import Service
from waferscreen.store.database import Row
from waferscreen.store.paging import Paging, descending_page
from waferscreen.store.search import Int32, Time
from waferscreen.store.tables import COUNTS, die_tests, dies, lots, wafers

_PLACE = TypeAdapter(tuple[bool, datetime, Int32])
_PARETO_TESTS = 30
_SITE_COUNTS = ("dies", "failed", "scored", "screened")


class LotFilter(BaseModel):
    product: str | None = None
    lot_key: str | None = None
    search: str | None = Field(default=None, description="Part of the lot's or the product's name, in any case.")
    held: bool | None = None
    since: Time | None = Field(default=None, description="Last changed at or after.")
    until: Time | None = None


class LotRecord(Record):
    id: int
    product: str
    lot_key: str
    updated_at: datetime
    closed_at: datetime | None
    closed_by: str | None
    wafer_count: int
    held_wafers: int
    dies: int
    passed: int
    screened: int
    failed: int
    unscored: int
    shipped: int
    loss: dict[str, int]
    """Dies lost, by cause, before holds and dispositions."""


class SiteLoss(Record):
    site: int
    dies: int
    failed: int
    scored: int
    screened: int


class TestCount(Record):
    test: str
    leads: int
    """Screened dies whose most deviant test it is."""
    appears: int
    """Screened dies that have it among their top tests."""


class LotDetail(LotRecord):
    wafers: list[WaferRecord]
    pareto: list[TestCount]
    sites: list[SiteLoss]


def list_lots(service: Service, caller: Caller, wanted: LotFilter, paging: Paging) -> Page[LotRecord]:
    """Those with a held wafer first, then the most recently changed."""
    caller.require("read results", wanted.product)
    query = lots.select().where(caller.scope(lots.c.product), *_conditions(wanted))
    with service.database.reading() as connection:
        rows, cursor = descending_page(connection, query, [lots.c.held, lots.c.updated_at, lots.c.id], _PLACE, paging)
        members = wafers_of(connection, [row.id for row in rows])
    return Page(items=[LotRecord.of(row, **_totals(members[row.id])) for row in rows], next_cursor=cursor)


def get_lot(service: Service, caller: Caller, lot_id: int) -> LotDetail:
    with service.database.reading() as connection:
        row = find_lot(connection, caller, "read results", lot_id)
        members = wafers_of(connection, [lot_id])[lot_id]
        pareto = _pareto(connection, [wafer.id for wafer in members])
    return LotDetail.of(row, **_totals(members), wafers=members, pareto=pareto, sites=_sites(members))


def stacked_map(service: Service, caller: Caller, lot_id: int) -> pa.Table:
    """For each position, how many of the lot's wafers have a die there, and how many lost it."""
    lost = {"screened": "screen", "failed": "fail", "unscored": "unscored"}
    counts = (sa.func.count().filter(dies.c.decision == decision) for decision in lost.values())
    position = (dies.c.die_x, dies.c.die_y)
    query = sa.select(*position, sa.func.count(), *counts).where(*(axis.is_not(None) for axis in position))
    with service.database.reading() as connection:
        find_lot(connection, caller, "read results", lot_id)
        members = connection.scalars(sa.select(wafers.c.id).where(wafers.c.lot_id == lot_id)).all()
        rows = connection.execute(
            query.where(dies.c.wafer_id.in_(members)).group_by(*position).order_by(*position)
        ).all()
    names = ("die_x", "die_y", "dies", *lost)
    return pa.table({name: pa.array([row[index] for row in rows], pa.int32()) for index, name in enumerate(names)})


def find_lot(connection: sa.Connection, caller: Caller, permission: Permission, lot_id: int) -> Row:
    caller.require(permission)
    row = connection.execute(lots.select().where(lots.c.id == lot_id, caller.scope(lots.c.product))).first()
    if row is None:
        raise NotFoundError(f"There is no lot with id {lot_id}.")
    return row


def wafers_of(connection: sa.Connection, lot_ids: Sequence[int]) -> dict[int, list[WaferRecord]]:
    """Shorter names first, which puts wafer 2 before wafer 10."""
    order = (sa.func.length(wafers.c.wf_key), wafers.c.wf_key, wafers.c.id)
    members: dict[int, list[WaferRecord]] = {lot_id: [] for lot_id in lot_ids}
    for row in connection.execute(select_wafers(wafers.c.lot_id.in_(lot_ids)).order_by(*order)):
        members[row.lot_id].append(wafer_record(row))
    return members


def _conditions(wanted: LotFilter) -> list[sa.ColumnElement[bool]]:
    equal = wanted.model_dump(include={"product", "lot_key", "held"}, exclude_none=True)
    conditions = [lots.c[name] == value for name, value in equal.items()]
    if wanted.search:
        conditions.append(
            sa.or_(*(name.icontains(wanted.search, autoescape=True) for name in lots.c["lot_key", "product"]))
        )
    if wanted.since:
        conditions.append(lots.c.updated_at >= wanted.since)
    if wanted.until:
        conditions.append(lots.c.updated_at < wanted.until)
    return conditions


def _totals(members: Sequence[WaferRecord]) -> dict[str, Any]:
    return {
        **{name: sum(getattr(wafer.summary, name) for wafer in members) for name in COUNTS},
        "wafer_count": len(members),
        "held_wafers": sum(wafer.status == "hold" for wafer in members),
        "shipped": sum(wafer.shipped for wafer in members),
        "loss": sum((Counter(wafer.summary.loss) for wafer in members), Counter[str]()),
    }


def _pareto(connection: sa.Connection, wafer_ids: Sequence[int]) -> list[TestCount]:
    leads, appears = sa.func.count().filter(die_tests.c.rank == 1).label("leads"), sa.func.count().label("appears")
    query = (
        sa.select(die_tests.c.test, leads, appears)
        .where(die_tests.c.wafer_id.in_(wafer_ids))
        .group_by(die_tests.c.test)
    )
    rows = connection.execute(query.order_by(leads.desc(), appears.desc(), die_tests.c.test).limit(_PARETO_TESTS))
    return [TestCount.of(row) for row in rows]


def _sites(members: Sequence[WaferRecord]) -> list[SiteLoss]:
    totals: dict[int, Counter[str]] = {}
    for wafer in members:
        for site in wafer.summary.sites:
            totals.setdefault(site.site, Counter()).update({name: getattr(site, name) for name in _SITE_COUNTS})
    return [SiteLoss(site=site, **counts) for site, counts in sorted(totals.items())]
