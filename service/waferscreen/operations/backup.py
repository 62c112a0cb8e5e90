"""Backups that can be taken while the service runs, and restored to either database and either file store.

A backup folder holds a SQLite snapshot for each run, and one `files/` that they share.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError, UnavailableError
from waferscreen.runtime.service import Service
from waferscreen.store import tables
from waferscreen.store.database import Database
from waferscreen.store.files import DiskFiles, Files, flush_to_disk
from waferscreen.store.migrate import migrate
from waferscreen_model.errors import InputError

_SNAPSHOTS = "waferscreen-*.sqlite"
_ROWS_AT_ONCE = 1000
_DATABASE = "waferscreen.sqlite"


@dataclass(frozen=True)
class Copied:
    snapshot: Path
    wafers: int
    files: int
    """Those that were there already do not count."""
    damaged: Sequence[str]
    """Files that the source lacks, or that fail their checksum. One bad file does not keep the rest from safety."""


def back_up(service: Service, caller: Caller, folder: Path) -> Copied:
    """A file is stored before the row that names it, so every file of the snapshot is there to be copied."""
    caller.require("administer")
    with service.database.reading() as connection:
        if not _has_products(connection):
            raise ConflictError("The database is empty; check WAFERSCREEN_DATABASE_URL and WAFERSCREEN_DATA_DIR.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    snapshot, kept = folder / _SNAPSHOTS.replace("*", f"{tables.now():%Y%m%dT%H%M%S.%fZ}"), DiskFiles(folder / "files")
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as name:
        scratch = Path(name)
        with _embedded(scratch) as copy:
            with service.database.reading() as source, copy.writing() as target:
                _copy_tables(source, target)
            wafers, needed = _contents(copy)
        lacking = [sha256 for sha256 in needed if not kept.path(sha256).exists()]
        damaged = _copy_files(service.files, kept, lacking, scratch)
        flush_to_disk(scratch / _DATABASE)
        (scratch / _DATABASE).replace(snapshot)
    flush_to_disk(folder)
    return Copied(snapshot, wafers, len(lacking) - len(damaged), damaged)


def restore(service: Service, caller: Caller, backup: Path) -> Copied:
    """Files first, then all rows in one transaction: a restore that is cut short can simply be run again."""
    caller.require("administer")
    snapshot = _snapshot(backup)
    with service.database.reading() as connection:
        _check_unused(connection)
    with tempfile.TemporaryDirectory(dir=service.settings.data_dir, prefix=".restore-") as name:
        scratch = Path(name)
        shutil.copyfile(snapshot, scratch / _DATABASE)
        with _opened_snapshot(scratch, snapshot) as copy:
            wafers, needed = _contents(copy)
            damaged = _copy_files(DiskFiles(snapshot.parent / "files"), service.files, needed, scratch)
            with copy.reading() as source, service.database.writing() as target:
                _check_unused(target)
                _copy_tables(source, target)
                _advance_counters(target)
                audit.record(target, caller, "backup.restore", None, snapshot=snapshot.name)
    return Copied(snapshot, wafers, len(needed) - len(damaged), damaged)


def repair_files(service: Service, caller: Caller, backup: Path) -> Copied:
    """Check every file that the live database names, and put back those that are missing or damaged."""
    caller.require("administer")
    snapshot, (wafers, needed) = _snapshot(backup), _contents(service.database)
    bad = [sha256 for sha256 in needed if not _is_sound(service.files, sha256)]
    with tempfile.TemporaryDirectory(dir=service.settings.data_dir, prefix=".restore-") as scratch:
        damaged = _copy_files(DiskFiles(snapshot.parent / "files"), service.files, bad, Path(scratch))
    return Copied(snapshot, wafers, len(bad) - len(damaged), damaged)


def _snapshot(backup: Path) -> Path:
    found = backup if backup.is_file() else max(backup.glob(_SNAPSHOTS), default=None)
    if found is None:
        raise InputError(f"{backup} holds no backup: there is no {_SNAPSHOTS} in it.")
    return found


@contextmanager
def _embedded(folder: Path) -> Iterator[Database]:
    """At the current schema, however old the file is. Closing it folds its log into the one file."""
    database = Database(None, folder)
    try:
        migrate(database)
        yield database
    finally:
        database.engine.dispose()


@contextmanager
def _opened_snapshot(scratch: Path, snapshot: Path) -> Iterator[Database]:
    database, is_sound = Database(None, scratch), False
    with suppress(sa.exc.DatabaseError, UnavailableError), database.reading() as connection:
        is_sound = connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok" and _has_products(connection)
    database.engine.dispose()
    if not is_sound:
        raise InputError(f"{snapshot} is damaged, or is not a backup; name an earlier snapshot.")
    with _embedded(scratch) as migrated:
        yield migrated


def _has_products(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(tables.products.c.name).limit(1)) is not None


def _check_unused(connection: sa.Connection) -> None:
    if _has_products(connection):
        raise ConflictError("The database already has products. Restore to a new one, or repair with --files-only.")


def _contents(database: Database) -> tuple[int, Sequence[str]]:
    """How many wafers there are, and the files that they and the models need."""
    files = sa.union(sa.select(tables.submission_files.c.sha256), sa.select(tables.models.c.sha256))
    with database.reading() as connection:
        return connection.execute(sa.func.count(tables.wafers.c.id)).scalar_one(), connection.scalars(files).all()


def _copy_tables(source: sa.Connection, target: sa.Connection) -> None:
    """What a new installation holds, its secret and its first key, gives way."""
    for table in tables.metadata.sorted_tables:
        target.execute(table.delete())
        for rows in source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)).mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in rows])


def _advance_counters(connection: sa.Connection) -> None:
    """The change feed goes on from the clock, so that a reader who is ahead of the backup still gets every change."""
    connection.execute(tables.installation.update().values(last_sequence=time.time_ns() // 1_000_000))
    if connection.dialect.name != "postgresql":
        return
    for table in tables.metadata.sorted_tables:
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))


def _copy_files(source: Files, target: Files, sha256s: Sequence[str], scratch: Path) -> list[str]:
    """By way of a copy, since a hard link would share any damage. Returns the files that `source` cannot give."""
    damaged = []
    for sha256 in sha256s:
        try:
            with source.fetch(sha256) as path:
                copy = shutil.copyfile(path, scratch / sha256)
        except UnavailableError:
            damaged.append(sha256)
        else:
            target.put(copy, sha256)
            copy.unlink()
    return damaged


def _is_sound(files: Files, sha256: str) -> bool:
    with suppress(UnavailableError), files.fetch(sha256):
        return True
    return False
