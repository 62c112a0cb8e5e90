"""Backups that can be taken while the service runs, and restored to either database and either file store.

A backup folder holds a SQLite snapshot for each run, and one `files/` that they share.
"""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from waferscreen.access import audit
from waferscreen.access.callers import Caller
from waferscreen.errors import ConflictError, DamagedError, UnavailableError
from waferscreen.runtime.service import Service
from waferscreen.store import tables
from waferscreen.store.database import Connection
from waferscreen.store.files import DiskFiles, Files, flush_to_disk
from waferscreen.store.rows import find_row
from waferscreen.store.snapshots import advance_counters, contents, copy_tables, embedded, opened_snapshot
from waferscreen_model.errors import InputError

_SNAPSHOTS = "waferscreen-*.sqlite"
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
        if not find_row(connection, tables.products):
            raise ConflictError("The database is empty; check WAFERSCREEN_DATABASE_URL and WAFERSCREEN_DATA_DIR.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    snapshot, kept = folder / _SNAPSHOTS.replace("*", f"{tables.now():%Y%m%dT%H%M%S.%fZ}"), DiskFiles(folder / "files")
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as name:
        scratch = Path(name)
        with embedded(scratch) as copy:
            with service.database.reading() as source, copy.writing() as target:
                copy_tables(source, target)
            wafers, needed = contents(copy)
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
        with opened_snapshot(scratch, snapshot) as copy:
            wafers, needed = contents(copy)
            damaged = _copy_files(DiskFiles(snapshot.parent / "files"), service.files, needed, scratch)
            with copy.reading() as source, service.database.writing() as target:
                _check_unused(target)
                copy_tables(source, target)
                advance_counters(target)
                audit.record(target, caller, "backup.restore", None, snapshot=snapshot.name)
    return Copied(snapshot, wafers, len(needed) - len(damaged), damaged)


def repair_files(service: Service, caller: Caller, backup: Path) -> Copied:
    """Check every file that the live database names, and put back those that are missing or damaged."""
    caller.require("administer")
    snapshot, (wafers, needed) = _snapshot(backup), contents(service.database)
    bad = [sha256 for sha256 in needed if not _is_sound(service.files, sha256)]
    with tempfile.TemporaryDirectory(dir=service.settings.data_dir, prefix=".restore-") as scratch:
        damaged = _copy_files(DiskFiles(snapshot.parent / "files"), service.files, bad, Path(scratch))
    return Copied(snapshot, wafers, len(bad) - len(damaged), damaged)


def _snapshot(backup: Path) -> Path:
    found = backup if backup.is_file() else max(backup.glob(_SNAPSHOTS), default=None)
    if found is None:
        raise InputError(f"{backup} holds no backup: there is no {_SNAPSHOTS} in it.")
    return found


def _check_unused(connection: Connection) -> None:
    if find_row(connection, tables.products):
        raise ConflictError("The database already has products. Restore to a new one, or repair with --files-only.")


def _copy_files(source: Files, target: Files, sha256s: Sequence[str], scratch: Path) -> list[str]:
    """By way of a copy, since a hard link would share any damage. Returns the files that `source` cannot give."""
    damaged = []
    for sha256 in sha256s:
        try:
            with source.fetch(sha256) as path:
                copy = shutil.copyfile(path, scratch / sha256)
        except (DamagedError, UnavailableError):
            damaged.append(sha256)
        else:
            target.put(copy, sha256)
            copy.unlink()
    return damaged


def _is_sound(files: Files, sha256: str) -> bool:
    with suppress(DamagedError, UnavailableError), files.fetch(sha256):
        return True
    return False
