from pathlib import Path
from typing import Annotated

import typer

from waferscreen.cli.local import local_service, print_records

commands = typer.Typer()
models = typer.Typer(no_args_is_help=True)
commands.add_typer(models, name="models", help="Upload, list, activate and roll back models, with no restart.")

Advisory = Annotated[
    bool | None,
    typer.Option("--advisory/--no-advisory", help="Record decisions but issue no ink maps. Unchanged if not given."),
]
_FIELDS = ("product", "version", "active", "preset", "target_yield", "tests", "created_at", "created_by")


@models.command()
def upload(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A model folder, or a zip of one.")],
    activate: Annotated[bool, typer.Option("--activate", help="Screen new wafers with it.")] = False,
    advisory: Advisory = None,
) -> None:
    """Check a model and keep it."""
    from waferscreen.products import models as registry

    if advisory is not None and not activate:
        raise typer.BadParameter("--advisory and --no-advisory need --activate.")
    with local_service() as (service, caller):
        model = registry.upload_model(service, caller, folder)
        if activate:
            model = registry.activate(service, caller, model.product, model.version, advisory)
    print_records([model], *_FIELDS)


@models.command("list")
def list_all(product: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the versions, newest first."""
    from waferscreen.products.models import list_models

    with local_service() as (service, caller):
        print_records(list_models(service, caller, product), *_FIELDS)


@models.command()
def activate(product: str, version: str, advisory: Advisory = None) -> None:
    """Screen the product's new wafers with this version."""
    from waferscreen.products import models as registry

    with local_service() as (service, caller):
        print_records([registry.activate(service, caller, product, version, advisory)], *_FIELDS)


@models.command()
def rollback(product: str) -> None:
    """Go back to the version that was active before."""
    from waferscreen.products.models import roll_back

    with local_service() as (service, caller):
        print_records([roll_back(service, caller, product)], *_FIELDS)
