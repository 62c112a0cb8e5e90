"""Connections and transactions that behave alike on Postgres and SQLite."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy as sa

from waferscreen.errors import UnavailableError
from waferscreen_model.errors import InputError

_log = logging.getLogger(__name__)

Connection: TypeAlias = sa.Connection
Row: TypeAlias = sa.Row[*tuple[Any, ...]]
Query: TypeAlias = sa.Select[*tuple[Any, ...]]

_DRIVERS = {"postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg", "sqlite": "sqlite"}
_POSTGRES_OPTIONS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "10",
    "application_name": "waferscreen",
}


class Database:
    def __init__(self, url: str | None, data_dir: Path) -> None:
        parsed = _parse(url) if url else sa.URL.create("sqlite", database=str(data_dir / "waferscreen.sqlite"))
        self.engine = _sqlite_engine(parsed) if parsed.drivername == "sqlite" else _postgres_engine(parsed)

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """One consistent snapshot."""
        if self.engine.dialect.name == "sqlite":
            return self._transaction(sqlite_begin="BEGIN")
        return self._transaction(isolation_level="REPEATABLE READ")

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """Committed, durably, when the block ends. On SQLite this takes the one write lock at once."""
        return self._transaction(sqlite_begin="BEGIN IMMEDIATE")

    def ping(self) -> None:
        with self.reading() as connection:
            connection.execute(sa.select(1))

    @contextmanager
    def _transaction(self, **options: Any) -> Iterator[sa.Connection]:
        driver = self.engine.dialect.loaded_dbapi
        try:
            with self.engine.connect() as connection, connection.execution_options(**options).begin():
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            # Class 54 is "program limit exceeded": a name too long for an index, which no retry will mend.
            if isinstance(cause, driver.DataError) or str(getattr(cause, "sqlstate", "")).startswith("54"):
                raise InputError(
                    "A name or number is too long, or holds a NUL character, and cannot be stored."
                ) from None
            if not _is_outage(cause, driver):
                raise
            _log.error("Database unavailable: %s", str(cause).partition("\n")[0])
            raise UnavailableError("The database is unavailable or its disk is full; try again.") from None


def _is_outage(error: BaseException, driver: Any) -> bool:
    read_only_after_failover = getattr(error, "sqlstate", None) == "25006"
    outages = (driver.OperationalError, driver.InterfaceError, sa.exc.TimeoutError)
    return read_only_after_failover or isinstance(error, outages)


def _parse(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
        return parsed.set(drivername=_DRIVERS[parsed.get_backend_name()])
    except (sa.exc.ArgumentError, KeyError, ValueError):
        raise InputError("WAFERSCREEN_DATABASE_URL must be postgresql://USER@HOST/NAME or sqlite:///PATH.") from None


def _postgres_engine(url: sa.URL) -> sa.Engine:
    return sa.create_engine(
        url.set(query={**_POSTGRES_OPTIONS, **url.query}),
        pool_size=8,
        max_overflow=16,
        pool_pre_ping=True,
        hide_parameters=True,
        # A prepared statement's generic plan cannot tell a rare filter value from a common one.
        connect_args={"prepare_threshold": None},
    )


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url, pool_size=8, max_overflow=40, hide_parameters=True, connect_args={"timeout": 60, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql(connection.get_execution_options().get("sqlite_begin", "BEGIN"))

    return engine
