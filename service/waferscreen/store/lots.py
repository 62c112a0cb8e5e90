"""Queries of lots, and of what their wafers add up to."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from waferscreen.errors import NotFoundError
from waferscreen.store.database import Connection, Query, Row
from waferscreen.store.paging import Paging, RowPage, descending_page
from waferscreen.store.rows import Scope, count_rows, in_scope, named
from waferscreen.store.search import Time, arrived
from waferscreen.store.tables import current_revisions, die_tests, dies, lots, models, revisions, wafers
from waferscreen_model.names import name_key


class LotFilter(BaseModel):
    product: str | None = None
    lot_key: str | None = None
    search: str | None = Field(default=None, description="Part of the lot's or the product's name, in any case.")
    held: bool | None = None
    since: Time | None = Field(default=None, description="One of its wafers arrived at or after.")
    until: Time | None = None


@dataclass(frozen=True)
class LotChoice:
    """Always whole lots. A lot's time is when its first wafer arrived."""

    product: str
    lot_keys: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    last: int | None = None


def lot_page(connection: Connection, scope: Scope, wanted: LotFilter, paging: Paging) -> RowPage:
    return descending_page(connection, _select_lots(scope, wanted), [lots.c.held, lots.c.updated_at, lots.c.id], paging)


def lot_count(connection: Connection, scope: Scope, wanted: LotFilter) -> int:
    return count_rows(connection, _select_lots(scope, wanted))


def _select_lots(scope: Scope, wanted: LotFilter) -> Query:
    equal = wanted.model_dump(include={"held"}, exclude_none=True)
    query = lots.select().filter_by(**equal).where(in_scope(lots.c.product, scope), *named(lots, wanted.lot_key))
    if wanted.search:
        as_typed = (name.icontains(wanted.search, autoescape=True) for name in lots.c["lot_key", "product"])
        query = query.where(sa.or_(*as_typed, lots.c.lot_match.contains(name_key(wanted.search), autoescape=True)))
    if period := arrived(wanted.since, wanted.until):
        query = query.where(sa.exists().where(wafers.c.lot_id == lots.c.id, *period))
    return query


def stacked_rows(connection: Connection, wafer_ids: Sequence[int]) -> Sequence[Row]:
    """For each position: its x and y, and how many dies there are in all, screened, failed and unscored."""
    lost = (sa.func.count().filter(dies.c.decision == decision) for decision in ("screen", "fail", "unscored"))
    position = (dies.c.die_x, dies.c.die_y)
    query = sa.select(*position, sa.func.count(), *lost).where(*(axis.is_not(None) for axis in position))
    return connection.execute(query.where(dies.c.wafer_id.in_(wafer_ids)).group_by(*position).order_by(*position)).all()


def pareto_rows(connection: Connection, wafer_ids: Sequence[int], limit: int) -> Sequence[Row]:
    leads, appears = sa.func.count().filter(die_tests.c.rank == 1).label("leads"), sa.func.count().label("appears")
    test = die_tests.c.test
    query = sa.select(test, leads, appears).where(die_tests.c.wafer_id.in_(wafer_ids)).group_by(test)
    return connection.execute(query.order_by(leads.desc(), appears.desc(), test).limit(limit)).all()


def screens_led_by(connection: Connection, wafer_ids: Sequence[int], tests: Collection[str]) -> Sequence[Row]:
    """The screened dies whose worst test is one of these."""
    same_die = (die_tests.c.wafer_id == dies.c.wafer_id) & (die_tests.c.die_row == dies.c.die_row)
    query = sa.select(*dies.c["wafer_id", "die_x", "die_y", "site"], die_tests.c.test).join(die_tests, same_die)
    wanted = (die_tests.c.wafer_id.in_(wafer_ids), die_tests.c.rank == 1, die_tests.c.test.in_(tests))
    return connection.execute(query.where(*wanted).order_by(*dies.primary_key)).all()


def yield_rows(connection: Connection, product: str, limit: int) -> Sequence[Row]:
    """How many dies were scored and how many the model screened, by lot and model, newest first."""
    scored = revisions.c.passed + revisions.c.screened
    group = (wafers.c.lot_id, lots.c.lot_key, models.c.version.label("model_version"), revisions.c.target_yield)
    received_at = sa.func.min(wafers.c.received_at).label("received_at")
    screened = sa.func.sum(revisions.c.summary["screen_rate"].as_float() * scored).label("screened")
    query = (
        sa.select(*group, received_at, screened, sa.func.sum(scored).label("scored"))
        .select_from(current_revisions.join(models).join(lots, lots.c.id == wafers.c.lot_id))
        .where(wafers.c.product == product, scored > 0)
        .group_by(*group)
    )
    return connection.execute(query.order_by(received_at.desc()).limit(limit)).all()


def chosen_lots(
    connection: Connection, choice: LotChoice, wanted: Callable[[Row], bool] = lambda _: True
) -> list[list[int]]:
    """The ids of each lot's `wanted` wafers, oldest lot first. A lot with none does not count."""
    query = sa.select(*wafers.c["id", "lot_match", "received_at", "status"])
    query = query.where(wafers.c.product == choice.product).order_by(wafers.c.received_at, wafers.c.id)
    if choice.lot_keys:
        query = query.where(wafers.c.lot_match.in_(list(map(name_key, choice.lot_keys))))
    lots: dict[str, tuple[datetime, list[int]]] = {}
    for wafer in connection.execute(query):
        _, members = lots.setdefault(wafer.lot_match, (wafer.received_at, []))
        members.extend([wafer.id] if wanted(wafer) else [])
    if unknown := [lot_key for lot_key in choice.lot_keys if name_key(lot_key) not in lots]:
        raise NotFoundError(f"Product {choice.product} has no lot {', '.join(unknown)}.")
    found = [members for first, members in lots.values() if members and _in_period(choice, first)]
    return found[-choice.last :] if choice.last else found


def _in_period(choice: LotChoice, time: datetime) -> bool:
    return (choice.since is None or choice.since <= time) and (choice.until is None or time < choice.until)
