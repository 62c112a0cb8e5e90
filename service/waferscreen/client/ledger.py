"""What a client remembers between runs. Losing it costs only time, since the service stores a repeated file once."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import msgspec

from waferscreen.client.connection import Changes, FeedEntry
from waferscreen_model.errors import WaferscreenError

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, size_bytes INTEGER NOT NULL, modified_ns INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS followed (wafer_id INTEGER PRIMARY KEY, written BLOB);
    CREATE TABLE IF NOT EXISTS wafers (id INTEGER PRIMARY KEY, state BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS feed (one INTEGER PRIMARY KEY, after INTEGER NOT NULL);
"""
_STALE = "SELECT state FROM followed JOIN wafers ON id = wafer_id WHERE state IS NOT written"
_LOCK_WAIT_SECONDS = 900


@dataclass(frozen=True)
class Stamp:
    """Tells one version of a file from the next."""

    size_bytes: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)

    @property
    def age_seconds(self) -> float:
        return time.time() - self.modified_ns / 1e9


@dataclass(frozen=True)
class Ledger:
    _database: sqlite3.Connection

    def stamps(self) -> dict[Path, Stamp]:
        """The version of each file that the service has taken."""
        return {
            Path(os.fsdecode(path)): Stamp(*stamp) for path, *stamp in self._database.execute("SELECT * FROM files")
        }

    def note_sent(self, path: Path, stamp: Stamp, wafer_ids: Iterable[int]) -> None:
        with self.locked():
            self._database.executemany("REPLACE INTO followed VALUES (?, NULL)", [(each,) for each in wafer_ids])
            self._database.execute("REPLACE INTO files VALUES (?, ?, ?)", (os.fsencode(path), *astuple(stamp)))

    @property
    def after(self) -> int:
        """How far the service's changes have been read."""
        return int(self._database.execute("SELECT coalesce(max(after), 0) FROM feed").fetchone()[0])

    def note_changes(self, changes: Changes) -> None:
        """Wafers that are not followed are kept too: sending one again later is a repeat, and brings no change."""
        states = [(state.id, msgspec.json.encode(state)) for state in changes.items]
        self._database.executemany("REPLACE INTO wafers VALUES (?, ?)", states)
        self._database.execute("REPLACE INTO feed VALUES (1, ?)", (changes.next_after,))

    def stale_wafers(self) -> list[FeedEntry]:
        return [msgspec.json.decode(state, type=FeedEntry) for (state,) in self._database.execute(_STALE)]

    def note_written(self, state: FeedEntry) -> None:
        query = "UPDATE followed SET written = ? WHERE wafer_id = ?"
        self._database.execute(query, (msgspec.json.encode(state), state.id))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out other clients of the same outbox. Each note is true once made, so even a failure commits."""
        self._database.execute("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            self._database.commit()


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as database:
            database.executescript(_SCHEMA)
            yield Ledger(database)
    except sqlite3.Error as error:
        raise WaferscreenError(f"Cannot use {path} ({error}); if it is damaged, delete it and start again.") from error
