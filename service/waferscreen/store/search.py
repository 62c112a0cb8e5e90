"""Pages through the dies' current results, newest first, at a cost that does not grow with the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from waferscreen.screening.recipe import RuleName
from waferscreen.store.database import Query, Row
from waferscreen.store.rows import Scope, count_rows, in_scope, named
from waferscreen.store.tables import DIE_ORDER, FLAGGED, current_revisions, die_tests, dies, models, wafers

_WAFERS_PER_STEP = 100
_DIES_PER_STEP = 500

Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Place = tuple[datetime, Int32, Int32]
"""A die's place in the order: its values of `tables.DIE_ORDER`."""


def _within_calendar(time: datetime) -> datetime:
    if not 1 < time.year < 9999:
        raise ValueError("the year is out of range")
    return time


Time = Annotated[datetime, AfterValidator(_within_calendar)]


class DieFilter(BaseModel):
    product: str | None = None
    lot_id: Int32 | None = None
    lot_key: str | None = None
    wf_key: str | None = None
    decision: Literal["pass", "screen", "fail", "unscored"] | None = None
    test: str | None = Field(default=None, description="Screened dies that have it among their top tests.")
    rule: RuleName | None = Field(default=None, description="Dies that it flags, binding or not.")
    die_x: Int32 | None = None
    die_y: Int32 | None = None
    part_id: str | None = None
    since: Time | None = Field(default=None, description="Its wafer arrived at or after. UTC by default.")
    until: Time | None = Field(default=None, description="Its wafer arrived before.")


def find_dies(
    connection: sa.Connection, wanted: DieFilter, products: tuple[str, ...] | None, after: Place | None, limit: int
) -> list[dict[str, Any]]:
    """Walks one ordered index, chosen here and joined to nothing: with stale statistics, a planner chooses badly."""
    # With 2 million dies on Postgres, a page takes 2 to 4 ms. One joined query takes 55 ms by lot, 89 ms by test and
    # 490 ms by product.
    search = _Search(connection, wanted, products, after, limit)
    flagged = wanted.decision not in (None, "pass")
    positioned = wanted.die_x is not None and wanted.die_y is not None
    if wanted.test is not None and wanted.decision not in (None, "screen"):
        return []
    if wanted.lot_id or wanted.lot_key is not None or (_of_wafer(wanted) and not search.wafers(None, 1)):
        found = search.by_wafer()
    elif wanted.test is not None and wanted.part_id is None:
        found = search.by_test()
    elif wanted.part_id is not None or (flagged and (positioned or wanted.wf_key is None)):
        found = search.by_die()
    else:
        found = search.by_wafer()
    return _with_wafers(connection, found)


def die_count(connection: sa.Connection, wanted: DieFilter, scope: Scope, most: int) -> int:
    """The count stops at `most`, so that its cost has a bound."""
    query = sa.select(dies.c.die_row).join(wafers, wafers.c.id == dies.c.wafer_id)
    query = query.where(in_scope(dies.c.product, scope), *_of_die(wanted), *_of_wafer(wanted))
    if wanted.decision not in (None, "pass"):
        query = query.where(FLAGGED)
    if wanted.test is not None:
        query = query.join(die_tests, _same_die()).where(die_tests.c.test == wanted.test)
    return count_rows(connection, query.limit(most))


@dataclass(frozen=True)
class _Search:
    connection: sa.Connection
    wanted: DieFilter
    products: tuple[str, ...] | None
    after: Place | None
    limit: int

    def by_die(self) -> Sequence[Row]:
        query = dies.select().where(*_of_die(self.wanted))
        if self.wanted.test is not None:
            query = query.where(_exists(die_tests, _same_die(), die_tests.c.test == self.wanted.test))
        return self._walk(dies, query.where(FLAGGED) if self.wanted.part_id is None else query)

    def by_test(self) -> Sequence[Row]:
        query = sa.select(*die_tests.c["wafer_id", "die_row"]).where(die_tests.c.test == self.wanted.test)
        if own := _of_die(self.wanted.model_copy(update={"decision": None})):
            query = query.where(_exists(dies, _same_die(), *own))
        keys = [tuple(key) for key in self._walk(die_tests, query)]
        found: dict[tuple[int, int], Row] = {}
        for start in range(0, len(keys), _DIES_PER_STEP):
            by_wafer = groupby(keys[start : start + _DIES_PER_STEP], lambda key: key[0])
            each = ((dies.c.wafer_id == one) & dies.c.die_row.in_([row for _, row in group]) for one, group in by_wafer)
            found |= {
                (die.wafer_id, die.die_row): die for die in self.connection.execute(dies.select().where(sa.or_(*each)))
            }
        return [found[key] for key in keys]

    def by_wafer(self) -> Sequence[Row]:
        found: list[Row] = []
        # Ids are whole numbers, so this takes in the cursor's own wafer.
        page = self.wafers(self.after and (self.after[0], min(self.after[1] + 1, 2**31 - 1)), _WAFERS_PER_STEP)
        while page:
            for wafer in page:
                found += self.connection.execute(self._within(wafer).limit(self.limit - len(found)))
                if len(found) == self.limit:
                    return found
            page = self.wafers(tuple(page[-1]), _WAFERS_PER_STEP) if len(page) == _WAFERS_PER_STEP else []
        return found

    def wafers(self, before: tuple[Any, ...] | None, limit: int) -> Sequence[Row]:
        order = wafers.c["scored_at", "id"]
        query = sa.select(*order).where(*self._common(wafers), *_of_wafer(self.wanted))
        if before:
            query = query.where(sa.tuple_(*order) < before)
        return self.connection.execute(query.order_by(*map(sa.desc, order)).limit(limit)).all()

    def _within(self, wafer: Row) -> Query:
        query = dies.select().where(dies.c.wafer_id == wafer.id, *_of_die(self.wanted))
        if self.wanted.test is not None:
            rows = sa.select(die_tests.c.die_row).filter_by(
                test=self.wanted.test, scored_at=wafer.scored_at, wafer_id=wafer.id
            )
            query = query.where(dies.c.die_row.in_(rows))
        if self.after and tuple(wafer) == self.after[:2]:
            query = query.where(dies.c.die_row < self.after[2])
        return query.order_by(dies.c.die_row.desc())

    def _walk(self, table: sa.Table, query: Query) -> Sequence[Row]:
        order = [table.c[name] for name in DIE_ORDER]
        query = query.where(*self._common(table)).order_by(*map(sa.desc, order)).limit(self.limit)
        if of_wafer := _of_wafer(self.wanted):
            query = query.where(_exists(wafers, wafers.c.id == table.c.wafer_id, *of_wafer))
        if self.wanted.until:  # The walk starts at the last of those wafers to be scored.
            last = sa.select(sa.func.max(wafers.c.scored_at)).where(*of_wafer)
            query = query.where(table.c.scored_at <= self.connection.scalar(last))
        if self.after:
            query = query.where(sa.tuple_(*order) < self.after)
        if self.connection.dialect.name == "postgresql":
            self.connection.exec_driver_sql("SET LOCAL enable_sort = off; SET LOCAL jit = off")
        return self.connection.execute(query).all()

    def _common(self, table: sa.Table) -> Iterator[sa.ColumnElement[bool]]:
        """Each table that can lead has the product and the time."""
        if self.wanted.product is not None:
            yield table.c.product == self.wanted.product
        if self.products is not None:
            yield table.c.product.in_(self.products)
        if self.wanted.since:  # No wafer is scored before it arrives.
            yield table.c.scored_at >= self.wanted.since


def _of_die(wanted: DieFilter) -> list[sa.ColumnElement[bool]]:
    equal = wanted.model_dump(include={"decision", "die_x", "die_y"}, exclude_none=True)
    found = [dies.c[name] == value for name, value in equal.items()]
    if wanted.part_id is not None:
        found.append(part_id_among([wanted.part_id]))
    if wanted.rule is not None:
        found.append(sa.cast(dies.c.rules, sa.Text).contains(f'"{wanted.rule}"', autoescape=True))
    return found


def _of_wafer(wanted: DieFilter) -> list[sa.ColumnElement[bool]]:
    of_lot = [] if wanted.lot_id is None else [wafers.c.lot_id == wanted.lot_id]
    return [*of_lot, *named(wafers, wanted.lot_key, wanted.wf_key), *arrived(wanted.since, wanted.until)]


def arrived(since: datetime | None, until: datetime | None) -> list[sa.ColumnElement[bool]]:
    """Conditions on a wafer's first arrival, which no rescore moves."""
    at = wafers.c.received_at
    return [*([at >= since] if since else []), *([at < until] if until else [])]


def part_id_among(ids: Sequence[str]) -> sa.ColumnElement[bool]:
    """In any case."""
    return dies.c.part_id.is_not(None) & sa.func.lower(dies.c.part_id).in_(list(map(sa.func.lower, ids)))


def _same_die() -> sa.ColumnElement[bool]:
    return (die_tests.c.wafer_id == dies.c.wafer_id) & (die_tests.c.die_row == dies.c.die_row)


def _exists(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """EXISTS, in a form that a planner cannot turn into a join."""
    return sa.select(sa.func.count()).select_from(table).where(*conditions).scalar_subquery() > 0


def _with_wafers(connection: sa.Connection, found: Sequence[Row]) -> list[dict[str, Any]]:
    rows = connection.execute(
        sa.select(
            wafers.c.id.label("wafer_id"),
            *wafers.c["lot_key", "wf_key", "revision", "sequence", "received_at"],
            wafers.c.status.label("wafer_status"),
            models.c.version.label("model_version"),
        )
        .select_from(current_revisions.join(models))
        .where(wafers.c.id.in_({die.wafer_id for die in found}))
    )
    by_id = {row.wafer_id: row._asdict() for row in rows}
    return [by_id[die.wafer_id] | die._asdict() for die in found]
