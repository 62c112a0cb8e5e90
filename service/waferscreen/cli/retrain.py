"""`waferscreen retrain` and `waferscreen recalibrate`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from waferscreen.cli.history import Last, Lots, Since, Until, lot_choice
from waferscreen.cli.local import local_service
from waferscreen.errors import train_extra

if TYPE_CHECKING:
    from waferscreen.access.callers import Caller
    from waferscreen.operations.recalibration import NewModel
    from waferscreen.runtime.service import Service

commands = typer.Typer()

Activate = Annotated[bool, typer.Option("--activate", help="Screen new wafers with it at once.")]
_LOTS_UNLESS_CHOSEN = 50


@commands.command()
def retrain(
    product: str,
    activate: Activate = False,
    lot: Lots = None,
    since: Since = None,
    until: Until = None,
    last: Last = None,
    programs: Annotated[str | None, typer.Option(metavar="REGEX", help="As for `train`.")] = None,
    contact: Annotated[str | None, typer.Option(metavar="REGEX", help="As for `train`.")] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="PRODUCT", help="Learn from this earlier insertion too. Repeatable.")
    ] = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Train a candidate on stored lots (the latest 50 unless chosen) and the confirmed failures."""
    with train_extra():
        from waferscreen.operations import retraining

    choice = lot_choice(product, lot, since, until, _how_many(lot, since, last))
    with local_service() as (service, caller):
        options, given = retraining.standing_options(service, product), {"programs": programs, "contact": contact}
        tests = options.tests.model_copy(update={name: regex for name, regex in given.items() if regex is not None})
        tests = tests.model_copy(update={"after": tuple(dict.fromkeys([*tests.after, *(after or ())]))})
        options = replace(options, tests=tests, device=device, progress=True)
        new_model = retraining.retrain(service, caller, choice, options)
        for warning in new_model.manifest.warnings:
            typer.echo(warning)
        if failures := new_model.manifest.failures:
            typer.echo(f"Confirmed failures: {failures.note}")
        if withheld := new_model.training_set.failures_withheld:
            typer.echo(f"{withheld:,} confirmed failures are on held or scrapped wafers, and were not used.")
        _conclude(service, caller, new_model, activate)


@commands.command()
def recalibrate(
    product: str,
    activate: Activate = False,
    lot: Lots = None,
    since: Since = None,
    until: Until = None,
    last: Last = None,
) -> None:
    """Set the active model's threshold afresh on stored lots (the latest 50 unless chosen), as a candidate."""
    from waferscreen.operations.recalibration import recalibrate_stored

    choice = lot_choice(product, lot, since, until, _how_many(lot, since, last))
    with local_service() as (service, caller):
        _conclude(service, caller, recalibrate_stored(service, caller, choice), activate)


def _how_many(lot: Lots, since: Since, last: Last) -> int | None:
    return last if last or lot or since else _LOTS_UNLESS_CHOSEN


def _conclude(service: "Service", caller: "Caller", new_model: "NewModel", activate: bool) -> None:
    from waferscreen.products import models

    manifest, used = new_model.manifest, new_model.training_set
    typer.echo(
        f"Uploaded model {manifest.version}, from {len(used.wafer_ids):,} wafers of {len(used.lots):,} lots: "
        f"threshold {manifest.calibration.threshold:.3f} for a yield of {manifest.target_yield:.1%}."
    )
    if activate:
        models.activate(service, caller, manifest.product, manifest.version)
        typer.echo("It is now active.")
    else:
        typer.echo("It is not active. Compare it with `waferscreen replay`, then use `waferscreen models activate`.")
