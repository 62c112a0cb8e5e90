"""Copies a whole database to a SQLite file, and back."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from waferscreen.errors import UnavailableError
from waferscreen.store import tables
from waferscreen.store.database import Connection, Database
from waferscreen.store.migrate import migrate
from waferscreen_model.errors import InputError

_ROWS_AT_ONCE = 1000


@contextmanager
def embedded(folder: Path) -> Iterator[Database]:
    """The SQLite database in `folder`, migrated to the current schema. Once closed, it is a single file."""
    database = Database(None, folder)
    try:
        migrate(database)
        yield database
    finally:
        database.engine.dispose()


@contextmanager
def opened_snapshot(scratch: Path, snapshot: Path) -> Iterator[Database]:
    database, is_sound = Database(None, scratch), False
    with suppress(sa.exc.DatabaseError, UnavailableError), database.reading() as connection:
        is_whole = connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
        is_sound = is_whole and connection.scalar(sa.select(tables.products.c.name).limit(1)) is not None
    database.engine.dispose()
    if not is_sound:
        raise InputError(f"{snapshot} is damaged, or is not a backup; name an earlier snapshot.")
    with embedded(scratch) as migrated:
        yield migrated


def contents(database: Database) -> tuple[int, Sequence[str]]:
    """How many wafers there are, and the files that they and the models need."""
    files = sa.union(sa.select(tables.submission_files.c.sha256), sa.select(tables.models.c.sha256))
    with database.reading() as connection:
        return connection.execute(sa.func.count(tables.wafers.c.id)).scalar_one(), connection.scalars(files).all()


def copy_tables(source: Connection, target: Connection) -> None:
    """Replaces whatever `target` holds, such as a new installation's secret and first key."""
    for table in tables.metadata.sorted_tables:
        target.execute(table.delete())
        for rows in source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)).mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in rows])


def advance_counters(connection: Connection) -> None:
    """The change feed goes on from the clock, so that a reader who is ahead of the backup still gets every change."""
    connection.execute(tables.installation.update().values(last_sequence=time.time_ns() // 1_000_000))
    if connection.dialect.name != "postgresql":
        return
    for table in tables.metadata.sorted_tables:
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))
