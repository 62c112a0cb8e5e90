from typing import Annotated

import typer

from waferscreen.cli.local import local_service, print_records
from waferscreen_model.errors import InputError

commands = typer.Typer()
keys = typer.Typer(no_args_is_help=True)
commands.add_typer(keys, name="keys", help="Create, list and revoke API keys.")


@keys.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what holds it; the records cite this.")],
    role: Annotated[str, typer.Option(help="submit, read, engineer or admin.")],
    product: Annotated[list[str] | None, typer.Option(help="Limit it to this product; may be repeated.")] = None,
) -> None:
    """Print a new key. Only its hash is kept."""
    from pydantic import ValidationError

    from waferscreen.access.keys import KeyRequest, create_key

    try:
        request = KeyRequest.model_validate({"name": name, "role": role, "products": product or None})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"The key's {fault['loc'][0]}: {fault['msg']}.") from None
    with local_service() as (service, caller):
        typer.echo(create_key(service, caller, request).key)


@keys.command("list")
def list_all() -> None:
    """List the keys' names, roles and products."""
    from waferscreen.access.keys import list_keys

    with local_service() as (service, caller):
        print_records(list_keys(service, caller), "name", "role", "products", "created_at", "revoked_at")


@keys.command()
def revoke(name: str) -> None:
    """Stop a key from working, at once and on every replica."""
    from waferscreen.access.keys import revoke_key

    with local_service() as (service, caller):
        typer.echo(f"Key {revoke_key(service, caller, name).name} is revoked.")
