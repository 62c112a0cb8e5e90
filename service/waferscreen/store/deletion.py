"""Finds and deletes the rows of old lots."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from waferscreen.store import tables
from waferscreen.store.database import Connection, Row
from waferscreen.store.rows import Scope, in_scope
from waferscreen.store.tables import failures, issued_maps, lots, pieces, submission_files, submissions, wafers

_OF_A_WAFER = (
    tables.die_tests,
    tables.dies,
    issued_maps,
    tables.dispositions,
    tables.withdrawn_failures,
    tables.result_tables,
    tables.revisions,
    pieces,
)
_FILE_LOCK = int.from_bytes(b"ws-files")


def lots_unused_since(connection: Connection, scope: Scope, time: datetime, **equal: str) -> Sequence[Row]:
    its_wafers = sa.select(wafers.c.id).where(wafers.c.lot_id == lots.c.id)
    in_use = its_wafers.join(issued_maps).where(issued_maps.c.created_at >= time)
    kept = lots.c.held | its_wafers.join(failures).exists() | in_use.exists()
    query = lots.select().filter_by(**equal).where(in_scope(lots.c.product, scope), lots.c.updated_at < time, ~kept)
    return connection.execute(query.order_by(lots.c.id)).all()


def delete_lot(connection: Connection, lot_id: int) -> set[str]:
    """Returns the files that nothing needs any more."""
    its_wafers = sa.select(wafers.c.id).where(wafers.c.lot_id == lot_id)
    sources = set(connection.scalars(sa.select(pieces.c.submission_id).where(pieces.c.wafer_id.in_(its_wafers))))
    for table in _OF_A_WAFER:
        connection.execute(table.delete().where(table.c.wafer_id.in_(its_wafers)))
    connection.execute(wafers.delete().where(wafers.c.lot_id == lot_id))
    connection.execute(lots.delete().where(lots.c.id == lot_id))
    return _delete_submissions(connection, sources)


def unused_files(connection: Connection, files: set[str]) -> set[str]:
    for column in (submission_files.c.sha256, tables.models.c.sha256):
        files = files - set(connection.scalars(sa.select(column).where(column.in_(files))))
    return files


def lock_files(connection: Connection, to_delete: bool) -> None:
    """Keeps the deletion of files apart from transactions that come to need one. SQLite has only one writer anyway."""
    if connection.dialect.name == "postgresql":
        lock = sa.func.pg_advisory_xact_lock if to_delete else sa.func.pg_advisory_xact_lock_shared
        connection.execute(sa.select(lock(_FILE_LOCK)))


def _delete_submissions(connection: Connection, ids: set[str]) -> set[str]:
    """Those that no other lot came in."""
    spent = ids - set(connection.scalars(sa.select(pieces.c.submission_id).where(pieces.c.submission_id.in_(ids))))
    deletion = submission_files.delete().where(submission_files.c.submission_id.in_(spent))
    files = set(connection.scalars(deletion.returning(submission_files.c.sha256)))
    connection.execute(tables.withdrawals.delete().where(tables.withdrawals.c.submission_id.in_(spent)))
    connection.execute(submissions.delete().where(submissions.c.id.in_(spent)))
    return unused_files(connection, files)
