"""Lots: the search, and what their wafers add up to."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

from waferscreen.access.callers import Caller, Permission
from waferscreen.errors import NotFoundError
from waferscreen.records import Page, Record, Signed
from waferscreen.results.wafers import WaferRecord, wafer_record
from waferscreen.runtime.service import Service
from waferscreen.screening.shipping import Action
from waferscreen.screening.summary import SiteSummary
from waferscreen.store.database import Connection, Row
from waferscreen.store.lots import LotFilter, lot_count, lot_page, pareto_rows, stacked_rows
from waferscreen.store.paging import Paging
from waferscreen.store.rows import find_row, find_rows
from waferscreen.store.tables import COUNTS, lots, wafers
from waferscreen.store.wafers import wafers_of_lots

_PARETO_TESTS = 30
_SITE_COUNTS = ("dies", "failed", "scored", "screened")


class LotHold(Signed):
    action: Action
    comment: str


class WaferWarning(Record):
    wafer_id: int
    wf_key: str
    message: str


class LotRecord(Record):
    id: int
    product: str
    lot_key: str
    updated_at: datetime
    closed_at: datetime | None
    closed_by: str | None
    hold: LotHold | None
    """An engineer's hold or scrap of the lot. Wafers that arrive while it stands are held."""
    sequence: int
    """The highest of its wafers'."""
    received_at: datetime | None
    """When its first wafer arrived."""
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
    outcomes: dict[str, int]
    """Every die once, after holds and dispositions."""
    warnings: list[WaferWarning]


class TestCount(Record):
    test: str
    leads: int
    """Screened dies whose most deviant test it is."""
    appears: int
    """Screened dies that have it among their top tests."""


class LotDetail(LotRecord):
    wafers: list[WaferRecord]
    pareto: list[TestCount]
    sites: list[SiteSummary]


def list_lots(service: Service, caller: Caller, wanted: LotFilter, paging: Paging) -> Page[LotRecord]:
    """Those with a held wafer first, then the most recently changed."""
    with service.database.reading() as connection:
        rows, cursor = lot_page(connection, caller.scope("read results", wanted.product), wanted, paging)
        members = _wafers_of(connection, [row.id for row in rows])
    return Page(items=[LotRecord.of(row, **_totals(members[row.id])) for row in rows], next_cursor=cursor)


def count_lots(service: Service, caller: Caller, wanted: LotFilter) -> int:
    with service.database.reading() as connection:
        return lot_count(connection, caller.scope("read results", wanted.product), wanted)


def get_lot(service: Service, caller: Caller, lot_id: int) -> LotDetail:
    with service.database.reading() as connection:
        row = find_lot(connection, caller, "read results", lot_id)
        members = _wafers_of(connection, [lot_id])[lot_id]
        pareto = list(map(TestCount.of, pareto_rows(connection, [wafer.id for wafer in members], _PARETO_TESTS)))
    return LotDetail.of(row, **_totals(members), wafers=members, pareto=pareto, sites=_sites(members))


def stacked_map(service: Service, caller: Caller, lot_id: int) -> pa.Table:
    """For each position, how many of the lot's wafers have a die there, and how many lost it."""
    with service.database.reading() as connection:
        find_lot(connection, caller, "read results", lot_id)
        rows = stacked_rows(connection, [wafer.id for wafer in find_rows(connection, wafers, lot_id=lot_id)])
    names = ("die_x", "die_y", "dies", "screened", "failed", "unscored")
    return pa.table({name: pa.array([row[index] for row in rows], pa.int32()) for index, name in enumerate(names)})


def find_lot(connection: Connection, caller: Caller, permission: Permission, lot_id: int) -> Row:
    caller.require(permission)
    row = find_row(connection, lots, id=lot_id)
    if row is None or not caller.covers(row.product):
        raise NotFoundError(f"There is no lot with id {lot_id}.")
    return row


def _wafers_of(connection: Connection, lot_ids: Sequence[int]) -> dict[int, list[WaferRecord]]:
    members: dict[int, list[WaferRecord]] = {lot_id: [] for lot_id in lot_ids}
    for row in wafers_of_lots(connection, lot_ids):
        members[row.lot_id].append(wafer_record(row))
    return members


def _totals(members: Sequence[WaferRecord]) -> dict[str, Any]:
    return {
        **{name: sum(getattr(wafer.summary, name) for wafer in members) for name in COUNTS},
        "wafer_count": len(members),
        "held_wafers": sum(wafer.status == "hold" for wafer in members),
        "shipped": sum(wafer.shipped for wafer in members),
        "loss": sum((Counter(wafer.summary.loss) for wafer in members), Counter[str]()),
        "outcomes": sum((Counter(wafer.outcomes) for wafer in members), Counter[str]()),
        "sequence": max((wafer.sequence for wafer in members), default=0),
        "received_at": min((wafer.received_at for wafer in members), default=None),
        "warnings": [
            WaferWarning(wafer_id=wafer.id, wf_key=wafer.wf_key, message=message)
            for wafer in members
            for message in wafer.warnings
        ],
    }


def _sites(members: Sequence[WaferRecord]) -> list[SiteSummary]:
    totals: dict[int, Counter[str]] = {}
    for wafer in members:
        for site in wafer.summary.sites:
            totals.setdefault(site.site, Counter()).update({name: getattr(site, name) for name in _SITE_COUNTS})
    return [SiteSummary(site=site, **counts) for site, counts in sorted(totals.items())]
