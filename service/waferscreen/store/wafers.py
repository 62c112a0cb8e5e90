"""Queries of wafers. A wafer's row comes with the summary of its current revision."""

from collections.abc import Sequence

import sqlalchemy as sa

from waferscreen.store.database import Connection, Query, Row
from waferscreen.store.paging import Paging, RowPage, descending_page
from waferscreen.store.rows import Scope, in_scope, named
from waferscreen.store.tables import current_revisions, issued_maps, models, pieces, recipes, revisions, wafers


def wafer_row(connection: Connection, wafer_id: int) -> Row | None:
    return connection.execute(_select_wafers(wafers.c.id == wafer_id)).first()


def wafer_page(connection: Connection, scope: Scope, paging: Paging, **equal: str | None) -> RowPage:
    names = named(wafers, equal.pop("lot_key", None), equal.pop("wf_key", None))
    wanted = (wafers.c[name] == value for name, value in equal.items() if value is not None)
    query = _select_wafers(in_scope(wafers.c.product, scope), *names, *wanted)
    return descending_page(connection, query, [wafers.c.scored_at, wafers.c.id], paging)


def changed_wafers(connection: Connection, scope: Scope, after: int, limit: int) -> Sequence[Row]:
    query = _select_wafers(in_scope(wafers.c.product, scope), wafers.c.sequence > after)
    return connection.execute(query.order_by(wafers.c.sequence).limit(limit)).all()


def wafers_of_lots(connection: Connection, lot_ids: Sequence[int]) -> Sequence[Row]:
    """Shorter names first, which puts wafer 2 before wafer 10."""
    order = (sa.func.length(wafers.c.wf_key), wafers.c.wf_key, wafers.c.id)
    return connection.execute(_select_wafers(wafers.c.lot_id.in_(lot_ids)).order_by(*order)).all()


def wafers_of_submission(connection: Connection, submission_id: str) -> Sequence[Row]:
    query = _select_wafers(pieces.c.submission_id == submission_id).join(pieces, pieces.c.wafer_id == wafers.c.id)
    return connection.execute(query.order_by(pieces.c.position)).all()


def revision_rows(connection: Connection, wafer_id: int) -> Sequence[Row]:
    """Oldest first, without their results."""
    last_piece = (pieces.c.wafer_id == revisions.c.wafer_id) & (pieces.c.number == revisions.c.piece_count)
    query = (
        sa.select(
            *(column for column in revisions.c if column is not revisions.c.results),
            models.c.version.label("model_version"),
            recipes.c.version.label("recipe_version"),
            pieces.c.submission_id,
        )
        .select_from(
            revisions.join(models).join(recipes, recipes.c.id == revisions.c.recipe_id).join(pieces, last_piece)
        )
        .where(revisions.c.wafer_id == wafer_id)
    )
    return connection.execute(query.order_by(revisions.c.number)).all()


def issued_map_rows(connection: Connection, wafer_id: int) -> Sequence[Row]:
    """Oldest first, without their content."""
    query = sa.select(*(column for column in issued_maps.c if column.name not in ("content", "good")))
    return connection.execute(query.filter_by(wafer_id=wafer_id).order_by(issued_maps.c.id)).all()


def _select_wafers(*conditions: sa.ColumnElement[bool]) -> Query:
    columns = (wafers, *revisions.c["summary", "setup", "located"], recipes.c.version.label("recipe_version"))
    return sa.select(*columns).select_from(current_revisions.join(recipes)).where(*conditions)
