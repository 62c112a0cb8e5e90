"""`waferscreen audit`."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from waferscreen.cli.history import end_of
from waferscreen.cli.local import local_service
from waferscreen.errors import ConflictError

commands = typer.Typer()


@commands.command()
def audit(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the dossier.")],
    product: str | None = None,
    lot: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    wafer: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    die: Annotated[str | None, typer.Option(metavar="X,Y|PART", help="Its coordinates or part id.")] = None,
    ids: Annotated[
        str | None, typer.Option("--id", metavar="WAFER_ID:ROW", help="The die as the API numbers it, instead.")
    ] = None,
    as_of: Annotated[
        datetime | None, typer.Option(parser=end_of, metavar="TIME", help="A date means its end, UTC. Default: now.")
    ] = None,
) -> None:
    """Export everything behind a die's decision as of a date, and make the decision again."""
    from waferscreen.operations.dossier import DieAddress, export_dossier, find_die
    from waferscreen.store.search import DieFilter
    from waferscreen_model.bundle.manifest import FORMAT_VERSION

    numbered = re.fullmatch(r"(\d{1,9}):(\d{1,9})", ids or "")
    if bool(die) == bool(ids) or (ids and not numbered):
        raise typer.BadParameter("Name the die with either --die X,Y, --die PART or --id WAFER_ID:ROW.")
    place = re.fullmatch(r"\s*(?P<die_x>-?\d{1,9})\s*,\s*(?P<die_y>-?\d{1,9})\s*", die or "")
    names = {"product": product, "lot_key": lot, "wf_key": wafer} | (place.groupdict() if place else {"part_id": die})
    with local_service() as (service, caller):
        found = DieAddress(*map(int, numbered.groups())) if numbered else find_die(service, DieFilter(**names))
        dossier = export_dossier(service, caller, found, as_of or datetime.now(UTC), out)
    result, revision, again = dossier.die, dossier.revisions[-1], dossier.reproduced
    typer.echo(
        f"As of {dossier.as_of.isoformat(timespec='seconds')}, die {found.wafer_id}:{found.row} is "
        f"`{result['decision']}` and {'ships' if result['ships'] else 'does not ship'}: revision {revision.number}, "
        f"model {revision.summary.model_version}, recipe {revision.recipe_version}, wafer {result['wafer_status']}.\n"
        f"Dispositions: {len(dossier.dispositions)}. Maps issued: {len(dossier.issued_maps)}. Wrote {out}."
    )
    if not again.matches:
        upgraded = f" The model's bundle has format {again.model_format} and was upgraded as it loaded."
        raise ConflictError(
            f"NOT reproduced: `{again.decision}` with score {again.score}, against {result['score']} on record. "
            f"Version {revision.software_version} of waferscreen made the decision; this is {again.software_version}."
            + (upgraded if again.model_format < FORMAT_VERSION else "")
        )
    typer.echo(f"Reproduced from the original files: `{again.decision}`, score {again.score}.")
