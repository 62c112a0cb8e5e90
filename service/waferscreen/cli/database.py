"""The commands that look after the database: `migrate`, `backup`, `restore` and `prune`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waferscreen.cli.history import moment
from waferscreen.cli.local import local_service
from waferscreen.errors import UnavailableError

if TYPE_CHECKING:
    from waferscreen.operations.backup import Copied

commands = typer.Typer()


@commands.command()
def migrate() -> None:
    """Bring the database to the current schema. Every command that opens it does so too."""
    with local_service():
        typer.echo("The schema is up to date.")


@commands.command()
def backup(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Add a snapshot of the database, and the files that are new, to a backup folder. The service may be running."""
    from waferscreen.operations.backup import back_up

    with local_service() as (service, caller):
        _report(back_up(service, caller, folder), "the file store")


@commands.command()
def restore(
    backup: Annotated[Path, typer.Argument(help="A backup folder, for its latest snapshot, or one snapshot in it.")],
    files_only: Annotated[
        bool, typer.Option("--files-only", help="Keep the database; put back missing or damaged files.")
    ] = False,
) -> None:
    """Fill a new database and file store from a backup."""
    from waferscreen.operations import backup as backups

    with local_service() as (service, caller):
        _report((backups.repair_files if files_only else backups.restore)(service, caller, backup), "the backup")


@commands.command()
def prune(
    before: Annotated[datetime, typer.Option(parser=moment, metavar="TIME", help="Lots untouched since before then.")],
    product: str | None = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them for good. Otherwise only list them.")] = False,
) -> None:
    """List or delete old lots. Held lots, lots with confirmed failures, models and recipes stay."""
    from waferscreen.operations import retention

    with local_service() as (service, caller):
        act = retention.prune if delete else retention.expired_lots
        lots = act(service, caller, retention.Retention(before, product))
    for lot in lots:
        typer.echo(f"{lot.product}\t{lot.lot_key}\t{lot.updated_at:%Y-%m-%d}")
    typer.echo(f"Deleted {len(lots):,} lots." if delete else f"--delete would delete these {len(lots):,} lots.")


def _report(copied: "Copied", source: str) -> None:
    typer.echo(f"{copied.snapshot}: {copied.wafers:,} wafers; copied {copied.files:,} files.")
    if copied.damaged:
        names = "\n".join(copied.damaged)
        raise UnavailableError(f"INCOMPLETE. These files are missing, damaged or out of reach in {source}:\n{names}")
