"""Brings the database to the current schema."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from waferscreen.errors import ConflictError
from waferscreen.store.database import Database
from waferscreen.store.standing import update_standing
from waferscreen.store.tables import wafers

_MIGRATION_LOCK = int.from_bytes(b"waferscr")


def migrations_folder() -> Path:
    """Inside the package when installed from a wheel; at the top of the checkout otherwise."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "migrations"
    return packaged if packaged.is_dir() else package.parents[1] / "migrations"


def migrate(database: Database) -> None:
    """One transaction under a lock, so replicas that start together take turns and the later ones find it done."""
    with database.writing() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise ConflictError(f"The database's schema is from a later version of waferscreen ({error}).") from None
        # Only today's code can work this out, so it is not left to the migration that added the column.
        update_standing(connection, connection.scalars(sa.select(wafers.c.id).filter_by(standing=None)).all())
