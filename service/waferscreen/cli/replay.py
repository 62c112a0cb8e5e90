"""`waferscreen replay`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from waferscreen.cli.history import Last, Lots, Since, Until, lot_choice
from waferscreen.cli.local import local_service

if TYPE_CHECKING:
    from waferscreen.replays.replay import Replayed

commands = typer.Typer()


@commands.command()
def replay(
    product: str,
    model: Annotated[
        str | None, typer.Option(metavar="VERSION", help="An uploaded model, in place of the active one.")
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .toml or .json recipe, in place of the current one.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="List the dies that would change: .csv or .parquet.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    lot: Lots = None,
    since: Since = None,
    until: Until = None,
    last: Last = None,
) -> None:
    """Say what another model or recipe would decide on stored lots. No decision changes."""
    from waferscreen.outputs.tables import table_kind, write_table
    from waferscreen.replays import replay as replaying
    from waferscreen.screening.recipe import load_recipe

    if model and Path(model, "manifest.json").exists():
        raise typer.BadParameter(f"--model takes a version; `waferscreen models upload {model}` prints it.")
    if out:
        table_kind(out)
    candidate = replaying.Candidate(model, load_recipe(recipe) if recipe else None)
    with local_service() as (service, caller):
        result = replaying.replay(service, caller, lot_choice(product, lot, since, until, last), candidate, scheduler)
    typer.echo("\n".join(_report(result)))
    if out:
        write_table(result.changes, out)
        typer.echo(f"Wrote {out}.")


def _report(result: "Replayed") -> Iterator[str]:
    yield f"{'Model ' + result.model_version:30}{'stored':>12}{'replayed':>12}{'change':>12}"
    for name, stored in result.stored.items():
        yield f"{name:30}{stored:12,}{result.replayed[name]:12,}{result.replayed[name] - stored:+12,}"
    moves = result.changes.group_by(["stored_decision", "decision"]).aggregate([([], "count_all")]).to_pylist()
    for before, after, dies in sorted((move["stored_decision"], move["decision"], move["count_all"]) for move in moves):
        cause = "but would ship otherwise" if before == after else f"and would be `{after}`"
        yield f"{dies:,} dies are `{before}`, {cause}."
    if result.refusals:
        yield f"The model cannot screen {len(result.refusals):,} wafers, which are not counted. {result.refusals[0]}"
